"""Drawing from a model, freely or given some of its visible values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpuboltz.backends.protocol import EVEN, Backend, Clock, Machine, Noise, States, Stream
from gpuboltz.engine import Engine, chunks
from gpuboltz.model import Model
from gpuboltz.progress import log, progress_bar
from gpuboltz.tempering import Ladders, describe_swaps

if TYPE_CHECKING:
    from tqdm import tqdm

SWEEPS_PER_CALL = 100  # enough to hide a call's fixed cost
WORK_PER_SLICE = 2e10  # multiply-adds between two looks at the progress bar and at Ctrl-C


@dataclass(frozen=True)
class Start:
    """Visible values to start from, in machine coordinates: float32 (rows, width), reused in turn."""

    values: np.ndarray
    known: np.ndarray | None = None  # bool: these stay fixed, and the others start from noise


def from_noise(backend: Backend, machine: Machine, rows: range, seed: int) -> States:
    """Independent draws from the base rates: one sweep at beta = 0."""
    states = backend.states(machine, len(rows))
    hot = backend.upload(np.zeros(len(rows), np.float32))
    backend.gibbs(machine, states, 1, Noise(Clock(seed), Stream.START, rows.start), beta=hot)
    return states


def slices(steps: int, model: Model, sweeps: int) -> list[range]:
    """``range(steps)`` in pieces that each take a moment, where a step costs ``sweeps`` chain-sweeps."""
    size = max(1, int(WORK_PER_SLICE / (sweeps * sum(w.size + 20_000 for w in model.weights))))
    return [range(start, min(start + size, steps)) for start in range(0, steps, size)]


def default_rungs(model: Model) -> int:
    """Neighbouring rungs overlap when their spacing shrinks as 1 / sqrt(units)."""
    return min(64, 10 + math.isqrt(sum(model.widths)))


def draw(
    engine: Engine,
    model: Model,
    count: int,
    steps: int,
    seed: int,
    rungs: int = 1,
    start: Start | None = None,
    shown: bool = True,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The visible states and means of ``count`` independent chains after ``steps`` sweeps, in chunks.

    With more than one rung, each chain is the cold end of a tempering ladder.
    """
    engine.require_memory(model.widths, copies=4, rows=rungs)
    machine = engine.backend.load(model.binary())
    sweeps = min(steps, SWEEPS_PER_CALL) if rungs == 1 else min(max(steps // 500, 1), 10)
    rounds, swaps = (steps - 1) // sweeps, np.zeros(rungs - 1)
    with progress_bar("sampling", count * rounds * sweeps, "sweeps", shown=shown) as bar:
        for chunk in chunks(count, rungs * sum(model.widths)):
            share = engine.ranks.share(len(chunk))
            mine, part = chunk[share.start : share.stop], None
            if mine:
                chains = _Chains(engine.backend, machine, mine, rungs, seed, start)
                chains.burn_in(rounds, sweeps, bar, len(chunk))
                part = chains.finish(steps - rounds * sweeps, rounds)
            states, means, accepted = zip(*filter(None, engine.ranks.gather(part)), strict=True)
            swaps += sum(accepted)
            yield np.concatenate(states), np.concatenate(means)
    if rungs > 1 and rounds:
        log.info("%s", describe_swaps(swaps / (count * rounds)))


class _Chains:
    def __init__(
        self, backend: Backend, machine: Machine, ids: range, rungs: int, seed: int, start: Start | None
    ) -> None:
        self.backend, self.machine, self.ids, self.seed = backend, machine, ids, seed
        self.ladders = Ladders(backend, machine, ids, rungs) if rungs > 1 else None
        self.rows = from_noise(backend, machine, range(ids.start * rungs, ids.stop * rungs), seed)
        self.known = self.clamp = None
        if start is None:
            return
        index = np.arange(ids.start, ids.stop) % len(start.values)
        self.given = start.values[index]
        visible = np.repeat(self.given, rungs, axis=0)
        if start.known is not None:
            self.known = start.known[index]
            known = np.repeat(self.known, rungs, axis=0)
            visible, self.clamp = (
                np.where(known, visible, backend.values(self.rows[0])),
                backend.matrix(known),
            )
        self.rows[0] = backend.matrix(visible)

    def burn_in(self, rounds: int, sweeps: int, bar: tqdm, counted: int) -> None:
        def advance(clock: Clock) -> None:
            if self.ladders:
                self.ladders.advance(self.rows, sweeps, clock, self.clamp)
            else:
                noise = Noise(clock, Stream.GIBBS, self.ids.start)
                self.backend.gibbs(self.machine, self.rows, sweeps, noise, clamp=self.clamp)

        rungs = self.ladders.rungs if self.ladders else 1
        for steps in slices(rounds, self.machine.model, sweeps * rungs * len(self.ids)):
            self.backend.repeat(advance, self.seed, steps)
            bar.update(len(steps) * sweeps * counted)

    def finish(self, sweeps: int, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last sweeps at beta = 1. Returns the visible states, their means and the swaps made."""
        backend, cold, clamp, swaps = self.backend, self.rows, self.clamp, np.zeros(0)
        if self.ladders:
            cold, swaps = backend.states(self.machine, len(self.ids)), self.ladders.swaps()
            self.ladders.copy_cold(self.rows, cold)
            clamp = None if self.known is None else backend.matrix(self.known)
        noise = Noise(Clock(self.seed, step), Stream.GIBBS, self.ids.start)
        backend.gibbs(self.machine, cold, sweeps, noise, clamp=clamp)
        states = backend.values(cold[0])
        backend.average(self.machine, cold, EVEN)
        means = backend.values(cold[0])
        if self.known is not None:
            states[self.known] = means[self.known] = self.given[self.known]
        return states, means, swaps
