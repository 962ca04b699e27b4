"""What surrounds the updates: start-up, the first compile, and the default run's memory and monitoring."""

from __future__ import annotations

import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import workers
from benchmarks.report import hardware, table

CACHES = ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")


def command_seconds(line: str, folder: Path) -> float:
    """Of `gpuboltz LINE` in a new process."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "gpuboltz", *shlex.split(line)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"gpuboltz {line} failed: {done.stderr.strip()}")
    return time.perf_counter() - began


def default_run(arguments: list[str]) -> tuple[dict[str, float], float]:
    """The seconds in each part of `gpuboltz train`, and the peak memory of this process in MB."""
    from gpuboltz.cli import main
    from gpuboltz.runs.keeper import FolderKeeper
    from gpuboltz.training import loop, monitor

    spent: Counter[str] = Counter()

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            began = time.perf_counter()
            result = function(*args, **options)
            spent[part] += time.perf_counter() - began
            return result

        return call

    for part, owner, name in [
        ("monitoring", monitor.Monitor, "measure"),
        ("monitoring", FolderKeeper, "_show"),
        ("judging", loop, "judge"),
    ]:
        setattr(owner, name, timed(part, getattr(owner, name)))
    timed("all", main)(["train", *arguments], standalone_mode=False)
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return dict(spent), kilobytes * 1024 / 1e6


def _compile_seconds(backend: str, folder: Path) -> float:
    """How much longer a tiny run takes with empty caches than straight afterwards."""
    np.save(folder / "rows.npy", np.random.default_rng(0).integers(0, 256, (300, 28, 28), np.uint8))
    line = f"train --data rows.npy --hidden 500 --epochs 1 --backend {backend} --overwrite --out first"
    command_seconds(line.replace(backend, "numpy"), folder)  # so that no other cache is cold
    os.environ.update({name: str(folder / name) for name in CACHES})
    return command_seconds(line, folder) - command_seconds(line, folder)


def _line(what: str, value: float, unit: str, limit: float | None) -> list[str]:
    verdict = ["", ""] if limit is None else [f"{limit:g} {unit}", "met" if value <= limit else "missed"]
    return [what, f"{value:.3g} {unit}", *verdict]


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def main(device: str, options: tuple[str, ...]) -> None:
    """Time start-up, the first compile and one default run. Further OPTIONS go to `gpuboltz train`."""
    backend = "numba" if device == "cpu" else "cuda"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        start_up = statistics.median(command_seconds("--help", folder) for _ in range(7))
        compiling = _compile_seconds(backend, folder)
        with workers.Worker() as worker:
            spent, peak = worker.call(default_run, ["--backend", backend, "--out", f"{folder}/run", *options])
    watching, judging = spent["monitoring"], spent.get("judging", 0.0)
    lines = [
        _line("`gpuboltz --help`", start_up, "s", 0.3),
        _line(f"First-run compile of {backend}", compiling, "s", 15),
        _line(f"`{' '.join(['gpuboltz train', *options])}`", spent["all"], "s", None),
        _line("Its peak memory", peak, "MB", 600 if device == "cpu" else None),
        _line("Its share for monitoring and previews", 100 * watching / spent["all"], "%", 10),
        _line("What judging held-out rows adds to it", 100 * judging / (spent["all"] - judging), "%", 25),
    ]
    click.echo(f"Hardware: {hardware(workers.available_threads())}.\n")
    click.echo(table(["What", "Measured", "Limit", "Verdict"], lines))


if __name__ == "__main__":
    main()
