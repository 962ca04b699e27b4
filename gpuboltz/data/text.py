"""Delimited text. CleverCSV sniffs the dialect and pandas reads the rows."""

from __future__ import annotations


import pandas as pd
from clevercsv import Detector

from gpuboltz.data import cells
from gpuboltz.data.arrays import Wanted
from gpuboltz.data.frames import gather, oriented
from gpuboltz.data.reading import Reading
from gpuboltz.data.schema import DELIMITERS
from gpuboltz.data.streams import File
from gpuboltz.data.table import Table


def read_text(file: File, reading: Reading, wanted: Wanted, gaps: bool) -> Table:
    with file.text() as stream:
        sample = "".join(stream.readlines(1 << 14))
    dialect = Detector().detect(sample, delimiters=list(DELIMITERS))
    delimiter = dialect.delimiter or ","
    first = sample.split("\n")[0].split(delimiter)
    header = sum(cells.number(cell) is None for cell in first) > len(first) / 2
    with file.text() as stream:
        frame = pd.read_csv(
            stream, sep=r"\s+" if delimiter == " " else delimiter, header=None, skiprows=int(header)
        )
    frame = frame.dropna(axis=1, how="all")
    names = first[: frame.shape[1]] if header else None
    return oriented(Table(file.name, gather([frame]), names, ".csv", delimiter), reading, wanted)
