"""Unit types. Given its field f, a layer has p(x) = exp(f . x - energy(x) - log_normaliser(f)).

Fields and states have shape (rows, width). Random bits are uint32, of shape (rows, words(width)).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from gpuboltz.errors import GpuboltzError

# Bounds on a Gaussian unit's learned 1 / variance. Its data is standardised, and a constant
# column would otherwise drive the likelihood to infinity.
PRECISION_RANGE = (1e-2, 1e3)


def softplus(x: np.ndarray) -> np.ndarray:
    """log(1 + exp(x)), without overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def uniform(bits: np.ndarray) -> np.ndarray:
    """float32 numbers strictly between 0 and 1."""
    return ((bits >> 9).astype(np.float32) + 0.5) * 2.0**-23


class Units(ABC):
    name: ClassVar[str]

    @abstractmethod
    def log_normaliser(self, field: np.ndarray) -> np.ndarray:
        """The layer summed out: float64, (rows,)."""

    @abstractmethod
    def mean(self, field: np.ndarray) -> np.ndarray:
        """The derivative of ``log_normaliser``."""

    @abstractmethod
    def sample(self, field: np.ndarray, bits: np.ndarray) -> np.ndarray:
        """One float32 draw per row."""

    @abstractmethod
    def field_for(self, mean: np.ndarray, rows: float) -> np.ndarray:
        """The inverse of ``mean`` for an average over ``rows`` rows, smoothed so that it is finite."""

    def energy(self, state: np.ndarray) -> np.ndarray | float:
        """The part of the energy that is not linear in the state, per row."""
        return 0.0

    def words(self, width: int) -> int:
        """How many random words one draw of the layer takes."""
        return width

    def blend(self, base: Units, beta: np.ndarray | float) -> Units:
        """The units whose ``energy`` is beta times ours plus (1 - beta) times ``base``'s."""
        return self


@dataclass(frozen=True)
class Bernoulli(Units):
    """x is 0 or 1."""

    name = "bernoulli"

    def log_normaliser(self, field: np.ndarray) -> np.ndarray:
        return softplus(field).sum(axis=-1, dtype=np.float64)

    def mean(self, field: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh(0.5 * field)

    def sample(self, field: np.ndarray, bits: np.ndarray) -> np.ndarray:
        # u < sigmoid(f) is 2u - 1 < tanh(f / 2), and signed bits are 2u - 1 already, times 2^31.
        threshold = np.multiply(field, 0.5, dtype=np.float32)
        np.tanh(threshold, out=threshold)
        threshold *= 2.0**31
        return np.less(bits.view(np.int32).astype(np.float32), threshold).astype(np.float32)

    def field_for(self, mean: np.ndarray, rows: float) -> np.ndarray:
        return np.log((rows * mean + 0.5) / (rows * (1 - mean) + 0.5))


@dataclass(frozen=True)
class Spin(Units):
    """x is -1 or +1: a Bernoulli unit in other coordinates. Backends never see it (``Model.binary``)."""

    name = "spin"

    def log_normaliser(self, field: np.ndarray) -> np.ndarray:
        return Bernoulli().log_normaliser(2 * field) - field.sum(axis=-1, dtype=np.float64)

    def mean(self, field: np.ndarray) -> np.ndarray:
        return np.tanh(field)

    def sample(self, field: np.ndarray, bits: np.ndarray) -> np.ndarray:
        return 2 * Bernoulli().sample(2 * field, bits) - 1

    def field_for(self, mean: np.ndarray, rows: float) -> np.ndarray:
        return Bernoulli().field_for((mean + 1) / 2, rows) / 2


@dataclass(frozen=True, eq=False)
class Gaussian(Units):
    """x is real, with energy precision * x^2 / 2, so its mean is f / precision."""

    name = "gaussian"
    precision: np.ndarray  # float32 (width,), or (rows, width) after ``blend``

    def log_normaliser(self, field: np.ndarray) -> np.ndarray:
        terms = field**2 / self.precision + np.log(2 * np.pi / self.precision)
        return 0.5 * terms.sum(axis=-1, dtype=np.float64)

    def mean(self, field: np.ndarray) -> np.ndarray:
        return field / self.precision

    def sample(self, field: np.ndarray, bits: np.ndarray) -> np.ndarray:
        radius, angle = np.split(uniform(bits), 2, axis=-1)
        normal = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
        return (self.mean(field) + normal / np.sqrt(self.precision)).astype(np.float32, copy=False)

    def field_for(self, mean: np.ndarray, rows: float) -> np.ndarray:
        return mean * self.precision

    def energy(self, state: np.ndarray) -> np.ndarray:
        return 0.5 * (self.precision * state**2).sum(axis=-1, dtype=np.float64)

    def words(self, width: int) -> int:
        return 2 * width

    def blend(self, base: Units, beta: np.ndarray | float) -> Units:
        assert isinstance(base, Gaussian)
        return Gaussian(beta * self.precision + (1 - beta) * base.precision)


@dataclass(frozen=True)
class Categorical(Units):
    """Potts units. Site i is ``sizes[i]`` adjacent columns, of which exactly one is 1."""

    name = "categorical"
    sizes: tuple[int, ...]

    @cached_property
    def starts(self) -> np.ndarray:
        """The first column of each site."""
        return np.cumsum((0, *self.sizes[:-1]))

    @cached_property
    def _groups(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each distinct size: its sites, and their columns as (size, sites)."""
        sizes = np.array(self.sizes)
        groups = [(size, np.flatnonzero(sizes == size)) for size in np.unique(sizes)]
        return [(sites, self.starts[sites] + np.arange(size)[:, None]) for size, sites in groups]

    @staticmethod
    def _odds(field: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """exp(field - peak) as (size, sites, rows), where reductions vectorise, and the peaks."""
        odds = field.T[columns]
        peak = odds.max(axis=0)
        odds -= peak
        return np.exp(odds, out=odds), peak

    def log_normaliser(self, field: np.ndarray) -> np.ndarray:
        total = np.zeros(len(field))
        for _, columns in self._groups:
            odds, peak = self._odds(field, columns)
            total += (peak + np.log(odds.sum(axis=0))).sum(axis=0, dtype=np.float64)
        return total

    def mean(self, field: np.ndarray) -> np.ndarray:
        mean = np.empty_like(field)
        for _, columns in self._groups:
            odds, _ = self._odds(field, columns)
            mean.T[columns] = odds / odds.sum(axis=0)
        return mean

    def sample(self, field: np.ndarray, bits: np.ndarray) -> np.ndarray:
        state = np.zeros(field.shape, np.float32)
        u = uniform(bits).T
        for sites, columns in self._groups:
            cumulative, _ = self._odds(field, columns)
            for symbol in range(1, len(cumulative)):  # several times faster than cumsum on this axis
                cumulative[symbol] += cumulative[symbol - 1]
            chosen = (cumulative[:-1] < u[sites] * cumulative[-1]).sum(axis=0, dtype=np.int32)
            state[np.arange(len(field)), columns[0][:, None] + chosen] = 1
        return state

    def field_for(self, mean: np.ndarray, rows: float) -> np.ndarray:
        return np.log((rows * mean + 0.5) / (rows + 0.5 * np.repeat(self.sizes, self.sizes)))

    def words(self, width: int) -> int:
        return len(self.sizes)


def stored_units(name: str, array: Callable[[str], np.ndarray]) -> Units:
    """The units that a file names. ``array`` reads their "precision" or their "sizes" from it."""
    match name:
        case Bernoulli.name:
            return Bernoulli()
        case Spin.name:
            return Spin()
        case Gaussian.name:
            return Gaussian(array("precision"))
        case Categorical.name:
            return Categorical(tuple(map(int, array("sizes"))))
    raise GpuboltzError(f"it has units of the unknown type {name!r}")
