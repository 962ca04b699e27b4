"""Rows of which some values are known and the others are to be drawn."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboltz.data.columns import ABSENT, Selection
from gpuboltz.data.encoding import MISSING, CategoryEncoder, refuse_non_finite, white_level
from gpuboltz.data.matching import match, refuse_dropped_sites
from gpuboltz.data.profile import Profile
from gpuboltz.data.reading import Reading
from gpuboltz.data.schema import Schema
from gpuboltz.data.sources import read_table
from gpuboltz.data.table import Table
from gpuboltz.errors import GpuboltzError
from gpuboltz.progress import log


@dataclass(frozen=True, eq=False)
class Given:
    values: np.ndarray  # float32 (rows, width), encoded, and 0 where missing
    known: np.ndarray  # bool (rows, width)
    exact: np.ndarray | None = None  # (rows, sites): the numbers as they were given, since encoding rounds
    white: int = 1  # what stood for a Bernoulli 1 in them

    def __len__(self) -> int:
        return len(self.values)

    def restore(self, schema: Schema, states: np.ndarray, start: int = 0) -> np.ndarray:
        """``schema.decode`` of the rows from ``start`` on, with the known values exactly as given."""
        rows = slice(start, start + len(states))
        decoded = schema.decode(np.where(self.known[rows], self.values[rows], states))
        if self.exact is None:
            return decoded
        return np.where(self.known[rows], self.exact[rows], self.white * decoded)


def load_given(source: Any, schema: Schema, reading: Reading | None = None, mask: Any = None) -> Given:
    """A value is missing if it is NaN or empty, if its named column is absent, or where ``mask`` is 0."""
    reading = reading or Reading()
    table = read_table(source, reading, schema, "test", gaps=True)
    selection = match(table, reading, schema, gaps=True)
    refuse_dropped_sites(table, reading, schema, selection)
    shown = np.broadcast_to(selection.features != ABSENT, (len(table), schema.sites))
    if mask is not None:
        shown = shown & _read_mask(mask, schema, len(table))
    if schema.kind == "categorical":
        encoder = CategoryEncoder(table, selection.features, schema, gaps=True)
        codes = encoder.compact(slice(0, len(table)))
        known = np.repeat(shown & (codes != MISSING), list(map(len, schema.alphabets)), axis=1)
        given = Given(((encoder.expand(np.maximum(codes, 0)) > 0) & known).astype(np.float32), known)
    else:
        given = _given_numbers(table, selection.features, shown, schema, reading)
    if given.known.all():
        log.warning("%s: no value is missing, so there is nothing to draw; see --mask", table.name)
    return given


def _given_numbers(
    table: Table, features: np.ndarray, shown: np.ndarray, schema: Schema, reading: Reading
) -> Given:
    present = features != ABSENT
    block = table.read(slice(0, len(table)), features[present])
    exact = np.full(shown.shape, np.nan, np.result_type(block.dtype, np.float32))
    exact[:, present] = block
    exact[~shown] = np.nan  # whatever stands under the mask need not be a valid value
    known = ~np.isnan(exact)
    shape = table.row_shape if table.width == schema.sites else (schema.sites,)
    sites = replace(table, values=exact.reshape(-1, *shape), names=list(schema.columns or ()))
    selection = Selection(np.arange(schema.sites), None, Profile.of(sites))
    refuse_non_finite(sites, selection, gaps=True)
    white = 1 if schema.kind == "gaussian" else white_level(sites, selection, schema, reading)
    if schema.kind == "gaussian":
        centre, spread = schema.scaling
        values = (exact - centre) / spread
    elif schema.kind == "spin":  # they may have been given as 0 and 1, and are written as -1 and 1
        return Given((exact > 0).astype(np.float32), known)
    else:
        values = exact / white
    return Given(np.where(known, values, 0).astype(np.float32), known, exact, white)


def _read_mask(mask: Any, schema: Schema, rows: int) -> np.ndarray:
    """bool (1 or rows, sites)."""
    plain = Schema("bernoulli", schema.sites, schema.columns, image_shape=schema.image_shape)
    table = read_table(mask, Reading(), plain)
    table.name = "the mask" if table.name == "the data" else table.name
    if len(table) * table.width == schema.sites and table.names is None:  # one row, in any shape
        table = Table(
            table.name, table.read(slice(None), np.arange(table.width)).reshape(1, -1), pixels=table.pixels
        )
    selection = match(table, Reading(), plain)
    refuse_non_finite(table, selection, gaps=False)
    if len(table) not in (1, rows):
        raise GpuboltzError(
            f"{table.name} has {len(table)} rows, but a mask needs 1 or the {rows} that are given"
        )
    values = table.read(slice(None), selection.features)
    return values > values.max() / 2 if table.pixels else values != 0  # a painted mask has soft edges
