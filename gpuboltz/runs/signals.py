"""Requests to stop: signals and the clock."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from gpuboltz.errors import Unfinished

SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]


def _raise(message: str) -> None:
    raise Unfinished(message)


class Stop:
    """While work is unsaved, a signal only leaves a note here, so a second cannot break the saving.

    While none is, it calls ``leave``, so that reading, compiling or judging need not finish first.
    """

    def __init__(self, leave: Callable[[str], None] = _raise) -> None:
        self.leave = leave
        self.signal: str | None = None
        self._began = time.monotonic()
        self._saved = True

    def reason(self, max_time: float | None) -> str | None:
        late = max_time is not None and time.monotonic() - self._began >= max_time
        return self.signal or ("--max-time" if late else None)

    def defer(self) -> None:
        self._saved = False

    def all_saved(self) -> None:
        """Until ``defer``, the process may end at any instant."""
        self._saved = True
        self._leave_if_asked()

    @contextmanager
    def listening(self, exiting: bool = False) -> Iterator[Stop]:
        """A process that is ``exiting`` afterwards ignores an echo of its signal, to keep its status."""
        mine = SIGNALS if threading.current_thread() is threading.main_thread() else []
        before = {number: signal.signal(number, self._hear) for number in mine}
        try:
            yield self
        finally:
            self.defer()
            for number, handler in before.items():
                signal.signal(
                    number, signal.SIG_IGN if exiting and self.signal else handler or signal.SIG_DFL
                )

    def _hear(self, number: int, _frame: FrameType | None) -> None:
        self.signal = signal.Signals(number).name
        self._leave_if_asked()

    def _leave_if_asked(self) -> None:
        if self._saved and self.signal:
            self.defer()
            self.leave(
                f"stopped by {self.signal} with nothing left to save; run the same command to continue"
            )
