"""A model as the Numba backend holds it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuboltz.backends.jit.dial import dial_of
from gpuboltz.backends.jit.rounding import START, Rounded
from gpuboltz.backends.jit.tape import recording_on
from gpuboltz.backends.jit.tempered import BASE, OWN, Tempered
from gpuboltz.backends.jit.workspace import NO_MATRIX, aligned
from gpuboltz.backends.protocol import Clock, Machine
from gpuboltz.model import Model
from gpuboltz.units import Bernoulli, Gaussian


@dataclass(eq=False)
class JitMachine(Machine):
    rounded: Rounded
    biases: np.ndarray  # OWN and BASE, with each layer at its START; the model's own are views of this
    precisions: np.ndarray  # of Gaussian visible units: OWN, and BASE if there is a base; else empty
    was_rounded: bool = False

    @classmethod
    def of(cls, model: Model, threads: int) -> JitMachine:
        rounded = Rounded(model.widths, threads)
        parameters = [aligned(weights.shape, np.float32) for weights in model.weights]
        for private, weights in zip(parameters, model.weights, strict=True):
            private[:] = weights
        biases, precisions = aligned((2, rounded.units), np.float32), NO_MATRIX
        biases.fill(0)
        for start, own, base in zip(rounded.layout[:, START], model.layers, model.base_layers(), strict=True):
            biases[:, start : start + own.width] = own.bias, base.bias
            parameters.append(biases[OWN, start : start + own.width])
        if isinstance(model.units, Gaussian):
            kinds = model.units, model.base and model.base.units
            precisions = np.array([u.precision for u in kinds if isinstance(u, Gaussian)], np.float32)
            parameters.append(precisions[OWN])
        return cls(model.with_parameters(parameters), parameters, rounded, biases, precisions)

    def tempered(self, i: int, betas: np.ndarray) -> Tempered:
        """Layer i for a kernel. ``betas`` has a value for each row, or none for 1."""
        start, bias = self.rounded.layout[i, START], self.model.layers[i].bias
        return bias, self.biases[BASE, start : start + len(bias)], NO_MATRIX if i else self.precisions, betas

    def round(self, dial: np.ndarray) -> None:
        """Bring ``rounded`` up to date, if the flip sampler serves such units."""
        if self.model.units == Bernoulli():
            self.rounded.fill(self.model.weights, dial)
        self.was_rounded = True
        vars(self).pop("sampled", None)

    def can_flip(self) -> bool:
        """Whether the flip sampler can serve this model."""
        if not self.was_rounded:
            for peaks, weights in zip(self.rounded.peaks, self.model.weights, strict=True):
                peaks[0, :2] = weights.max(), -weights.min()
            with recording_on(None):  # from here on, each update rounds the weights
                self.round(dial_of(Clock(0)))
        return self.rounded.scale[0] > 0

    @cached_property
    def sampled(self) -> JitMachine:
        """The model that the flip sampler draws from."""
        weights = [self.rounded.as_floats(matrix) for matrix in self.model.weights]
        return JitMachine.of(self.model.with_parameters([*weights, *self.model.biases]), self.rounded.threads)
