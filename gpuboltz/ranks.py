"""The processes that share one job."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from gpuboltz.allowance import stated
from gpuboltz.errors import GpuboltzError

if TYPE_CHECKING:
    from gpuboltz.backends.protocol import Array, Backend

T = TypeVar("T")

# Where Slurm, MPICH and Open MPI say how many processes they started.
LAUNCH_SIZES = ("SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


class Ranks:
    """A lone process. Every method must be called by all ranks, in the same order."""

    size = 1
    rank = 0
    local_rank = 0  # among the ranks on this machine

    @property
    def leads(self) -> bool:
        """Whether this is the one rank that writes."""
        return self.rank == 0

    def share(self, count: int) -> range:
        """This rank's part of ``range(count)``."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return [value]

    def broadcast(self, value: T) -> T:
        """The leader's value."""
        return value

    def reducer(self, backend: Backend) -> Callable[[Array], None] | None:
        """The ``reduce`` argument of ``Backend.update``."""
        return None

    def abort(self, status: int) -> None:
        """End the other ranks, which would otherwise wait for this one for ever."""


class MpiRanks(Ranks):
    """The ranks of an mpi4py communicator, by default the world."""

    def __init__(self, communicator: Any = None) -> None:
        from mpi4py import MPI

        self._mpi = MPI
        self._world = MPI.COMM_WORLD if communicator is None else communicator
        self.size, self.rank = self._world.size, self._world.rank
        self._machine = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = self._machine.rank

    def gather(self, value: T) -> list[T]:
        return self._world.allgather(value)

    def broadcast(self, value: T) -> T:
        return self._world.bcast(value)

    def reducer(self, backend: Backend) -> Callable[[Array], None] | None:
        if nccl_sum := getattr(backend, "nccl_sum", None):
            return nccl_sum(self.size, self.rank, self.broadcast)
        return lambda statistics: self._world.Allreduce(self._mpi.IN_PLACE, statistics)

    def abort(self, status: int) -> None:
        self._world.Abort(status)

    def watch_neighbours(self) -> None:
        """End the job if a rank on this machine is killed. mpiexec does that by itself, but srun does not.

        A rank that ends well outlives this thread: it waits in MPI_Finalize, which follows Python's end.
        """
        import psutil

        neighbours = []
        for pid in self._machine.allgather(os.getpid()):
            with suppress(psutil.Error):  # it is in a container of its own
                neighbours.append(psutil.Process(pid))

        def watch() -> None:
            while all(process.is_running() for process in neighbours):
                time.sleep(1)
            os.write(2, f"Error: rank {self.rank} saw another rank die\n".encode())
            self.abort(1)

        threading.Thread(target=watch, daemon=True).start()


def join_launch() -> Ranks:
    """The ranks that ``mpiexec`` or ``srun`` started, if either did."""
    launched = max(map(stated, LAUNCH_SIZES))
    if launched <= 1:
        return Ranks()
    try:
        ranks = MpiRanks()
    except (ImportError, RuntimeError) as error:
        raise GpuboltzError(
            f"{launched} processes were launched, but MPI does not load ({error}): install the [mpi] extra "
            "and an MPI library"
        ) from error
    if ranks.size < launched:
        raise GpuboltzError(
            f"{launched} processes were launched, but MPI joined {ranks.size}, so several would act as rank "
            "0: use srun --mpi=pmi2, or the mpiexec of the MPI library that mpi4py loads"
        )
    ranks.watch_neighbours()
    return ranks
