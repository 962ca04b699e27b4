"""A quick sweep for slow corners: Numba against NumPy, and two threads against one, far from MNIST's shape.

Each figure is the best of three short runs, so look twice before trusting one.
WORDS pick the corners whose names hold them; "commands" picks the command line.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import gpuboltz
from benchmarks import workers
from benchmarks.inputs import stand_in
from benchmarks.overheads import command_seconds
from benchmarks.report import hardware, table
from gpuboltz.data import load

LANES = [("numba", 2), ("numba", 1), ("numpy", 2)]  # backends and their threads
SLOWEST_SCALING = 1.7
REPEATS = 3
COMMANDS = [
    "train --data rows.npy --hidden 333 --epochs 2 --overwrite --backend {}",
    "sample --steps 1000 --out samples.npy --backend {}",
    "sample --given gaps.npy --steps 300 --out filled.npy --backend {}",
    "evaluate --data rows.npy --chains 64 --temperatures 500 --backend {}",
    "evaluate --data rows.npy --chains 64 --temperatures 500 --report",
    "transform --data rows.npy --backend {}",
    "doctor --backend {}",
    "filters",
    "info",
    "export --overwrite",
    "import model.npz --data rows.npy --overwrite",
]


@dataclass(frozen=True)
class Corner:
    rows: Callable[[], np.ndarray]
    training: dict[str, Any] = field(default_factory=dict)
    sampling: dict[str, Any] = field(default_factory=dict)


def _noise(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 2, (rows, columns), np.uint8)


def _spins() -> np.ndarray:
    return 2.0 * _bits() - 1


def _reals(rows: int, columns: int) -> np.ndarray:
    return 2.0 * stand_in(rows, columns) + np.random.default_rng(0).normal(size=(rows, columns))


def _letters(rows: int, columns: int) -> np.ndarray:
    codes = stand_in(rows, 4 * columns).reshape(rows, columns, 4) @ [1, 2, 4, 8]
    return np.array(list("ACDEFGHIKLMNPQRS"))[codes]


def _images(source: str, rows: int) -> np.ndarray:
    return load(source).rows(0, rows).reshape(-1, 28, 28)


_bits = partial(stand_in, 1500, 600)
CORNERS = {
    "tiny, 17 x 5": Corner(partial(stand_in, 5000, 17), {"hidden": 5}),
    "odd widths, 333 x 77": Corner(partial(stand_in, 3000, 333), {"hidden": 77}),
    "odd widths, 65 x 1,031": Corner(partial(stand_in, 1500, 65), {"hidden": 1031}),
    "batch 1": Corner(partial(stand_in, 200, 600), {"batch_size": 1}, {"n": 1, "steps": 2000}),
    "batch 10": Corner(partial(stand_in, 600, 600), {"batch_size": 10}, {"n": 10, "steps": 1000}),
    "batch 2,000": Corner(
        partial(stand_in, 4000, 600), {"batch_size": 2000, "k": 5}, {"n": 2000, "steps": 10}
    ),
    "20,000 visible units": Corner(partial(_noise, 256, 20_000), {"hidden": 100, "k": 5}, {"steps": 20}),
    "dense noise": Corner(partial(_noise, 1500, 784), {"hidden": 500}),
    "spin units": Corner(_spins),
    "Gaussian units": Corner(partial(_reals, 1500, 300)),
    "categorical units": Corner(partial(_letters, 1500, 40)),
    "plain CD, k = 1": Corner(partial(stand_in, 5000, 600), {"method": "cd", "k": 1}),
    "parallel tempering": Corner(_bits, {"method": "pt", "k": 2}, {"method": "pt", "n": 8, "steps": 50}),
    "Adam and penalties": Corner(_bits, {"optimiser": "adam", "l1": 1e-5, "sparsity_target": 0.1, "k": 1}),
    "DBM of 2 hidden layers": Corner(partial(stand_in, 1000, 200), {"hidden": (200,) * 2, "k": 5}),
    "DBM of 8 hidden layers": Corner(partial(stand_in, 1000, 200), {"hidden": (200,) * 8, "k": 5}),
    "10,000 rows": Corner(partial(_noise, 10_000, 100), {"hidden": 50, "k": 1}),
    "100,000 rows": Corner(partial(_noise, 100_000, 100), {"hidden": 50, "k": 1}),
    "MNIST": Corner(partial(_images, "mnist", 3000), {"hidden": 500}),
}


def time_api(corner: Corner, backend: str) -> dict[str, float]:
    """The seconds that each function takes."""
    rows, options, trained = corner.rows(), {"hidden": 300, "epochs": 1, **corner.training}, []
    if isinstance(options["hidden"], tuple):
        options["pretrain_epochs"] = 1
    scoring = {"method": "ais", "chains": 32, "temperatures": 100, "raise_rows": 32}
    calls = {
        "train": lambda: trained.append(gpuboltz.train(rows, holdout=0.0, backend=backend, **options)),
        "sample": lambda: gpuboltz.sample(trained[0], backend=backend, **{"steps": 200, **corner.sampling}),
        "evaluate": lambda: gpuboltz.evaluate(trained[0], rows[:500], backend=backend, **scoring),
        "transform": lambda: gpuboltz.transform(trained[0], rows, backend=backend),
    }
    return {name: _best(call) for name, call in calls.items()}


def _best(call: Callable[[], Any]) -> float:
    call()  # pays for compiling, lazy imports and the first touch of fresh memory
    return min(workers.seconds(call) for _ in range(REPEATS))


def _api_lines(corners: dict[str, Corner]) -> list[tuple[str, float, float, float]]:
    with ExitStack() as stack:
        team = []
        for backend, threads in LANES:
            workers.set_threads(threads)
            team.append((stack.enter_context(workers.Worker()), backend))
        lines = []
        for name, corner in corners.items():
            click.echo(name, err=True)
            two, one, plain = (worker.call(time_api, corner, backend) for worker, backend in team)
            lines += [(f"{name}: {call}", two[call], one[call], plain[call]) for call in two]
    return lines


def _command_lines() -> list[list[str]]:
    workers.set_threads(2)
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), stand_in(3000, 601)
        np.save(folder / "rows.npy", rows)
        np.save(folder / "gaps.npy", np.where(_noise(64, 601), rows[:64], np.nan))
        lines = []
        for command in COMMANDS:
            backends = ["numba", "numpy"] if "{}" in command else [""]
            times = [f"{command_seconds(command.format(backend), folder):.2f}" for backend in backends]
            lines.append([f"`{command.removesuffix(' --backend {}')}`", *times, ""][:3])
    return lines


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option(
    "--fashion", type=click.Path(exists=True), help="Fashion-MNIST's folder, or its training images."
)
def main(words: tuple[str, ...], fashion: str | None) -> None:
    corners = dict(CORNERS)
    if fashion:
        images = Path(fashion, "train-images-idx3-ubyte.gz") if Path(fashion).is_dir() else fashion
        corners["Fashion-MNIST"] = Corner(partial(_images, str(images), 3000), {"hidden": 500})
    corners = {name: c for name, c in corners.items() if not words or any(word in name for word in words)}
    timings = sorted(_api_lines(corners), key=lambda line: line[3] / line[1])
    lines = [
        [name, f"{two:.3f}", f"{plain / two:.2f}x" + " SLOWER" * (plain < two), f"{one / two:.2f}x"]
        for name, two, one, plain in timings
    ]
    scaling = sum(one / two >= SLOWEST_SCALING for _, two, one, _ in timings)
    click.echo(f"Hardware: {hardware(2)}. The worst come first.\n")
    click.echo(table(["Corner", "numba, s", "Against numpy", "Two threads against one"], lines))
    click.echo(f"\nTwo threads give {SLOWEST_SCALING}x or more in {scaling} of {len(timings)}.\n")
    if not words or "commands" in words:
        click.echo(table(["Command", "numba, s", "numpy, s"], _command_lines()))


if __name__ == "__main__":
    main()
