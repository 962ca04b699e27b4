"""How training scales over MPI ranks, and to data larger than memory. For Linux.

    python benchmarks/scaling.py                          # needs two idle cores and 5 GB in TMPDIR
    python benchmarks/scaling.py ranks --updates 20
    python benchmarks/scaling.py streaming --rows 1000000 --seconds 5 --samples 100000

ranks      The `genomes` workload (805 x 100, batch 2,000, k = 100) on random rows, by one and by two
           ranks of one core each. Start-up is left out.
streaming  784 x 500 with k = 15 on copies of MNIST, from memory, NPY and HDF5. Each trains for a few
           seconds, which span several blocks, after its file has been dropped from the page cache.
           Peak memory is of the whole command. Last, samples stream to a file.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import gpuboltz
from gpuboltz.data import load

GPUBOLTZ = [sys.executable, "-m", "gpuboltz"]
MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
GENOMES = "--hidden 100 --batch-size 2000 --k 100 --lr 0.01 --holdout 0 --preview-every 0"
# One report and one rate for all sizes of data, since a sampler's speed can depend on the weights.
DIGITS = "--hidden 500 --k 15 --lr 0.1 --lr-schedule constant --weight-decay 0 --preview-every 0"
DIGITS += " --epochs 1000 --report-every 1000"
BATCH = 64


def start(*command, env=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), **quiet)


def peak_megabytes(job, expected_status=0):
    log = job.stderr.read().decode()
    _, status, usage = os.wait4(job.pid, 0)
    job.returncode = os.waitstatus_to_exitcode(status)
    if job.returncode != expected_status:
        sys.exit(log)
    return usage.ru_maxrss * 1024 / 1e6


def seconds_per_update(folder, ranks, options):
    """Two updates make an epoch, and the first epoch warms up."""
    out, one_thread = folder / "genomes", {"OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:ranks]))
    launch = ["taskset", "--cpu-list", cores, MPIEXEC, "-n", ranks, *GPUBOLTZ, "train", *GENOMES.split()]
    more = ["--data", folder / "genomes.npy", "--epochs", 1 + -(-options.updates // 2), "--out", out]
    peak_megabytes(start(*launch, *more, "--overwrite", "--backend", options.backend, env=one_thread))
    first, *_, last = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])


def ranks(folder, options):
    rng = np.random.default_rng(0)
    np.save(folder / "genomes.npy", rng.random((4000, 805)) < rng.uniform(0.02, 0.6, 805))
    pairs = [[seconds_per_update(folder, count, options) for count in (1, 2)] for _ in range(options.repeats)]
    one, two = map(statistics.median, zip(*pairs, strict=True))
    ratios = [alone / shared for alone, shared in pairs]
    print(f"genomes: {one * 1e3:.0f} ms an update on one rank, {two * 1e3:.0f} ms on two")
    print(f"two ranks are {statistics.median(ratios):.2f}x one ({min(ratios):.2f} to {max(ratios):.2f})")


def write_digits(path, rows):
    digits = load("mnist").rows(0, 60_000).reshape(-1, 28, 28)
    parts = (digits[: rows - first] for first in range(0, rows, len(digits)))
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset("digits", (rows, 28, 28), np.uint8)
            for i, part in enumerate(parts):
                dataset[i * len(digits) : i * len(digits) + len(part)] = part
        return
    with path.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (rows, 28, 28)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(parts)


def drop_from_cache(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def train_for_a_while(data, rows, options):
    """Rows a second, seconds before the first update, and peak megabytes."""
    write_digits(data, rows)
    os.sync()
    out, began = data.with_name(f"run-{data.name}"), time.monotonic()
    job = start(
        *GPUBOLTZ, "train", *DIGITS.split(), "--data", data, "--out", out, "--backend", options.backend
    )
    while not (out / "checkpoint.h5").exists():
        if job.poll() is not None:
            sys.exit(job.stderr.read().decode())
        time.sleep(0.02)
    start_up = time.monotonic() - began
    drop_from_cache(data)
    time.sleep(options.seconds)
    job.terminate()
    peak = peak_megabytes(job, expected_status=75)
    data.unlink()
    made = gpuboltz.load(out / "checkpoint.h5").provenance
    return BATCH * made["step"] / made["seconds"], start_up, peak


def streaming(folder, options):
    warm_up = argparse.Namespace(**vars(options) | {"seconds": 1})
    train_for_a_while(folder / "warm-up.npy", 60_000, warm_up)
    print(f"{'':12}{'rows':>11}{'rows/s':>9}{'of memory':>11}{'start-up s':>12}{'peak MB':>9}")
    in_memory = None
    for name, rows in (("memory.npy", 60_000), ("stream.npy", options.rows), ("stream.h5", options.rows)):
        rate, start_up, peak = train_for_a_while(folder / name, rows, options)
        in_memory = in_memory or rate
        print(f"{name:12}{rows:11,}{rate:9,.0f}{rate / in_memory:11.0%}{start_up:12.1f}{peak:9.0f}")
    out, began = folder / "samples.npy", time.monotonic()
    sample = ["sample", folder / "run-memory.npy", "-n", options.samples, "--steps", 1, "--out", out]
    peak = peak_megabytes(start(*GPUBOLTZ, *sample, "--backend", options.backend))
    print(
        f"{len(np.load(out, mmap_mode='r')):,} samples of one sweep: {time.monotonic() - began:.0f} s, "
        f"a file of {out.stat().st_size / 1e6:,.0f} MB, peak {peak:.0f} MB"
    )


def main():
    parts = {"ranks": ranks, "streaming": streaming}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--backend", default="numba")
    parser.add_argument("--updates", type=int, default=10, help="timed in each run of `ranks`")
    parser.add_argument("--repeats", type=int, default=3, help="of each pair of those runs")
    parser.add_argument("--rows", type=int, default=6_000_000, help="in each streamed file")
    parser.add_argument("--seconds", type=float, default=15, help="of training on each file")
    parser.add_argument("--samples", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [options.part] if options.part else parts:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
