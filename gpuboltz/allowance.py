"""The CPUs and the memory that a scheduler or a container gave this process."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path

# OpenBLAS and MKL obey the first, unless the user has set their own variables.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
MEMORY_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroup v2, then v1


def stated(name: str) -> int:
    """A count from the environment, or 0."""
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def cap_threads() -> None:
    """To be called before NumPy and Numba load. By themselves they heed only the CPU affinity."""
    own = _cpus(0)
    neighbours = (
        stated("MPI_LOCALNRANKS")
        or stated("OMPI_COMM_WORLD_LOCAL_SIZE")
        or math.ceil(stated("SLURM_STEP_NUM_TASKS") / (stated("SLURM_STEP_NUM_NODES") or 1))
        or 1
    )
    # A launcher that pins its ranks has already divided its own CPUs among them.
    pool = max(own, _cpus(os.getppid()))
    share = min(pool, stated("SLURM_CPUS_ON_NODE") or pool) // neighbours
    threads = max(1, min(share, stated("SLURM_CPUS_PER_TASK") or share))
    for name in THREAD_VARIABLES if threads < own else ():
        os.environ.setdefault(name, str(threads))


def available_memory(root: Path = Path("/")) -> int:
    """The bytes that this process can still take before the machine or its control group runs out."""
    import psutil

    room = [limit - psutil.Process().memory_info().rss for limit in _memory_limits(root)]
    return max(0, min([psutil.virtual_memory().available, *room]))


def _cpus(pid: int) -> int:
    try:
        return len(os.sched_getaffinity(pid))
    except (AttributeError, OSError):  # only Linux has it
        return os.cpu_count() or 1


def _memory_limits(root: Path) -> list[int]:
    """Of this process's control group and those above it: Slurm limits the job, not the task."""
    groups, limits = root / "proc/self/cgroup", []
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controller, group = line.split(":", 2)
        for place in (Path(group), *Path(group).parents) if controller in MEMORY_LIMITS else ():
            file = root / "sys/fs/cgroup" / controller / place.relative_to("/") / MEMORY_LIMITS[controller]
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int(file.read_text()))
    return limits
