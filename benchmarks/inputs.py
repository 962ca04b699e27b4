"""The rows and models that every contender is given. They are made once, and shared through a folder."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import gpuboltz
from benchmarks.workloads import RATES, Workload
from gpuboltz.data import load
from gpuboltz.model import Model

MNIST_ROWS = 20_000
# Shorter than a default run. Its weights are smaller, so more units flip, which is the harder case for us.
TRAINING = {
    "mnist-500": {"epochs": 12, "lr": 0.3},
    "mnist-500-1000": {"pretrain_epochs": 3, "epochs": 1, "k": 3},
    "genomes-100": {"epochs": 30, "lr": 0.1},
    "wide-4096": {"epochs": 2, "k": 1, "lr": 0.02, "batch_size": 128},
}


@dataclass(frozen=True)
class Case:
    """One row of the results, as a contender sees it."""

    workload: Workload  # the timed slice
    weights: str
    folder: Path

    @property
    def rate(self) -> float:
        return RATES[self.weights]

    def rows(self) -> np.ndarray:
        """uint8 (rows, width), in units of 1 / 255."""
        return np.load(self.folder / f"{self.workload.data}.npy")

    def binary_rows(self) -> np.ndarray:
        """One float32 draw of the rows, for peers that do not draw grey levels themselves."""
        rows = self.rows()
        return (np.random.default_rng(0).integers(0, 255, rows.shape, np.uint8) < rows).astype(np.float32)

    def model(self) -> Model:
        return gpuboltz.load(self.folder / f"{self.workload.model}-{self.weights}.h5")


def stand_in(rows: int, columns: int, shift: float = 0.0) -> np.ndarray:
    """Bits (rows, columns) that eight hidden causes correlate. ``shift`` moves their log-odds."""
    rng = np.random.default_rng(columns)
    logits = rng.normal(size=(rows, 8)) @ rng.normal(0, 0.6, (8, columns)) + rng.normal(shift, 1, columns)
    return (rng.logistic(size=logits.shape) < logits).astype(np.uint8)


def prepare(workload: Workload, folder: Path, genomes: str | None) -> None:
    """Write the workload's rows, and its fresh and trained models, unless the folder has them."""
    path, trained = folder / f"{workload.data}.npy", folder / f"{workload.model}-trained.h5"
    if not path.exists():
        np.save(path, _rows(workload, genomes))
    if not trained.exists():
        rows = np.load(path) / np.float32(255)
        model = gpuboltz.train(rows, hidden=workload.widths[1:], holdout=0.0, **TRAINING[workload.model])
        gpuboltz.save(_fresh(model), folder / f"{workload.model}-fresh.h5")
        gpuboltz.save(model, trained)


def _rows(workload: Workload, genomes: str | None) -> np.ndarray:
    width = workload.widths[0]
    if workload.data == "mnist":
        return load("mnist").rows(0, MNIST_ROWS)
    if workload.data == "wide":
        return 255 * stand_in(2048, width)
    if genomes is None:
        return 255 * stand_in(5008, width, shift=-1.0)
    data = load(genomes)
    if (data.schema.kind, data.schema.width) != ("bernoulli", width) or data.grey:
        raise gpuboltz.GpuboltzError(f"--genomes must hold {width} binary columns; {data.describe()}")
    return 255 * (data.rows(0, len(data)) > 0).astype(np.uint8)


def _fresh(trained: Model) -> Model:
    rng = np.random.default_rng(0)
    weights = [0.01 * rng.standard_normal(shape, np.float32) for shape in itertools.pairwise(trained.widths)]
    return replace(trained, layers=trained.base_layers(), weights=weights)
