"""One update of a model of any depth: the data's statistics less the model's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuboltz.backends.protocol import ODD, Array, Binarisation, Clock, Noise, Optimiser, Stream
from gpuboltz.engine import Engine
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Model
from gpuboltz.sampling import from_noise
from gpuboltz.tempering import Ladders
from gpuboltz.training.recipe import Recipe


@dataclass
class Learning:
    """All that carries over from one update to the next, on the host and for all ranks together."""

    model: Model  # without spins
    offsets: list[np.ndarray]
    velocity: list[np.ndarray] = field(default_factory=list)
    power: list[np.ndarray] = field(default_factory=list)
    chains: list[np.ndarray] = field(default_factory=list)  # their even layers; empty at the start


class Learner:
    def __init__(
        self,
        engine: Engine,
        recipe: Recipe,
        learning: Learning,
        seed: int,
        how: Binarisation,
        below: Sequence[Model] = (),
    ) -> None:
        """``below`` holds the frozen RBMs that each batch is drawn up through, in pretraining."""
        if min(recipe.batch_size, recipe.chains) < engine.ranks.size:
            raise GpuboltzError(f"--batch-size and --chains must be at least the {engine.ranks.size} ranks")
        if recipe.method == "cd" and recipe.chains != recipe.batch_size and engine.ranks.size > 1:
            raise GpuboltzError("over several ranks --method cd needs one chain per row: leave out --chains")
        backend = self._backend = engine.backend
        self._ranks, self._recipe, self._seed, self._how = engine.ranks, recipe, seed, how
        self._rows, self._chains = engine.ranks.share(recipe.batch_size), engine.ranks.share(recipe.chains)
        self._reduce = engine.ranks.reducer(backend)
        self.machine = backend.load(learning.model)
        self._optimiser = self._restored_optimiser(learning)

        self._positive = backend.states(self.machine, len(self._rows))
        inputs = [backend.zeros(len(self._rows), rbm.widths[0]) for rbm in below] + [self._positive[0]]
        self._batch = inputs[0]
        self._below = [(backend.load(rbm), inputs[i : i + 2]) for i, rbm in enumerate(below)]

        rungs = recipe.rows_per_chain
        self.ladders = Ladders(backend, self.machine, self._chains, rungs) if rungs > 1 else None
        mine = range(self._chains.start * rungs, self._chains.stop * rungs)
        self._persistent = from_noise(backend, self.machine, mine, seed)
        if learning.chains:
            self._persistent[::2] = [backend.matrix(x[mine.start : mine.stop]) for x in learning.chains]
        self._negative = backend.states(self.machine, len(self._chains)) if self.ladders else self._persistent

    def run(self, rows: Array, order: np.ndarray, steps: range, steps_per_epoch: int) -> None:
        """One update per step, on the batches that ``order`` picks from ``rows``."""
        backend = self._backend
        mine = backend.upload(order[:, self._rows.start : self._rows.stop].copy())
        schedule = backend.upload(self._recipe.schedule(steps, steps_per_epoch))

        def update(clock: Clock) -> None:
            self._positive_phase(rows, mine, clock)
            self._negative_phase(clock)
            phases = self._positive, self._negative
            backend.update(self.machine, self._optimiser, *phases, schedule, clock, self._reduce)

        backend.repeat(update, self._seed, steps)

    def wait(self) -> None:
        """Return once the updates given so far are done."""
        self._backend.download(self._optimiser.offsets[-1])

    def learning(self) -> Learning:
        backend, optimiser = self._backend, self._optimiser
        memory = optimiser.offsets, optimiser.velocity, optimiser.power
        offsets, velocity, power = ([backend.download(x) for x in part] for part in memory)
        chains = [np.concatenate(self._ranks.gather(backend.values(x))) for x in self._persistent[::2]]
        return Learning(backend.unload(self.machine), offsets, velocity, power, chains)

    def _positive_phase(self, rows: Array, order: Array, clock: Clock) -> None:
        backend, first = self._backend, self._rows.start
        backend.gather(rows, order, self._batch, self._how, Noise(clock, Stream.BATCH, first))
        for i, (rbm, states) in enumerate(self._below):
            backend.gibbs(rbm, states, 1, Noise(clock, Stream.START, (i + 1) * 2**24 + first))
        backend.relax(self.machine, self._positive, self._recipe.mean_field_passes)

    def _negative_phase(self, clock: Clock) -> None:
        backend, k = self._backend, self._recipe.k
        if self._recipe.method == "cd":
            for means, chain in zip(self._positive[::2], self._negative[::2], strict=True):
                backend.copy(means, chain)
        if self.ladders:
            self.ladders.advance(self._persistent, k, clock)
            self.ladders.copy_cold(self._persistent, self._negative)
        else:
            backend.gibbs(self.machine, self._negative, k, Noise(clock, Stream.GIBBS, self._chains.start))
        # Means of the odd layers, given the last draw of the even ones, have less variance than draws.
        backend.average(self.machine, self._negative, ODD)

    def _restored_optimiser(self, learning: Learning) -> Optimiser:
        def private(arrays: list[np.ndarray]) -> list[Array]:
            return [self._backend.upload(np.array(x, np.float32)) for x in arrays]

        def memory(saved: list[np.ndarray], needed: bool) -> list[Array]:
            return private(saved or [np.zeros_like(p) for p in learning.model.parameters]) if needed else []

        recipe, rule = self._recipe, self._recipe.rule
        remembers = recipe.keeps_velocity
        return Optimiser(
            rule,
            private(learning.offsets),
            memory(learning.velocity, remembers),
            memory(learning.power, rule.adam),
        )
