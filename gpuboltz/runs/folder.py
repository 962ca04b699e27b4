"""A run folder: whose it is, and what it may hold."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gpuboltz.atomic import PARTIAL
from gpuboltz.errors import GpuboltzError
from gpuboltz.options import flag
from gpuboltz.runs.checkpoint import Checkpoint
from gpuboltz.runs.store import CHECKPOINT, MODEL

METRICS, FILTERS, CURVE = "metrics.jsonl", "filters.png", "curve.png"
PREVIEW, SNAPSHOT = "samples/epoch-{}.png", "snapshots/step-{}.h5"
OWN_FILES = (CHECKPOINT, MODEL, METRICS, FILTERS, CURVE, PREVIEW.format("*"), SNAPSHOT.format("*"))
JOB_SUFFIXES = (".out", ".err", ".log", ".sh", ".sbatch", ".toml")  # a job's own files may be there first
LOCK_PATIENCE = 2  # seconds: a killed job's lock goes with its process, but not in the same instant
ADVICE = "choose another --out, or add --overwrite to start again"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock is the operating system's, so it never outlives its process."""
    if folder.exists() and not folder.is_dir():
        raise GpuboltzError(f"{folder} is a file, but --out names a run folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=LOCK_PATIENCE)
    except Timeout:
        raise GpuboltzError(
            f"another job is writing {folder}; wait for it, or choose another --out"
        ) from None
    with lock:
        yield


def claim(folder: Path, identity: dict[str, Any], overwrite: bool) -> Checkpoint | None:
    """The checkpoint of this same run, or None once the locked folder is ready for a new one."""
    for pattern in ("", "samples/", "snapshots/"):
        for leftover in folder.glob(f"{pattern}{PARTIAL}*"):
            leftover.unlink()
    if overwrite:
        # The checkpoint goes first: killed halfway, the rest must not pass for a run that can resume.
        for pattern in OWN_FILES:
            for path in folder.glob(pattern):
                path.unlink()
        return None
    if (folder / CHECKPOINT).exists():
        checkpoint = Checkpoint.load(folder / CHECKPOINT)
        if differences := _differences(checkpoint.identity, json.loads(json.dumps(identity))):
            raise GpuboltzError(f"{folder} holds another run: {'; '.join(differences)}; {ADVICE}")
        return checkpoint
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and path.suffix not in JOB_SUFFIXES:
            raise GpuboltzError(f"{folder} holds other work, such as {path.name}; {ADVICE}")
    return None


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    if old["data"] != new["data"] or old["schema"] != new["schema"]:
        return ["the data differs"]  # and with it, perhaps, all that was chosen from it
    found = [
        text
        for key, text in (("valid", "the --valid data differs"), ("init", "the --init model differs"))
        if old[key] != new[key]
    ]
    changed = [name for name, value in new["settings"].items() if old["settings"].get(name) != value]
    # A changed option moves the defaults that follow it; only the cause is worth naming.
    causes = [name for name in changed if old["given"].get(name) != new["given"][name]] or changed
    return found + [
        f"{flag(name)} was {_shown(old['settings'].get(name))}, not {_shown(new['settings'][name])}"
        for name in causes
    ]


def _shown(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
