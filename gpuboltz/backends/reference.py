"""The NumPy backend: the fallback, and the reference that the others are checked against."""

from __future__ import annotations

import math
import platform
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from gpuboltz.backends.protocol import (
    ADAM_EPSILON,
    ADAM_POWER_DECAY,
    EVEN,
    ODD,
    Array,
    Backend,
    Binarisation,
    Clock,
    Machine,
    Matrix,
    Noise,
    Optimiser,
    Rule,
    States,
)
from gpuboltz.backends.random_bits import RandomBits, Sampler
from gpuboltz.model import Model
from gpuboltz.units import PRECISION_RANGE, Gaussian, Units, uniform

ROWS_IN_CACHE = 256  # chains that run all their sweeps together


class NumpyBackend(Backend):
    name = "numpy"

    @property
    def device(self) -> str:
        return f"{platform.machine()} CPU"

    def free_memory(self) -> int:
        import psutil

        return int(psutil.virtual_memory().available)

    def upload(self, values: np.ndarray) -> Array:
        return np.ascontiguousarray(values)

    def download(self, array: Array) -> np.ndarray:
        return array.copy()

    def matrix(self, values: np.ndarray) -> Matrix:
        return np.array(values, np.float32, order="C")

    def values(self, matrix: Matrix) -> np.ndarray:
        return matrix.copy()

    def zeros(self, rows: int, width: int) -> Matrix:
        return np.zeros((rows, width), np.float32)

    def load(self, model: Model) -> Machine:
        # Here ``machine.model`` shares the parameters' memory, so it is always current.
        model = model.with_parameters([np.array(p, np.float32) for p in model.parameters])
        return Machine(model, model.parameters)

    def repeat(self, body: Callable[[Clock], None], seed: int, steps: range) -> None:
        with np.errstate(all="ignore"):  # the training loop reports divergence, once
            for tick, step in enumerate(steps):
                body(Clock(seed, step, tick))

    def gather(self, data: Array, order: Array, out: Matrix, how: Binarisation, noise: Noise) -> None:
        np.divide(data[order[noise.clock.tick]], np.float32(255 if data.dtype == np.uint8 else 1), out=out)
        if how == "draw":
            out[:] = uniform(RandomBits(noise, len(out)).take(out.shape[1])) < out
        elif how == "threshold":
            out[:] = out > 0.5

    def copy(self, source: Matrix, out: Matrix, every: int = 1) -> None:
        np.take(source, np.arange(len(out)) * every, axis=0, out=out, mode="wrap")

    def gibbs(
        self,
        machine: Machine,
        chains: States,
        sweeps: int,
        noise: Noise,
        beta: Array | None = None,
        clamp: Matrix | None = None,
    ) -> None:
        for rows, states, sample in self._blocks(chains, noise):
            betas = None if beta is None else beta[rows, None]
            kept = None if clamp is None else clamp[rows] > 0
            for _ in range(sweeps):
                for parity in (ODD, EVEN):
                    _draw(machine, states, self._fields(machine, states, parity), sample, betas, kept)
            for chain, state in zip(chains, states, strict=True):
                chain[rows] = state

    def average(self, machine: Machine, states: States, parity: int) -> None:
        for i, field in self._fields(machine, states, parity).items():
            states[i][:] = machine.model.layers[i].units.mean(field)

    def relax(self, machine: Machine, states: States, passes: int) -> None:
        model, top = machine.model, len(states) - 1
        from_data = self._product(states[0], model.weights[0])  # the same in every pass

        def settle(i: int, upward: bool) -> None:
            total = from_data if i == 1 else self._product(states[i - 1], model.weights[i - 1])
            if i < top:
                total = total + (total if upward else self._product(states[i + 1], model.weights[i].T))
            states[i][:] = model.layers[i].units.mean(model.layers[i].bias + total)

        for i in range(1, top + 1):
            settle(i, upward=True)
        for _ in range(passes if top > 1 else 0):
            for i in (*range(2, top + 1, 2), *range(1, top + 1, 2)):
                settle(i, upward=False)

    def free_energy(
        self, machine: Machine, states: States, out: Array, beta: Array | None = None, summed: int = ODD
    ) -> None:
        for start in range(0, len(out), ROWS_IN_CACHE):
            rows = slice(start, start + ROWS_IN_CACHE)
            block = [state[rows] for state in states]
            fields = self._fields(machine, block, summed)
            out[rows] = _free_energy(machine, block, fields, None if beta is None else beta[rows, None])

    def anneal(
        self, machine: Machine, chains: States, betas: Array, steps: range, log_weights: Array, noise: Noise
    ) -> None:
        for t in steps:
            before, after = betas[t : t + 2]
            now = replace(noise, clock=Clock(noise.clock.seed, t))
            for rows, states, sample in self._blocks(chains, now):
                fields = self._fields(machine, states, ODD)
                log_weights[rows] += _free_energy(machine, states, fields, before)
                log_weights[rows] -= _free_energy(machine, states, fields, after)
                _draw(machine, states, fields, sample, after)
                _draw(machine, states, self._fields(machine, states, EVEN), sample, after)
                for chain, state in zip(chains, states, strict=True):
                    chain[rows] = state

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
        lower = np.arange(len(own)).reshape(-1, rungs)[:, parity : rungs - 1 : 2].ravel()
        gain = own - other
        u = uniform(RandomBits(noise, len(own)).take(1))[lower, 0]
        lower = lower[np.log(u) < gain[lower] + gain[lower + 1]]
        accepted[lower] += 1
        for state in chains[::2]:
            state[lower], state[lower + 1] = state[lower + 1], state[lower]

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
        model, rule, offsets = machine.model, optimiser.rule, optimiser.offsets
        depth = len(model.weights)
        rate, momentum = schedule[clock.tick]

        flat, gradients, means = statistics_of(machine, lambda size: np.empty(size, np.float32))
        _statistics(optimiser, positive, negative, gradients, means)
        if isinstance(model.units, Gaussian):
            precision_gradient(rule, positive[0], negative[0], gradients[-1])
        if reduce:
            reduce(flat)

        for gradient, mean in zip(gradients[depth + 1 :], means[1:], strict=False):
            gradient += rule.sparsity_cost * (rule.sparsity_target - mean)
        biases = model.biases
        for i, (weights, gradient) in enumerate(zip(model.weights, gradients, strict=False)):
            if rule.l2:
                gradient -= rule.l2 * weights
            if rule.l1:
                gradient -= rule.l1 * np.sign(weights)
            step = _step(optimiser, i, gradient, rate, momentum)
            weights += step
            biases[i] -= step @ offsets[i + 1]
            biases[i + 1] -= offsets[i] @ step
        for n, bias in enumerate(biases, depth):
            bias += rule.learn_biases * _step(optimiser, n, gradients[n], rate, momentum)
        if isinstance(model.units, Gaussian):
            step_precision(model.units, optimiser, gradients[-1], schedule, clock)
        for offset, mean in zip(offsets[1:], means[1:], strict=True):
            offset += rule.offset_rate * (mean - offset)

    def _blocks(self, chains: States, noise: Noise) -> Iterator[tuple[slice, States, Sampler]]:
        for start in range(0, len(chains[0]), ROWS_IN_CACHE):
            rows = slice(start, start + ROWS_IN_CACHE)
            states = [chain[rows] for chain in chains]
            theirs = replace(noise, first_chain=noise.first_chain + start)
            yield rows, states, RandomBits(theirs, len(states[0])).sample

    def _product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if right.flags.c_contiguous or right.shape[0] < 4 * len(left):
            return left @ right
        # BLAS is slow to pack a large transposed matrix, so transpose the few rows instead.
        return np.ascontiguousarray((right.T @ left.T).T)

    def _fields(self, machine: Machine, states: States, parity: int) -> dict[int, np.ndarray]:
        """The field at beta = 1 on each layer of this parity."""
        model, fields = machine.model, {}
        for i in range(parity, len(states), 2):
            inputs = [self._product(states[i - 1], model.weights[i - 1])] if i else []
            if i < len(model.weights):
                inputs.append(self._product(states[i + 1], model.weights[i].T))
            fields[i] = sum(inputs[1:], inputs[0])
            fields[i] += model.layers[i].bias
        return fields


def statistics_of(
    machine: Machine, allocate: Callable[[int], np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """One flat array for the ranks to sum, and views of it: each parameter's gradient and layer's mean."""
    shapes = [p.shape for p in machine.parameters] + [(width,) for width in machine.model.widths]
    bounds = [0, *accumulate(map(math.prod, shapes))]
    flat = allocate(bounds[-1])
    parts = [flat[bounds[n] : bounds[n + 1]].reshape(shape) for n, shape in enumerate(shapes)]
    return flat, parts[: len(machine.parameters)], parts[len(machine.parameters) :]


def _statistics(
    optimiser: Optimiser,
    positive: States,
    negative: States,
    gradients: list[np.ndarray],
    means: list[np.ndarray],
) -> None:
    """Fill in this rank's share of the unpenalised gradients and of the positive means."""
    rule, depth = optimiser.rule, len(positive) - 1
    shares = np.array([1 / rule.batch_size, -1 / rule.chains], np.float32)
    share = np.repeat(shares, [len(positive[0]), len(negative[0])])
    both = [np.concatenate(phases) for phases in zip(positive, negative, strict=True)]
    centred = [x - offset for x, offset in zip(both, optimiser.offsets, strict=True)]
    for i in range(depth):
        np.matmul(centred[i].T, share[:, None] * centred[i + 1], out=gradients[i])
    for i, x in enumerate(both):
        gradients[depth + i][:] = share @ x
        means[i][:] = positive[i].sum(axis=0) / rule.batch_size


def precision_gradient(rule: Rule, positive: np.ndarray, negative: np.ndarray, out: np.ndarray) -> None:
    squares = [np.einsum("ij,ij->j", x, x) for x in (positive, negative)]  # not BLAS, which Numba shuns
    out[:] = 0.5 * (squares[1] / rule.chains - squares[0] / rule.batch_size)


def step_precision(
    units: Gaussian, optimiser: Optimiser, gradient: np.ndarray, schedule: Array, clock: Clock
) -> None:
    step = _step(optimiser, -1, gradient, *schedule[clock.tick])
    np.clip(units.precision * np.exp(step), *PRECISION_RANGE, out=units.precision)


def _tempered(machine: Machine, i: int, field: np.ndarray, beta: Array | None) -> tuple[Units, np.ndarray]:
    units = machine.model.layers[i].units
    if beta is None:
        return units, field
    if i:  # hidden layers have no base bias
        return units, beta * field
    base = machine.model.base_layers()[0]
    return units.blend(base.units, beta), beta * field + (1 - beta) * base.bias


def _draw(
    machine: Machine,
    states: States,
    fields: dict[int, np.ndarray],
    sample: Sampler,
    beta: Array | None,
    kept: np.ndarray | None = None,
) -> None:
    for i, field in fields.items():
        drawn = sample(*_tempered(machine, i, field, beta))
        states[i] = drawn if i or kept is None else np.where(kept, states[i], drawn)


def _free_energy(
    machine: Machine, states: States, fields: dict[int, np.ndarray], beta: Array | None
) -> np.ndarray:
    """With the layers that have ``fields`` summed out."""
    total = np.zeros(len(states[0]))
    for i, layer in enumerate(machine.model.layers):
        units, field = _tempered(machine, i, fields.get(i, layer.bias), beta)
        if i in fields:
            total -= units.log_normaliser(field)
        else:
            total += units.energy(states[i]) - (states[i] * field).sum(axis=1, dtype=np.float64)
    return total


def _step(optimiser: Optimiser, n: int, gradient: np.ndarray, rate: float, momentum: float) -> np.ndarray:
    """Turn the gradient of parameter n into its step, in place."""
    if not optimiser.velocity:
        return np.multiply(gradient, rate, out=gradient)
    velocity = optimiser.velocity[n]
    velocity *= momentum
    if not optimiser.rule.adam:
        velocity += gradient
        return np.multiply(velocity, rate, out=gradient)
    power = optimiser.power[n]
    velocity += (1 - momentum) * gradient
    power += (1 - ADAM_POWER_DECAY) * (gradient**2 - power)
    return np.divide(rate * velocity, np.sqrt(power) + ADAM_EPSILON, out=gradient)
