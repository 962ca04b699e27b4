"""Tables from pandas DataFrames, a user's own or the chunks of a text file."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from gpuboltz.data import cells
from gpuboltz.data.columns import find_columns, holds_words
from gpuboltz.data.table import Table, listed
from gpuboltz.data.wanted import Wanted

log = logging.getLogger("gpuboltz")


def _columns(frame: pd.DataFrame) -> dict[int, np.ndarray]:
    """Each column by position, as bytes where that is exact: 0 and 1 would take eight times the room."""
    kinds = np.array([dtype.char if isinstance(dtype, np.dtype) else "O" for dtype in frame.dtypes])
    columns = {}
    for kind in np.unique(kinds):
        positions = np.flatnonzero(kinds == kind)
        part = frame.iloc[:, positions]
        if np.dtype(kind).kind not in "iuf":
            columns.update(zip(positions.tolist(), part.to_numpy(object, na_value=np.nan).T, strict=True))
            continue
        block = part.to_numpy().T
        low, high = block.min(axis=1, initial=0), block.max(axis=1, initial=0)
        exact = np.zeros(len(block), bool)
        for byte, fits in ((np.int8, (low >= -128) & (high < 128)), (np.uint8, (low >= 0) & (high < 256))):
            fits &= ~exact
            if block.dtype.kind == "f":
                fits &= (np.floor(block[:, :16]) == block[:, :16]).all(axis=1)  # spares most of the next
                fits[fits] = (np.floor(block[fits]) == block[fits]).all(axis=1)
            narrow = (block if fits.all() else block[fits]).astype(byte)
            columns.update(zip(positions[fits].tolist(), narrow, strict=True))
            exact |= fits
        columns.update(zip(positions[~exact].tolist(), block[~exact] if exact.any() else block, strict=True))
    return columns


def gather(frames: Iterable[pd.DataFrame]) -> list[np.ndarray]:
    """The columns of consecutive frames."""
    chunks = [_columns(frame) for frame in frames]
    width = len(chunks[0]) if chunks else 0
    return [np.concatenate([chunk.pop(column) for chunk in chunks]) for column in range(width)]


def oriented(table: Table, wanted: Wanted) -> Table:
    """The table with a sample per row. Turning it makes a column of labels the header."""
    if not table.values or not wanted.turns(table.name, (len(table), table.width)):
        return table
    worded = [column for column in range(table.width) if holds_words(table, column)]
    labels = worded if 2 * len(worded) < table.width else [0] if table.names else []
    if table.names and table.names[0] == "":
        labels = sorted({0, *labels})
    names = [cells.symbol(name) for name in table.values[labels[0]]] if labels else None
    gone = {
        *labels,
        *find_columns(table, [name for name in wanted.reading.drop if name in (table.names or ())], "--drop"),
    }
    if gone:
        log.info("%s: not samples: %s", table.name, listed([table.label(column) for column in sorted(gone)]))
    samples = np.array([column for column in range(table.width) if column not in gone], np.intp)
    turned = table.read(slice(None), samples)
    return replace(
        table,
        values=list(turned),
        names=names,
        transposed=True,
        locate=lambda row: f"the sample in column {samples[row] + 1}",
    )


def frame_table(name: str, frame: pd.DataFrame, wanted: Wanted) -> Table:
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    names = None if unnamed else [str(column) for column in frame.columns]
    return oriented(Table(name, gather([frame]), names, suffix=".csv"), wanted)
