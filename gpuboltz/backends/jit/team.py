"""Running a kernel's tasks on several threads.

The caller opens a job on a shared board and works on it. Helper threads that are awake join in. Each
thread starts with its own range of tasks, so that its cache stays warm from job to job, and then takes
what the others have left. So a busy machine or a forked process never waits for a helper to turn up.

Numba's own ``prange`` compiles each kernel several times over, and its threading layers end the process
either after a fork or when two threads call at once.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils

from gpuboltz.backends.jit.compiler import Int, Longs2, compiled, inline, parameter_types
from gpuboltz.backends.jit.memory import locate, nothing
from gpuboltz.backends.jit.vectors import Code, instruction

# The board has a row per thread, and a last row for the job. Its PHASE is odd while the job is open.
NEXT, END = range(2)
PHASE, INSIDE, ENTRY, ARGUMENTS = range(4)
BOARD_WIDTH = 16  # keeps the rows on different cache lines
PATIENCE = 4000  # idle turns before a helper sleeps: about a millisecond
LOOKS_BEFORE_YIELDING = 200_000  # on a busy machine a yield costs far more than a helper's last task

ENTRY_TYPE = ir.FunctionType(ir.VoidType(), [cgutils.intp_t, cgutils.intp_t])


class Team:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.board = np.zeros((threads + 1, BOARD_WIDTH), np.int64)
        # The first has the board, and the rest work alone. Ctrl-C could leave a lock taken for good.
        self.callers: list[object] = []
        self._wanted = threading.Event()

    @cached_property
    def _helpers(self) -> list[threading.Thread]:
        assist = compiled(_assist, njit, parameter_types(_assist), nogil=True)
        helpers = [
            threading.Thread(target=self._serve, args=(assist, seat), name="gpuboltz", daemon=True)
            for seat in range(1, self.threads)
        ]
        for helper in helpers:
            helper.start()
        return helpers

    def wake(self) -> None:
        if self._helpers and not self._wanted.is_set():
            self._wanted.set()

    def _serve(self, assist: Callable[..., None], seat: int) -> None:
        while self._wanted.wait():
            assist(self.board, seat)
            self._wanted.clear()
            if self.callers:  # a job began while this thread was giving up
                self._wanted.set()


team_of = cache(Team)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=team_of.cache_clear)


@inline
def run_job(board: Longs2, shared: bool, tasks: int, entry: int, arguments: int) -> None:
    """Call ``entry(task, arguments)`` for each task, with the helpers if the job is ``shared``."""
    if not shared:
        for task in range(tasks):
            _call(entry, task, arguments)
        return
    threads = job = len(board) - 1
    for seat in range(threads):
        board[seat, NEXT], board[seat, END] = seat * tasks // threads, (seat + 1) * tasks // threads
    board[job, ENTRY], board[job, ARGUMENTS] = entry, arguments
    _fetch_add(board, (job, PHASE), 1)
    _work(board, np.int64(0))
    _fetch_add(board, (job, PHASE), 1)
    looks = 0
    while _fetch(board, (job, INSIDE)):
        looks += 1
        if looks > LOOKS_BEFORE_YIELDING:
            _give_way()


def _assist(board: Longs2, seat: Int) -> None:
    job, done, idle = len(board) - 1, 0, 0
    while idle < PATIENCE:
        phase = _fetch(board, (job, PHASE))
        if phase % 2 and phase != done:
            _fetch_add(board, (job, INSIDE), 1)
            if _fetch(board, (job, PHASE)) == phase:  # still open, and now it cannot end without us
                _work(board, seat)
            _fetch_add(board, (job, INSIDE), -1)
            done, idle = phase, 0
        else:
            idle += 1
            _give_way()


@inline
def _work(board: Longs2, seat: int) -> None:
    threads = job = len(board) - 1
    for turn in range(threads):
        owner = (seat + turn) % threads
        while True:
            task = _fetch_add(board, (owner, NEXT), 1)
            if task >= board[owner, END]:
                break
            _call(board[job, ENTRY], task, board[job, ARGUMENTS])


@instruction(lambda array, index: types.int64)
def _fetch(code: Code, array: Any, index: Any) -> Any:
    return code.builder.load_atomic(locate(code, array, index)[0], "seq_cst", 8)


@instruction(lambda array, index, amount: types.int64)
def _fetch_add(code: Code, array: Any, index: Any, amount: Any) -> Any:
    return code.builder.atomic_rmw("add", locate(code, array, index)[0], amount, "seq_cst")


@instruction(nothing)
def _give_way(code: Code) -> None:
    code.call("SwitchToThread" if sys.platform == "win32" else "sched_yield", cgutils.int32_t)


@instruction(nothing)
def _call(code: Code, entry: Any, task: Any, arguments: Any) -> None:
    code.builder.call(code.builder.inttoptr(entry, ENTRY_TYPE.as_pointer()), [task, arguments])
