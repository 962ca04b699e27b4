"""Models to and from other programs. docs/exchange.md describes the formats."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpuboltz.data import Dataset, Reading, Schema, load
from gpuboltz.engine import chunks
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Layer, Model
from gpuboltz.observed import base_rates
from gpuboltz.progress import log
from gpuboltz.runs.npz_format import read_npz, write_npz
from gpuboltz.runs.outputs import refuse_to_replace, require_suffix
from gpuboltz.runs.rbms_format import read_rbms
from gpuboltz.runs.store import as_model, save_model
from gpuboltz.units import PRECISION_RANGE, Categorical, Gaussian, Spin

DAMAGE = (OSError, EOFError, KeyError, TypeError, ValueError, AttributeError, zipfile.BadZipFile, zlib.error)


def import_model(
    source: str | Path,
    out: str | Path | None = None,
    *,
    data: Any = None,
    update: int | None = None,
    reading: Reading | None = None,
    overwrite: bool = False,
) -> Model:
    """Read an NPZ file, or an rbms archive at ``update`` (by default its last), and save it to ``out``.

    ``data`` holds the training rows, from which the model gets its base rates, column names and symbols.
    """
    if out is not None:
        _require_free(Path(out), (".h5", ".hdf5"), overwrite, [source, data])
    model, alphabets = _read(Path(source), update)
    if data is not None:
        model = _with_data(model, alphabets, data, reading or Reading())
    elif reading not in (None, Reading()):
        raise GpuboltzError("the options that say how a file is read are for --data, which is missing")
    log.info("read a %s model with %s units", "-".join(map(str, model.widths)), model.units.name)
    if model.base is None:
        log.warning("the model has no base rates, so its chains start from uniform noise; --data adds them")
    if out is not None:
        save_model(model, out)
    return model


def export_model(
    model: Model | str | Path = "run", out: str | Path = "model.npz", *, overwrite: bool = False
) -> Path:
    """Write all of a model to an NPZ file, which ``import_model`` and ``numpy.load`` read."""
    _require_free(Path(out), (".npz",), overwrite, [model])
    write_npz(as_model(model), Path(out))
    return Path(out)


def _require_free(out: Path, suffixes: tuple[str, ...], overwrite: bool, inputs: Sequence[Any]) -> None:
    require_suffix(out, *suffixes)
    refuse_to_replace([out], inputs)
    if out.exists() and not overwrite:
        raise GpuboltzError(f"{out} exists already: choose another --out, or add --overwrite to replace it")


def _read(path: Path, update: int | None) -> tuple[Model, Sequence[str]]:
    """The model, and the orders in which its maker may have numbered the letters of an alignment."""
    alphabets: Sequence[str] = ()
    try:
        if not path.is_file():
            raise GpuboltzError("there is no such file")
        if h5py.is_hdf5(path):
            model, alphabets = read_rbms(path, update)
        elif not zipfile.is_zipfile(path):
            raise GpuboltzError("it is neither an NPZ nor an HDF5 file, or it is cut short")
        elif update is not None:
            raise GpuboltzError("--update is for rbms archives, and an NPZ file holds one model")
        else:
            model = read_npz(path)
        base = [model.base.bias] if model.base else []
        if not all(np.isfinite(values).all() for values in [*model.parameters, *base]):
            raise GpuboltzError("it holds NaN or infinite values")
        Schema.of(model)
    except DAMAGE as error:
        cause = error.args[0] if isinstance(error, KeyError) else error
        raise GpuboltzError(f"cannot import {path}: {cause}") from error
    return model, alphabets


def _with_data(model: Model, alphabets: Sequence[str], source: Any, reading: Reading) -> Model:
    if reading.units not in (None, model.units.name):
        raise GpuboltzError(f"the model has {model.units.name} units: leave out --units")
    reading, known = replace(reading, units=model.units.name), Schema.of(model)
    rows = load(source, reading, known if model.schema else None)
    schema = rows.schema
    if schema.sites != known.sites:
        raise GpuboltzError(f"{rows.name} has {schema.sites} columns, but the model needs {known.sites}")
    if not model.schema and (known.alphabets or known.spread):
        # The model's maker chose how values are encoded, so that must not follow from the data.
        symbols = _numbering(model.units, schema, alphabets) if isinstance(model.units, Categorical) else ()
        schema = replace(schema, alphabets=symbols, centre=known.centre, spread=known.spread)
        rows = load(source, reading, schema)
    log.info("%s", rows.describe())
    return replace(model, base=_base(model, rows), schema=schema.to_dict())


def _numbering(units: Categorical, found: Schema, alphabets: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Each site's symbols, in the order of the model's columns."""
    largest = max(units.sizes)
    for order in [tuple(map(str, range(largest))), *map(tuple, alphabets)]:
        symbols = tuple(order[:size] for size in units.sizes)
        covered = all(set(seen) <= set(order[:largest]) for seen in found.alphabets)
        if len(order) >= largest and covered:
            return symbols
    raise GpuboltzError(
        f"the model does not say which of its states each symbol of --data is: number them 0 to {largest - 1}"
    )


def _base(model: Model, rows: Dataset) -> Layer:
    """Independent units fitted to the rows, in the model's own coordinates."""
    if isinstance(model.units, Gaussian):  # the rows need not be standardised
        shares = np.ones(len(rows)) if rows.weights is None else rows.weights
        variance = (
            sum(
                shares[part.start : part.stop] @ np.square(rows.rows(part.start, part.stop) - rows.mean)
                for part in chunks(len(rows), rows.schema.width)
            )
            / shares.sum()
        )
        precision = 1 / np.maximum(variance, 1 / (PRECISION_RANGE[1] * model.units.precision))
        return Layer(Gaussian(precision.astype(np.float32)), rows.mean * precision)
    base = base_rates(rows)
    return Layer(Spin(), base.bias / 2) if model.units == Spin() else base
