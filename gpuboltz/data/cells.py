"""What the text of a cell means: a number, a symbol, or nothing."""

from __future__ import annotations

import math
import re
import unicodedata
from typing import Any

import numpy as np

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


def distinct(cells: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Symbols, and for each cell the index of its own. A symbol may be listed twice."""
    if cells.dtype.kind in "iu" and cells.itemsize == 1:
        codes = cells.view(np.uint8)
        present = np.flatnonzero(np.bincount(codes.ravel("K"), minlength=256)).astype(np.uint8)
        rank = np.zeros(256, np.uint8)
        rank[present] = np.arange(len(present))
        values, index = present.view(cells.dtype), rank[codes]
    elif cells.dtype == object:
        import pandas as pd

        index, values = pd.factorize(cells.ravel(), use_na_sentinel=False)
    else:
        values = np.unique(cells)
        index = np.searchsorted(values, cells)
    return [symbol(value) for value in values], index.reshape(cells.shape)


def numbers(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A column of text as float64, and which of its cells are words."""
    symbols, index = distinct(cells)
    values = [number(text) for text in symbols]
    return np.array(values, np.float64)[index], np.array([value is None for value in values])[index]
