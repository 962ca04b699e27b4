"""Which columns of a later file are the sites of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from gpuboltz.data import cells
from gpuboltz.data.columns import (
    ABSENT,
    Selection,
    find_columns,
    holds_words,
    is_index,
    leave_out,
    to_numbers,
    weights_column,
)
from gpuboltz.data.profile import Profile
from gpuboltz.data.reading import Reading
from gpuboltz.data.schema import Schema
from gpuboltz.data.table import Table, listed, quoted
from gpuboltz.errors import GpuboltzError
from gpuboltz.progress import log


def match(table: Table, reading: Reading, schema: Schema, gaps: bool = False) -> Selection:
    """The columns of a later file that are the schema's sites. With ``gaps``, some may be `ABSENT`."""
    _refuse_overruled(reading, schema)
    # One command line may read two files, of which only the first has the columns that it names.
    weights = weights_column(table, reading, required=False)
    if table.names and schema.columns:
        features = _by_name(table.names, schema.columns)
        if ABSENT in features:
            features = _by_name(map(cells.folded, table.names), map(cells.folded, schema.columns))
        absent = [quoted(name) for name, c in zip(schema.columns, features, strict=True) if c == ABSENT]
        if absent and (not gaps or len(absent) == schema.sites):
            raise table.error(f"the model needs columns that are not there: {listed(absent)}")
        if weights in (None, *features):
            weights = table.names.index(schema.weights_name) if schema.weights_name in table.names else None
    elif table.width == schema.sites:
        features, weights = list(range(table.width)), None
    else:
        features, weights = _by_position(table, reading, schema, weights)
    leave_out(table, [], set(range(table.width)) - {*features, weights}, "not among the model's columns")
    if reading.weights is not None and weights is None:
        log.warning(
            "%s: it has no column %s of weights, so its rows count alike", table.name, reading.weights
        )
    if schema.kind != "categorical":
        to_numbers(table, (column for column in features if column != ABSENT))
    return Selection(np.array(features, np.intp), weights, Profile.of(table))


def _refuse_overruled(reading: Reading, schema: Schema) -> None:
    """The model settles the unit type and the columns, so an option that differs would have no effect."""
    if reading.units not in (None, schema.kind):
        raise GpuboltzError(f"the model has {schema.kind} units: leave out --units")
    for name in map(str, reading.drop):
        if name in (schema.columns or ()) and not name[:1].isdecimal():  # a number means a position
            raise GpuboltzError(f"the model needs the column {quoted(name)}: leave it out of --drop")


def refuse_dropped_sites(table: Table, reading: Reading, schema: Schema, selection: Selection) -> None:
    """The --drop of training may be repeated, though a file without those columns has others there."""
    dropped = set(find_columns(table, reading.drop, "--drop", required=False)) - set(schema.left_out)
    if needed := dropped.intersection(selection.features.tolist()):
        raise table.error(f"the model needs {table.label(min(needed))}: leave it out of --drop")


def _occurrences(names: Iterable[str]) -> list[tuple[str, int]]:
    """Names made unique: a repeated one is matched in order."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        numbered.append((name, seen[name]))
        seen[name] += 1
    return numbered


def _by_name(present: Iterable[str], needed: Iterable[str]) -> list[int]:
    position = {name: column for column, name in enumerate(_occurrences(present))}
    return [position.get(name, ABSENT) for name in _occurrences(needed)]


def _by_position(
    table: Table, reading: Reading, schema: Schema, weights: int | None
) -> tuple[list[int], int | None]:
    """Without names: what the options leave, else the training file's layout, else the numbers."""
    dropped = {*find_columns(table, reading.drop, "--drop", required=False), weights}
    columns = [column for column in range(table.width) if column not in dropped]
    if len(columns) == schema.sites:
        return columns, weights
    if table.width == schema.sites + len(schema.left_out):
        return sorted(set(range(table.width)) - set(schema.left_out)), schema.weights_position
    if schema.kind != "categorical":
        columns = [column for column in columns if not holds_words(table, column)]
    if len(columns) == schema.sites + 1 and is_index(table, Profile.of(table), columns[0]):
        columns = columns[1:]
    if len(columns) != schema.sites:
        hint = "; try --transpose" if len(table) == schema.sites else ""
        hint = hint or ("; --drop leaves columns out" if len(columns) > schema.sites else "")
        raise table.error(f"it has {len(columns)} columns, but the model needs {schema.sites}{hint}")
    return columns, weights
