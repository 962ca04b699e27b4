"""The launch of the resident path, which runs all of a binary RBM's sweeps in one kernel."""

from __future__ import annotations

from typing import Any

from gpuboltz.backends.cuda.device import Launch
from gpuboltz.backends.cuda.machine import CudaMachine
from gpuboltz.backends.cuda.queue import launch_of
from gpuboltz.backends.cuda.variants import Residence
from gpuboltz.backends.protocol import States


def resident(shape: Residence, machine: CudaMachine, chains: States, **job: Any) -> Launch:
    widths, rows = machine.model.widths, len(chains[0])
    visible, hidden = (machine.layer(i, state, rows) for i, state in enumerate(chains))
    job.update(visible=visible, hidden=hidden, weights=machine.rounded[0])
    launch = launch_of(shape.variant, shape.grid(rows), job)
    return launch._replace(threads=32 * shape.warps(widths), shared_bytes=shape.shared_bytes(widths))
