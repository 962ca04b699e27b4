"""Arrays in memory, and the files that hold them: NPY, NPZ, HDF5 and MATLAB."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpuboltz.data import table
from gpuboltz.data.cells import Text
from gpuboltz.data.streams import File
from gpuboltz.data.table import Shape, Stored, Table, by
from gpuboltz.data.wanted import Wanted
from gpuboltz.errors import GpuboltzError
from gpuboltz.progress import log

TALL_CHUNK_BYTES = 2**22  # of whole rows: training reads far fewer at a time, and unpacks them all
_MATLAB_NUMBERS = re.compile(r"double|single|logical|sparse|u?int\d+")


def _axes(dimensions: int, turn: bool) -> list[int]:
    return np.roll(np.arange(dimensions), int(turn)).tolist()


def _numeric_table(name: str, values: Any, turned: bool, wanted: Wanted) -> Table:
    """``values`` is dense, sparse or `Stored`, with a sample per row."""
    if values.dtype.kind not in "biuf":
        raise GpuboltzError(f"{name} holds values of type {values.dtype}, not real numbers")
    is_settled = wanted.fits(math.prod(values.shape[1:])) or wanted.reading.units not in (None, "categorical")
    if not is_settled and _is_one_hot(values):
        log.info("%s: taking its last axis for one-hot categories; --units bernoulli does not", name)
        return Table(name, _codes(values), transposed=turned, categories=True)
    return Table(name, values, transposed=turned)


def _codes(one_hot: np.ndarray | Stored) -> np.ndarray | Stored:
    if isinstance(one_hot, np.ndarray):
        return one_hot.argmax(axis=2).astype(np.int16)
    rows, sites, symbols = one_hot.shape

    def read(start: int, stop: int) -> np.ndarray:
        codes = np.empty((stop - start, sites), np.int16)
        for part in table.blocks(len(codes), sites * symbols):  # a block of codes is many of one-hot rows
            codes[part] = one_hot.read(start + part.start, start + part.stop).argmax(axis=2)
        return codes

    return Stored((rows, sites), np.dtype(np.int16), read, one_hot.gap)


def _is_one_hot(array: np.ndarray | Stored) -> bool:
    shape = array.shape
    if len(shape) != 3 or 0 in shape or shape[2] < 2:
        return False
    parts = (array[rows] for rows in table.blocks(shape[0], shape[1] * shape[2]))
    return all(
        (part.max(axis=2) == 1).all() and (np.count_nonzero(part, axis=2) == 1).all() for part in parts
    )


def array_table(name: str, array: Any, wanted: Wanted, matlab: bool = False) -> Table:
    """The table of a NumPy, CuPy or SciPy sparse array, or of nested lists."""
    if hasattr(array, "get") and type(array).__module__.startswith("cupy"):
        array = array.get()
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.float64), np.nan)
    sparse = hasattr(array, "tocsr")
    array = array if sparse else np.asarray(array)
    if (
        wanted.schema
        and wanted.schema.sites > 1
        and array.shape in ((wanted.schema.sites,), wanted.schema.image_shape)
    ):
        array = array.reshape(1, -1)
    if array.ndim < 2:
        raise GpuboltzError(f"{name} has shape {array.shape}, but data needs rows and columns")
    turn = wanted.turns(name, array.shape, matlab)
    if sparse:
        return _numeric_table(name, (array.T if turn else array).tocsr(), turn, wanted)
    array = array.transpose(_axes(array.ndim, turn))
    if array.dtype.kind in "USO" and array.ndim == 2:
        words = (array.astype(str) if array.dtype.kind == "S" else array).astype(object)
        return Table(name, list(map(Text.of, words.T)), transposed=turn)
    return _numeric_table(name, array, turn, wanted)


def _npy_header(stream: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
    version = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    return read(stream)


def read_npy(file: File, wanted: Wanted) -> Table:
    with file.binary() as stream:
        shape, fortran, dtype = _npy_header(stream)
        offset = stream.tell()
    if dtype.hasobject:
        raise GpuboltzError(f"{file.name} holds pickled objects, which can run code: save plain numbers")
    size = math.prod(shape) * dtype.itemsize
    if not file.compressed and file.path.stat().st_size < offset + size:
        raise GpuboltzError(f"{file.name} is cut short: its header promises {by(shape)} values")
    if file.compressed or size <= table.RESIDENT_BYTES or len(shape) < 2 or dtype.kind in "US":
        with file.binary() as stream:
            return array_table(file.name, np.lib.format.read_array(stream, allow_pickle=False), wanted)
    turn = wanted.turns(file.name, shape)
    axes = _axes(len(shape), turn)
    if fortran:  # the same bytes in C order, with the axes reversed
        shape, axes = shape[::-1], [len(shape) - 1 - axis for axis in axes]
    stored = _stored_npy(file.path.absolute(), offset, shape, dtype, axes)
    return _numeric_table(file.name, stored, turn, wanted)


def _stored_npy(path: Path, offset: int, shape: Shape, dtype: np.dtype, axes: list[int]) -> Stored:
    """Plain reads, since the pages of a memory map would count against a job's memory."""
    before, length, after = shape[: axes[0]], shape[axes[0]], shape[axes[0] + 1 :]
    row_bytes = math.prod(after) * dtype.itemsize

    def read(start: int, stop: int) -> np.ndarray:
        pieces = np.empty((math.prod(before), (stop - start) * row_bytes), np.uint8)
        with path.open("rb") as stream:
            for i, piece in enumerate(pieces):
                stream.seek(offset + (i * length + start) * row_bytes)
                if stream.readinto(piece.data) != len(piece):
                    raise GpuboltzError(f"{path} was cut short while it was in use")
        return pieces.view(dtype).reshape(*before, stop - start, *after).transpose(axes)

    return Stored(tuple(shape[axis] for axis in axes), dtype, read, gap=max(1, (1 << 16) // row_bytes))


def read_npz(file: File, wanted: Wanted) -> Table:
    source = file.seekable()
    with zipfile.ZipFile(source) as archive:
        members = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if not members:
            raise GpuboltzError(
                f"{file.name} is an archive with no arrays: save a table as CSV, an array as NPY"
            )
        if {"format", "shape", "data"} <= set(members):
            from scipy.sparse import load_npz

            matrix = load_npz(file.seekable())
            if hasattr(matrix, "check_format"):  # SciPy follows the stored indices unchecked
                matrix.check_format(full_check=True)
            return array_table(file.name, matrix, wanted)
        headers = {key: _npy_header(archive.open(f"{key}.npy")) for key in members}
        key = wanted.choose(
            file.name, {key: header[0] for key, header in headers.items() if not header[2].hasobject}
        )
        array = np.lib.format.read_array(archive.open(f"{key}.npy"), allow_pickle=False)
    return array_table(file.name, array, wanted)


def _fields(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The numeric arrays in a MATLAB variable, which may be a struct of structs."""
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{key}/{field}", value[field].item())
    elif value.dtype.kind in "biuf":
        yield key, value


def read_mat(file: File, wanted: Wanted) -> Table:
    """MATLAB files before version 7.3."""
    from scipy.io import loadmat, whosmat

    def variable(key: str) -> Any:
        return loadmat(file.seekable(), variable_names=[key])[key]

    listing = whosmat(file.seekable())
    fields = dict(
        pair for key, _, kind in listing if kind == "struct" for pair in _fields(key, variable(key))
    )
    shapes = {key: shape for key, shape, kind in listing if _MATLAB_NUMBERS.match(kind)}
    key = wanted.choose(file.name, shapes | {key: array.shape for key, array in fields.items()})
    return array_table(file.name, fields[key] if key in fields else variable(key), wanted, matlab=True)


def read_hdf5(file: File, wanted: Wanted, matlab: bool) -> Table:
    """HDF5, and MATLAB 7.3, which is HDF5 with the axes of each array reversed."""
    import h5py

    root = h5py.File(file.seekable(), "r", locking=False)
    if root.attrs.get("format") == "gpuboltz":
        raise GpuboltzError(f"{file.name} is a model, not data")
    shapes: dict[str, Shape] = {}
    texts: dict[str, Shape] = {}

    def note(key: str, item: Any) -> None:
        if "MATLAB_sparse" in item.attrs:
            shapes[key] = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
        elif isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and item.shape is not None:
            if not matlab:
                shapes[key] = item.shape
            elif _MATLAB_NUMBERS.match(np.bytes_(item.attrs.get("MATLAB_class", b"")).decode()):
                shapes[key] = item.shape[::-1]
        elif isinstance(item, h5py.Dataset) and item.ndim == 2 and h5py.check_string_dtype(item.dtype):
            texts[key] = item.shape

    root.visititems(note)
    if wanted.reading.key is not None or all(len(shape) < 2 for shape in shapes.values()):
        shapes |= texts  # beside a matrix of numbers, text is taken for its labels
    key = wanted.choose(file.name, shapes)
    item, shape = root[key], shapes[key]
    if key in texts:
        with root:
            return array_table(file.name, item.asstr("utf-8")[()], wanted)
    if isinstance(item, h5py.Dataset) and item.nbytes > table.RESIDENT_BYTES and len(shape) > 1:
        turn = wanted.turns(file.name, shape, matlab)
        axes = [len(shape) - 1 - axis if matlab else axis for axis in _axes(len(shape), turn)]
        return _numeric_table(file.name, _stored_hdf5(file.name, item, axes), turn, wanted)
    with root:
        if isinstance(item, h5py.Dataset):
            return array_table(file.name, item[()].T if matlab else item[()], wanted, matlab)
        from scipy.sparse import csc_array

        matrix = csc_array((item["data"][()], item["ir"][()], item["jc"][()]), shape)
        matrix.check_format(full_check=True)
        return array_table(file.name, matrix, wanted, matlab)


def _stored_hdf5(name: str, dataset: Any, axes: list[int]) -> Stored:
    def read(start: int, stop: int) -> np.ndarray:
        try:
            return dataset[(slice(None),) * axes[0] + (slice(start, stop),)].transpose(axes)
        except OSError as error:
            raise GpuboltzError(f"{name} is damaged between rows {start + 1} and {stop}: {error}") from error

    gap = dataset.chunks[axes[0]] if dataset.chunks else 64 if axes[0] == 0 else 4096
    if dataset.compression and gap * dataset.nbytes / dataset.shape[axes[0]] > TALL_CHUNK_BYTES:
        log.warning("%s: compressed chunks of %d rows stream slowly; a few hundred rows are best", name, gap)
    return Stored(tuple(dataset.shape[axis] for axis in axes), dataset.dtype, read, gap)
