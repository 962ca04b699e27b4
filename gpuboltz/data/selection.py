"""Which columns of a training file are features, and which are labels, indices or weights."""

from __future__ import annotations

import math
import re

import numpy as np

from gpuboltz.data import cells
from gpuboltz.data.columns import (
    INDEX_NAME,
    SAMPLE_ROWS,
    Selection,
    find_columns,
    holds_words,
    is_index,
    leave_out,
    named,
    to_numbers,
    weights_column,
)
from gpuboltz.data.profile import Profile
from gpuboltz.data.reading import Reading
from gpuboltz.data.table import Table
from gpuboltz.progress import log

_LABEL_NAME = re.compile(r"(.*[ _.])?(labels?|class|target)", re.IGNORECASE)
_COUNT_NAME = re.compile(r"n|counts?|freq|frequency|multiplicity|occurrences", re.IGNORECASE)


def select(table: Table, reading: Reading) -> Selection:
    """The columns of a training file."""
    weights = weights_column(table, reading, required=True)
    keep = set(find_columns(table, reading.keep, "--keep"))
    dropped = {*find_columns(table, reading.drop, "--drop"), weights}
    columns = [column for column in range(table.width) if column not in dropped]
    if table.by_column:
        empty = [column for column in columns if _is_blank(table.values[column])]
        columns = leave_out(table, columns, empty, "nothing in it")
        columns = _without_text(table, columns, keep, reading.units)
    profile = Profile.of(table)
    are_images = len(table.row_shape) > 1 or math.prod(reading.image_shape or (0,)) == len(columns)
    if not are_images and not table.categories:
        columns = _without_bookkeeping(table, profile, columns, keep)
        weights = _settle_counts(table, profile, columns, keep, reading) if weights is None else weights
        columns = [column for column in columns if column != weights]
        _refuse_misfits(table, profile, columns, keep, reading)
    if not columns:
        raise table.error("no column is left to learn from")
    return Selection(np.array(columns, np.intp), weights, profile)


def _is_blank(column: cells.Cells) -> bool:
    return bool(cells.are_empty(column[:1])[0] and cells.are_empty(column).all())


def _is_identifier(table: Table, column: int) -> bool:
    """Whether a column of text differs in nearly every row."""
    sample = table.values[column][:SAMPLE_ROWS]
    different = len(cells.symbols(sample))
    if named(table, column, INDEX_NAME):
        return different > min(20, len(sample) - 1)
    return different == len(sample) >= 8 or different > min(
        max(20, 0.9 * len(sample)), max(64, 0.4 * len(sample))
    )


def _without_text(table: Table, columns: list[int], keep: set[int], units: str | None) -> list[int]:
    """Beside numbers, text is a label. Where text prevails, it is categories, identifiers apart."""
    worded = [column for column in columns if holds_words(table, column)]
    identifiers = [c for c in worded if c not in keep and _is_identifier(table, c)]
    columns = leave_out(table, columns, identifiers, "text that differs from row to row")
    worded = sorted(set(worded) - set(identifiers))
    categorical = 2 * len(worded) >= len(columns) or bool(keep.intersection(worded))
    if units == "categorical" or (units is None and categorical):
        return columns
    if len(worded) < len(columns):
        columns = leave_out(table, columns, worded, "text beside numbers (--units categorical uses both)")
    numeric = [c for c in table.texts(columns) if units or not _has_unknown_code(table, c)]
    to_numbers(table, numeric, "; correct it, --drop the column, or pass --units categorical")
    return columns


def _has_unknown_code(table: Table, column: int) -> bool:
    """Whether a column is small integers and "?", as categories are often coded."""
    if not table.values[column].equals("?").any():
        return False
    codes = cells.symbols(table.values[column]) - {"?"}
    return len(codes) <= 32 and all(map(str.isdecimal, codes)) and bool(codes - {"0", "1"})


def _without_bookkeeping(table: Table, profile: Profile, columns: list[int], keep: set[int]) -> list[int]:
    """Without the numbers that index or label the rows."""
    # In a bare array only the ends are likely to be such, and looking further would be slow.
    suspects = set(columns if table.by_column else columns[:3] + columns[-2:]) - keep
    indices = [column for column in suspects if is_index(table, profile, column)]
    if len(indices) <= min(3, len(columns) // 2):  # otherwise it is the data that rises steadily
        columns = leave_out(table, columns, indices, "an index of the rows (--keep makes it a feature)")
    labels = [c for c in suspects.intersection(columns) if profile.whole[c] and named(table, c, _LABEL_NAME)]
    if len(labels) <= 2 < len(columns) and not table.texts(columns):
        columns = leave_out(table, columns, labels, "a label (--keep makes it a feature)")
    return columns


def _settle_counts(
    table: Table, profile: Profile, columns: list[int], keep: set[int], reading: Reading
) -> int | None:
    """The one column that is headed as a count, if the others could not be counts."""
    counts = [c for c in columns if c not in keep and named(table, c, _COUNT_NAME) and not table.is_text(c)]
    if len(counts) != 1 or profile.low[counts[0]] < 0 or profile.binary[counts[0]]:
        return None
    two_valued = profile.binary | profile.spin
    if all(two_valued[c] or table.is_text(c) for c in columns if c != counts[0]):
        log.info("%s: %s weights the rows (--drop ignores it)", table.name, table.label(counts[0]))
        return counts[0]
    if profile.whole[counts[0]] and reading.units is None:
        raise table.error(f"{table.label(counts[0])} looks like a count; {_remedies(counts[0])}")
    return None


def _remedies(column: int) -> str:
    n = column + 1
    return (
        f"pass --weights {n} if it counts the rows, --drop {n} if it is a label, or --keep {n} for a feature"
    )


def _refuse_misfits(
    table: Table, profile: Profile, columns: list[int], keep: set[int], reading: Reading
) -> None:
    """Stop at a column or two of another kind than the rest, which would decide the unit type for all."""
    if reading.units in ("gaussian", "categorical") or table.texts(columns):
        return
    chosen = np.array([column for column in columns if column not in keep], np.intp)
    for fits, kind, low in ((profile.spin, "-1 or 1", -1), (profile.within(0, 1), "from 0 to 1", 0)):
        misfits = chosen[~fits[chosen]]
        if not len(misfits) and len(chosen):
            return
        if not 0 < len(misfits) <= max(1, min(3, len(chosen) // 5)) or len(chosen) < 3:
            continue
        if low == -1 and profile.low[chosen[fits[chosen]]].min() > 0:
            continue  # columns that are always 1 say nothing for spins
        column = int(misfits[0])
        values = table.column(column)
        strays = np.flatnonzero((values < low) | (values > 1) | ((low == -1) & (np.abs(values) < 1)))
        if len(strays) <= max(1, len(values) // 200):
            problem = f"holds {values[strays[0]]:g} among values that are {kind}; correct it, or pass --units"
            raise table.cell_error(strays[0], column, problem)
        span = f"{profile.low[column]:g} to {profile.high[column]:g}"
        raise table.error(f"{table.label(column)} holds {span}, but the rest are {kind}; {_remedies(column)}")
