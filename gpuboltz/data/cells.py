"""What the text of a cell means: a number, a symbol, or nothing."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

# Only among numbers do these mean a missing value. Among categories "NA" and "?" are categories.
MISSING_NUMBERS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "."})
_TRUTH = {"true": 1.0, "false": 0.0}


def number(text: str) -> float | None:
    """The number that a cell spells, NaN if it marks a missing one, or None if it is a word."""
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in MISSING_NUMBERS:
        return math.nan
    try:
        return None if "_" in text else float(text)  # Python alone reads 1_2 as 12
    except ValueError:
        return _TRUTH.get(text)


def _runs_as_formula(text: str) -> bool:
    start = text.lstrip("' ")[:1]
    return start in tuple("=+-@\t\r") and text not in ("-", "+") and number(text) is None


def as_text(text: str) -> str:
    """With the apostrophe that keeps a spreadsheet from running it. `tidy` takes that off again."""
    return f"'{text}" if _runs_as_formula(text) else text


def tidy(text: str) -> str:
    """Text without padding or the apostrophe of `as_text`, and with one spelling for accents."""
    text = unicodedata.normalize("NFC", text.strip())
    return text[1:] if text.startswith("'") and _runs_as_formula(text[1:]) else text


def folded(name: str) -> str:
    """A column's name without the differences of case and spacing that retyping brings."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


def symbol(value: Any) -> str:
    """A cell as a category: the same for 1, 1.0 and " 1", and "" for an empty one."""
    if isinstance(value, str | bool | np.bool_):
        text = tidy(str(value))
        value = number(text)
        if value is None or not math.isfinite(value) or text.lower() in _TRUTH or abs(value) > 2**53:
            return text
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value)) if float(value).is_integer() else str(value)
    return "" if value is None else str(value)


@dataclass(frozen=True)
class Text:
    """A column that holds any text, as ``values[index]``, so that each spelling is looked at once."""

    values: np.ndarray  # objects; each occurs in the column, and may be listed twice
    index: np.ndarray
    dtype = np.dtype(object)

    @classmethod
    def of(cls, column: Any) -> Text:
        import pandas as pd

        if isinstance(column, Text):
            return column
        index, values = pd.factorize(column)
        values = np.asarray(values, object)
        if index.min(initial=0) < 0:  # missing cells
            index, values = index % (len(values) + 1), np.append(values, math.nan)
        return cls(values, index.astype(np.min_scalar_type(len(values))))

    @classmethod
    def joined(cls, parts: list[Text]) -> Text:
        *offsets, total = np.cumsum([0, *(len(part.values) for part in parts)]).tolist()
        dtype = np.min_scalar_type(total)
        index = [part.index.astype(dtype) + offset for part, offset in zip(parts, offsets, strict=True)]
        return cls(np.concatenate([part.values for part in parts]), np.concatenate(index))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> Text:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        present, index = np.unique(self.index[rows], return_inverse=True)
        return Text(self.values[present], index)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.values[self.index]

    def at(self, row: int) -> str:
        return symbol(self.values[self.index[row]])

    def equals(self, text: str) -> np.ndarray:
        return (self.values == text)[self.index]


Cells = np.ndarray | Text


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """As bytes where that is exact: 0 and 1 would otherwise take eight times the room."""
    if len(numbers) and -128 <= float(numbers[0]) < 256 and numbers[0] % 1 == 0:
        for byte in (np.int8, np.uint8):
            with np.errstate(invalid="ignore"):  # casting NaN
                narrow = numbers.astype(byte)
            if (narrow == numbers).all():
                return narrow
    return numbers


def are_empty(column: Cells) -> np.ndarray:
    if isinstance(column, Text):
        return (column.values != column.values)[column.index]
    return column != column


def _values(cells: Cells) -> np.ndarray:
    if isinstance(cells, Text):
        return cells.values
    if cells.itemsize > 1 or cells.size < 4096:
        return np.unique(cells)
    found, rest = b"", cells.tobytes()
    while rest := rest.translate(None, found):  # several times faster than sorting or counting bytes
        found += bytes(set(rest[:4096]))
    return np.frombuffer(found, cells.dtype)


def symbols(cells: Cells) -> set[str]:
    return set(map(symbol, _values(cells)))


def mapped(cells: Cells, meaning: Callable[[str], Any], dtype: DTypeLike) -> np.ndarray:
    """The ``meaning`` of each cell's symbol."""
    values = _values(cells)
    meanings = np.array([meaning(symbol(value)) for value in values], dtype)
    if isinstance(cells, Text):
        return meanings.take(cells.index)
    if cells.itemsize > 1:
        return meanings.take(np.searchsorted(values, cells))
    by_byte = np.zeros(256, dtype)
    by_byte[values.view(np.uint8)] = meanings
    if by_byte.itemsize == 1:
        return np.frombuffer(cells.tobytes().translate(by_byte.tobytes()), dtype).reshape(cells.shape)
    return by_byte.take(cells.view(np.uint8))
