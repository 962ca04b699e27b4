"""The backend that users get: the rule picks each variant, and none runs before it has been checked."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from gpuboltz.backends.cuda import PATHS, self_check
from gpuboltz.backends.cuda.device import Device, KernelFault
from gpuboltz.backends.cuda.machine import CudaMachine
from gpuboltz.backends.cuda.operations import Operations
from gpuboltz.backends.cuda.variants import (
    PLAIN,
    RESIDENCES,
    SMALL,
    TILES,
    Residence,
    Tile,
    choose_residence,
    choose_tile,
)
from gpuboltz.errors import GpuboltzError
from gpuboltz.units import Bernoulli

log = logging.getLogger("gpuboltz")


class CudaBackend(Operations):
    def __init__(self, gpu: Device, path: str = "auto") -> None:
        super().__init__(gpu)
        self._path = path
        self._done: set[object] = set()

    def _once(self, key: object, action: Callable[[], None]) -> None:
        if key not in self._done:
            action()
            self._done.add(key)

    def _check(self, shape: Tile | Residence) -> None:
        if shape not in self.gpu.checked:
            self_check.check(self.gpu, shape)
            self.gpu.checked.add(shape)

    def self_check(self) -> list[str]:
        """Check every variant that this card can run, and return their names. Raises ``KernelFault``."""
        self.ready()
        shapes: list[Tile | Residence] = [*TILES, *RESIDENCES]
        names = [variant.name for variant in PLAIN]
        for shape in shapes:
            if shape.suits(self.gpu.card):
                self._check(shape)
                names += [variant.name for variant in shape.variants]
        return names

    def ready(self) -> None:
        if self._path not in PATHS:
            raise GpuboltzError(f"GPUBOLTZ_KERNELS is {self._path!r}: choose {', '.join(PATHS)}")
        self._check_tile(SMALL)  # which covers the plain kernels too

    def _check_tile(self, tile: Tile) -> None:
        try:
            self._check(tile)
        except KernelFault as fault:
            raise KernelFault(f"{fault}; --backend numba or numpy runs on the CPU") from fault

    def tile(self, rows: int, width: int, terms: int) -> Tile:
        self.ready()
        tile = choose_tile(self.gpu.card, rows, width, terms)
        self._check_tile(tile)
        return tile

    def residence(self, machine: CudaMachine, rows: int, sweeps: int) -> Residence | None:
        self.ready()
        model, forced = machine.model, self._path == "resident"
        if self._path == "tiled":
            return None
        shape = None
        if len(model.layers) == 2 and model.units == Bernoulli():
            shape = choose_residence(self.gpu.card, model.widths, rows, sweeps, forced)
        if shape is None and forced:
            notice = "the resident path cannot take this %s model here, so the tiled path runs"
            self._once(model.widths, partial(log.warning, notice, " x ".join(map(str, model.widths))))
        return shape if shape and self._works(shape, machine) else None

    def _works(self, shape: Residence, machine: CudaMachine) -> bool:
        try:
            self._check(shape)
            self._once(
                (shape, machine.model.widths), partial(self_check.try_launch, self.gpu, shape, machine)
            )
        except KernelFault as fault:
            self._fall_back(fault)
            return False
        return True

    def _fall_back(self, fault: KernelFault) -> None:
        try:
            self.values(self.zeros(1, 1))
        except KernelFault:  # after some faults, CUDA refuses all work until the process ends
            raise KernelFault(f"the resident path failed, so run with --kernels tiled: {fault}") from fault
        log.warning("the resident path failed, so the tiled path runs: %s", fault)
        self._path = "tiled"
