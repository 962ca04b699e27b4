"""The CUDA backend's ``Array`` and ``Matrix``."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def pitch_for(width: int) -> int:
    """Rows start on multiples of 16 bytes, which vector loads need."""
    return 8 * ceil_div(width, 8)


@dataclass(frozen=True, eq=False)
class Buffer:
    """A dense array on the card."""

    shape: tuple[int, ...]
    dtype: np.dtype
    address: int
    owner: Any  # the allocation, which is freed with its last buffer

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def part(self, start: int, size: int) -> Buffer:
        """A flat view."""
        return replace(self, shape=(size,), address=self.address + start * self.dtype.itemsize)


@dataclass(frozen=True, eq=False)
class HalfMatrix:
    """``Matrix`` of kernels/arguments.cuh: float16 (rows, pitch), with zeros past ``width``."""

    data: Buffer | None  # None gives a kernel the shape alone
    rows: int
    width: int

    def __len__(self) -> int:
        return self.rows

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.width

    @property
    def pitch(self) -> int:
        return pitch_for(self.width)
