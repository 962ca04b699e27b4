"""Requests to stop: signals and the clock."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from gpuboltz.errors import Unfinished

SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]


class Stop:
    """A signal only leaves a note here, so a second one cannot break the saving that the first began."""

    def __init__(self) -> None:
        self._signal: str | None = None
        self._began = time.monotonic()
        self.at_once = False  # set while nothing is unsaved, so that reading or compiling need not finish

    def reason(self, max_time: float | None) -> str | None:
        late = max_time is not None and time.monotonic() - self._began >= max_time
        return self._signal or ("--max-time" if late else None)

    @contextmanager
    def listening(self, then_ignore: bool = False) -> Iterator[Stop]:
        """``then_ignore`` is for a process about to exit, whose status a late signal would change."""
        mine = SIGNALS if threading.current_thread() is threading.main_thread() else []
        before = {number: signal.signal(number, self._hear) for number in mine}
        try:
            yield self
        finally:
            self.at_once = False
            for number, handler in before.items():
                signal.signal(number, signal.SIG_IGN if then_ignore else handler or signal.SIG_DFL)

    def _hear(self, number: int, _frame: FrameType | None) -> None:
        self._signal = signal.Signals(number).name
        if self.at_once:
            self.at_once = False
            raise Unfinished(f"stopped by {self._signal} while starting; run the same command to continue")
