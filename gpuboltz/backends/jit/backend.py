"""The operations of the Numba backend. Whatever is not here is the reference's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuboltz.backends.jit import draws, layers, learning, mean_field, tape
from gpuboltz.backends.jit.chains import run_chains
from gpuboltz.backends.jit.dial import dial_of
from gpuboltz.backends.jit.machine import JitMachine
from gpuboltz.backends.jit.maths import key_of
from gpuboltz.backends.jit.product import product
from gpuboltz.backends.jit.tape import on_host
from gpuboltz.backends.jit.workspace import NO_MATRIX, NO_VECTOR, Workspace, by_rows, checked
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
from gpuboltz.backends.random_bits import Sampler
from gpuboltz.backends.reference import NumpyBackend, precision_gradient, statistics_of, step_precision
from gpuboltz.model import Model
from gpuboltz.units import Bernoulli, Gaussian

NUMBERS_IN_CACHE = 2**20  # in the inputs that ``free_energy`` holds at once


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
        if sweeps and machine.can_flip():
            run_chains(self._space, machine, chains, sweeps, noise, beta, clamp)
        elif beta is None and clamp is None:
            key, turns = key_of(noise), [*range(1, len(chains), 2), *range(0, len(chains), 2)]
            for number, i in enumerate(sweeps * turns):
                layer, inputs = machine.model.layers[i], self._input(machine, chains, i)
                out = checked(chains[i], *inputs.shape)
                draws.draw(self._space, layer.units, inputs, layer.bias, out, key, number)
        else:
            on_host(super().gibbs, machine, chains, sweeps, noise, beta, clamp)

    def average(self, machine: Machine, states: States, parity: int) -> None:
        if parity != ODD and machine.model.units != Bernoulli():
            on_host(super().average, machine, states, parity)
            return
        for i in range(parity, len(states), 2):
            bias, inputs = machine.model.layers[i].bias, self._input(machine, states, i)
            out, unfollowed = checked(states[i], *inputs.shape), (NO_MATRIX, NO_MATRIX, 0, NO_VECTOR)
            layers.settle(*by_rows(self._space, out), inputs, 1, bias, out, *unfollowed)

    def relax(self, machine: Machine, states: States, passes: int) -> None:
        if len(states) == 2:
            self.average(machine, states, ODD)
        else:
            mean_field.relax(self._space, machine, states, passes)

    def free_energy(
        self, machine: Machine, states: States, out: Array, beta: Array | None = None, summed: int = ODD
    ) -> None:
        assert isinstance(machine, JitMachine)
        if machine.model.units != Bernoulli():
            on_host(super().free_energy, machine, states, out, beta, summed)
            return
        size = max(NUMBERS_IN_CACHE // max(machine.model.widths), 256)
        for start in range(0, len(out), size):
            rows = slice(start, start + size)
            block, part = [state[rows] for state in states], out[rows]
            betas = (
                NO_VECTOR if beta is None else checked(np.require(beta[rows], requirements="W"), len(part))
            )
            for i, bias in enumerate(machine.model.biases):
                is_summed = i % 2 == summed
                x = checked(self._input(machine, block, i) if is_summed else block[i], len(part), len(bias))
                layer = is_summed, bias, machine.base[i]
                layers.subtract_log_weight(*by_rows(self._space, x), x, i == 0, *layer, betas, part)

    def anneal(
        self, machine: Machine, chains: States, betas: Array, steps: range, log_weights: Array, noise: Noise
    ) -> None:
        assert isinstance(machine, JitMachine)
        plain = steps
        if machine.can_flip():  # the kernel weighs only states of zeros and ones
            plain = steps[: any(((x != 0) & (x != 1)).any() for x in chains[::2])]
        super().anneal(machine, chains, betas, plain, log_weights, noise)
        steps = steps[len(plain) :]
        if not steps:
            return
        path, sampled = betas[steps.start : steps.stop + 1], machine.as_sampled()

        def free_energy(which: Machine, beta: float) -> np.ndarray:
            out = np.empty_like(log_weights)
            self.free_energy(which, chains, out, np.full(len(out), beta, np.float32))
            return out

        noise = replace(noise, clock=Clock(noise.clock.seed, steps.start))
        log_weights += free_energy(machine, path[0]) - free_energy(sampled, path[0])
        run_chains(self._space, machine, chains, len(steps), noise, path, log_weights=log_weights)
        log_weights += free_energy(sampled, path[-1]) - free_energy(machine, path[-1])

    def exchange(
        self,
        chains: States,
        own: Array,
        other: Array,
        rungs: int,
        parity: int,
        accepted: Array,
        noise: Noise,
    ) -> None:
        on_host(super().exchange, chains, own, other, rungs, parity, accepted, noise)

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
        learning.statistics(space, optimiser, positive, negative, gradients, means)
        if isinstance(units, Gaussian):
            on_host(precision_gradient, optimiser.rule, positive[0], negative[0], gradients[-1])
        if reduce:
            on_host(reduce, flat)
        learning.step(space, machine, optimiser, gradients, means, schedule, dial)
        if isinstance(units, Gaussian):
            on_host(step_precision, units, optimiser, gradients[-1], schedule, clock)
        machine.round(dial)

    def _input(self, machine: Machine, states: States, i: int) -> np.ndarray:
        """What layer i receives from its neighbours, in scratch memory."""
        weights = machine.model.weights
        total = self._space.array("input", (len(states[abs(i - 1)]), machine.model.layers[i].width))
        if i:
            product(self._space, states[i - 1], weights[i - 1], total)
        if i < len(weights):
            product(self._space, states[i + 1], weights[i].T, total, add=i > 0)
        return total

    def _product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return product(self._space, left, right, np.empty((len(left), right.shape[1]), np.float32))

    def _sampler(self, noise: Noise, rows: int) -> Sampler:
        return draws.sampler(self._space, noise)
