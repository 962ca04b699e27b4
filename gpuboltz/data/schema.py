"""How a user's values map to the states of the visible layer, and back."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuboltz.data.reading import UNIT_NAMES, is_image_shape
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Model
from gpuboltz.units import Bernoulli, Categorical, Gaussian, Spin, Units

MNIST_SHAPE = (28, 28)
DELIMITERS = (",", "\t", ";", "|", " ")


@dataclass(frozen=True)
class Schema:
    """A site is one of the user's columns. It is encoded as one column, or as several if categorical.

    Encoded values are 0 to 1 for Bernoulli units, (s + 1) / 2 for spins, standardised for Gaussian
    units and one-hot for categorical ones.
    """

    kind: str  # the name of the unit type
    sites: int
    columns: tuple[str, ...] | None = None  # the sites' names
    alphabets: tuple[tuple[str, ...], ...] = ()  # categorical: the symbols of each site
    centre: tuple[float, ...] = ()  # Gaussian: value = centre + spread * state
    spread: tuple[float, ...] = ()
    image_shape: tuple[int, ...] | None = None
    pixels: bool = False  # values were grey levels from 0 to 255
    default_suffix: str = ".npy"
    delimiter: str = ","
    # How the training file was laid out, for later files of the same layout. Positions count from 0.
    left_out: tuple[int, ...] = ()  # includes the weights
    weights_position: int | None = None
    weights_name: str | None = None
    transposed: bool = False

    @cached_property
    def units(self) -> Units:
        if self.kind == "categorical":
            return Categorical(tuple(len(alphabet) for alphabet in self.alphabets))
        if self.kind == "gaussian":
            return Gaussian(np.ones(self.sites, np.float32))
        return Spin() if self.kind == "spin" else Bernoulli()

    @cached_property
    def width(self) -> int:
        """The number of encoded columns."""
        return sum(map(len, self.alphabets)) or self.sites

    @property
    def log_jacobian(self) -> float:
        """What to add to the log-likelihood of an encoded row to have it in the data's own units."""
        return -math.fsum(map(math.log, self.spread)) or 0.0

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """``centre`` and ``spread`` as float64 arrays."""
        return np.array(self.centre, np.float64), np.array(self.spread, np.float64)

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        """The symbols of all categorical sites together."""
        return frozenset().union(*set(self.alphabets))

    @cached_property
    def symbols(self) -> np.ndarray:
        """The symbol of each encoded categorical column: numbers if they all are, else text."""
        symbols = np.array([symbol for alphabet in self.alphabets for symbol in alphabet])
        for dtype, spelling in ((np.int64, r"-?[0-9]{1,18}"), (np.float64, r"-?[0-9]{1,15}(\.[0-9]+)?")):
            if all(re.fullmatch(spelling, symbol) for symbol in self.vocabulary):
                return symbols.astype(dtype)
        return symbols

    def decode(self, states: np.ndarray) -> np.ndarray:
        """Encoded (rows, width) states as the user's values, (rows, sites)."""
        states = np.asarray(states)
        if self.kind == "categorical":
            return self.symbols[self.chosen_columns(states)]
        if self.kind == "gaussian":
            centre, spread = self.scaling
            return centre + spread * states
        return (2 * states.astype(np.float32) - 1) if self.kind == "spin" else states.astype(np.float32)

    def chosen_columns(self, states: np.ndarray) -> np.ndarray:
        """For each row and categorical site, the encoded column with the largest value."""
        assert isinstance(self.units, Categorical)
        starts, sizes = self.units.starts, np.array(self.units.sizes)
        chosen = np.empty((len(states), self.sites), np.intp)
        for size in np.unique(sizes):
            sites = np.flatnonzero(sizes == size)
            chosen[:, sites] = starts[sites] + states[:, starts[sites, None] + np.arange(size)].argmax(axis=2)
        return chosen

    def to_dict(self) -> dict[str, Any]:
        """The fields that differ from their defaults, fit for JSON."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: _nested(list, value) for field, value in values if value != field.default}

    @classmethod
    def of(cls, model: Model) -> Schema:
        """The schema that a model carries, or a plain one for a model that was made elsewhere."""
        if model.schema is None:
            return cls._plain(model.units, model.widths[0])
        try:
            schema = cls(**{name: _nested(tuple, value) for name, value in model.schema.items()})
            fault = schema._fault() or schema._mismatch(model)
        except (TypeError, AttributeError, OverflowError, RecursionError):
            fault = "its fields"
        if fault:
            raise GpuboltzError(f"the model's description of its data is damaged: check {fault}")
        return schema

    @classmethod
    def _plain(cls, units: Units, width: int) -> Schema:
        if isinstance(units, Categorical):
            alphabets = tuple(tuple(map(str, range(size))) for size in units.sizes)
            return cls(units.name, len(alphabets), alphabets=alphabets)
        schema = cls(units.name, width)
        if isinstance(units, Gaussian):
            schema = replace(schema, centre=(0.0,) * width, spread=(1.0,) * width)
        if width == math.prod(MNIST_SHAPE):
            schema = replace(schema, image_shape=MNIST_SHAPE, default_suffix=".png")
        return schema

    def _fault(self) -> str | None:
        """The first field that cannot be right. A schema comes from a file, so nothing is trusted."""
        sites, shape, positions = self.sites, self.image_shape, self.left_out
        scaled = sites if self.kind == "gaussian" else 0
        sound = {
            "kind": self.kind in UNIT_NAMES,
            "sites": isinstance(sites, int) and sites > 0,
            "columns": self.columns is None or (_are(str, self.columns) and len(self.columns) == sites),
            "alphabets": len(self.alphabets) == (sites if self.kind == "categorical" else 0)
            and all(
                _are(str, symbols) and 0 < len(symbols) == len(set(symbols)) for symbols in self.alphabets
            ),
            "centre": len(self.centre) == scaled and all(map(math.isfinite, self.centre)),
            "spread": len(self.spread) == scaled and all(0 < spread < math.inf for spread in self.spread),
            "image_shape": shape is None or (is_image_shape(shape) and math.prod(shape) == sites),
            "default_suffix": self.default_suffix in (".npy", ".png", ".csv", ".tsv", ".txt", ".fasta"),
            "delimiter": self.delimiter in DELIMITERS,
            "left_out": _are(int, positions)
            and len({p for p in positions if 0 <= p < sites + len(positions)}) == len(positions),
            "weights_position": self.weights_position in (None, *positions),
            "weights_name": isinstance(self.weights_name, str | None),
        }
        return next((name for name, is_sound in sound.items() if not is_sound), None)

    def _mismatch(self, model: Model) -> str | None:
        if self.width != model.widths[0]:
            return f"its {self.width} columns against the model's {model.widths[0]}"
        if isinstance(self.units, Categorical):
            return None if self.units == model.units else "its alphabets against the model's sites"
        binary_spins = (self.kind, model.units.name) == ("spin", "bernoulli")  # after ``Model.binary``
        return None if self.kind == model.units.name or binary_spins else "its unit type against the model's"


def _nested(container: type, value: Any) -> Any:
    """``value`` with every list or tuple in it turned into a ``container``."""
    return container(_nested(container, item) for item in value) if isinstance(value, list | tuple) else value


def _are(kind: type, values: Any) -> bool:
    return isinstance(values, tuple) and all(isinstance(value, kind) for value in values)
