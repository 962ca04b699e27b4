"""What kind of numbers each column holds, from one pass in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuboltz.data.table import Table, blocks


@dataclass
class Profile:
    """One entry per column of the table. Missing values are left aside."""

    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray  # every value is an integer
    zero: np.ndarray  # some value is 0; known only for integers from -1 to 1, where it tells spins apart
    missing: np.ndarray  # some value is NaN

    @classmethod
    def of(cls, table: Table) -> Profile:
        """The profile of the columns that are not text."""
        width = table.width
        flags = (np.full(width, value) for value in (True, False, False))
        profile = cls(np.full(width, np.inf), np.full(width, -np.inf), *flags)
        numeric = np.delete(np.arange(width), table.texts(range(width)))
        for group in table.alike(numeric):
            columns = numeric[group]
            for rows in blocks(len(table), len(columns)):
                profile._add(columns, table.read(rows, columns))
        return profile

    def _add(self, columns: np.ndarray, block: np.ndarray) -> None:
        low, high = block.min(axis=0), block.max(axis=0)
        if block.dtype.kind == "f":
            if np.isnan(low).any():
                self.missing[columns] |= np.isnan(low)
                low, high = np.fmin.reduce(block), np.fmax.reduce(block)
            if self.whole[columns].any():
                self.whole[columns] &= ~(np.floor(block) < block).any(axis=0)
        self.zero[columns] |= (low == 0) | (high == 0)
        if ((low == -1) & (high == 1)).any():
            self.zero[columns] |= (block == 0).any(axis=0)
        self.low[columns] = np.fmin(self.low[columns], low)
        self.high[columns] = np.fmax(self.high[columns], high)

    def within(self, low: float, high: float) -> np.ndarray:
        return (self.low >= low) & (self.high <= high)

    @property
    def binary(self) -> np.ndarray:
        return self.whole & self.within(0, 1)

    @property
    def spin(self) -> np.ndarray:
        return self.whole & self.within(-1, 1) & ~self.zero

    @property
    def bytes(self) -> np.ndarray:
        return self.whole & self.within(0, 255)
