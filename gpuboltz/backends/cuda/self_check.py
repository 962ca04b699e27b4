"""Tiny problems that each variant must solve as NumPy does, on the user's own card, before its first use.

Shapes are odd and just over one tile, so that edges, several blocks and every stage are reached.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from gpuboltz.backends.cuda import oracle
from gpuboltz.backends.cuda.device import Device, KernelFault
from gpuboltz.backends.cuda.machine import CudaMachine
from gpuboltz.backends.cuda.operations import Pinned
from gpuboltz.backends.cuda.resident import resident
from gpuboltz.backends.cuda.variants import SMALL, Residence, Tile
from gpuboltz.backends.protocol import EVEN, ODD, Backend, Clock, Noise, Optimiser, Rule, States, Stream
from gpuboltz.backends.reference import NumpyBackend
from gpuboltz.model import Layer, Model
from gpuboltz.units import Bernoulli, Categorical, Gaussian, Units, uniform

# The fourth row carries into the upper word of the chain's number.
NOISE = Noise(Clock(seed=0x9A3C_5E71_0B2D_4F68, step=1), Stream.GIBBS, first_chain=233 * 2**32 - 3)
HALF = 2e-3  # the error of a mean or a Gaussian state, once rounded to float16
SINGLE = 1e-4  # and of a result in float32


def check(gpu: Device, shape: Tile | Residence) -> None:
    """Raises ``KernelFault`` unless the shape's kernels agree with NumPy."""
    if isinstance(shape, Residence):
        widths = (275, 35) if shape.blocks == 1 else (243, 275)  # more bands than warps
        problem = Problem(Pinned(gpu, SMALL, shape), shape.name, Bernoulli(), widths, shape.chains + 3)
        problem.gibbs(sweeps=2, clamped=False)
        problem.gibbs(sweeps=1, clamped=True)
        problem.anneal(steps=2)
        return
    backend, rows = Pinned(gpu, shape), shape.rows + 3
    terms = shape.half_sweep.constants["STAGES"] * shape.half_sweep.constants["DEPTH"] + 5
    binary = Problem(backend, f"the {shape.name} tile", Bernoulli(), (shape.columns + 4, terms, 7), rows)
    binary.gibbs(sweeps=1, clamped=False)
    binary.update(adam=False, split=False)
    precision = np.linspace(0.5, 2, 11, dtype=np.float32)
    for units in (Bernoulli(), Gaussian(precision), Categorical((2, 5, 1, 3))):
        problem = Problem(backend, f"the {shape.name} tile", units, (11, 6, 5), 9)
        problem.gibbs(sweeps=1, clamped=True)
        problem.anneal(steps=1 if isinstance(units, Gaussian) else 2)
        problem.means_and_free_energies()
        problem.update(adam=units != Bernoulli(), split=isinstance(units, Gaussian))
    if shape is SMALL:
        binary.rows_moved()


def try_launch(gpu: Device, shape: Residence, machine: CudaMachine) -> None:
    """Whether a card accepts a launch depends on its shared memory, so try this model's, in a graph too."""
    backend = Pinned(gpu, SMALL, shape)
    chains = backend.states(machine, 1)
    launch = resident(shape, machine, chains, sweeps=1)
    backend.queue.run([launch])
    backend.queue.loop(lambda _: backend.queue.run([launch]), count=1)
    backend.values(chains[0])


class Problem:
    def __init__(self, backend: Backend, name: str, units: Units, widths: tuple[int, ...], rows: int) -> None:
        self.backend, self.name, self.rows, self.rng = backend, name, rows, np.random.default_rng(0)
        kinds, normal = [units, *[Bernoulli()] * (len(widths) - 1)], self.rng.normal
        layers = [Layer(kind, normal(0, 0.5, width)) for kind, width in zip(kinds, widths, strict=True)]
        weights = [normal(0, 2 / np.sqrt(max(shape)), shape) for shape in pairwise(widths)]
        base = Gaussian(units.precision[::-1]) if isinstance(units, Gaussian) else units
        self.model = Model(layers, weights, Layer(base, normal(0, 0.5, widths[0])))
        self.start, self.beta = self._some_states(rows), np.linspace(0.2, 1, rows, dtype=np.float32)

    def _some_states(self, rows: int) -> list[np.ndarray]:
        chains = oracle.Chains(self.model, [np.zeros((rows, width)) for width in self.model.widths])
        chains.sweep(replace(NOISE, stream=Stream.START, first_chain=rows), 0, 1.0)
        return chains.states

    def _put(self, backend: Backend, states: list[np.ndarray] | None = None) -> States:
        return [backend.matrix(x) for x in states or self.start]

    def _agree(self, what: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
        # Written so that a NaN fails.
        if not (expected.size and np.all(np.abs(found - expected) <= tolerance * (1 + np.abs(expected)))):
            units, card = self.model.units.name, self.backend.device
            raise KernelFault(f"{self.name} failed its self-check on {card}, in {what} with {units} units")

    def _agree_on_draws(self, what: str, found: States, expected: oracle.Chains) -> None:
        drawn = np.hstack([self.backend.values(x) for x in found])
        self._agree(what, drawn[expected.sure], np.hstack(expected.states)[expected.sure], HALF)

    def gibbs(self, sweeps: int, clamped: bool) -> None:
        backend, chains, expected = (
            self.backend,
            self._put(self.backend),
            oracle.Chains(self.model, self.start),
        )
        clamp = np.zeros_like(self.start[0])
        clamp[::2, :7] = clamped
        mask = backend.matrix(clamp) if clamped else None
        backend.gibbs(backend.load(self.model), chains, sweeps, NOISE, backend.upload(self.beta), mask)
        for sweep in range(sweeps):
            expected.sweep(NOISE, sweep, self.beta[:, None], clamp)
        self._agree_on_draws("sampling", chains, expected)

    def anneal(self, steps: int) -> None:
        backend, chains, expected = (
            self.backend,
            self._put(self.backend),
            oracle.Chains(self.model, self.start),
        )
        betas, found = np.array([0, 0.25, 0.5, 1], np.float32), backend.upload(np.ones(self.rows))
        backend.anneal(
            backend.load(self.model), chains, backend.upload(betas), range(1, 1 + steps), found, NOISE
        )
        rounded = self.model.with_parameters(
            [*expected.weights, *self.model.parameters[len(expected.weights) :]]
        )

        def energy(model: Model, t: int) -> np.ndarray:
            return self._free_energy(
                NumpyBackend(), model, expected.states, np.full(self.rows, betas[t]), ODD
            )

        log_weights = 1 + energy(self.model, 1)
        for t in range(2, 2 + steps):
            log_weights -= energy(rounded, t)
            expected.sweep(replace(NOISE, clock=Clock(NOISE.clock.seed, t - 1)), 0, float(betas[t]))
            log_weights += energy(rounded, t)
        log_weights -= energy(self.model, 1 + steps)
        self._agree_on_draws("annealing", chains, expected)
        self._agree("annealing", backend.download(found)[expected.sure], log_weights[expected.sure], SINGLE)

    def _free_energy(
        self, backend: Backend, model: Model, states: list[np.ndarray], beta: np.ndarray, summed: int
    ) -> np.ndarray:
        out = backend.upload(np.zeros(self.rows))
        backend.free_energy(
            backend.load(model), self._put(backend, states), out, backend.upload(beta), summed
        )
        return backend.download(out)

    def means_and_free_energies(self) -> None:
        def means(backend: Backend) -> np.ndarray:
            machine, states = backend.load(self.model), self._put(backend)
            backend.relax(machine, states, 1)
            backend.average(machine, states, EVEN)
            return np.hstack([backend.values(x) for x in states])

        self._agree("mean field", means(self.backend), means(NumpyBackend()), 2 * HALF)
        for summed in (EVEN, ODD):
            found, expected = (
                self._free_energy(backend, self.model, self.start, self.beta, summed)
                for backend in (self.backend, NumpyBackend())
            )
            self._agree("free energy", found, expected, SINGLE / 10)

    def update(self, adam: bool, split: bool, l1: float = 0.01) -> None:
        rule = Rule(self.rows, 7, adam, l1, l2=0.1, sparsity_target=0.2, sparsity_cost=0.3, offset_rate=0.4)
        offsets = [self.rng.random(width, np.float32) for width in self.model.widths]
        negative = self._some_states(rule.chains)

        def updated(backend: Backend) -> tuple[np.ndarray, np.ndarray]:
            velocity, power = (
                [backend.upload(np.full_like(p, 0.1)) for p in self.model.parameters] for _ in "vp"
            )
            optimiser = Optimiser(rule, [backend.upload(o.copy()) for o in offsets], velocity, power * adam)
            machine, phases = backend.load(self.model), (self._put(backend), self._put(backend, negative))
            schedule = backend.upload(np.array([[0.1, 0.5], [0.05, 0.9]], np.float32))
            reduce = (lambda _: None) if split else None
            backend.repeat(
                lambda c: backend.update(machine, optimiser, *phases, schedule, c, reduce), 0, range(2)
            )
            out = backend.upload(np.zeros(rule.chains))
            backend.free_energy(machine, phases[1], out)  # reads the weights' rounded copies
            arrays = [*machine.parameters, *optimiser.offsets]
            return np.concatenate([backend.download(a).ravel() for a in arrays]), backend.download(out)

        for found, expected in zip(updated(self.backend), updated(NumpyBackend()), strict=True):
            self._agree("the update", found, expected, SINGLE)

    def rows_moved(self) -> None:
        backend, (rows, width) = self.backend, (12, 11)
        levels = self.rng.integers(0, 256, (5, width), np.uint8)
        order, batch = self.rng.integers(0, 5, (1, rows), np.int32), backend.zeros(rows, width)
        grey = levels.astype(np.float32) / 255
        drawn = uniform(oracle.words(NOISE, rows, width)) < grey[order[0]]
        for data in (levels, grey):
            backend.gather(backend.upload(data), backend.upload(order), batch, "draw", NOISE)
            self._agree("gathering a batch", backend.values(batch), drawn.astype(np.float32), 0)

        chains, expected = backend.zeros(rows, width), drawn[np.arange(rows) * 5 % rows].astype(np.float32)
        backend.copy(batch, chains, every=5)
        own, other = backend.upload(np.zeros(rows)), backend.upload(np.full(rows, 0.3))
        accepted = backend.upload(np.zeros(rows, np.int32))
        backend.exchange([chains], own, other, 2, EVEN, accepted, NOISE)
        swaps = (np.log(uniform(oracle.words(NOISE, rows, 1))[:, 0]) < -0.6) & (np.arange(rows) % 2 == 0)
        lower = np.flatnonzero(swaps)
        expected[lower], expected[lower + 1] = expected[lower + 1], expected[lower]
        self._agree("swapping chains", backend.values(chains), expected, 0)
        self._agree("swapping chains", backend.download(accepted), swaps.astype(np.int32), 0)
