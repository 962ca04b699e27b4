"""A model as the named arrays of an NPZ file. Nothing in it is pickled."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpuboltz.atomic import replacing
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Layer, Model
from gpuboltz.progress import log
from gpuboltz.units import Bernoulli, Categorical, Gaussian, stored_units

# Other programs' names for an RBM's arrays, in lower case and without underscores.
ALIASES = {
    "weights": ("weights", "weightmatrix", "vishid", "components", "weight", "w"),
    "visible_bias": ("visiblebias", "vbias", "visbias", "visbiases", "interceptvisible", "bv", "vb"),
    "hidden_bias": ("hiddenbias", "hbias", "hidbias", "hidbiases", "intercepthidden", "bh", "hb"),
}
# Names that show more layers or other units than a binary RBM has, so that to ignore them would mislead.
UNDERSTOOD_ELSEWHERE = re.compile(r".*(sigma|std|var|precision).*|(w|weights?|hiddenbias)\d+|hidpen|sizes")


def write_npz(model: Model, path: Path) -> None:
    arrays: dict[str, Any] = {"units": model.units.name, **_layer_arrays(model.layers[0], "visible")}
    for i, weights in enumerate(model.weights, 1):
        arrays[_numbered("weights", i)], arrays[_numbered("hidden_bias", i)] = weights, model.biases[i]
    if isinstance(model.units, Categorical):
        arrays["sizes"] = np.array(model.units.sizes, np.int32)
    if model.base:
        arrays |= _layer_arrays(model.base, "base")
    arrays |= {name: json.dumps(note) for name in ("schema", "provenance") if (note := getattr(model, name))}
    with replacing(path) as temporary, temporary.open("wb") as stream:
        np.savez(stream, **arrays)


def read_npz(path: Path) -> Model:
    with np.load(path, allow_pickle=False) as file:
        arrays = _Arrays(file)
        layers = [_read_layer(arrays, "visible"), Layer(Bernoulli(), arrays.vector("hidden_bias"))]
        weights = [arrays.first_weights(layers[0].width, layers[1].width)]
        while (name := _numbered("weights", len(layers))) in arrays.unread:
            weights.append(arrays.numbers(name))
            layers.append(Layer(Bernoulli(), arrays.vector(_numbered("hidden_bias", len(layers)))))
        base = _read_layer(arrays, "base") if "base_bias" in file else None
        schema, provenance = (json.loads(arrays.text(name, "{}")) for name in ("schema", "provenance"))
    if puzzling := sorted(name for name in arrays.unread if UNDERSTOOD_ELSEWHERE.fullmatch(_bare(name))):
        raise GpuboltzError(
            f"its array {puzzling[0]!r} seems to be part of the model, under a name that gpuboltz does not "
            "know: rename it as docs/exchange.md says, or remove it"
        )
    if arrays.unread:
        log.info("not part of the model, and left out: %s", ", ".join(sorted(arrays.unread)))
    return Model(layers, weights, base, dict(schema) or None, dict(provenance))


def _numbered(name: str, layer: int) -> str:
    return name if layer == 1 else f"{name}_{layer}"


def _bare(name: str) -> str:
    return name.lower().replace("_", "")


def _layer_arrays(layer: Layer, role: str) -> dict[str, np.ndarray]:
    precision = {f"{role}_precision": layer.units.precision} if isinstance(layer.units, Gaussian) else {}
    return {f"{role}_bias": layer.bias, **precision}


def _read_layer(arrays: _Arrays, role: str) -> Layer:
    names = {"precision": f"{role}_precision", "sizes": "sizes"}
    units = stored_units(arrays.text("units", Bernoulli.name), lambda name: arrays.vector(names[name]))
    return Layer(units, arrays.vector(f"{role}_bias"))


class _Arrays:
    """Finds arrays by our name or by an alias, and remembers which were never asked for."""

    def __init__(self, file: Mapping[str, np.ndarray]) -> None:
        self._file, self.unread = file, set(file)

    def key(self, name: str) -> str:
        found = [key for key in self._file if _bare(key) in ALIASES.get(name, [_bare(name)])]
        if len(found) != 1:
            held = ", ".join(found or self._file) or "nothing"
            raise GpuboltzError(f"it needs one array named {name}, and holds {held}: rename the right one")
        self.unread.discard(found[0])
        return found[0]

    def text(self, name: str, default: str) -> str:
        return str(self._file[self.key(name)].astype(str).item()) if name in self._file else default

    def numbers(self, name: str) -> np.ndarray:
        values = np.asarray(self._file[key := self.key(name)])
        if values.dtype.kind not in "fiu":
            raise GpuboltzError(f"its array {key!r} does not hold real numbers")
        with np.errstate(over="ignore"):  # what float32 cannot hold is refused as infinite
            return values.astype(np.float32)

    def vector(self, name: str) -> np.ndarray:
        """A row or a column will do."""
        return np.atleast_1d(self.numbers(name).squeeze())

    def first_weights(self, visible: int, hidden: int) -> np.ndarray:
        """(visible, hidden). The shape says which way round they are stored, or failing that the name."""
        weights, name = self.numbers("weights"), self.key("weights")
        if weights.shape != (hidden, visible):
            return weights
        if visible != hidden or _bare(name) == "components":
            return weights.T
        if _bare(name) in ("weight", "w"):
            raise GpuboltzError(
                f"{name!r} is square, so it could be either way round: rename it weights if its rows are "
                "the visible units, or components if they are the hidden ones"
            )
        return weights
