"""How a command talks, and how it ends."""

from __future__ import annotations

import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuboltz.errors import GpuboltzError, Unfinished
from gpuboltz.ranks import Ranks, join_launch

FAILED, UNFINISHED, INTERRUPTED = 1, 75, 130
LEADER_GRACE = 2  # seconds


def plain(text: str) -> str:
    """One line without control characters, whatever a file or a column was called."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        warning = "warning: " if record.levelno >= logging.WARNING else ""
        try:
            tqdm.write(warning + plain(record.getMessage()), sys.stderr)  # above the bar, if there is one
        except BrokenPipeError:  # Ctrl-C ends the `tee` of a pipeline first, and the run has yet to save
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def leave_unfinished(ranks: Ranks, message: str) -> None:
    """End all ranks now, from a signal handler. An exception could be lost inside an import or a compiler."""
    with suppress(OSError):
        os.write(2, f"{message}\n".encode())
    ranks.abort(UNFINISHED)
    os._exit(UNFINISHED)


@contextmanager
def console(parallel: bool = False) -> Iterator[Ranks]:
    """Logs to standard error, and turns each failure into one line and an exit status.

    A ``parallel`` command joins the ranks that were launched with it.
    """
    log, handler, ranks = logging.getLogger("gpuboltz"), _Lines(), Ranks()
    level = log.level
    log.addHandler(handler)
    unheard = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if unheard:  # like Ctrl-C, it should remove a half-written file, which may be huge
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if parallel:
            ranks = join_launch()
        log.setLevel(logging.INFO if ranks.leads else logging.ERROR)
        yield ranks
    except Unfinished as stop:  # which all ranks raise together
        log.info("%s", stop)
        sys.exit(UNFINISHED)
    except KeyboardInterrupt:
        _fail(ranks, "interrupted", INTERRUPTED)
    except MemoryError as error:
        _fail(ranks, f"out of memory: {error}".removesuffix(": "), FAILED)
    except GpuboltzError as error:
        _fail(ranks, str(error), FAILED)
    except OSError as error:
        _fail(ranks, f"{error.filename}: {error.strerror}" if error.filename else str(error), FAILED)
    except Exception:
        if ranks.size > 1:
            traceback.print_exc()
            ranks.abort(FAILED)
        raise
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        if unheard:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _fail(ranks: Ranks, message: str, status: int) -> None:
    if not ranks.leads:
        time.sleep(LEADER_GRACE)  # if all ranks met the same fault, the leader says it once and ends this one
        message = f"rank {ranks.rank}: {message}"
    with suppress(OSError):  # the log may be on the disk that filled up
        print(f"Error: {plain(message)}", file=sys.stderr, flush=True)
    ranks.abort(status)
    sys.exit(status)
