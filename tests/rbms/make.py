"""Trains tiny models with the installed rbms, and records the free energies that rbms gives them.

Run it in this folder, once under rbms 0.5 and once under 0.6.
"""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import h5py
import numpy as np
import torch
from rbms.io import load_params
from rbms.utils import get_saved_updates

RELEASE = version("rbms")[:3]
TRAIN = [sys.executable, "-m", "rbms.scripts.train_rbm", "--device=cpu", "--overwrite", "--n_save=1"]
TINY = ["--num_hiddens=3", "--num_chains=20", "--batch_size=20", "--gibbs_steps=2", "--num_updates=60"]

rng = np.random.default_rng(0)
cause = rng.random((60, 1)) < 0.4
bits = (cause ^ (rng.random((60, 5)) < 0.2)).astype(int)
codes = np.where(rng.random((60, 4)) < 0.4, rng.integers(5, size=(60, 4)), np.where(cause, [1, 2, 3, 4], 2))
Path("dna.fasta").write_text(
    "".join(f">{i}\n{''.join('-ACGT'[c] for c in r)}\n" for i, r in enumerate(codes))
)
with h5py.File("bits.h5", "w") as file:
    file["samples"] = bits

cases = {"BBRBM": (bits, ["-d", "bits.h5"]), "PBRBM": (codes, ["-d", "dna.fasta", "--alphabet=dna"])}
if RELEASE != "0.5":
    cases["IIRBM"] = (2 * bits - 1, ["-d", "bits.h5", "--model_type=IIRBM"])
for kind, (rows, data) in cases.items():
    path = Path(f"{kind}-{RELEASE}.h5")
    subprocess.run([*TRAIN, *TINY, *data, "--learning_rate=0.5", "-o", path], check=True)
    record = {"rows": rows[:8].tolist(), "free_energy": {}}
    for update in get_saved_updates(str(path)):
        rbm = load_params(str(path), update, torch.device("cpu"), torch.float64)
        record["free_energy"][int(update)] = rbm.compute_energy_visibles(
            torch.tensor(rows[:8]).double()
        ).tolist()
    path.with_suffix(".json").write_text(json.dumps(record) + "\n")
Path("bits.h5").unlink()
