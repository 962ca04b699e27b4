"""Tables from pandas DataFrames, a user's own or the chunks of a text file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuboltz.data import cells
from gpuboltz.data.columns import find_columns, holds_words
from gpuboltz.data.table import Table, listed
from gpuboltz.data.wanted import Wanted
from gpuboltz.progress import log


def columns_of(frame: pd.DataFrame) -> list[cells.Cells]:
    arrays = (column.values for _, column in frame.items())
    return [
        cells.narrowed(a) if isinstance(a, np.ndarray) and a.dtype.kind in "iuf" else cells.Text.of(a)
        for a in arrays
    ]


def joined(chunks: list[list[cells.Cells]]) -> list[cells.Cells]:
    """The columns of consecutive chunks, which are emptied to make room."""
    columns: list[cells.Cells] = []
    while chunks[0]:
        parts: list[Any] = [chunk.pop() for chunk in chunks]
        is_text = any(isinstance(part, cells.Text) for part in parts)
        columns.append(
            cells.Text.joined(list(map(cells.Text.of, parts))) if is_text else np.concatenate(parts)
        )
    return columns[::-1]


def oriented(table: Table, wanted: Wanted) -> Table:
    """The table with a sample per row. Turning it makes a column of labels the header."""
    if not table.values or not wanted.turns(table.name, (len(table), table.width)):
        return table
    worded = [column for column in range(table.width) if holds_words(table, column)]
    labels = worded if 2 * len(worded) < table.width else [0] if table.names else []
    if table.names and table.names[0] == "":
        labels = sorted({0, *labels})
    names = [cells.symbol(name) for name in np.asarray(table.values[labels[0]])] if labels else None
    dropped = tuple(name for name in wanted.reading.drop if name in (table.names or ()))
    gone = {*labels, *find_columns(table, dropped, "--drop")}
    if gone:
        log.info("%s: not samples: %s", table.name, listed([table.label(column) for column in sorted(gone)]))
    samples = np.array([column for column in range(table.width) if column not in gone], np.intp)
    turned = table.read(slice(None), samples)
    return replace(
        table,
        values=list(map(cells.Text.of, turned) if turned.dtype == object else turned),
        names=names,
        transposed=True,
        dropped=dropped,
        locate=lambda row: f"the sample in column {samples[row] + 1}",
    )


def frame_table(name: str, frame: pd.DataFrame, wanted: Wanted) -> Table:
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    names = None if unnamed else [str(column) for column in frame.columns]
    return oriented(Table(name, columns_of(frame), names, suffix=".csv"), wanted)
