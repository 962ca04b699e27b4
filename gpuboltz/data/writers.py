"""Samples written a chunk at a time, in the form that a path's extension asks for."""

from __future__ import annotations

import csv
import gzip
import math
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from gpuboltz.atomic import replacing
from gpuboltz.data import cells
from gpuboltz.data.given import Given
from gpuboltz.data.schema import Schema
from gpuboltz.errors import GpuboltzError

Sink = Callable[[np.ndarray], None]  # takes the next rows


@dataclass
class Writer:
    """Takes successive chunks of encoded rows."""

    schema: Schema
    given: Given | None
    sink: Sink
    is_picture: bool
    written: int = 0

    def write(self, states: np.ndarray, means: np.ndarray | None = None) -> None:
        """A picture shows ``means`` if there are any. Every other format holds the ``states``."""
        given, rows = self.given, slice(self.written, self.written + len(states))
        if self.is_picture:
            shown = states if means is None else means
            self.sink(shown if given is None else np.where(given.known[rows], given.values[rows], shown))
        else:
            self.sink(
                self.schema.decode(states)
                if given is None
                else given.restore(self.schema, states, rows.start)
            )
        self.written = rows.stop


@contextmanager
def open_writer(
    path: str | os.PathLike[str], schema: Schema, count: int, given: Given | None = None
) -> Iterator[Writer]:
    """The file appears once all ``count`` rows are in it. A path with no extension is a folder of images."""
    target = Path(path)
    suffix = "" if target.is_dir() else target.suffix.lower()
    if suffix == ".gz" and Path(target.stem).suffix.lower() in _TEXT_FORMATS:
        suffix = Path(target.stem).suffix.lower()
    if suffix not in _FORMATS:
        choices = ", ".join(filter(None, _FORMATS))
        raise GpuboltzError(f"cannot write {target}: its extension must be one of {choices}")
    with _FORMATS[suffix](target, schema, count) as sink:
        writer = Writer(schema, given, sink, is_picture=suffix in ("", ".png"))
        yield writer
        if writer.written != count:
            raise GpuboltzError(f"{target} was to hold {count} rows, but got {writer.written}")


def _npy_sink(stream: IO[bytes], count: int) -> Sink:
    """Writes ``count`` rows as NPY. The first chunk decides their width and type."""
    started = False

    def sink(values: np.ndarray) -> None:
        nonlocal started
        if not started:
            header = {"descr": values.dtype.str, "fortran_order": False, "shape": (count, values.shape[1])}
            np.lib.format.write_array_header_1_0(stream, header)
            started = True
        stream.write(values.tobytes())

    return sink


@contextmanager
def _npy(path: Path, schema: Schema, count: int) -> Iterator[Sink]:
    with replacing(path) as temporary, temporary.open("wb") as stream:
        yield _npy_sink(stream, count)


def save_rows(path: str | Path, count: int, chunks: Iterable[np.ndarray]) -> None:
    """An NPY file of ``count`` rows, which need not fit in memory."""
    with replacing(path) as temporary, temporary.open("wb") as stream:
        sink = _npy_sink(stream, count)
        for chunk in chunks:
            sink(chunk)


@contextmanager
def _npz(path: Path, schema: Schema, count: int) -> Iterator[Sink]:
    with (
        replacing(path) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("samples.npy", "w", force_zip64=True) as stream,
    ):
        yield _npy_sink(stream, count)


@contextmanager
def _hdf5(path: Path, schema: Schema, count: int) -> Iterator[Sink]:
    import h5py

    if path.is_file() and h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as old:
            if list(old) != ["samples"]:
                raise GpuboltzError(f"{path} holds a model or other data, which samples would replace")
    written = 0

    def sink(values: np.ndarray) -> None:
        nonlocal written
        dtype = h5py.string_dtype() if values.dtype.kind == "U" else values.dtype
        samples = root.require_dataset("samples", (count, schema.sites), dtype)
        samples[written : written + len(values)] = values.astype(dtype, copy=False)
        written += len(values)

    with replacing(path) as temporary, h5py.File(temporary, "w", locking=False) as root:
        yield sink


@contextmanager
def _text_stream(path: Path) -> Iterator[IO[str]]:
    opener: Callable[..., IO[str]] = gzip.open if path.suffix.lower() == ".gz" else open
    with replacing(path) as temporary, opener(temporary, "wt", encoding="utf-8", newline="") as stream:
        yield stream


def _spelled(values: np.ndarray) -> list[list[str]]:
    if values.dtype.kind == "f" and not np.array_equal(values, values.clip(-128, 127).astype(np.int8)):
        digits = values.astype(str) if values.dtype == np.float32 else values
        return [[str(value).removesuffix(".0") for value in row] for row in digits.tolist()]
    if values.dtype.kind == "U":
        return cells.mapped(values, cells.as_text, object).tolist()
    return cells.mapped(values.astype(np.int8) if values.dtype.kind == "f" else values, str, object).tolist()


@contextmanager
def _delimited(path: Path, schema: Schema, count: int) -> Iterator[Sink]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    usual = {".csv": ",", ".tsv": "\t", ".txt": " "}[suffix]
    delimiter = schema.delimiter if suffix == schema.default_suffix else usual
    # A spreadsheet may split at any of these, and would find a formula in the second half of a cell.
    words = schema.vocabulary.union(schema.columns or ())
    splits = any(mark in word for word in words for mark in ",;\t\r")
    with _text_stream(path) as stream:
        writer = csv.writer(
            stream,
            delimiter=delimiter,
            lineterminator="\n",
            quoting=csv.QUOTE_ALL if splits else csv.QUOTE_MINIMAL,
        )
        if schema.columns:
            writer.writerow(map(cells.as_text, schema.columns))
        yield lambda values: writer.writerows(_spelled(values))


@contextmanager
def _fasta(path: Path, schema: Schema, count: int) -> Iterator[Sink]:
    symbols = schema.vocabulary
    if not symbols or any(len(symbol) != 1 or symbol in ">\r\n" for symbol in symbols):
        raise GpuboltzError(
            f"cannot write {path}: FASTA needs a model of one-letter symbols; use .csv or .npy"
        )
    numbers = iter(range(1, count + 1))

    def sink(values: np.ndarray) -> None:
        sequences = np.ascontiguousarray(values, "U1").view(f"U{schema.sites}")[:, 0].tolist()
        stream.writelines(
            f">sample_{n}\n{sequence}\n" for sequence, n in zip(sequences, numbers, strict=False)
        )

    with _text_stream(path) as stream:
        yield sink


@contextmanager
def _png(path: Path, schema: Schema, count: int) -> Iterator[Sink]:
    from gpuboltz import images

    images.refuse_oversize(count, schema)
    chunks: list[np.ndarray] = []
    with replacing(path) as temporary, temporary.open("wb") as stream:
        yield lambda values: chunks.append(images.levels(values, schema))
        images.sample_sheet(np.concatenate(chunks), schema).save(stream, "PNG", compress_level=1)


@contextmanager
def _folder(path: Path, schema: Schema, count: int) -> Iterator[Sink]:
    from gpuboltz import images

    if not images.shows_images(schema):
        raise GpuboltzError(f"cannot write {path}: only images go to a folder; add an extension such as .csv")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise GpuboltzError(f"cannot write images to {path}: it exists and is not an empty folder")
    numbers, digits = iter(range(1, count + 1)), int(math.log10(max(count, 1))) + 1

    def sink(values: np.ndarray) -> None:
        for image, n in zip(images.each_image(values, schema), numbers, strict=False):
            image.save(filling / f"{n:0{digits}}.png")

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        filling = Path(scratch, "images")
        filling.mkdir()
        yield sink
        filling.replace(path)


Format = Callable[[Path, Schema, int], AbstractContextManager[Sink]]
_TEXT_FORMATS: dict[str, Format] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".fasta": _fasta,
    ".fa": _fasta,
}
_FORMATS: dict[str, Format] = {
    ".png": _png,
    ".npy": _npy,
    ".npz": _npz,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    **_TEXT_FORMATS,
    "": _folder,
}
