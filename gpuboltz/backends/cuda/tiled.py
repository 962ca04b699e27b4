"""The launches of the tiled path, which serves every shape, depth and unit type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboltz.backends.cuda.device import Device, Launch
from gpuboltz.backends.cuda.machine import CudaMachine
from gpuboltz.backends.cuda.memory import Buffer, HalfMatrix, ceil_div
from gpuboltz.backends.cuda.queue import launch_of, launch_of_threads
from gpuboltz.backends.cuda.variants import SITES, TOTAL, Tile
from gpuboltz.backends.protocol import EVEN, ODD, States


class Stack:
    """The layers of one machine over one set of rows."""

    def __init__(
        self,
        device: Device,
        choose: Callable[[int, int, int], Tile],
        machine: CudaMachine,
        states: States,
        rows: int,
    ) -> None:
        self.device, self.machine, self.states, self.rows = device, machine, states, rows
        widths = machine.model.widths
        self.layers = [machine.layer(i, state, rows) for i, state in enumerate(states)]
        self.tiles = [
            choose(rows, width, sum(widths[max(i - 1, 0) : i + 2]) - width) for i, width in enumerate(widths)
        ]
        self.sites = machine.layers[0].get("sites", 0)
        self._fields: Buffer | None = None

    def half_sweep(
        self, i: int, task: str, exact: bool = False, upward: bool = False, **job: Any
    ) -> list[Launch]:
        """Layer i given its neighbours. ``exact`` adds the weights' residuals, and ``upward`` stands the
        doubled input from below in for the layer above."""
        layer, top = self.layers[i], len(self.layers) - 1
        job.update(layer=layer, task=task)
        if i > 0:
            job["below"] = self._neighbour(i - 1, i - 1, exact)
        if i < top and upward:
            job["layer"] = {**layer, "gain": 2.0}
        elif i < top:
            job["above"] = self._neighbour(i + 1, i, exact)
        if i > 0 or not self.sites:
            return [self._product(i, job)]
        if self._fields is None:
            self._fields = self.device.empty((self.rows, layer["state"].pitch), np.float32)
        job["fields"] = self._fields
        # A summed categorical layer is scored by its sites; a kept one, with the others, by its tiles.
        first = {**job, "scores": None} if task == "SCORE" else job
        return [
            self._product(0, first),
            launch_of_threads(SITES, self.rows * 32 * ceil_div(self.sites, 32), job),
        ]

    def _neighbour(self, layer: int, weights: int, exact: bool) -> dict[str, Any]:
        residual = self.machine.residuals[weights] if exact else None
        return {"state": self.states[layer], "weights": self.machine.rounded[weights], "residual": residual}

    def _product(self, i: int, job: dict[str, Any]) -> Launch:
        return launch_of(self.tiles[i].half_sweep, self.tiles[i].blocks(*self.states[i].shape), job)

    def _in_sweep_order(self) -> list[int]:
        return [i for parity in (ODD, EVEN) for i in range(parity, len(self.layers), 2)]

    def sweep(self, clamp: HalfMatrix | None, **job: Any) -> list[Launch]:
        return [
            launch
            for i in self._in_sweep_order()
            for launch in self.half_sweep(i, "DRAW", clamp=None if i else clamp, **job)
        ]

    def scores(self, allocate: Callable[..., Buffer], by_site: bool = False) -> tuple[Buffer, list[Buffer]]:
        """Room for a partial sum per tile and row, and each layer's part of it."""
        slots = [tile.grid(*state.shape)[1] for tile, state in zip(self.tiles, self.states, strict=True)]
        if by_site and self.sites:
            slots[0] = ceil_div(self.sites, 32)
        scores = allocate((sum(slots), self.rows), np.float64)
        return scores, [scores.part(sum(slots[:i]) * self.rows, n * self.rows) for i, n in enumerate(slots)]

    def anneal_step(self, scores: list[Buffer], **job: Any) -> list[Launch]:
        """One sweep at the next beta, in which each layer first adds its part of the change in -F."""
        return [
            launch
            for i in self._in_sweep_order()
            for launch in self.half_sweep(i, "ANNEAL", scores=scores[i], summed=i % 2 == ODD, **job)
        ]

    def free_energy(
        self, out: Buffer, summed: int, exact: bool, sign: int = 1, accumulate: bool = False, **job: Any
    ) -> list[Launch]:
        scores, parts = self.scores(self.device.empty, by_site=summed == EVEN)
        launches = []
        for i, layer in enumerate(self.layers):
            if i % 2 == summed:
                launches += self.half_sweep(i, "SCORE", exact, scores=parts[i], summed=True, **job)
            else:
                launches.append(
                    self._product(i, {"layer": layer, "task": "SCORE", "scores": parts[i], **job})
                )
        return [*launches, total(scores, out, -sign, accumulate)]


def total(scores: Buffer, out: Buffer, sign: int, accumulate: bool) -> Launch:
    slots, rows = scores.shape
    job = {"scores": scores, "out": out, "sign": sign, "slots": slots, "rows": rows, "accumulate": accumulate}
    return launch_of_threads(TOTAL, rows, job)
