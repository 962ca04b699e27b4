"""Where the data starts in the first rows of a text table, and which row names its columns."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from gpuboltz.data import cells
from gpuboltz.data.schema import Schema
from gpuboltz.errors import GpuboltzError

_JUDGED_COLUMNS = 200  # enough to tell a header from data
_SURELY_HEADER, _SURELY_DATA = 0.75, 0.3  # shares of a row's cells that are unlike those below them


@dataclass(frozen=True)
class Record:
    """One row of a text file."""

    before: int  # how many lines precede it
    cells: list[str]

    @property
    def filled(self) -> int:
        """Its length without empty cells at the end."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1].strip()), 0)

    @property
    def is_marked(self) -> bool:
        return self.cells[0].startswith(("#", "%"))


@dataclass(frozen=True)
class Layout:
    names: list[str] | None
    rows: list[Record]  # the first rows of data
    skipped: list[Record]  # titles and comments
    width: int


def _value(cell: str) -> float | None:
    return cells.number(cell.replace(",", "."))


def _is_word(cell: str) -> bool:
    return _value(cell) is None


def _is_missing(cell: str) -> bool:
    return cell.lower() in cells.MISSING_NUMBERS


def _commonest(counts: list[int]) -> int:
    return max(Counter(counts).items(), key=lambda item: item[::-1])[0]


class _Head:
    """The first records of a file, of which the later half are taken to be typical data."""

    def __init__(self, records: list[Record], gaps: bool) -> None:
        self.records, self.gaps = records, gaps
        self.body = records[len(records) // 2 :]
        self.length = _commonest([len(record.cells) for record in self.body])
        self.filled = _commonest([record.filled for record in self.body])
        self.numeric = [self._is_numeric(c) for c in range(min(self.length, _JUDGED_COLUMNS))]

    def _below(self, column: int, records: list[Record]) -> list[str]:
        texts = (record.cells[column].strip() for record in records if column < len(record.cells))
        return [text for text in texts if not _is_missing(text)]

    def _is_numeric(self, column: int) -> bool:
        words = [_is_word(cell) for cell in self._below(column, self.body[-20:])]
        return 2 * sum(words) < len(words)

    def is_comment(self, record: Record) -> bool:
        if not record.is_marked or all(other.is_marked for other in self.body):
            return False
        # A row of data can start with a spreadsheet's #N/A.
        is_data = self.is_full(record) and self.strangeness(["", *record.cells[1:]], 0) <= _SURELY_DATA
        return not is_data or not record.cells[0].strip("#% ")

    def is_full(self, record: Record) -> bool:
        """Whether a record has the shape of the table's rows."""
        if self.gaps:
            return len(record.cells) == self.length or record.filled == self.length
        in_use = sum(bool(cell.strip()) for cell in record.cells)
        return self.filled <= len(record.cells) and record.filled <= self.length and 2 * in_use > self.filled

    def strangeness(self, row: list[str], index: int) -> float:
        """The share of a row's cells that are words above numbers, or symbols that never recur below."""
        later = self.records[index + 1 :]
        others = [record for record in later if record.cells != row]  # joined files repeat their header
        others = others if len(others) >= 0.9 * len(later) else later
        below = {c: self._below(c, others) for c, numeric in enumerate(self.numeric) if not numeric}
        if len(others) < 20:  # too few to show each column's own symbols
            below = dict.fromkeys(below, [cell for column in below.values() for cell in column])
        strange = []
        for column, cell in enumerate(map(str.strip, row[: len(self.numeric)])):
            if _is_missing(cell):
                continue
            if self.numeric[column]:
                strange.append(_is_word(cell))
            elif len(set(below[column])) < 0.7 * len(below[column]):
                strange.append(cell not in below[column])
        return sum(strange) / len(strange) if strange else math.nan

    def preamble(self) -> int:
        """How many records at the top are set apart by a blank line, and are unlike data."""
        for index, (record, following) in enumerate(pairwise(self.records[:12])):
            is_data = self.is_full(record) and not self.strangeness(record.cells, index) >= 0.5
            if is_data or not any(map(_is_word, record.cells)):
                break
            if following.before > record.before + 1:
                return index + 1
        return 0

    def numbers_columns(self, row: list[str], index: int) -> bool:
        """Whether a row of numbers is a header: 0, 1, 2 as pandas writes it, or years or positions."""
        judged = zip(row, self.numeric, strict=False)
        tops = {
            c: int(cell) for c, (cell, numeric) in enumerate(judged) if numeric and cell.strip().isdecimal()
        }
        values = list(tops.values())
        if len(values) < max(3, sum(self.numeric) - 2) or any(a >= b for a, b in pairwise(values)):
            return False
        below = {c: [_value(cell) or 0.0 for cell in self._below(c, self.records[index + 1 :])] for c in tops}
        everything = [value for column in below.values() for value in column]
        if values[0] <= 1 and values[-1] - values[0] == len(values) - 1:
            highest = max(everything, default=math.inf)
            return values[-1] > highest or any(value % 1 for value in everything) or len(values) > 12
        return len(self.records) > 5 and values[0] > max(everything, default=math.inf)

    def as_header(self, record: Record) -> list[str] | None:
        """A record's cells lined up with the columns, or None if they do not line up."""
        row = list(record.cells)
        if self.is_comment(record):  # as NumPy writes a header
            row = [row[0].lstrip("#% "), *row[1:]]
            row = row if row[0] else row[1:]
        if len(row) == self.length - 1 == self.filled - 1:  # R leaves the row names unnamed
            first = self._below(0, self.body)
            if len(set(first)) == len(first) and all(_is_word(x) or x.isdigit() for x in first):
                row = ["", *row]
        return row if self.is_full(Record(record.before, row)) else None


def _known_header(records: list[Record], schema: Schema | None) -> int | None:
    """The record that has the model's column names, if one does."""
    if schema is None or schema.columns is None or schema.transposed:
        return None
    columns = list(map(cells.folded, schema.columns))
    names = set(filter(_is_word, columns)) - set(map(cells.folded, schema.vocabulary))
    for index, record in enumerate(records[:30]):
        row = [cells.folded(cell.lstrip("#")) for cell in record.cells[:_JUDGED_COLUMNS] if cell.strip()]
        enough = len(names.intersection(row)) >= max(1, min(len(row), len(names)) // 2)
        if (enough and all(map(_is_word, row[1:]))) or (index == 0 and row == columns[:_JUDGED_COLUMNS]):
            return index
    return None


def _find_header(
    name: str, head: _Head, first: int, header: bool | None, schema: Schema | None
) -> int | None:
    """``first`` is the first record with the shape of a row. The header is that one or just above it."""
    row = head.records[first].cells
    words = [cells.tidy(cell) for cell in row if _is_word(cell)]
    are_symbols = schema is not None and 2 * sum(word in schema.vocabulary for word in words) > len(words)
    strangeness = head.strangeness(row, first) if words and not are_symbols else 0.0
    is_alone = len(head.records) == 1 and schema is None and all(map(_is_word, row))
    if is_alone or strangeness >= _SURELY_HEADER or head.numbers_columns(row, first):
        return first
    above = head.as_header(head.records[first - 1]) if first else None
    if above and head.strangeness(above, first - 1) >= _SURELY_HEADER:
        return first - 1
    if header:
        return first
    if strangeness <= _SURELY_DATA or (schema is not None and math.isnan(strangeness)):
        return None
    line = head.records[first].before + 1
    raise GpuboltzError(f"{name}: line {line} may be column names or data: pass --header or --no-header")


def find_layout(
    name: str, records: list[Record], header: bool | None, schema: Schema | None, gaps: bool
) -> Layout:
    """``records`` are the first rows of a file that are not blank."""
    head = _Head(records, gaps)
    top = head.preamble()
    shaped = (
        i for i in range(top, len(records)) if head.is_full(records[i]) and not head.is_comment(records[i])
    )
    first = next(shaped, top)
    at = None if header is False else _known_header(records, schema)
    if at is None and header is not False:
        at = _find_header(name, head, first, header, schema)
    if at is not None:
        return _under_header(head, at)
    start = next((i for i in range(top, first) if not _is_title(head, i)), first)
    return Layout(None, records[start:], records[:start], head.length if gaps else head.filled)


def _under_header(head: _Head, at: int) -> Layout:
    records, start = head.records, at + 1
    while not head.gaps and start < len(records) - 1 and _is_second_header(head, start):
        start += 1
    # Of several rows of words, such as groups, names and units, the names differ the most.
    at = max(range(at, start), key=lambda i: len(set(records[i].cells) - {""}))
    row, rows = head.as_header(records[at]) or records[at].cells, records[start:]
    width = max(Record(0, row).filled, _commonest([record.filled for record in rows]) if rows else 0)
    names = [cells.tidy(cell) for cell in row[:width]] + [""] * (width - len(row))
    are_positions = names == list(map(str, range(width)))
    return Layout(None if are_positions else names, rows, records[:at] + records[at + 1 : start], width)


def _is_title(head: _Head, index: int) -> bool:
    record = head.records[index]
    is_data = head.strangeness(record.cells, index) <= _SURELY_DATA and 4 * record.filled > head.filled
    return head.is_comment(record) or (any(map(_is_word, record.cells)) and not is_data)


def _is_second_header(head: _Head, index: int) -> bool:
    row = head.records[index].cells
    over_numbers = [
        cell for cell, numeric in zip(row, head.numeric, strict=False) if numeric and cell.strip()
    ]
    return len(over_numbers) > 1 and all(map(_is_word, over_numbers))
