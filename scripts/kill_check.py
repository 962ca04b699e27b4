"""Kills a training run with SIGKILL at random times, and checks that nothing is lost.

    python scripts/kill_check.py      # 100 kills
    python scripts/kill_check.py 5

After each kill every file must open, and the checkpoint must not have gone back. Each run that
finishes must equal an undisturbed one, byte for byte but for its clock times. The run is a small DBM
that saves and draws as often as it can, so that many kills land inside a write.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import gpuboltz
from gpuboltz.data import load
from gpuboltz.runs.checkpoint import Checkpoint

TRAINING = "--data rows.npy --hidden 64,32 --k 2 --pretrain-epochs 8 --epochs 16 --momentum 0.5 --lr 0.05"
KEEPING = "--result last --checkpoint-every 0 --preview-every 2 --snapshots 8"


def start(out, backend):
    command = [sys.executable, "-m", "gpuboltz", "train", *TRAINING.split(), *KEEPING.split()]
    return subprocess.Popen(
        [*command, "--out", out.name, "--backend", backend],
        cwd=out.parent,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )


def finish(job):
    log = job.communicate()[1].decode()
    assert job.returncode == 0, log


def wait_for_the_folder(job):
    """Imports come before this, and killing them would show nothing."""
    while (line := job.stderr.readline()) and b"units" not in line:
        pass


def opened(path):
    if path.suffix == ".h5":
        return [parameter.tobytes() for parameter in gpuboltz.load(path).parameters]
    if path.suffix == ".png":
        with Image.open(path) as image:
            return image.tobytes()
    return [json.loads(line) | {"seconds": None} for line in path.read_text().splitlines()]


def all_opened(out):
    return {path.relative_to(out): opened(path) for path in out.rglob("[!.]*.*")}


def position(out):
    if not (out / "checkpoint.h5").exists():
        return ()
    progress = Checkpoint.load(out / "checkpoint.h5").progress
    return len(progress.rbms), progress.step


def check_kills(folder, kills, backend, rng):
    np.save(folder / "rows.npy", load("mnist").rows(0, 600).reshape(-1, 28, 28))
    out, undisturbed = folder / "run", folder / "undisturbed"
    job = start(undisturbed, backend)
    wait_for_the_folder(job)
    began = time.monotonic()
    finish(job)
    length, truth = time.monotonic() - began, all_opened(undisturbed)
    killed = in_writes = runs = 0
    while killed < kills or out.exists():
        before, job = position(out), start(out, backend)
        wait_for_the_folder(job)
        try:
            job.wait(rng.uniform(0, length / 3) if killed < kills else None)
        except subprocess.TimeoutExpired:
            job.kill()
            job.communicate()
            killed, in_writes = killed + 1, in_writes + any(out.rglob(".partial-*"))
            all_opened(out)
            assert position(out) >= before
        else:
            finish(job)
            assert all_opened(out) == truth and not any(out.rglob(".partial-*"))
            shutil.rmtree(out)
            runs += 1
    print(f"{killed} kills, {in_writes} of them inside a write; all {runs} runs equal the undisturbed one")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kills", nargs="?", type=int, default=100)
    parser.add_argument("--backend", default="numpy")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check_kills(Path(folder), options.kills, options.backend, random.Random(0))


if __name__ == "__main__":
    main()
