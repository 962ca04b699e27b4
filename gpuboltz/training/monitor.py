"""Watching a model learn. Nothing here touches the random numbers or the chains of training."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuboltz.annealing import LogZ, forward_log_z
from gpuboltz.backends.protocol import Backend, Machine
from gpuboltz.engine import Engine
from gpuboltz.enumeration import enumeration_bits, exact_log_z
from gpuboltz.inference import Posterior, Probes
from gpuboltz.model import Model
from gpuboltz.training.recipe import Recipe
from gpuboltz.units import Gaussian

JUDGED_AT = (0.1, 0.25, 0.5, 0.75, 1.0)  # fractions of the run
JUDGING_SHARE = 0.1  # of training's sweeps
MONITORING_SHARE = 0.02
JUDGING_CHAINS = 32


@dataclass(frozen=True)
class Watched:
    """Fixed visible states, and their weights in a score."""

    rows: np.ndarray
    shares: np.ndarray | None = None

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.shares))

    def thinned(self, count: int, rng: np.random.Generator) -> Watched:
        if len(self.rows) <= count:
            return self
        return Watched(self.rows[rng.choice(len(self.rows), count, self.shares is not None, self.shares)])


class Monitor:
    """Free energy and pseudo-likelihood on the same rows each time, so that epochs can be compared."""

    def __init__(
        self, backend: Backend, machine: Machine, watched: Watched, recipe: Recipe, sweeps: int, seed: int
    ) -> None:
        """``sweeps`` is the training work between two looks, which bounds the work of one."""
        model, rng = machine.model, np.random.default_rng(seed)
        self._deep, self._passes = len(model.layers) > 2, recipe.mean_field_passes
        budget = int(np.clip(MONITORING_SHARE * sweeps / 4, 128, max(128, 2**22 // sum(model.widths))))
        cost = (
            2 * self._passes if self._deep else max(2, model.widths[0] // model.units.words(model.widths[0]))
        )
        self._watched = watched.thinned(min(1000, max(32, budget // cost)), rng)
        rows = self._watched.rows
        self._own, self._probes = Posterior(backend, machine, rows), None
        if not self._deep and not isinstance(model.units, Gaussian):
            probes = Probes.around(model, rows, max(1, min(16, budget // (len(rows) * (cost - 1)))), rng)
            if len(probes.rows):
                self._probes = probes, Posterior(backend, machine, probes.rows)

    def measure(self) -> dict[str, float]:
        own = self._own.free_energy(self._passes)
        values = {"free_energy": own}
        if self._deep:
            values["mean_field_residual"] = self._own.residual()
        if self._probes:
            probes, changed = self._probes
            values["pseudo_likelihood"] = probes.pseudo_likelihood(own, changed.free_energy())
        return {name: self._watched.mean(value) for name, value in values.items()}


def judge(
    engine: Engine, model: Model, watched: Watched, sweeps: int, seed: int, pause: Callable[[], None]
) -> tuple[float, float]:
    """The log-likelihood of the watched rows, or a DBM's bound on it, and the standard error of log Z.

    ``sweeps`` is the work of the whole run, of which all the judging together takes a small share.
    """
    budget = max(JUDGING_SHARE * sweeps / len(JUDGED_AT), 200 * JUDGING_CHAINS)
    if enumeration_bits(model) <= min(20, np.log2(budget) + 1):
        log_z = LogZ(exact_log_z(engine, model, shown=False))
    else:
        log_z = forward_log_z(engine, model, JUDGING_CHAINS, int(budget / JUDGING_CHAINS), seed, pause)
    free_energy = Posterior(engine.backend, engine.backend.load(model), watched.rows).free_energy(passes=20)
    return -watched.mean(free_energy) - log_z.value, log_z.stderr
