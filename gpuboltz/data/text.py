"""Delimited text. CleverCSV sniffs the separator and pandas reads the rows."""

from __future__ import annotations

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from clevercsv import Detector

from gpuboltz.data import cells
from gpuboltz.data.frames import columns_of, joined, oriented
from gpuboltz.data.layout import Layout, Record, find_layout
from gpuboltz.data.schema import DELIMITERS
from gpuboltz.data.streams import File
from gpuboltz.data.table import Table, listed
from gpuboltz.data.wanted import Wanted
from gpuboltz.errors import GpuboltzError
from gpuboltz.progress import log

MOST_COLUMNS = 500_000
_HEAD_ROWS, _HEAD_CELLS = 200, 200_000  # how much of a file decides its layout
_SNIFFED_CHARACTERS = 1 << 14
_CHUNK_CELLS = 1 << 22  # more for a wide table, since pandas has a cost per column and chunk
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_PADDING = re.compile(r"(?<=[ ,;|\t]) +| (?=[,;|\t])")  # it would pass for a separator
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def _sniff(file: File) -> str:
    sample, size = [], 0
    with file.text() as stream:
        for line in stream:
            if "\0" in line:
                raise GpuboltzError(f"{file.name} has NUL bytes, so it is not text, nor another known format")
            if line.strip(" \n") and not (line.startswith("#") and size < _SNIFFED_CHARACTERS):
                sample.append(_PADDING.sub("", line[:_SNIFFED_CHARACTERS].strip(" \n")))
            size += len(line)
            if size > _SNIFFED_CHARACTERS and len(sample) >= 6:
                break
    dialect = Detector().detect("\n".join(sample), delimiters=DELIMITERS)
    if dialect is None:
        raise GpuboltzError(f"{file.name} has no one separator: use commas, tabs, semicolons, bars or spaces")
    return dialect.delimiter or ","


@dataclass(frozen=True)
class _Text:
    file: File
    delimiter: str
    gaps: bool

    def records(self, skip: int = 0) -> Iterator[Record]:
        """The rows that pandas keeps, with their places, which pandas does not tell."""
        with self.file.text() as stream:
            padding = " \t\n".replace(self.delimiter, "")
            lines: Iterable[str] = (
                line if line.strip(padding) else "\n" for line in islice(stream, skip, None)
            )
            if self.delimiter == " ":
                lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
            reader, before = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True), skip
            for row in reader:
                if any(map(str.strip, row)) or (self.gaps and row):
                    yield Record(before, row)
                before = skip + reader.line_num

    def head(self) -> list[Record]:
        records, size = [], 0
        for record in islice(self.records(), _HEAD_ROWS):
            records.append(record)
            size += len(record.cells)
            if len(record.cells) > MOST_COLUMNS:
                raise GpuboltzError(f"{self.file.name} has over {MOST_COLUMNS:,} columns: save it as NPY")
            if size > _HEAD_CELLS and len(records) >= 12:
                break
        return records

    def frames(self, layout: Layout, span: int, decimal: str) -> Iterator[pd.DataFrame]:
        with self.file.text() as stream:
            for _ in range(layout.rows[0].before):  # `skiprows` would trip over a quote in a title
                stream.readline()
            yield from pd.read_csv(
                stream,
                sep=r"\s+" if self.delimiter == " " else self.delimiter,
                header=None,
                names=range(span),
                index_col=False,
                skipinitialspace=True,
                decimal=decimal,
                keep_default_na=False,  # "NA" and "None" can be categories
                na_values=[""],
                float_precision="round_trip" if self.gaps else None,
                chunksize=max(_CHUNK_CELLS // span, min(4096, 16 * _CHUNK_CELLS // span)),
            )

    def refuse_ragged(self, layout: Layout, span: int) -> None:
        for record in self.records(layout.rows[0].before):
            if not record.filled <= layout.width <= len(record.cells) <= span:
                count = record.filled if record.filled > layout.width else len(record.cells)
                raise GpuboltzError(
                    f"{self.file.name}, line {record.before + 1}: "
                    f"the row is ragged, with {count} cells for {layout.width} columns"
                )


def _decimal_mark(layout: Layout, delimiter: str) -> str:
    """A comma, if numbers have one that cannot be a separator of thousands."""
    sample = [cell.strip() for record in layout.rows for cell in record.cells[:1000] if "," in cell]
    commas = list(filter(_DECIMAL_COMMA.fullmatch, sample))
    return "," if commas and (delimiter == ";" or not all(map(_THOUSANDS.fullmatch, commas))) else "."


def _refuse_thousands_points(name: str, layout: Layout) -> None:
    """Where semicolons separate cells, 5.483 among integers is likelier to be 5483 than a fraction."""
    for column in range(min(layout.width, 1000)):
        sample = {r.before + 1: r.cells[column].strip() for r in layout.rows if column < len(r.cells)}
        pointed = [line for line, cell in sample.items() if not re.fullmatch(r"-?\d{1,3}", cell)]
        if 0 < 2 * len(pointed) < len(sample) and all(
            re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+", sample[line]) for line in pointed
        ):
            raise GpuboltzError(
                f"{name}, line {pointed[0]}: the point in {sample[pointed[0]]} may mark thousands or "
                "decimals; save numbers without thousands marks, or with decimal commas"
            )


def _drop_totals(table: Table) -> None:
    """A last row headed "Total" sums the others up."""
    for column in table.values[:3] if len(table) > 2 else ():
        is_total = isinstance(column, cells.Text) and _TOTAL.fullmatch(column.at(-1))
        if is_total and not column.equals(column.at(-1))[:-1].any():
            log.info("%s: leaving out the last row: it holds totals", table.name)
            table.values = [column[:-1] for column in table.values]
            return


def _read_columns(text: _Text, layout: Layout) -> list[cells.Cells]:
    # pandas pads a short row, and cuts a long one that starts a chunk, so a spare column watches for that.
    span = max(layout.width, *(len(record.cells) for record in layout.rows)) + 1
    decimal = _decimal_mark(layout, text.delimiter)
    chunks, overflows = [], False
    try:
        with warnings.catch_warnings(action="ignore"):  # of long rows and mixed types, both handled here
            for columns in map(columns_of, text.frames(layout, span, decimal)):
                columns, spares = columns[: layout.width], columns[layout.width :]
                overflows |= not all(cells.are_empty(spare).all() for spare in spares)
                chunks.append(columns if text.gaps else _without_blank_rows(columns))
    except pd.errors.ParserError:
        text.refuse_ragged(layout, span)
        raise
    columns = joined(chunks)
    if overflows or cells.are_empty(columns[-1]).any():
        text.refuse_ragged(layout, span)
    if decimal == ",":  # pandas leaves a column's numbers as text if there is one word among them
        for values in (column.values for column in columns if isinstance(column, cells.Text)):
            values[:] = [x.replace(",", ".") if _DECIMAL_COMMA.fullmatch(str(x)) else x for x in values]
    return columns


def _without_blank_rows(columns: list[cells.Cells]) -> list[cells.Cells]:
    blank = np.ones(len(columns[0]), bool)
    for column in columns:
        blank &= cells.are_empty(column)
        if not blank.any():
            return columns
    return [column[~blank] for column in columns]


def _refuse_repeated_header(table: Table) -> None:
    """Files that were joined end to end would otherwise gain their column names as categories."""
    if table.names and table.width > 1 and all(map(table.is_text, range(table.width))):
        repeats = np.ones(len(table), bool)
        for column, name in zip(table.values[:8], table.names, strict=False):
            repeats &= column.equals(name)
        if repeats.sum() in range(1, 1 + len(table) // 10):
            raise table.error(f"{table.locate(int(repeats.argmax()))} repeats the header")


def read_text(file: File, wanted: Wanted) -> Table:
    gaps = wanted.gaps
    text = _Text(file, _sniff(file), gaps)
    records = text.head()
    if gaps and records and _are_bits_with_gaps(records, wanted):
        return _bit_strings(text, records[0])
    layout = find_layout(file.name, records, wanted.reading.header, wanted.schema, gaps) if records else None
    if layout is None or not layout.rows:
        raise GpuboltzError(f"{file.name} holds no rows of data")
    if layout.skipped:
        lines = listed([str(record.before + 1) for record in layout.skipped])
        log.info("%s: skipping line %s: a title or a comment", file.name, lines)

    def locate(row: int) -> str:
        return f"line {next(islice(text.records(layout.rows[0].before), row, None)).before + 1}"

    if layout.width == 1 and all(re.fullmatch("[01]{4,}", record.cells[0].strip()) for record in layout.rows):
        return _bit_strings(text, layout.rows[0])
    if text.delimiter == ";":
        _refuse_thousands_points(file.name, layout)
    columns = _read_columns(text, layout)
    if gaps and layout.names is None and not wanted.fits(len(columns)) and cells.are_empty(columns[-1]).all():
        columns.pop()  # a trailing separator
    suffix = {"\t": ".tsv", " ": ".txt"}.get(text.delimiter, ".csv")
    table = Table(file.name, columns, layout.names, suffix, text.delimiter, locate=locate)
    _refuse_repeated_header(table)
    _drop_totals(table)
    return oriented(table, wanted)


def _are_bits_with_gaps(records: list[Record], wanted: Wanted) -> bool:
    """Rows like 01??, which the search for a header would take for words."""
    rows = [",".join(record.cells).strip() for record in records]
    return all(re.fullmatch("[01?]{4,}", row) and wanted.fits(len(row)) for row in rows)


def _bit_strings(text: _Text, first: Record) -> Table:
    """Rows like 0110, with no separator, which would otherwise be read as one large number each."""
    width, bits = len(first.cells[0].strip()), bytearray()
    for record in text.records(first.before):
        row = "".join(record.cells).strip()
        if len(row) != width or row.strip("01?" if text.gaps else "01"):
            raise GpuboltzError(
                f"{text.file.name}, line {record.before + 1}: it is not a string of {width} bits"
            )
        bits += row.encode()
    values = np.frombuffer(bits, np.uint8).reshape(-1, width) - ord("0")
    if text.gaps:
        values = np.where(values > 1, np.float32("nan"), values)
    return Table(text.file.name, values, suffix=".txt", delimiter=" ")
