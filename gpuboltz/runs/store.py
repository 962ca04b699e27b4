"""Models in HDF5. docs/file-format.md describes the layout."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpuboltz.allowance import available_memory
from gpuboltz.atomic import replacing
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Layer, Model
from gpuboltz.progress import log
from gpuboltz.units import Categorical, Gaussian, stored_units

FORMAT, VERSION = "gpuboltz", 1
MODEL, CHECKPOINT = "model.h5", "checkpoint.h5"


def save_model(model: Model | str | Path, path: str | Path) -> None:
    """Write ``model`` to an HDF5 file, atomically."""
    whole = as_model(model)
    with replacing(path) as temporary:
        temporary.write_bytes(file_image(lambda file: write_model(file, whole)))


def load_model(path: str | Path = "run") -> Model:
    """Read a model file, a checkpoint, or the result of a run folder."""
    with reading(model_path(path)) as file:
        return read_model(file)


def as_model(source: Model | str | Path) -> Model:
    if isinstance(source, Model):
        return source
    if not isinstance(source, str | os.PathLike):
        raise GpuboltzError(
            f"a model is a gpuboltz.Model, a file or a run folder, not {type(source).__name__}"
        )
    return load_model(source)


def model_path(path: str | Path) -> Path:
    path = Path(path)
    if not path.exists():
        raise GpuboltzError(f"there is no model at {path}; `gpuboltz train --out {path}` would make one")
    if not path.is_dir():
        return path
    if (path / MODEL).exists():
        return path / MODEL
    if not (path / CHECKPOINT).exists():
        raise GpuboltzError(f"{path} is not a run folder: it holds neither {MODEL} nor {CHECKPOINT}")
    log.warning("%s has not finished, so this is its last checkpoint", path)
    return path / CHECKPOINT


def file_image(fill: Callable[[h5py.File], None]) -> memoryview:
    """A file's bytes, built in memory because HDF5 cannot close a file cleanly on a full disk."""
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs.update(format=FORMAT, format_version=VERSION)
        fill(file)
    return image.getbuffer()


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Anything wrong with the file, in here or in the caller's block, becomes one line that names it."""
    try:
        # These files never change in place, and locks fail on some cluster file systems.
        with h5py.File(path, "r", locking=False) as file:
            if _text(file.attrs.get("format", "")) != FORMAT:
                raise GpuboltzError('it has no format = "gpuboltz"; `gpuboltz import` reads rbms files')
            if (version := int(np.asarray(file.attrs["format_version"]).item())) != VERSION:
                raise GpuboltzError(f"its format version is {version}, and this gpuboltz reads {VERSION}")
            yield file
    except (OSError, KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        cause = error.args[0] if isinstance(error, KeyError) else error
        if "signature not found" in str(cause):
            cause = "it is not an HDF5 file; `gpuboltz import` reads NPZ"
        raise GpuboltzError(f"cannot read {path} as a model: {cause}") from error


def write_model(group: h5py.Group, model: Model) -> None:
    for i, layer in enumerate(model.layers):
        _write_layer(group.create_group(f"layers/{i}"), layer)
    write_arrays(group, "weights", model.weights)
    if model.base:
        _write_layer(group.create_group("base"), model.base)
    for name in ("schema", "provenance"):
        if value := getattr(model, name):
            group.attrs[name] = json.dumps(value)


def read_model(group: h5py.Group) -> Model:
    layers = [_read_layer(group[f"layers/{i}"]) for i in range(len(group["layers"]))]
    model = Model(
        layers, read_arrays(group, "weights"), _read_layer(group["base"]) if "base" in group else None
    )
    notes = {name: json.loads(group.attrs[name]) for name in ("schema", "provenance") if name in group.attrs}
    return replace(model, schema=notes.get("schema"), provenance=dict(notes.get("provenance", {})))


def write_arrays(group: h5py.Group, name: str, arrays: list[np.ndarray]) -> None:
    numbered = group.create_group(name)
    for i, array in enumerate(arrays):
        numbered[str(i)] = np.asarray(array, np.float32)


def read_arrays(group: h5py.Group, name: str) -> list[np.ndarray]:
    return [_read_array(group[f"{name}/{i}"]) for i in range(len(group[name]))]


def _read_array(dataset: h5py.Dataset) -> np.ndarray:
    if 4 * dataset.size > available_memory():
        raise GpuboltzError(
            f"{dataset.name} needs {4 * dataset.size / 1e9:,.1f} GB, more memory than is free"
        )
    array = dataset.astype(np.float32)[()]
    if not np.isfinite(array).all():
        raise GpuboltzError(f"{dataset.name} holds NaN or infinite values")
    return array


def _write_layer(group: h5py.Group, layer: Layer) -> None:
    group.attrs["units"] = layer.units.name
    group["bias"] = layer.bias
    if isinstance(layer.units, Gaussian):
        group["precision"] = layer.units.precision
    if isinstance(layer.units, Categorical):
        group["sizes"] = np.array(layer.units.sizes, np.int32)


def _read_layer(group: h5py.Group) -> Layer:
    units = stored_units(_text(group.attrs["units"]), lambda name: _read_array(group[name]))
    return Layer(units, _read_array(group["bias"]))


def _text(attribute: Any) -> str:
    """MATLAB, R and C write strings of fixed length, which arrive as bytes."""
    return str(np.asarray(attribute).astype(str).item())
