"""A model as the Numba backend holds it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuboltz.backends.jit.dial import dial_of
from gpuboltz.backends.jit.rounding import START, Rounded
from gpuboltz.backends.jit.tape import recording_on
from gpuboltz.backends.jit.tempered import BASE, OWN, Tempered
from gpuboltz.backends.jit.vectors import LANES
from gpuboltz.backends.jit.workspace import NO_MATRIX, aligned, ceil_div
from gpuboltz.backends.protocol import Clock, Machine
from gpuboltz.model import Model
from gpuboltz.units import Bernoulli, Gaussian

STEP_ROWS = 56  # per task: a constant, so that column sums are added in one order on any number of threads


@dataclass(eq=False)
class JitMachine(Machine):
    rounded: Rounded
    biases: np.ndarray  # OWN and BASE, with each layer at its START; the model's own are views of this
    precisions: np.ndarray  # of Gaussian visible units, likewise; empty for other units
    peaks: np.ndarray  # largest magnitudes or NaN, a row for each STEP_ROWS rows of the weights
    peaks_by_matrix: list[np.ndarray]
    was_rounded: bool = False

    @classmethod
    def of(cls, model: Model, threads: int) -> JitMachine:
        rounded, depth = Rounded(model.widths, threads), len(model.weights)
        parameters = [aligned(weights.shape, np.float32) for weights in model.weights]
        for private, weights in zip(parameters, model.weights, strict=True):
            private[:] = weights
        biases, precisions = aligned((2, rounded.units), np.float32), NO_MATRIX
        biases.fill(0)
        for start, own, base in zip(rounded.layout[:, START], model.layers, model.base_layers(), strict=True):
            biases[:, start : start + own.width] = own.bias, base.bias
            parameters.append(biases[OWN, start : start + own.width])
            if isinstance(own.units, Gaussian) and isinstance(base.units, Gaussian):
                precisions = np.array([own.units.precision, base.units.precision], np.float32)
        parameters += [precisions[OWN]] if precisions.size else []
        ends = np.cumsum([ceil_div(width, STEP_ROWS) for width in model.widths[:depth]])
        peaks = np.zeros((ends[-1], LANES), np.float32)
        private_model = model.with_parameters(parameters)
        return cls(private_model, parameters, rounded, biases, precisions, peaks, np.split(peaks, ends[:-1]))

    def tempered(self, i: int, betas: np.ndarray) -> Tempered:
        """Layer i for a kernel. ``betas`` has a value for each row, or none for 1."""
        start, bias = self.rounded.layout[i, START], self.model.layers[i].bias
        return bias, self.biases[BASE, start : start + len(bias)], NO_MATRIX if i else self.precisions, betas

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
