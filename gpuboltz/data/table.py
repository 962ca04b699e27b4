"""A user's values as rows and columns, before anything is made of them. Every reader returns one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboltz.errors import GpuboltzError

BLOCK_CELLS = 1 << 21  # how many values a scan holds at once
RESIDENT_BYTES = 1 << 28  # an array on disk that is larger stays there

Shape = tuple[int, ...]
Rows = slice | np.ndarray  # a range of rows, or their sorted indices


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Consecutive ranges of rows, each of a bounded number of values."""
    step = max(1, BLOCK_CELLS // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


@dataclass
class Stored:
    """An array that stays on disk, read a range of rows at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int], np.ndarray]
    gap: int  # reading through this many unwanted rows is cheaper than a second read

    def __getitem__(self, rows: Rows) -> np.ndarray:
        if isinstance(rows, slice):
            return self.read(*rows.indices(self.shape[0])[:2])
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        block = rows // max(self.gap, BLOCK_CELLS // math.prod(self.shape[1:]), 1)
        steps = np.diff(rows)
        ends = np.flatnonzero((steps > self.gap) | (steps < 0) | (np.diff(block) != 0)) + 1
        for first, end in zip((0, *ends), (*ends, len(rows)), strict=True):
            if end > first:
                run = rows[first:end]
                taken[first:end] = self.read(int(run[0]), int(run[-1]) + 1)[run - run[0]]
        return taken


@dataclass
class Table:
    """``values`` is one (rows, ...) array, dense, sparse or `Stored`, or a list of columns.

    In a list each column has its own dtype, and one that holds any text is a `cells.Text`.
    """

    name: str
    values: Any
    names: list[str] | None = None
    suffix: str = ".npy"  # the form in which samples go back
    delimiter: str = ","
    pixels: bool = False  # the format itself says that these are grey levels
    letters: bool = False  # the values are the ASCII codes of an alignment
    categories: bool = False  # the values are known to be codes of symbols
    transposed: bool = False
    dropped: tuple[str, ...] = ()  # names for --drop that were used up before transposing
    # Names a row in a message. Finding a line may mean reading the file again.
    locate: Callable[[int], str] = field(default=lambda row: f"row {row + 1}")

    def __len__(self) -> int:
        return len(self.values[0]) if self.by_column else self.values.shape[0]

    @property
    def by_column(self) -> bool:
        return isinstance(self.values, list)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (len(self.values),) if self.by_column else tuple(self.values.shape[1:])

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    def is_text(self, column: int) -> bool:
        return self.by_column and self.values[column].dtype == object

    def texts(self, columns: Iterable[int]) -> list[int]:
        """Those of the columns that hold text."""
        return list(filter(self.is_text, columns)) if self.by_column else []

    def read(self, rows: Rows, columns: np.ndarray) -> np.ndarray:
        """A (rows, columns) block, which may be a view."""
        if self.by_column:
            return np.array([np.asarray(self.values[column][rows]) for column in columns.tolist()]).T
        block = self.values[rows]
        block = block.toarray() if hasattr(block, "toarray") else block.reshape(len(block), self.width)
        if block.dtype == bool:
            block = block.view(np.uint8)
        everything = len(columns) == self.width and bool((columns[1:] > columns[:-1]).all())
        return block if everything else block.take(columns, axis=1)

    def column(self, column: int) -> np.ndarray:
        if self.by_column:
            return np.asarray(self.values[column])
        only = np.array([column])
        return np.concatenate([self.read(rows, only)[:, 0] for rows in blocks(len(self), self.width)])

    def alike(self, columns: np.ndarray) -> list[np.ndarray]:
        """Positions in ``columns``, grouped by dtype, so that one column does not widen all the others."""
        if not self.by_column:
            return [np.arange(len(columns))] if len(columns) else []
        kinds = np.array([self.values[column].dtype.num for column in columns])
        return [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]

    def label(self, column: int) -> str:
        """A column as a message names it."""
        name = self.names and self.names[column]
        return f"column {column + 1} ({quoted(name)})" if name else f"column {column + 1}"

    def error(self, problem: str) -> GpuboltzError:
        return GpuboltzError(f"{self.name}: {problem}")

    def cell_error(self, row: int, column: int, problem: str) -> GpuboltzError:
        return GpuboltzError(f"{self.name}, {self.locate(int(row))}: {self.label(column)} {problem}")

    def refuse_where(
        self, columns: np.ndarray, is_bad: Callable[[np.ndarray], np.ndarray], problem: Callable[[Any], str]
    ) -> None:
        """Raise for the first cell that is bad, with the ``problem`` of its value."""
        for rows in blocks(len(self), self.width):
            block = self.read(rows, columns)
            bad = is_bad(block)
            if bad.any():
                row, site = np.unravel_index(bad.argmax(), bad.shape)
                raise self.cell_error(rows.start + row, columns[site], problem(block[row, site]))


def quoted(text: str) -> str:
    """A user's text, short and on one line."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(items: list[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def by(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "a scalar"
