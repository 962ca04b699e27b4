"""A data set's rows as states of the visible layer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from gpuboltz.engine import chunks, derived_seed
from gpuboltz.model import Layer
from gpuboltz.units import Bernoulli, Spin

if TYPE_CHECKING:
    from gpuboltz.data import Dataset


class Observed:
    """Float32 rows in machine coordinates, with grey levels binarised as ``how`` says."""

    def __init__(self, data: Dataset, how: str = "grey", seed: int = 0) -> None:
        self.data, self.how = data, how if data.grey else "grey"
        self._rng = np.random.default_rng(derived_seed(seed, "binarise"))

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._states(self.data.take(indices))

    def some(self, count: int) -> np.ndarray:
        """``count`` rows picked at random as their weights say, or all rows if they are fewer."""
        total, weights = len(self.data), self.data.weights
        if weights is None:
            return self.take(np.sort(self._rng.choice(total, min(count, total), replace=False)))
        picked, again = np.unique(
            self._rng.choice(total, count, p=weights / weights.sum()), return_inverse=True
        )
        return self.take(picked)[again]

    def chunks(self, width: int) -> Iterator[np.ndarray]:
        """All rows in order, few enough at a time for ``width`` values each."""
        for chunk in chunks(len(self.data), width):
            yield self._states(self.data.rows(chunk.start, chunk.stop))

    def _states(self, encoded: np.ndarray) -> np.ndarray:
        values = encoded / np.float32(255) if encoded.dtype == np.uint8 else encoded
        if self.how == "grey":
            return values
        threshold = 0.5 if self.how == "threshold" else self._rng.random(values.shape, np.float32)
        return (values > threshold).astype(np.float32)


def base_rates(data: Dataset) -> Layer:
    """Independent units with the data's means, in machine coordinates."""
    units = Bernoulli() if data.schema.units == Spin() else data.schema.units
    return Layer(units, units.field_for(data.mean, effective_rows(data)))


def effective_rows(data: Dataset) -> float:
    """How many observations the rows are worth. Whole-number weights are counts."""
    weights = data.weights
    if weights is None:
        return len(data)
    if weights.max() < 2**52 and np.array_equal(weights, np.rint(weights)):  # any larger float is whole
        return float(weights.sum())
    return float(weights.sum() ** 2 / (weights**2).sum())


def independent_log_likelihood(base: Layer, rows: np.ndarray) -> np.ndarray:
    linear = np.einsum("ri,i->r", rows, base.bias)  # not BLAS, whose threads would go on spinning
    return linear - base.units.energy(rows) - base.units.log_normaliser(base.bias[None])


def principal_components(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest variances of the rows, (count,), and their directions, (width, count)."""
    centred = rows - rows.mean(axis=0)
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], count + 6), np.float32)
    with threadpool_limits(1):  # BLAS threads would go on spinning, beside those of the backend
        for _ in range(8):  # subspace iteration: a full SVD of wide data would take far longer
            basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
        _, lengths, turn = np.linalg.svd(centred @ basis, full_matrices=False)
    return lengths[:count] ** 2 / len(rows), (basis @ turn.T)[:, :count]
