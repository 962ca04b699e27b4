"""The NumPy backend's random numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpuboltz.backends.protocol import Noise
from gpuboltz.units import Units

BLOCK = 32  # chains that share one generator

Sampler: TypeAlias = Callable[[Units, np.ndarray], np.ndarray]  # the next draw of a layer, given its field


class RandomBits:
    """A fast generator per fixed block of chains, so a chain's draws ignore how the chains are split."""

    def __init__(self, noise: Noise, rows: int) -> None:
        first, self._skip = divmod(noise.first_chain, BLOCK)
        self._rows = rows
        key = noise.clock.seed, noise.clock.step << 8 | noise.stream
        self._generators = [
            np.random.SFC64(np.array([*key, block], np.uint64).view(np.uint32))
            for block in range(first, -(-(noise.first_chain + rows) // BLOCK))
        ]

    def take(self, words: int) -> np.ndarray:
        """The next uint32 (rows, words)."""
        blocks = [generator.random_raw(BLOCK // 2 * words) for generator in self._generators]
        return np.concatenate(blocks).view(np.uint32).reshape(-1, words)[self._skip :][: self._rows]

    def sample(self, units: Units, field: np.ndarray) -> np.ndarray:
        return units.sample(field, self.take(units.words(field.shape[1])))
