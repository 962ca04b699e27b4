"""Aligned FASTA, read by Biopython."""

from __future__ import annotations

import string
from itertools import dropwhile, islice

import numpy as np
from Bio.SeqIO.FastaIO import SimpleFastaParser

from gpuboltz.data.streams import File
from gpuboltz.data.table import Table, quoted
from gpuboltz.errors import GpuboltzError
from gpuboltz.progress import log

_INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
_ONE_SPELLING = bytes.maketrans(
    (string.ascii_lowercase + ".~").encode(), (string.ascii_uppercase + "--").encode()
)
_SYMBOLS = (string.ascii_uppercase + string.digits + "-*?").encode()


def read_fasta(file: File) -> Table:
    def locate(row: int) -> str:
        with file.text() as stream:
            titles = ((number, line) for number, line in enumerate(stream, 1) if line.startswith(">"))
            number, title = next(islice(titles, row, None))
        return f"the sequence {quoted(title.strip().lstrip('>'))} at line {number}"

    with file.text() as stream:
        records = SimpleFastaParser(dropwhile(lambda line: not line.startswith(">"), stream))
        sequences = [sequence for _, sequence in records]
    if not sequences:
        raise GpuboltzError(f"{file.name} holds no sequence: each starts with a line like >name")
    if file.suffix in (".a2m", ".a3m"):
        log.info("%s: leaving out insertions, which are in lower case or dots", file.name)
        sequences = [sequence.translate(_INSERTIONS) for sequence in sequences]
    lengths = np.fromiter(map(len, sequences), np.intp, len(sequences))
    usual = int(np.bincount(lengths).argmax())
    if (lengths != usual).any():
        row = int((lengths != usual).argmax())
        raise GpuboltzError(
            f"{file.name}: {locate(row)} has {lengths[row]} sites, not {usual}; align them first"
        )
    letters = "".join(sequences).encode("ascii", "backslashreplace").translate(_ONE_SPELLING)
    if strays := letters.translate(None, _SYMBOLS):
        row, site = divmod(letters.index(strays[:1]), usual)
        raise GpuboltzError(f"{file.name}: {locate(row)} has {sequences[row][site]!r} at site {site + 1}")
    values = np.frombuffer(letters, np.uint8).reshape(len(sequences), usual)
    return Table(file.name, values, suffix=".fasta", letters=True, categories=True, locate=locate)
