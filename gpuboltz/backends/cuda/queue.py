"""Work on its way to the card: sent at once, or recorded and then replayed as a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from gpuboltz.backends.cuda import source
from gpuboltz.backends.cuda.device import Device, Launch
from gpuboltz.backends.cuda.memory import Buffer, ceil_div
from gpuboltz.backends.cuda.variants import ADVANCE, Variant
from gpuboltz.backends.protocol import Clock, Noise


@dataclass(frozen=True)
class LoopClock(Clock):
    """A clock's reading when a loop began. The time since then is in device memory."""

    elapsed: Buffer | None = None


def clock_job(clock: Clock) -> dict[str, Any]:
    elapsed = clock.elapsed if isinstance(clock, LoopClock) else None
    return {"start": {"step": clock.step, "tick": clock.tick}, "elapsed": elapsed}


def noise_job(noise: Noise) -> dict[str, Any]:
    return {
        "clock": clock_job(noise.clock),
        "seed": noise.clock.seed,
        "stream": int(noise.stream),
        "first_chain": noise.first_chain,
    }


def launch_of(variant: Variant, blocks: int, job: dict[str, Any], layers: int = 1) -> Launch:
    """Blocks lie along x, the only dimension of a grid that can pass 65,535."""
    return Launch(
        variant, (blocks, layers), variant.threads, variant.shared_bytes, *source.pack(variant.job, job)
    )


def launch_of_threads(variant: Variant, threads: int, job: dict[str, Any]) -> Launch:
    return launch_of(variant, ceil_div(threads, variant.threads), job)


def at_sweep(launch: Launch, sweep: int) -> Launch:
    """A copy that draws as another sweep, at a fraction of the cost of packing it again."""
    job = launch.job.view(np.uint8).copy().view(launch.job.dtype)
    job["noise"]["clock"]["start"]["sweep"] = sweep
    return launch._replace(job=job)


class Queue:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._recorded: list[Launch | Callable[[], None]] | None = None

    @property
    def recording(self) -> bool:
        return self._recorded is not None

    def run(self, launches: Iterable[Launch]) -> None:
        # CuPy would turn a grid of no blocks into one block.
        wanted = [launch for launch in launches if launch.grid[0]]
        for launch in wanted:
            self.device.compile(launch.variant)
        if self._recorded is None:
            self.device.launch(wanted)
        else:
            self._recorded += wanted

    def call(self, function: Callable[[], None]) -> None:
        """Host code that must run in its turn. In a loop it runs between two graphs, never within one."""
        if self._recorded is None:
            function()
        else:
            self._recorded.append(function)

    def loop(self, body: Callable[[Buffer], None], count: int, **advance: int) -> None:
        """Replay ``body(elapsed)``, adding ``advance`` to the ``Time`` in ``elapsed`` after each round.

        The body is first recorded on the host, where it may allocate and compile, so the capture
        itself holds nothing but launches.
        """
        assert not self.recording, "loops do not nest"
        elapsed = self.device.zeros((3,), np.uint32)
        recorded = self._recorded = []
        try:
            body(elapsed)
            self.run([launch_of(ADVANCE, 1, {"elapsed": elapsed, "by": advance})])
        finally:
            self._recorded = None
        parts: list[Any] = []
        for on_card, run in groupby(recorded, lambda item: isinstance(item, Launch)):
            items: list[Any] = list(run)
            parts += [self.device.capture(items)] if on_card else items
        for _ in range(count):
            for part in parts:
                part()
