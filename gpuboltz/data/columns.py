"""Finding a table's columns, and telling what each is for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpuboltz.data import cells
from gpuboltz.data.profile import Profile
from gpuboltz.data.reading import Reading
from gpuboltz.data.table import Table, listed, quoted
from gpuboltz.progress import log

ABSENT = -1  # in `Selection.features`: the file has no column for this site
SAMPLE_ROWS = 1000  # enough to tell what a column is for
INDEX_NAME = re.compile(r"|unnamed: \d+|(.*[ _.])?(id|idx)|index|row|no\.?|#", re.IGNORECASE)
# Such as 1,234 or 5% or 3 kg or (2): meant as a number, so it must not pass for a label.
_DECORATED_NUMBER = re.compile(r"[-+($€£]*\d+([.,'’\s]\d{3})*([.,]\d+)?([-)]|\s?[%€]|\s[^\W\d]{1,3})?")


@dataclass
class Selection:
    features: np.ndarray  # the table's column for each site
    weights: int | None
    profile: Profile


def find_columns(table: Table, specs: Iterable[str], option: str, required: bool = True) -> list[int]:
    """The columns that an option names: by name, by number from 1, or by a range of numbers."""
    found: list[int] = []
    for spec in (str(spec) for spec in specs if spec not in table.dropped):
        span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", spec)
        numbered = range(int(span[1]) - 1, int(span[2] or span[1])) if span else range(0)
        if numbered and numbered.start >= 0 and numbered.stop <= table.width:
            found += numbered
        elif table.names and spec in table.names:
            found += [column for column, name in enumerate(table.names) if name == spec]
        elif required:
            choices = listed([quoted(name) for name in table.names]) if table.names else f"1 to {table.width}"
            raise table.error(f"there is no column {quoted(spec)} for {option}; the columns are {choices}")
    return found


def weights_column(table: Table, reading: Reading, required: bool) -> int | None:
    found = find_columns(table, [] if reading.weights is None else [reading.weights], "--weights", required)
    if len(found) > 1:
        raise table.error(f"--weights takes one column, but {reading.weights!r} means {len(found)}")
    return found[0] if found else None


def holds_words(table: Table, column: int) -> bool:
    """Whether a column is meant as text, rather than as numbers with a stray word among them."""

    def vote(symbol: str) -> int:
        value = 0.0 if _DECORATED_NUMBER.fullmatch(symbol) else cells.number(symbol)
        return 1 if value is None else 0 if math.isnan(value) else -1

    return table.is_text(column) and cells.mapped(table.values[column][:SAMPLE_ROWS], vote, int).sum() > 0


def to_numbers(table: Table, columns: Iterable[int], advice: str = "") -> None:
    """With ``advice`` for a word, marks of missing values such as "?" are refused as words too."""

    def is_word(symbol: str) -> bool:
        value = cells.number(symbol)
        return value is None or bool(advice and symbol and math.isnan(value))

    for column in table.texts(columns):
        text = table.values[column]
        values = cells.mapped(text, cells.number, np.float64)
        suspects = np.flatnonzero(np.isnan(values))
        words = suspects[cells.mapped(text[suspects], is_word, bool)]
        if len(words):
            raise table.cell_error(
                words[0], column, f"holds {quoted(text.at(words[0]))}, not a number{advice}"
            )
        table.values[column] = cells.narrowed(values)


def leave_out(table: Table, columns: list[int], unwanted: Iterable[int], why: str) -> list[int]:
    gone = set(unwanted)
    if gone:
        log.info("%s: leaving out %s: %s", table.name, listed([table.label(c) for c in sorted(gone)]), why)
    return [column for column in columns if column not in gone]


def named(table: Table, column: int, pattern: re.Pattern[str]) -> bool:
    return table.names is not None and pattern.fullmatch(table.names[column]) is not None


def is_index(table: Table, profile: Profile, column: int) -> bool:
    """Whether a column of numbers counts the rows off."""
    rows = len(table)
    if table.is_text(column) or profile.missing[column]:
        return False
    if not profile.whole[column]:  # a clock
        steps = np.diff(table.values[column][:SAMPLE_ROWS]) if table.by_column and rows >= 12 else [0]
        return bool(0 < 0.99 * np.max(steps) < np.min(steps))
    span = profile.high[column] - profile.low[column]
    if named(table, column, INDEX_NAME) and profile.high[column] > 1 and span >= min(rows - 1, 20):
        return True
    if rows < 4 or span < rows - 1:
        return False
    sample = table.read(slice(0, SAMPLE_ROWS), np.array([column]))[:, 0].astype(np.float64)
    if (np.diff(sample) > 0).all() and (span == rows - 1 or rows >= 12):
        return True
    return span == rows - 1 >= 30 and len(np.unique(table.column(column))) == rows  # shuffled


def row_weights(table: Table, column: int | None) -> np.ndarray | None:
    if column is None:
        return None
    to_numbers(table, [column])
    weights = table.column(column).astype(np.float64)
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        value = cells.symbol(weights[bad.argmax()]) or "nothing"
        raise table.cell_error(int(bad.argmax()), column, f"holds {value}, but a weight must be 0 or more")
    if not 0 < weights.sum() < np.inf:
        raise table.error(f"the weights in {table.label(column)} add up to {weights.sum():g}")
    return weights
