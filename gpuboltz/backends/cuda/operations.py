"""The protocol's operations as launches. Which variant serves a shape is left to a subclass."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboltz.backends.cuda.device import Device
from gpuboltz.backends.cuda.machine import CudaMachine, load, rounded_rows
from gpuboltz.backends.cuda.memory import Buffer, HalfMatrix, ceil_div, pitch_for
from gpuboltz.backends.cuda.queue import LoopClock, Queue, at_sweep, launch_of_threads, noise_job
from gpuboltz.backends.cuda.resident import resident
from gpuboltz.backends.cuda.tiled import Stack, total
from gpuboltz.backends.cuda.update import Update, rule_job
from gpuboltz.backends.cuda.variants import COPY, EXCHANGE, GATHER, Residence, Tile
from gpuboltz.backends.protocol import (
    ODD,
    Array,
    Backend,
    Binarisation,
    Clock,
    Machine,
    Matrix,
    Noise,
    Optimiser,
    States,
)
from gpuboltz.model import Model

SWEEPS_PER_GRAPH = 16  # a long chain replays this many at a time
BINARISATIONS = {"draw": "DRAWN", "threshold": "THRESHOLDED", "grey": "GREY"}


class Operations(Backend):
    name = "cuda"

    def __init__(self, gpu: Device) -> None:
        self.gpu, self.queue = gpu, Queue(gpu)

    @abstractmethod
    def tile(self, rows: int, width: int, terms: int) -> Tile:
        """The tile for rows x width sums of this many terms."""

    @abstractmethod
    def residence(self, machine: CudaMachine, rows: int, sweeps: int) -> Residence | None:
        """The resident variant for these chains, or None for the tiled path."""

    def ready(self) -> None:
        """Called before an operation that needs no tile."""

    @property
    def device(self) -> str:
        return self.gpu.card.name

    def free_memory(self) -> int:
        return self.gpu.free_memory()

    def upload(self, values: np.ndarray) -> Array:
        return self.gpu.upload(values)

    def download(self, array: Array) -> np.ndarray:
        return self.gpu.download(array)

    def matrix(self, values: np.ndarray) -> Matrix:
        return HalfMatrix(self.gpu.upload(rounded_rows(np.asarray(values), "values")), *np.shape(values))

    def values(self, matrix: Matrix) -> np.ndarray:
        return self.gpu.download(matrix.data)[:, : matrix.width].astype(np.float32)

    def zeros(self, rows: int, width: int) -> Matrix:
        return HalfMatrix(self.gpu.zeros((rows, pitch_for(width)), np.float16), rows, width)

    def load(self, model: Model) -> Machine:
        return load(self.gpu, model)

    def nccl_sum(self, size: int, rank: int, broadcast: Callable[[Any], Any]) -> Callable[[Array], None]:
        """The ``reduce`` of ``update`` for ``size`` ranks. ``broadcast`` returns rank 0's object to all."""
        return self.gpu.nccl_sum(size, rank, broadcast)

    def _stack(self, machine: Machine, states: States) -> Stack:
        assert isinstance(machine, CudaMachine)
        return Stack(self.gpu, self.tile, machine, states, len(states[0]))

    def repeat(self, body: Callable[[Clock], None], seed: int, steps: range) -> None:
        if len(steps) == 1:
            body(Clock(seed, steps[0]))
        elif steps:
            self.ready()
            self.queue.loop(
                lambda elapsed: body(LoopClock(seed, steps.start, 0, elapsed)),
                len(steps),
                step=steps.step % 2**32,
                tick=1,
            )

    def gather(self, data: Array, order: Array, out: Matrix, how: Binarisation, noise: Noise) -> None:
        assert (order.shape[1], data.shape[1]) == out.shape
        self.ready()
        job = {"order": order, "out": out, "noise": noise_job(noise), "how": BINARISATIONS[how]}
        job["bytes" if data.dtype == np.uint8 else "floats"] = data
        self.queue.run([launch_of_threads(GATHER, out.rows * ceil_div(out.width, 4), job)])

    def copy(self, source: Matrix, out: Matrix, every: int = 1) -> None:
        assert source.width == out.width and (source.rows or not out.rows)
        self.ready()
        job = {"source": source, "out": out, "every": every}
        self.queue.run([launch_of_threads(COPY, out.rows * out.pitch // 8, job)])

    def gibbs(
        self,
        machine: Machine,
        chains: States,
        sweeps: int,
        noise: Noise,
        beta: Array | None = None,
        clamp: Matrix | None = None,
    ) -> None:
        assert isinstance(machine, CudaMachine)
        rows = len(chains[0])
        assert (beta is None or len(beta) == rows) and (clamp is None or clamp.shape == chains[0].shape)
        job: dict[str, Any] = {"beta": {"values": beta}, "clamp": clamp}
        if shape := self.residence(machine, rows, sweeps):
            self.queue.run([resident(shape, machine, chains, noise=noise_job(noise), sweeps=sweeps, **job)])
            return
        stack = self._stack(machine, chains)

        def run(numbers: range, clock: Clock) -> None:
            launches = stack.sweep(noise=noise_job(replace(noise, clock=clock)), **job)
            self.queue.run(at_sweep(launch, sweep) for sweep in numbers for launch in launches)

        rounds = 0 if self.queue.recording or sweeps < 2 * SWEEPS_PER_GRAPH else sweeps // SWEEPS_PER_GRAPH
        if rounds:
            seed, step = noise.clock.seed, noise.clock.step
            self.queue.loop(
                lambda elapsed: run(range(SWEEPS_PER_GRAPH), LoopClock(seed, step, 0, elapsed)),
                rounds,
                sweep=SWEEPS_PER_GRAPH,
            )
        run(range(rounds * SWEEPS_PER_GRAPH, sweeps), noise.clock)

    def average(self, machine: Machine, states: States, parity: int) -> None:
        stack = self._stack(machine, states)
        for i in range(parity, len(states), 2):
            self.queue.run(stack.half_sweep(i, "AVERAGE"))

    def relax(self, machine: Machine, states: States, passes: int) -> None:
        stack, end = self._stack(machine, states), len(states)
        for i in range(1, end):
            self.queue.run(stack.half_sweep(i, "AVERAGE", upward=True))
        if end > 2:
            order = [*range(2, end, 2), *range(1, end, 2)]
            self.queue.run(passes * [launch for i in order for launch in stack.half_sweep(i, "AVERAGE")])

    def free_energy(
        self, machine: Machine, states: States, out: Array, beta: Array | None = None, summed: int = ODD
    ) -> None:
        assert beta is None or len(beta) == len(out)
        given = [
            HalfMatrix(None, len(out), width) if i % 2 == summed else states[i]
            for i, width in enumerate(machine.model.widths)
        ]
        self.queue.run(
            self._stack(machine, given).free_energy(out, summed, exact=True, beta={"values": beta})
        )

    def anneal(
        self, machine: Machine, chains: States, betas: Array, steps: range, log_weights: Array, noise: Noise
    ) -> None:
        if not steps:
            return
        assert steps.step == 1 and steps.stop < len(betas) and len(log_weights) == len(chains[0])
        stack, ladder = self._stack(machine, chains), {"values": betas, "per_step": True}

        def keyed(clock: Clock) -> dict[str, Any]:
            return {"beta": ladder, "noise": noise_job(replace(noise, clock=clock))}

        def change_model(step: int, to_exact: bool) -> None:
            """An importance step between the float32 model and the rounded one."""
            job = keyed(Clock(0, step))
            for exact, sign in [(not to_exact, 1), (to_exact, -1)]:
                self.queue.run(stack.free_energy(log_weights, ODD, exact, sign, accumulate=True, **job))

        change_model(steps.start, to_exact=False)
        scores = self._anneal_rounded(stack, keyed, noise.clock.seed, steps)
        self.queue.run([total(scores, log_weights, sign=1, accumulate=True)])
        change_model(steps.stop, to_exact=True)

    def _anneal_rounded(
        self, stack: Stack, keyed: Callable[[Clock], dict[str, Any]], seed: int, steps: range
    ) -> Buffer:
        """Returns the partial sums of the log weights."""
        machine = stack.machine
        if shape := self.residence(machine, stack.rows, len(steps)):
            scores = self.gpu.empty(
                (shape.blocks * shape.warps(machine.model.widths), stack.rows), np.float64
            )
            job = keyed(Clock(seed, steps.start))
            self.queue.run([resident(shape, machine, stack.states, scores=scores, sweeps=len(steps), **job)])
        else:
            scores, parts = stack.scores(self.gpu.zeros)
            self.repeat(lambda clock: self.queue.run(stack.anneal_step(parts, **keyed(clock))), seed, steps)
        return scores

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
        self.ready()
        job = {"own": own, "other": other, "noise": noise_job(noise), "rungs": rungs, "parity": parity}
        for i, state in enumerate(chains[::2]):
            assert state.rows == len(own) == len(other) == len(accepted) and state.rows % rungs == 0
            job.update(state=state, accepted=None if i else accepted)
            self.queue.run([launch_of_threads(EXCHANGE, state.rows * state.pitch // 8, job)])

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
        assert isinstance(machine, CudaMachine)
        rule = rule_job(optimiser.rule, schedule, clock, len(positive[0]), len(negative[0]))
        update = Update(self.gpu, self.tile, machine, optimiser, (positive, negative), rule, bool(reduce))
        self.queue.run(update.moments())
        if reduce:
            self.queue.run(update.weights("GRADIENT_ONLY"))
            self.queue.call(lambda: reduce(update.statistics))
        self.queue.run(update.weights("STEP_ONLY" if reduce else "WHOLE") + update.biases())


class Pinned(Operations):
    """One tile, and one resident variant or none, whatever the shape, and with no self-check first."""

    def __init__(self, gpu: Device, tile: Tile, residence: Residence | None = None) -> None:
        super().__init__(gpu)
        self._tile, self._residence = tile, residence

    def tile(self, rows: int, width: int, terms: int) -> Tile:
        return self._tile

    def residence(self, machine: CudaMachine, rows: int, sweeps: int) -> Residence | None:
        return self._residence
