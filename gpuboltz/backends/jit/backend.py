"""The operations of the Numba backend. Whatever is not here is the reference's."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuboltz.backends.jit import dense, energies, flipping, layers, learning, mean_field, tape
from gpuboltz.backends.jit.dial import dial_of
from gpuboltz.backends.jit.machine import JitMachine
from gpuboltz.backends.jit.maths import key_of
from gpuboltz.backends.jit.product import product
from gpuboltz.backends.jit.tape import on_host
from gpuboltz.backends.jit.workspace import (
    NO_MATRIX,
    NO_VECTOR,
    Workspace,
    by_rows,
    checked,
    threads_for,
    writable,
)
from gpuboltz.backends.protocol import (
    ODD,
    Array,
    Binarisation,
    Clock,
    Machine,
    Matrix,
    Noise,
    Optimiser,
    States,
)
from gpuboltz.backends.reference import NumpyBackend, precision_gradient, statistics_of, step_precision
from gpuboltz.model import Model
from gpuboltz.units import Bernoulli, Gaussian


class NumbaBackend(NumpyBackend):
    name = "numba"

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._space = Workspace(threads)

    @property
    def device(self) -> str:
        return f"{super().device}, {self.threads} thread{'s' * (self.threads > 1)}"

    def load(self, model: Model) -> Machine:
        return JitMachine.of(model, self.threads)

    def repeat(self, body: Callable[[Clock], None], seed: int, steps: range) -> None:
        with np.errstate(all="ignore"):
            tape.repeat(body, seed, steps)

    def gather(self, data: Array, order: Array, out: Matrix, how: Binarisation, noise: Noise) -> None:
        checked(out, order.shape[1], data.shape[1])
        sources = (data, NO_MATRIX) if data.dtype == np.uint8 else (np.empty((0, 0), np.uint8), data)
        flags = how == "draw", how == "threshold"
        layers.gather(*by_rows(self._space, out), *sources, order, out, *flags, key_of(noise))

    def copy(self, source: Matrix, out: Matrix, every: int = 1) -> None:
        layers.copy(*by_rows(self._space, out), source, every, out)

    def gibbs(
        self,
        machine: Machine,
        chains: States,
        sweeps: int,
        noise: Noise,
        beta: Array | None = None,
        clamp: Matrix | None = None,
    ) -> None:
        assert isinstance(machine, JitMachine)
        betas = _betas(beta, chains)
        clamp = NO_MATRIX if clamp is None else checked(clamp, *chains[0].shape)
        run = flipping.gibbs if sweeps and machine.can_flip() else dense.gibbs
        run(self._space, machine, chains, sweeps, noise, betas, clamp)

    def average(self, machine: Machine, states: States, parity: int) -> None:
        assert isinstance(machine, JitMachine)
        if parity == ODD or machine.model.units == Bernoulli():
            dense.average(self._space, machine, states, parity)
        else:
            on_host(super().average, machine, states, parity)

    def relax(self, machine: Machine, states: States, passes: int) -> None:
        assert isinstance(machine, JitMachine)
        if len(states) == 2:
            self.average(machine, states, ODD)
        else:
            mean_field.relax(self._space, machine, states, passes)

    def free_energy(
        self, machine: Machine, states: States, out: Array, beta: Array | None = None, summed: int = ODD
    ) -> None:
        assert isinstance(machine, JitMachine) and len(out) == len(states[0])
        if summed == ODD or machine.model.units == Bernoulli():
            dense.free_energy(self._space, machine, states, out, _betas(beta, states), summed)
        else:
            on_host(super().free_energy, machine, states, out, beta, summed)

    def anneal(
        self, machine: Machine, chains: States, betas: Array, steps: range, log_weights: Array, noise: Noise
    ) -> None:
        assert isinstance(machine, JitMachine) and len(log_weights) == len(chains[0])
        assert steps.stop < len(betas)
        path, plain = writable(betas), steps
        if machine.can_flip():  # the flip sampler weighs only states of zeros and ones
            plain = steps[: any(((x != 0) & (x != 1)).any() for x in chains[::2])]
        dense.anneal(self._space, machine, chains, path, plain, log_weights, noise)
        if rest := steps[len(plain) :]:
            flipping.anneal(self._space, machine, chains, path, rest, log_weights, noise)

    def exchange(
        self, chains: States, own: Array, other: Array, rungs: int, parity: int, accepted: Array, noise: Noise
    ) -> None:
        for i, state in enumerate(chains[::2]):
            threads, counts = threads_for(self.threads, state.size), accepted[: 0 if i else None]
            assert len(state) == len(own) == len(other) == len(accepted)
            energies.exchange(
                threads, len(state) // rungs, state, own, other, rungs, parity, counts, key_of(noise)
            )

    def update(
        self,
        machine: Machine,
        optimiser: Optimiser,
        positive: States,
        negative: States,
        schedule: Array,
        clock: Clock,
        reduce: Callable[[Array], None] | None = None,
    ) -> None:
        assert isinstance(machine, JitMachine)
        space, units, dial = self._space, machine.model.units, dial_of(clock)
        flat, gradients, means = statistics_of(machine, lambda size: space.array("statistics", (size,)))
        learning.statistics(space, machine.model.weights, optimiser, positive, negative, gradients, means)
        if isinstance(units, Gaussian):
            on_host(precision_gradient, optimiser.rule, positive[0], negative[0], gradients[-1])
        if reduce:
            on_host(reduce, flat)
        learning.step(space, machine, optimiser, gradients, means, schedule, dial)
        if isinstance(units, Gaussian):
            on_host(step_precision, units, optimiser, gradients[-1], schedule, clock)
        machine.round(dial)

    def _product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """In place of BLAS, whose threads would go on spinning beside ours."""
        return product(self._space, left, right, np.empty((len(left), right.shape[1]), np.float32))


def _betas(beta: Array | None, states: States) -> np.ndarray:
    return NO_VECTOR if beta is None else checked(writable(beta), len(states[0]))
