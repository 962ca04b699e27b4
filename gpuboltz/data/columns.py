"""Which of a table's columns are features, and which holds the row weights."""

from __future__ import annotations

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpuboltz.data import cells
from gpuboltz.data.profile import Profile
from gpuboltz.data.reading import Reading
from gpuboltz.data.schema import Schema
from gpuboltz.data.table import Table, listed, quoted

log = logging.getLogger("gpuboltz")

ABSENT = -1  # in `Selection.features`: the file has no column for this site
_SAMPLE_ROWS = 1000  # enough to tell what a column is for
_INDEX_NAME = re.compile(r"|unnamed: \d+|(.*[ _.])?(id|idx)|index|row|no\.?|#", re.IGNORECASE)
_LABEL_NAME = re.compile(r"(.*[ _.])?(labels?|class|target)", re.IGNORECASE)
# Such as 1,234 or 5% or 3 kg or (2): meant as a number, so it must not pass for a label.
_DECORATED_NUMBER = re.compile(r"[-+($€£]*\d+([.,'’\s]\d{3})*([.,]\d+)?([-)]|\s?[%€]|\s[^\W\d]{1,3})?")
_COUNT_NAME = re.compile(r"n|counts?|freq|frequency|multiplicity|occurrences", re.IGNORECASE)


@dataclass
class Selection:
    features: np.ndarray  # the table's column for each site
    weights: int | None
    profile: Profile


def find_columns(table: Table, specs: Iterable[str], option: str, required: bool = True) -> list[int]:
    """The columns that an option names: by name, by number from 1, or by a range of numbers."""
    found = []
    for spec in map(str, specs):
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


def _weights_column(table: Table, reading: Reading, required: bool) -> int | None:
    found = find_columns(table, [] if reading.weights is None else [reading.weights], "--weights", required)
    if len(found) > 1:
        raise table.error(f"--weights takes one column, but {reading.weights!r} means {len(found)}")
    return found[0] if found else None


def holds_words(table: Table, column: int) -> bool:
    """Whether a column is meant as text, rather than as numbers with a stray word among them."""
    if not table.is_text(column):
        return False
    symbols, index = cells.distinct(table.values[column][:_SAMPLE_ROWS])
    values = [0.0 if _DECORATED_NUMBER.fullmatch(text) else cells.number(text) for text in symbols]
    votes = np.array([1 if value is None else 0 if math.isnan(value) else -1 for value in values])
    return votes[index].sum() > 0


def _to_numbers(table: Table, columns: Iterable[int], advice: str = "") -> None:
    """With ``advice`` for a word, marks of missing values such as "?" are refused as words too."""
    for column in filter(table.is_text, columns):
        values, words = cells.numbers(table.values[column])
        if advice:
            words |= np.isnan(values) & (table.values[column] == table.values[column])
        if words.any():
            word = quoted(cells.symbol(table.values[column][words.argmax()]))
            raise table.cell_error(
                int(words.argmax()), column, f"holds {word}, which is not a number{advice}"
            )
        table.values[column] = values


def _leave_out(table: Table, columns: list[int], unwanted: Iterable[int], why: str) -> list[int]:
    gone = set(unwanted)
    if gone:
        log.info("%s: leaving out %s: %s", table.name, listed([table.label(c) for c in sorted(gone)]), why)
    return [column for column in columns if column not in gone]


def _named(table: Table, column: int, pattern: re.Pattern[str]) -> bool:
    return table.names is not None and pattern.fullmatch(table.names[column]) is not None


def _is_blank(column: np.ndarray) -> bool:
    return bool(column[0] != column[0] and (column != column).all())


def _is_identifier(table: Table, column: int) -> bool:
    """Whether a column of text differs in nearly every row."""
    sample = table.values[column][:_SAMPLE_ROWS]
    different = len(set(cells.distinct(sample)[0]))
    if _named(table, column, _INDEX_NAME):
        return different > min(20, len(sample) - 1)
    return different == len(sample) >= 8 or different > min(
        max(20, 0.9 * len(sample)), max(64, 0.4 * len(sample))
    )


def _is_index(table: Table, profile: Profile, column: int) -> bool:
    """Whether a column of numbers counts the rows off."""
    rows = len(table)
    if table.is_text(column) or profile.missing[column]:
        return False
    if not profile.whole[column]:  # a clock
        steps = np.diff(table.values[column][:_SAMPLE_ROWS]) if table.by_column and rows >= 12 else [0]
        return bool(0 < 0.99 * np.max(steps) < np.min(steps))
    span = profile.high[column] - profile.low[column]
    if _named(table, column, _INDEX_NAME) and profile.high[column] > 1 and span >= min(rows - 1, 20):
        return True
    if rows < 4 or span < rows - 1:
        return False
    sample = table.read(slice(0, _SAMPLE_ROWS), np.array([column]))[:, 0].astype(np.float64)
    if (np.diff(sample) > 0).all() and (span == rows - 1 or rows >= 12):
        return True
    return span == rows - 1 >= 30 and len(np.unique(table.column(column))) == rows  # shuffled


def select(table: Table, reading: Reading) -> Selection:
    """The columns of a training file."""
    weights = _weights_column(table, reading, required=True)
    keep = set(find_columns(table, reading.keep, "--keep"))
    dropped = {*find_columns(table, reading.drop, "--drop"), weights}
    columns = [column for column in range(table.width) if column not in dropped]
    if table.by_column:
        empty = [column for column in columns if _is_blank(table.values[column])]
        columns = _leave_out(table, columns, empty, "nothing in it")
        columns = _without_text(table, columns, keep, reading.units)
    profile = Profile.of(table)
    if (
        len(table.row_shape) == 1
        and not table.categories
        and math.prod(reading.image_shape or ()) != len(columns)
    ):
        # In a wide array only the ends can be bookkeeping, and looking further would be slow.
        suspects = [
            c for c in (columns if table.by_column else {*columns[:3], *columns[-2:]}) if c not in keep
        ]
        indices = [c for c in suspects if _is_index(table, profile, c)]
        if len(indices) > 3 or 2 * len(indices) > len(columns):  # then it is the data that rises steadily
            indices = []
        columns = _leave_out(table, columns, indices, "an index of the rows (--keep makes it a feature)")
        if not any(map(table.is_text, columns)):
            suspects = [c for c in suspects if c not in indices and profile.whole[c]]
            labels = [c for c in suspects if _named(table, c, _LABEL_NAME)]
            if len(labels) <= 2 < len(columns):
                columns = _leave_out(table, columns, labels, "a label (--keep makes it a feature)")
        weights = _settle_counts(table, profile, columns, keep, reading) if weights is None else weights
        columns = [column for column in columns if column != weights]
        _refuse_misfits(table, profile, columns, keep, reading)
    if not columns:
        raise table.error("no column is left to learn from")
    return Selection(np.array(columns, np.intp), weights, profile)


def _without_text(table: Table, columns: list[int], keep: set[int], units: str | None) -> list[int]:
    """Beside numbers, text is a label. Where text prevails, it is categories, identifiers apart."""
    worded = [column for column in columns if holds_words(table, column)]
    identifiers = [c for c in worded if c not in keep and _is_identifier(table, c)]
    columns = _leave_out(table, columns, identifiers, "text that differs from row to row")
    worded = sorted(set(worded) - set(identifiers))
    categorical = 2 * len(worded) >= len(columns) or bool(keep.intersection(worded))
    if units == "categorical" or (units is None and categorical):
        return columns
    if len(worded) < len(columns):
        columns = _leave_out(table, columns, worded, "text beside numbers (--units categorical uses both)")
    numeric = [c for c in columns if table.is_text(c) and not (units is None and _has_unknown_code(table, c))]
    _to_numbers(table, numeric, "; correct it, --drop the column, or pass --units categorical")
    return columns


def _has_unknown_code(table: Table, column: int) -> bool:
    """Whether a column is small integers and "?", as categories are often coded."""
    symbols = set(cells.distinct(table.values[column])[0])
    codes = symbols - {"?"}
    return "?" in symbols and len(codes) <= 32 and all(map(str.isdecimal, codes)) and bool(codes - {"0", "1"})


def _settle_counts(
    table: Table, profile: Profile, columns: list[int], keep: set[int], reading: Reading
) -> int | None:
    """The one column that is headed as a count, if the others could not be counts."""
    counts = [c for c in columns if c not in keep and _named(table, c, _COUNT_NAME) and not table.is_text(c)]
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
    if reading.units in ("gaussian", "categorical") or any(map(table.is_text, columns)):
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


def _occurrences(names: Iterable[str]) -> list[tuple[str, int]]:
    """Names made unique: a repeated one is matched in order."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        numbered.append((name, seen[name]))
        seen[name] += 1
    return numbered


def _by_name(present: Iterable[str], needed: Iterable[str]) -> list[int]:
    position = {name: column for column, name in enumerate(_occurrences(present))}
    return [position.get(name, ABSENT) for name in _occurrences(needed)]


def match(table: Table, reading: Reading, schema: Schema, gaps: bool = False) -> Selection:
    """The columns of a later file that are the schema's sites. With ``gaps``, some may be `ABSENT`."""
    # One command line may read two files, of which only the first has the columns that it names.
    weights = _weights_column(table, reading, required=False)
    if table.names and schema.columns:
        features = _by_name(table.names, schema.columns)
        if ABSENT in features:
            features = _by_name(map(cells.folded, table.names), map(cells.folded, schema.columns))
        absent = [quoted(name) for name, c in zip(schema.columns, features, strict=True) if c == ABSENT]
        if absent and (not gaps or len(absent) == schema.sites):
            raise table.error(f"the model needs columns that are not there: {listed(absent)}")
        if weights in (None, *features):
            weights = table.names.index(schema.weights_name) if schema.weights_name in table.names else None
    elif table.width == schema.sites:
        features, weights = list(range(table.width)), None
    else:
        features, weights = _by_position(table, reading, schema, weights)
    _leave_out(table, [], set(range(table.width)) - {*features, weights}, "not among the model's columns")
    if schema.kind != "categorical":
        _to_numbers(table, (column for column in features if column != ABSENT))
    return Selection(np.array(features, np.intp), weights, Profile.of(table))


def _by_position(
    table: Table, reading: Reading, schema: Schema, weights: int | None
) -> tuple[list[int], int | None]:
    """Without names: what the options leave, else the training file's layout, else the numbers."""
    dropped = {*find_columns(table, reading.drop, "--drop", required=False), weights}
    columns = [column for column in range(table.width) if column not in dropped]
    if len(columns) == schema.sites:
        return columns, weights
    if table.width == schema.sites + len(schema.left_out):
        return sorted(set(range(table.width)) - set(schema.left_out)), schema.weights_position
    if schema.kind != "categorical":
        columns = [column for column in columns if not holds_words(table, column)]
    if len(columns) == schema.sites + 1 and _is_index(table, Profile.of(table), columns[0]):
        columns = columns[1:]
    if len(columns) != schema.sites:
        hint = "; try --transpose" if len(table) == schema.sites else ""
        hint = hint or ("; --drop leaves columns out" if len(columns) > schema.sites else "")
        raise table.error(f"it has {len(columns)} columns, but the model needs {schema.sites}{hint}")
    return columns, weights


def row_weights(table: Table, column: int | None) -> np.ndarray | None:
    if column is None:
        return None
    _to_numbers(table, [column])
    weights = table.column(column).astype(np.float64)
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        value = cells.symbol(weights[bad.argmax()]) or "nothing"
        raise table.cell_error(int(bad.argmax()), column, f"holds {value}, but a weight must be 0 or more")
    if not 0 < weights.sum() < np.inf:
        raise table.error(f"the weights in {table.label(column)} add up to {weights.sum():g}")
    return weights
