"""From whatever a user passes as data to a `Table`: picks the reader, and words its failures."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuboltz.data.arrays import array_table, read_hdf5, read_mat, read_npy, read_npz
from gpuboltz.data.idx import is_idx, mnist_images, read_idx
from gpuboltz.data.reading import Reading
from gpuboltz.data.schema import Schema
from gpuboltz.data.streams import File
from gpuboltz.data.table import Table
from gpuboltz.data.wanted import Wanted
from gpuboltz.errors import GpuboltzError

_FASTA = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".mfa", ".a2m", ".a3m")
_REFUSED = {
    (".pkl", ".pickle", ".pt", ".pth", ".joblib"): "is a pickle, which can run code: save it as NPY",
    (".xlsx", ".xls", ".ods", ".parquet", ".feather", ".json", ".jsonl"): "is not read: save it as CSV",
    (".tar", ".tgz", ".7z", ".rar", ".zst"): "is not read: unpack it first",
}


def read_table(
    source: Any, reading: Reading, schema: Schema | None = None, split: str = "train", gaps: bool = False
) -> Table:
    wanted = Wanted(reading, schema, split, gaps)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"
    try:
        if isinstance(source, str) and source == "mnist":
            table = array_table("mnist", mnist_images(split), wanted)
        elif isinstance(source, str | os.PathLike):
            table = _read_path(Path(os.path.expanduser(source)), wanted)
        elif hasattr(source, "iloc") and hasattr(source, "columns"):
            from gpuboltz.data.frames import frame_table

            table = frame_table(name, source, wanted)
        else:
            table = array_table(name, source, wanted)
    except GpuboltzError:
        raise
    except MemoryError as error:
        raise GpuboltzError(f"{name} does not fit in memory: as NPY or HDF5 it would be streamed") from error
    except FileNotFoundError as error:
        raise GpuboltzError(f"{name}: no such file or folder") from error
    except Exception as error:  # each library has its own ways to fail on a damaged file
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise GpuboltzError(f"{name} cannot be read, and may be damaged or cut short: {cause}") from error
    if not table.width or not len(table):
        raise GpuboltzError(f"{name} holds no data")
    return table


def _read_path(path: Path, wanted: Wanted) -> Table:
    from gpuboltz.data.pictures import is_picture, read_pictures

    if path.is_dir() or is_picture(path):
        return read_pictures(path, wanted)
    if path.exists() and not path.is_file():
        raise GpuboltzError(f"{path} is a pipe or a device, which can be read only once: save it to a file")
    file = File.at(path, wanted.reading.key)
    if file.member == wanted.reading.key:  # it is used up, and names no array inside that file
        wanted = replace(wanted, reading=replace(wanted.reading, key=None))
    for suffixes, reason in _REFUSED.items():
        if file.suffix in suffixes:
            raise GpuboltzError(f"{path} {reason}")
    head = file.head(1024)
    if not head:
        raise GpuboltzError(f"{path} is empty")
    if head.startswith(b"\x93NUMPY") or file.suffix == ".npy" and not head.startswith(b"PK"):
        return read_npy(file, wanted)
    if head.startswith(b"PK\x03\x04") or file.suffix == ".npz":
        return read_npz(file, wanted)
    if b"\x89HDF\r\n" in (head[:6], head[512:518]) or file.suffix in (".h5", ".hdf5"):
        return read_hdf5(file, wanted, matlab=head.startswith(b"MATLAB"))
    if head.startswith(b"MATLAB 5") or file.suffix == ".mat" and b"\0" in head:
        return read_mat(file, wanted)
    if is_idx(head):
        return array_table(file.name, read_idx(file), wanted)
    if file.suffix in _FASTA or head.lstrip(b"\xef\xbb\xbf \r\n").startswith(b">"):
        from gpuboltz.data.fasta import read_fasta

        return read_fasta(file)
    from gpuboltz.data.text import read_text

    return read_text(file, wanted)
