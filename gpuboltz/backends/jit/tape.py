"""Launching kernels, and replaying the launches of a step without Python, as a CUDA graph does.

A launch is a job: a row of integers that holds the kernel's address and its arguments. While ``repeat``
runs a step, it keeps the jobs on a tape. Whatever else touches the step's arrays must go through
``on_host``, or the replays would leave it out.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cfunc, njit, types
from numba.core import cgutils

from gpuboltz.backends.jit.compiler import Flag, Floats1, Int, Longs1, Longs2, compiled, parameter_types
from gpuboltz.backends.jit.dial import RECORD_AGAIN, STEP, TICK, RunningClock, dial_of
from gpuboltz.backends.jit.memory import locate, matrix_at
from gpuboltz.backends.jit.team import ENTRY_TYPE, run_job, team_of
from gpuboltz.backends.jit.vectors import Code, instruction
from gpuboltz.backends.protocol import Clock

ENTRY, TASKS, SHARED, CONDITIONS, CONDITION_COUNT, HEADER = range(6)  # the start of a job
JOB_SIZE = 160
MOST_JOBS = 10_000  # a longer step is not recorded
SECONDS_PER_REPLAY = 0.1  # Python sees signals only in between

ALWAYS = np.ones(1, np.float32)
_UNREAD_DIAL = dial_of(Clock(0))


class Kernel:
    """Decorates ``function(task, *arguments)``, whose annotations give its types.

    ``kernel(threads, tasks, *arguments)`` runs it for each task in ``range(tasks)``, in any order.
    With ``when``, a float32 vector, it runs only if that holds something other than zeros by then.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    @cached_property
    def _compiled(self) -> tuple[Callable[..., None], Any]:
        kinds = parameter_types(self._function)
        parameters = [*parameter_types(_pack), types.Tuple(kinds[1:])]
        pack = compiled(_pack, njit, parameters, f"_{self._function.__name__}")
        return pack, compiled(self._function, cfunc, kinds)

    def __call__(self, threads: int, tasks: int, *arguments: Any, when: np.ndarray = ALWAYS) -> None:
        pack, function = self._compiled
        threads, job = threads if tasks > 1 else 1, np.empty((1, JOB_SIZE), np.int64)
        pack(job, tasks, threads > 1, when, function.address, arguments)
        _run(threads, job, _UNREAD_DIAL, 1)
        if tape := _thread.tape:
            tape.add_job(threads, job, when, arguments)


class _Tape:
    def __init__(self) -> None:
        self._threads = 1
        self._stretches: list[list[np.ndarray]] = [[]]  # of jobs, with a call on the host between each two
        self._calls: list[Callable[[], Any]] = []
        self._needed: list[Any] = []  # the memory that the jobs point to

    def add_job(self, threads: int, job: np.ndarray, *arguments: Any) -> None:
        self._threads = max(self._threads, threads)
        self._stretches[-1].append(job)
        self._needed.append(arguments)
        if len(self._needed) > MOST_JOBS:
            _thread.tape = None

    def add_call(self, call: Callable[[], Any]) -> None:
        self._calls.append(call)
        self._stretches.append([])

    def replay(self, dial: np.ndarray, stop: int, at_once: int) -> None:
        """Until the dial reaches the step ``stop``, or asks for a new recording."""
        *earlier, last = (np.array(jobs, np.int64).reshape(-1, JOB_SIZE) for jobs in self._stretches)
        while dial[STEP] < stop and not dial[RECORD_AGAIN]:
            for jobs, call in zip(earlier, self._calls, strict=True):
                _run(self._threads, jobs, _UNREAD_DIAL, 1)
                call()
            _run(self._threads, last, dial, 1 if earlier else min(at_once, stop - dial[STEP]))


class _Thread(threading.local):
    tape: _Tape | None = None


_thread = _Thread()


@contextmanager
def recording_on(tape: _Tape | None) -> Iterator[None]:
    outer, _thread.tape = _thread.tape, tape
    try:
        yield
    finally:
        _thread.tape = outer


def on_host(function: Callable[..., Any], *arguments: Any) -> None:
    """Call a Python function now, and again in each replay."""
    with recording_on(None):
        function(*arguments)
    if tape := _thread.tape:
        tape.add_call(lambda: function(*arguments))


def repeat(body: Callable[[Clock], None], seed: int, steps: range) -> None:
    clock = RunningClock(seed, steps.start)
    while clock.step < steps.stop:
        began, clock.dial[RECORD_AGAIN] = time.perf_counter(), 0
        with recording_on(_Tape()):
            body(clock)
            tape = _thread.tape
        clock.dial[STEP : TICK + 1] += 1
        if tape:
            tape.replay(clock.dial, steps.stop, 1 + int(SECONDS_PER_REPLAY / (time.perf_counter() - began)))


def _run(threads: int, jobs: np.ndarray, dial: np.ndarray, steps: int) -> None:
    team, play, caller = team_of(threads), _player(), object()
    try:
        team.callers.append(caller)
        if helped := threads > 1 and team.callers[0] is caller:
            team.wake()
        play(team.board, helped, jobs, dial, steps)
    finally:
        team.callers.remove(caller)


@cache
def _player() -> Callable[..., None]:
    return compiled(_play, njit, parameter_types(_play), nogil=True)


def _play(board: Longs2, helped: Flag, jobs: Longs2, dial: Longs1, steps: Int) -> None:
    for _ in range(steps):
        for job in jobs:
            wanted = False
            for condition in matrix_at(job[CONDITIONS], 1, job[CONDITION_COUNT])[0]:
                wanted |= condition != 0
            if wanted:
                run_job(board, helped and job[SHARED] != 0, job[TASKS], job[ENTRY], _address(job, HEADER))
        dial[STEP] += 1
        dial[TICK] += 1
        if dial[RECORD_AGAIN]:
            return


def _pack(job: Longs2, tasks: Int, shared: Flag, when: Floats1, function: Int, arguments) -> None:  # type: ignore[no-untyped-def]
    job[0, ENTRY], job[0, TASKS], job[0, SHARED] = _bind(job, (0, HEADER), function, arguments), tasks, shared
    job[0, CONDITIONS], job[0, CONDITION_COUNT] = _address(when, 0), len(when)


@instruction(lambda array, index: types.int64)
def _address(code: Code, array: Any, index: Any) -> Any:
    return code.builder.ptrtoint(locate(code, array, index)[0], cgutils.intp_t)


@instruction(lambda job, index, function, arguments: types.int64)
def _bind(code: Code, job: Any, index: Any, function: Any, arguments: Any) -> Any:
    """Save a ``cfunc`` and its arguments at ``job[index]``. Returns the address of an ``entry``, where
    ``entry(task, the address they are at)`` calls ``function(task, *arguments)``."""
    record = cgutils.make_anonymous_struct(code.builder, [function, arguments])
    assert code.context.get_abi_sizeof(record.type) <= 8 * (JOB_SIZE - HEADER)
    code.builder.store(record, code.builder.bitcast(locate(code, job, index)[0], record.type.as_pointer()))
    entry = ir.Function(code.builder.module, ENTRY_TYPE, code.builder.module.get_unique_name("entry"))
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    task, address = entry.args
    saved = builder.load(builder.inttoptr(address, record.type.as_pointer()))
    function, arguments = cgutils.unpack_tuple(builder, saved)
    values = [task, *cgutils.unpack_tuple(builder, arguments)]
    kind = ir.FunctionType(cgutils.voidptr_t, [value.type for value in values])  # None is a pointer
    builder.call(builder.inttoptr(function, kind.as_pointer()), values)
    builder.ret_void()
    return code.builder.ptrtoint(entry, cgutils.intp_t)
