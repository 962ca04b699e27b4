"""What is timed, and the speed-ups that gpuboltz aims for."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Literal

MEAN_FIELD_PASSES = 10
# Fresh weights learn slowly so that they stay fresh; trained ones at a rate that keeps the chains moving.
RATES = {"fresh": 0.001, "trained": 0.05}


@dataclass(frozen=True)
class Workload:
    name: str
    task: Literal["train", "sample", "anneal", "fit"]
    data: str
    widths: tuple[int, ...]
    rows: int  # chains, and as many batch rows
    k: int  # sweeps per step
    steps: int  # updates, sweeps or temperatures in the whole workload
    cpu_share: float = 1.0  # the slice of it that is timed on a CPU
    cuda_share: float = 1.0
    heavy: bool = False  # one update takes a CPU seconds, so it gets few repeats and no warm-up

    @property
    def model(self) -> str:
        return "-".join(map(str, (self.data, *self.widths[1:])))

    @property
    def weights(self) -> tuple[str, ...]:
        return {"train": ("fresh", "trained"), "fit": ("fresh",)}.get(self.task, ("trained",))

    def sliced(self, device: str) -> Workload:
        """The part that is timed. Many short chains are cut by chain, to keep their start from noise."""
        share = self.cpu_share if device == "cpu" else self.cuda_share
        if self.rows > self.steps and self.task == "sample":
            return replace(self, rows=round(self.rows * share))
        return replace(self, steps=round(self.steps * share))

    @property
    def size(self) -> str:
        if self.task in ("train", "fit"):
            return f"{self.steps:,} update{'s' * (self.steps > 1)}"
        return (
            f"{self.rows:,} chains x {self.steps:,} {'sweeps' if self.task == 'sample' else 'temperatures'}"
        )

    @property
    def flop(self) -> float:
        """Of the dense products that the plain algorithm needs."""
        sizes = [below * above for below, above in itertools.pairwise(self.widths)]
        # An update adds an upward pass, the chains' means, and one product for each phase's statistics.
        products = (2 * self.k + 4 * (self.task in ("train", "fit"))) * sum(sizes)
        return 2.0 * self.rows * self.steps * (products + 2 * MEAN_FIELD_PASSES * sum(sizes[1:]))


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("cd15", "train", "mnist", (784, 500), 64, 15, 1000, 0.03, 0.3),
        Workload("cd1", "train", "mnist", (784, 500), 64, 1, 1000, 0.1, 0.5),
        Workload("genomes", "train", "genomes", (805, 100), 2000, 100, 50, 0.02, heavy=True),
        Workload("wide", "train", "wide", (4096, 4096), 1024, 10, 50, 0.02, heavy=True),
        Workload("sample-64", "sample", "mnist", (784, 500), 64, 1, 5000, 0.1),
        Workload("sample-10000", "sample", "mnist", (784, 500), 10_000, 1, 100, 0.05),
        Workload("ais", "anneal", "mnist", (784, 500), 100, 1, 14_500, 0.02, 0.2),
        Workload("dbm", "train", "mnist", (784, 500, 1000), 100, 5, 500, 0.03),
        Workload("sklearn-fit", "fit", "mnist", (784, 500), 64, 1, 300, 0.5),
    ]
}

# (backend, peer): the least speed-up on each workload. Those of cuda are for an H100.
TARGETS: dict[tuple[str, str], dict[str, float]] = {
    ("numba", "rbms"): {"cd15": 10, "cd1": 4, "wide": 2}
    | dict.fromkeys(["genomes", "sample-64", "sample-10000", "ais"], 10),
    ("numba", "scikit-learn"): {"cd1": 2, "sample-64": 6, "sample-10000": 6, "sklearn-fit": 2},
    ("numba", "pytorch"): {"cd15": 3, "wide": 1}
    | dict.fromkeys(["cd1", "genomes", "sample-64", "sample-10000", "ais", "dbm"], 2),
    ("numba", "numpy"): dict.fromkeys(WORKLOADS, 1),
    ("numba", "one thread"): dict.fromkeys(WORKLOADS, 1.7),
    ("numpy", "rbms"): {"cd15": 2.5},
    ("cuda", "rbms"): {"cd1": 10, "wide": 2, "sample-10000": 2}
    | dict.fromkeys(["cd15", "genomes", "sample-64", "ais"], 20),
    ("cuda", "pytorch"): {"cd1": 2, "wide": 1, "sample-10000": 1}
    | dict.fromkeys(["cd15", "genomes", "sample-64", "ais", "dbm"], 3),
}
