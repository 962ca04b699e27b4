"""The operations of the Numba backend. Whatever is not here is the reference's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpuboltz.backends.jit import draws, layers, learning, mean_field
from gpuboltz.backends.jit.chains import JitMachine, run_chains
from gpuboltz.backends.jit.maths import key_of
from gpuboltz.backends.jit.product import product
from gpuboltz.backends.jit.vectors import LANES, PANEL
from gpuboltz.backends.jit.workspace import (
    NO_MATRIX,
    NO_VECTOR,
    Workspace,
    by_rows,
    ceil_div,
    checked,
    threads_for,
)
from gpuboltz.backends.protocol import ODD, Array, Binarisation, Machine, Matrix, Noise, Optimiser, States
from gpuboltz.backends.random_bits import Sampler
from gpuboltz.backends.reference import NumpyBackend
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
        plain = super().load(model)
        return JitMachine(plain.model, plain.parameters, self.threads)

    def gather(self, data: Array, order: Array, out: Matrix, how: Binarisation, noise: Noise) -> None:
        grey = data[order[noise.clock.tick]]
        checked(out, *grey.shape)
        if grey.dtype != np.uint8:
            out[:], grey = grey, np.empty((0, 0), np.uint8)
        flags = how == "draw", how == "threshold"
        layers.binarise(self.threads, *by_rows(out), grey, out, *flags, key_of(noise))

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
        else:
            super().gibbs(machine, chains, sweeps, noise, beta, clamp)

    def average(self, machine: Machine, states: States, parity: int) -> None:
        for i in range(parity, len(states), 2):
            layer, inputs = machine.model.layers[i], self._input(machine, states, i)
            if layer.units == Bernoulli():
                out = checked(states[i], *inputs.shape)
                layers.settle(
                    self.threads,
                    *by_rows(out),
                    inputs,
                    1,
                    layer.bias,
                    out,
                    NO_MATRIX,
                    NO_MATRIX,
                    0,
                    NO_VECTOR,
                )
            else:
                states[i][:] = layer.units.mean(inputs + layer.bias)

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
            super().free_energy(machine, states, out, beta, summed)
            return
        out.fill(0)
        size = max(NUMBERS_IN_CACHE // max(machine.model.widths), 256)
        for start in range(0, len(out), size):
            rows = slice(start, start + size)
            block, part = [state[rows] for state in states], out[rows]
            betas = NO_VECTOR if beta is None else checked(beta[rows].copy(), len(part))
            for i, bias in enumerate(machine.model.biases):
                is_summed = i % 2 == summed
                x = checked(self._input(machine, block, i) if is_summed else block[i], len(part), len(bias))
                layer = bias, machine.base[i]
                layers.subtract_log_weight(self.threads, *by_rows(x), x, is_summed, *layer, betas, part)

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

        noise = replace(noise, clock=replace(noise.clock, step=steps.start))
        log_weights += free_energy(machine, path[0]) - free_energy(sampled, path[0])
        run_chains(self._space, machine, chains, len(steps), noise, path, log_weights=log_weights)
        log_weights += free_energy(sampled, path[-1]) - free_energy(machine, path[-1])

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

    def _scratch(self, size: int) -> np.ndarray:
        return self._space.array("statistics", (size,))

    def _statistics(
        self,
        machine: Machine,
        optimiser: Optimiser,
        positive: States,
        negative: States,
        gradients: list[np.ndarray],
        means: list[np.ndarray],
    ) -> None:
        depth, counts = len(positive) - 1, (len(positive[0]), len(negative[0]))
        shares = 1 / optimiser.rule.batch_size, -1 / optimiser.rule.chains
        below = NO_MATRIX
        for i, width in enumerate(machine.model.widths):
            phases = checked(positive[i], counts[0], width), checked(negative[i], counts[1], width)
            left = self._space.array(f"left {i % 2}", (sum(counts) + 1, width)) if i < depth else NO_MATRIX
            right = self._space.array("right", (sum(counts) + 1, width)) if i else NO_MATRIX
            offset, results = (
                checked(optimiser.offsets[i], width),
                (left, right, gradients[depth + i], means[i]),
            )
            threads = threads_for(self.threads, sum(counts) * width)
            learning.stack_phases(threads, ceil_div(width, PANEL), *phases, *shares, offset, *results)
            if i:
                product(self._space, below.T, right, gradients[i - 1])
            below = left
        if isinstance(machine.model.units, Gaussian):
            squares = [np.einsum("ij,ij->j", x, x) for x in (positive[0], negative[0])]
            gradients[-1][:] = -0.5 * (shares[0] * squares[0] + shares[1] * squares[1])

    def _step_weights(
        self,
        machine: Machine,
        optimiser: Optimiser,
        i: int,
        gradient: np.ndarray,
        rate: float,
        momentum: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(machine, JitMachine)
        (rows, columns), rule = gradient.shape, optimiser.rule
        tasks = ceil_div(rows, learning.STEP_ROWS)
        row_sums, peaks = np.empty(rows, np.float32), np.empty((tasks, LANES), np.float32)
        column_sums = self._space.array("column sums", (tasks, ceil_div(columns, LANES) * LANES))
        velocity, power = (
            checked(memory[i], rows, columns) if memory else NO_MATRIX
            for memory in (optimiser.velocity, optimiser.power)
        )
        learning.step_weights(
            self.threads,
            tasks,
            *(machine.model.weights[i], gradient, velocity, power),
            *(rate, momentum, rule.l1, rule.l2),
            *optimiser.offsets[i : i + 2],
            *(row_sums, column_sums, peaks),
        )
        machine.peaks[i], machine.current = peaks.max(), False
        return row_sums, column_sums.sum(axis=0)[:columns]
