"""Encoded rows, ready for a model, whether they are in memory or on disk."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuboltz.data import table as tables
from gpuboltz.data.columns import row_weights
from gpuboltz.data.encoding import CategoryEncoder, NumberEncoder, refuse_non_finite
from gpuboltz.data.inference import infer_schema
from gpuboltz.data.matching import match, refuse_dropped_sites
from gpuboltz.data.reading import Reading
from gpuboltz.data.schema import Schema
from gpuboltz.data.selection import select
from gpuboltz.data.sources import read_table
from gpuboltz.data.table import Rows, Table, blocks, by
from gpuboltz.errors import GpuboltzError


@dataclass(frozen=True)
class _Summary:
    mean: np.ndarray
    grey: bool
    digest: str


class Dataset:
    """Rows come as C-contiguous (rows, width) arrays: uint8 in units of 1 / 255, or float32.

    They may be views of the data, so they are not to be changed. Any thread may ask for them.
    """

    def __init__(
        self,
        table: Table,
        schema: Schema,
        encoder: NumberEncoder | CategoryEncoder,
        weights: np.ndarray | None,
    ) -> None:
        self.name, self.schema, self.weights, self.dtype = table.name, schema, weights, encoder.dtype
        self._length, self._encoder = len(table), encoder
        self._kept = _kept_in_memory(table, encoder)
        if self._kept is not None:
            table.values = None  # the raw values are often several times larger
        elif schema.kind == "categorical":
            _ = self._summary  # an unknown symbol is to be refused now, not in the middle of a run

    def __len__(self) -> int:
        return self._length

    def _encoded(self, rows: Rows) -> np.ndarray:
        return self._encoder.expand(self._encoder.compact(rows) if self._kept is None else self._kept[rows])

    def rows(self, start: int, stop: int) -> np.ndarray:
        start, stop, _ = slice(start, stop).indices(len(self))
        return self._encoded(slice(start, max(start, stop)))

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The rows at ``indices``. From disk, sorted ones come much faster."""
        return self._encoded(np.asarray(indices, np.intp))

    def spread(self, most: int) -> np.ndarray:
        """The indices of up to ``most`` rows, evenly spaced by weight: a file may be sorted by class."""
        if self.weights is None:
            count = min(most, len(self))
            return np.arange(count) * len(self) // count
        count = min(most, max(len(self), tables.BLOCK_CELLS // self.schema.width))  # heavy rows recur
        mass = np.cumsum(self.weights)
        return np.searchsorted(mass, (np.arange(count) + 0.5) * (mass[-1] / count))

    @property
    def mean(self) -> np.ndarray:
        """float64 (width,): the weighted mean of each encoded column."""
        return self._summary.mean

    @property
    def grey(self) -> bool:
        """Whether Bernoulli values lie strictly between 0 and 1, and so are probabilities."""
        return self._summary.grey

    @property
    def digest(self) -> str:
        """A hash of the encoded rows and their weights, the same whatever format held them."""
        return self._summary.digest

    @cached_property
    def _summary(self) -> _Summary:
        from xxhash import xxh3_128

        digest = xxh3_128(f"{len(self)} {self.schema.width} {self.dtype}".encode())
        total, grey = np.zeros(self.schema.width), False
        white = 255 if self.dtype == np.uint8 else 1
        for rows in blocks(len(self), self.schema.width):
            block = self._encoded(rows)
            digest.update(block.data)
            if self.weights is None:
                total += block.sum(axis=0, dtype=np.uint32 if white == 255 else np.float64)
            else:
                total += self.weights[rows] @ block
            if self.schema.kind == "bernoulli" and not grey:
                grey = bool(((block > 0) & (block < white)).any())
        if self.weights is not None:
            digest.update(self.weights.data)
        rows_weight = len(self) if self.weights is None else self.weights.sum()
        return _Summary(total / (white * rows_weight), grey, digest.hexdigest())

    def describe(self) -> str:
        schema = self.schema
        parts = [f"{self.name}: {len(self):,} rows x {schema.sites:,} columns", f"{schema.kind} units"]
        if schema.kind == "categorical":
            fewest, most = min(map(len, schema.alphabets)), max(map(len, schema.alphabets))
            parts[-1] += f" of {most} symbols" if fewest == most else f" of {fewest} to {most} symbols"
        if schema.kind == "gaussian":
            parts.append("standardised")
        if schema.image_shape:
            parts.append(f"{by(schema.image_shape)} images")
        if self.grey:
            parts.append(
                "grey levels read as probabilities" if self.dtype == np.uint8 else "read as probabilities"
            )
        if self.weights is not None:
            parts.append(f"row weights that add up to {self.weights.sum():,.10g}")
        return ", ".join(parts)


def _kept_in_memory(table: Table, encoder: NumberEncoder | CategoryEncoder) -> np.ndarray | None:
    """All rows in their compact encoding, unless that is large and they can be encoded on demand."""
    if table.by_column and isinstance(encoder, CategoryEncoder):
        return encoder.compact(slice(0, len(table)))  # it works a column at a time
    first = encoder.compact(slice(0, 1))
    if isinstance(table.values, np.ndarray) and np.may_share_memory(first, table.values):
        return encoder.compact(slice(0, len(table)))  # encoded already, so this is a view
    if isinstance(table.values, tables.Stored):
        return None
    if not table.by_column and len(table) * first.nbytes > tables.RESIDENT_BYTES:
        return None
    kept = np.empty((len(table), first.shape[1]), first.dtype)
    for rows in blocks(len(table), table.width):
        kept[rows] = encoder.compact(rows)
    return kept


def _encoding(schema: Schema) -> tuple[Any, ...]:
    return schema.sites, schema.alphabets, schema.centre, schema.spread


def load(
    source: Any, reading: Reading | None = None, schema: Schema | None = None, split: str = "train"
) -> Dataset:
    """Read "mnist", a file, a folder of images, an array (NumPy, CuPy, sparse) or a DataFrame.

    A ``schema`` is applied; without one, one is inferred. ``split`` is "train", "valid" or "test": it
    picks the part of MNIST, or the array of that name from a file that holds several.
    """
    if isinstance(source, Dataset):
        if schema is not None and _encoding(source.schema) != _encoding(schema):
            raise GpuboltzError(
                f"{source.name} is not encoded as the model needs: load it with the model's schema"
            )
        return source
    reading = reading or Reading()
    table = read_table(source, reading, schema, split)
    selection = select(table, reading) if schema is None else match(table, reading, schema)
    if schema is not None and split != "valid":  # there, --drop was meant for the training file
        refuse_dropped_sites(table, reading, schema, selection)
    refuse_non_finite(table, selection, gaps=False)
    weights = row_weights(table, selection.weights)
    schema = schema or infer_schema(table, selection, weights, reading)
    if schema.kind == "categorical":
        return Dataset(table, schema, CategoryEncoder(table, selection.features, schema), weights)
    return Dataset(table, schema, NumberEncoder(table, selection, schema, reading), weights)
