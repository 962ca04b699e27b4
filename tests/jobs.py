"""Small runs, in this process or another, and what must hold of them."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

import gpuboltz

ROWS = (np.random.default_rng(0).random((60, 16)) < np.linspace(0.2, 0.8, 16)).astype(np.uint8)
SMALL = {"hidden": 5, "k": 2, "epochs": 3, "batch_size": 20, "lr": 0.05, "holdout": 0.1, "backend": "numpy"}
ENDLESS = {"epochs": 10**7, "report_every": 10**6}
GPUBOLTZ = [sys.executable, "-m", "gpuboltz"]
# Tests share few CPUs, so waiting ranks must sleep rather than spin.
FRUGAL = {"OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
PATIENCE = 120  # seconds: only a hang takes this long


def train(out=None, data=ROWS, **options):
    return gpuboltz.train(data, out=out, **SMALL | options)


def arguments(out, **options):
    """Of the command that does what ``train`` does. Its data is beside ``out``."""
    data = Path(out).with_name("rows.npy")
    if not data.exists():
        np.save(data, ROWS)
    values = {"data": data, "out": out} | SMALL | options
    flags = {f"--{name.replace('_', '-')}": value for name, value in values.items()}
    return ["train", *(flag if value is True else f"{flag}={value}" for flag, value in flags.items())]


@contextmanager
def started(command, env=None, **more):
    process = subprocess.Popen(
        list(map(str, command)),
        env=os.environ | FRUGAL | (env or {}),
        **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | more,
    )
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def ended(process):
    """Its status, standard output and log."""
    output, log = process.communicate(timeout=PATIENCE)
    return process.returncode, output.decode(), log.decode()


def run(command, env=None, **more):
    with started(command, env, **more) as process:
        return ended(process)


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None, ended(process)
        assert time.monotonic() < deadline
        time.sleep(0.005)


def saved_step(folder):
    checkpoint = folder / "checkpoint.h5"
    return gpuboltz.load(checkpoint).provenance["step"] if checkpoint.exists() else -1


def metrics(folder):
    """Without their clock times."""
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in record.items() if key != "seconds"} for record in records]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def bits(model):
    model = model if isinstance(model, gpuboltz.Model) else gpuboltz.load(model)
    return [parameter.tobytes() for parameter in model.parameters]
