"""A model as the Numba backend holds it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuboltz.backends.jit.dial import dial_of
from gpuboltz.backends.jit.rounding import START, Rounded
from gpuboltz.backends.jit.tape import recording_on
from gpuboltz.backends.jit.vectors import LANES
from gpuboltz.backends.jit.workspace import aligned, ceil_div
from gpuboltz.backends.protocol import Clock, Machine
from gpuboltz.model import Model
from gpuboltz.units import Bernoulli

BIAS, BASE = range(2)  # the rows of ``biases``
STEP_ROWS = 56  # per task: a constant, so that column sums are added in one order on any number of threads


@dataclass(eq=False)
class JitMachine(Machine):
    rounded: Rounded
    biases: np.ndarray  # of all layers, each at its START; the model's own are views of this
    base: list[np.ndarray]  # each layer's base bias, likewise
    peaks: np.ndarray  # largest magnitudes or NaN, a row for each STEP_ROWS rows of the weights
    peaks_by_matrix: list[np.ndarray]
    was_rounded: bool = False

    @classmethod
    def of(cls, model: Model, threads: int) -> JitMachine:
        rounded, depth = Rounded(model.widths, threads), len(model.weights)
        biases = aligned((2, rounded.units), np.float32)
        biases.fill(0)
        places = [
            slice(start, start + w) for start, w in zip(rounded.layout[:, START], model.widths, strict=True)
        ]
        for place, layer, base in zip(places, model.layers, model.base_layers(), strict=True):
            biases[:, place] = layer.bias, base.bias
        parameters = [aligned(p.shape, np.float32) for p in model.parameters]
        parameters[depth : 2 * depth + 1] = [biases[BIAS, place] for place in places]
        for private, values in zip(parameters, model.parameters, strict=True):
            private[:] = values
        ends = np.cumsum([ceil_div(width, STEP_ROWS) for width in model.widths[:-1]])
        peaks = np.zeros((ends[-1], LANES), np.float32)
        base_biases = [biases[BASE, place] for place in places]
        own = model.with_parameters(parameters)
        return cls(own, parameters, rounded, biases, base_biases, peaks, np.split(peaks, ends[:-1]))

    def round(self, dial: np.ndarray) -> None:
        """Bring ``rounded`` up to date, if the flip sampler serves such units."""
        if self.model.units == Bernoulli():
            self.rounded.fill(self.model.weights, self.peaks, dial)
        self.was_rounded = True

    def can_flip(self) -> bool:
        """Whether the flip sampler can serve this model."""
        if not self.was_rounded:
            for peaks, weights in zip(self.peaks_by_matrix, self.model.weights, strict=True):
                peaks[0, :2] = weights.max(), -weights.min()
            with recording_on(None):  # from here on, each update rounds the weights
                self.round(dial_of(Clock(0)))
        return self.rounded.scale[0] > 0

    def as_sampled(self) -> JitMachine:
        """The model that the flip sampler draws from."""
        weights = [self.rounded.as_floats(matrix) for matrix in self.model.weights]
        return JitMachine.of(self.model.with_parameters([*weights, *self.model.biases]), self.rounded.threads)
