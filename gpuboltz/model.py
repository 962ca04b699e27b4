"""A Boltzmann machine: a stack of layers, each coupled to the next."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuboltz.errors import GpuboltzError
from gpuboltz.units import Bernoulli, Categorical, Gaussian, Spin, Units


@dataclass(eq=False)
class Layer:
    units: Units
    bias: np.ndarray  # float32 (width,)

    def __post_init__(self) -> None:
        self.bias = np.ascontiguousarray(self.bias, np.float32)

    @property
    def width(self) -> int:
        return len(self.bias)


@dataclass(eq=False)
class Model:
    """E = sum_i energy_i(x_i) - sum_i bias_i . x_i - sum_i x_i W_i x_i+1.

    Layer 0 is visible and may have any unit type; the others are Bernoulli. Two layers make an RBM.
    """

    layers: list[Layer]
    weights: list[np.ndarray]  # float32 (width_i, width_i+1)
    base: Layer | None = None  # independent visible units fitted to the training rows
    schema: dict[str, Any] | None = None  # how a user's values map to layer 0: see ``data.Schema``
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.weights = [np.ascontiguousarray(w, np.float32) for w in self.weights]
        if len(self.layers) < 2 or len(self.weights) != len(self.layers) - 1:
            raise GpuboltzError("a model needs two or more layers, and a weight matrix between each pair")
        if any(layer.bias.ndim != 1 or not layer.width for layer in self.layers):
            raise GpuboltzError("each layer's bias must be a vector of one or more values")
        if any(layer.units != Bernoulli() for layer in self.layers[1:]):
            raise GpuboltzError("hidden layers must have Bernoulli units")
        for i, weights in enumerate(self.weights):
            if weights.shape != self.widths[i : i + 2]:
                raise GpuboltzError(
                    f"weights {i} have shape {weights.shape}, but the biases need {self.widths[i : i + 2]}"
                )
        width, units = self.widths[0], self.units
        if isinstance(units, Categorical) and (sum(units.sizes) != width or min(units.sizes) < 1):
            raise GpuboltzError(f"the categorical sites do not add up to the {width} visible columns")
        if isinstance(units, Gaussian) and (units.precision.shape != (width,) or units.precision.min() <= 0):
            raise GpuboltzError(f"Gaussian units need {width} positive precisions")
        if self.base is not None and self.base.bias.shape != (width,):
            raise GpuboltzError(f"the base rates do not have the model's {width} visible columns")

    @classmethod
    def from_arrays(cls, weights: list[np.ndarray], biases: list[np.ndarray]) -> Model:
        """A model of Bernoulli units, visible layer first."""
        return cls([Layer(Bernoulli(), bias) for bias in biases], list(weights))

    @property
    def units(self) -> Units:
        """The visible unit type."""
        return self.layers[0].units

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.width for layer in self.layers)

    @property
    def biases(self) -> list[np.ndarray]:
        return [layer.bias for layer in self.layers]

    @property
    def parameters(self) -> list[np.ndarray]:
        """All that is learned: the weights, then the biases, then the precision of Gaussian units."""
        precision = [self.units.precision] if isinstance(self.units, Gaussian) else []
        return [*self.weights, *self.biases, *precision]

    def with_parameters(self, parameters: list[np.ndarray]) -> Model:
        """The same kind of model with other ``parameters``, which are not copied."""
        depth = len(self.weights)
        layers = [Layer(layer.units, parameters[depth + i]) for i, layer in enumerate(self.layers)]
        if isinstance(self.units, Gaussian):
            layers[0].units = Gaussian(parameters[-1])
        return replace(self, layers=layers, weights=parameters[:depth])

    def binary(self) -> Model:
        """The same distribution with spins s written as Bernoulli units (s + 1) / 2.

        Its log Z is larger by ``log_z_shift``. A model without spins is returned as it is.
        """
        return self._substituted(Bernoulli(), 2.0, -1.0) if self.units == Spin() else self

    def as_spins(self) -> Model:
        """The inverse of ``binary``."""
        return self._substituted(Spin(), 0.5, 0.5)

    @property
    def log_z_shift(self) -> float:
        return float(self.biases[0].sum(dtype=np.float64)) if self.units == Spin() else 0.0

    def _substituted(self, units: Units, scale: float, shift: float) -> Model:
        """The model of y, where each visible x = scale * y + shift."""
        visible, hidden, *rest = self.layers
        first = self.weights[0]
        layers = [
            Layer(units, scale * visible.bias),
            Layer(hidden.units, hidden.bias + shift * first.sum(axis=0, dtype=np.float64)),
            *rest,
        ]
        base = self.base and Layer(units, scale * self.base.bias)
        return replace(self, layers=layers, weights=[scale * first, *self.weights[1:]], base=base)

    def base_layers(self) -> list[Layer]:
        """The independent units that stand at beta = 0: unbiased, but for the base rates if known."""
        visible, *hidden = (Layer(layer.units, np.zeros(layer.width)) for layer in self.layers)
        return [self.base or visible, *hidden]
