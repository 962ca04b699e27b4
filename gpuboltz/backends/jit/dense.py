"""Operations that compute each layer's input afresh, by float32 products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuboltz.backends.jit import energies, layers, tape
from gpuboltz.backends.jit.compiler import Floats1, Floats2, Int, Longs1
from gpuboltz.backends.jit.dial import STEP, dial_of
from gpuboltz.backends.jit.draws import draw
from gpuboltz.backends.jit.machine import JitMachine
from gpuboltz.backends.jit.maths import key_of
from gpuboltz.backends.jit.product import product
from gpuboltz.backends.jit.workspace import NO_MATRIX, NO_VECTOR, Workspace, by_rows, checked
from gpuboltz.backends.protocol import Clock, Noise, States

NUMBERS_IN_CACHE = 2**19


def average(space: Workspace, machine: JitMachine, states: States, parity: int) -> None:
    """Of Bernoulli layers."""
    for _, block in _in_cache(machine, states):
        for i in range(parity, len(states), 2):
            bias, inputs = machine.model.layers[i].bias, _input(space, machine, block, i)
            unfollowed = NO_MATRIX, NO_MATRIX, 0, NO_VECTOR
            layers.settle(*by_rows(space, inputs), inputs, 1, bias, block[i], *unfollowed)


def free_energy(
    space: Workspace, machine: JitMachine, states: States, out: np.ndarray, betas: np.ndarray, summed: int
) -> None:
    """With Bernoulli layers summed out."""
    for rows, block in _in_cache(machine, states):
        for i, state in enumerate(block):
            x = _input(space, machine, block, i) if i % 2 == summed else state
            layer = machine.tempered(i, betas[rows])
            energies.add_layer(*by_rows(space, x), x, i % 2 == summed, layer, 1, i == 0, out[rows])


def gibbs(
    space: Workspace,
    machine: JitMachine,
    chains: States,
    sweeps: int,
    noise: Noise,
    betas: np.ndarray,
    clamp: np.ndarray,
) -> None:
    key, stack = key_of(noise), machine.model.layers
    for number, i in enumerate(sweeps * _sweep(chains)):
        inputs, layer = _input(space, machine, chains, i), machine.tempered(i, betas)
        draw(space, stack[i].units, inputs, layer, NO_MATRIX if i else clamp, chains[i], key, number)


def anneal(
    space: Workspace,
    machine: JitMachine,
    chains: States,
    path: np.ndarray,
    steps: range,
    log_weights: np.ndarray,
    noise: Noise,
) -> None:
    before, after = betas = np.empty((2, len(log_weights)), np.float32)

    def step(clock: Clock) -> None:
        _read_path(1, 1, path, dial_of(clock), betas)
        key = key_of(replace(noise, clock=clock))
        for number, i in enumerate(_sweep(chains)):
            inputs, units = _input(space, machine, chains, i), machine.model.layers[i].units
            x = inputs if i % 2 else chains[i]
            for beta, sign in ((before, 1), (after, -1)):
                layer = machine.tempered(i, beta)
                energies.add_layer(*by_rows(space, x), x, i % 2 == 1, layer, sign, False, log_weights)
            draw(space, units, inputs, machine.tempered(i, after), NO_MATRIX, chains[i], key, number)

    tape.repeat(step, noise.clock.seed, steps)


@tape.Kernel
def _read_path(task: Int, path: Floats1, dial: Longs1, betas: Floats2) -> None:
    for row in range(betas.shape[1]):
        betas[0, row], betas[1, row] = path[dial[STEP]], path[dial[STEP] + 1]


def _sweep(states: States) -> list[int]:
    return [*range(1, len(states), 2), *range(0, len(states), 2)]


def _input(space: Workspace, machine: JitMachine, states: States, i: int) -> np.ndarray:
    """What layer i receives from its neighbours, in scratch memory."""
    weights, shape = machine.model.weights, (len(states[0]), machine.model.layers[i].width)
    total = space.array("input", checked(states[i], *shape).shape)
    if i:
        product(space, states[i - 1], weights[i - 1], total)
    if i < len(weights):
        product(space, states[i + 1], weights[i].T, total, add=i > 0)
    return total


def _in_cache(machine: JitMachine, states: States) -> Iterator[tuple[slice, States]]:
    """The rows in blocks whose inputs stay in cache between kernels."""
    size = max(NUMBERS_IN_CACHE // max(machine.model.widths), 512)
    for start in range(0, len(states[0]), size):
        rows = slice(start, start + size)
        yield rows, [state[rows] for state in states]
