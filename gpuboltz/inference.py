"""What a model makes of given visible rows.

Rows are (count, width), in machine coordinates: float32, or for a posterior also uint8 in units of 1 / 255.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuboltz.backends.protocol import EVEN, ODD, Backend, Clock, Machine, Matrix, Noise, States, Stream
from gpuboltz.model import Model
from gpuboltz.units import Categorical

PASSES = 50  # of mean field, outside training


def with_visible(backend: Backend, machine: Machine, rows: np.ndarray) -> States:
    hidden = [backend.zeros(len(rows), width) for width in machine.model.widths[1:]]
    return [_as_matrix(backend, rows), *hidden]


def _as_matrix(backend: Backend, rows: np.ndarray) -> Matrix:
    if rows.dtype != np.uint8:
        return backend.matrix(rows)
    matrix, in_order = backend.zeros(*rows.shape), np.arange(len(rows), dtype=np.int32)[None]
    backend.gather(
        backend.upload(rows), backend.upload(in_order), matrix, "grey", Noise(Clock(0), Stream.BATCH)
    )
    return matrix


class Posterior:
    """The hidden layers given some rows: exact for an RBM, and the mean field of a deeper model."""

    def __init__(self, backend: Backend, machine: Machine, rows: np.ndarray) -> None:
        self._backend, self._machine = backend, machine
        self._states = with_visible(backend, machine, rows)
        self._deep = len(self._states) > 2
        self._visible = _as_matrix(backend, rows) if self._deep else None
        self._out = backend.upload(np.zeros(len(rows)))

    def means(self, layer: int, passes: int = PASSES) -> np.ndarray:
        self._backend.relax(self._machine, self._states, passes)
        return self._backend.values(self._states[layer])

    def free_energy(self, passes: int = PASSES) -> np.ndarray:
        """F per row, with log p(row) >= -F - log Z. The bound is an equality for an RBM."""
        backend, entropy = self._backend, np.zeros(1)
        if self._deep:
            backend.relax(self._machine, self._states, passes)
            entropy = _entropy(np.hstack([backend.values(means) for means in self._states[2::2]]))
        # Summing the odd layers out gives them their best means, and counts their entropy too.
        backend.free_energy(self._machine, self._states, self._out)
        return backend.download(self._out) - entropy

    def residual(self) -> np.ndarray:
        """After ``means`` or ``free_energy``: per row, the largest move of a mean in one more pass."""
        backend, states = self._backend, self._states
        before = np.hstack([backend.values(means) for means in states[1:]])
        backend.average(self._machine, states, EVEN)
        backend.copy(self._visible, states[0])
        backend.average(self._machine, states, ODD)
        return np.abs(np.hstack([backend.values(means) for means in states[1:]]) - before).max(axis=1)


def _entropy(means: np.ndarray) -> np.ndarray:
    p = np.clip(means.astype(np.float64), 1e-12, 1 - 1e-12)
    return -(p * np.log(p) + (1 - p) * np.log1p(-p)).sum(axis=1)


@dataclass(frozen=True)
class Probes:
    """Rows that differ from their originals at one random site, for the pseudo-likelihood."""

    rows: np.ndarray
    probe: np.ndarray  # which probe each of ``rows`` belongs to; probe p changes original p % originals
    count: int
    sites: int

    @classmethod
    def around(cls, model: Model, originals: np.ndarray, per_row: int, rng: np.random.Generator) -> Probes:
        units, count = model.units, per_row * len(originals)
        if not isinstance(units, Categorical):
            rows, probe = np.tile(originals, (per_row, 1)), np.arange(count)
            site = rng.integers(rows.shape[1], size=count)
            rows[probe, site] = 1 - rows[probe, site]
            return cls(rows, probe, count, rows.shape[1])
        site_of = np.repeat(np.arange(len(units.sizes)), units.sizes)
        at_site = site_of == rng.integers(len(units.sizes), size=(count, 1))
        probe, column = np.nonzero(at_site & (np.tile(originals, (per_row, 1)) == 0))
        rows = originals[probe % len(originals)] * ~at_site[probe]
        rows[np.arange(len(rows)), column] = 1
        return cls(rows, probe, count, len(units.sizes))

    def pseudo_likelihood(self, own: np.ndarray, changed: np.ndarray) -> np.ndarray:
        """Per original, an unbiased estimate of sum_i log p(x_i | the rest), from both free energies."""
        log_odds = np.zeros(self.count)
        np.logaddexp.at(log_odds, self.probe, own[self.probe % len(own)] - changed)
        return -self.sites * log_odds.reshape(-1, len(own)).mean(axis=0)


def projected_filters(model: Model, layer: int) -> np.ndarray:
    """Each unit of a hidden layer as a weighted sum of the filters below it, (units, visible width)."""
    filters = model.weights[0]
    for weights in model.weights[1:layer]:
        filters = filters @ weights
    return filters.T
