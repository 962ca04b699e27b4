"""A run folder: whose it is, and what it may hold."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gpuboltz.atomic import leftovers
from gpuboltz.errors import GpuboltzError
from gpuboltz.options import flag
from gpuboltz.runs.checkpoint import Checkpoint
from gpuboltz.runs.outputs import input_paths
from gpuboltz.runs.store import CHECKPOINT, MODEL

METRICS, FILTERS, CURVE = "metrics.jsonl", "filters.png", "curve.png"
PREVIEW, SNAPSHOT = "samples/epoch-{}.png", "snapshots/step-{}.h5"
# The checkpoint is first: if deleting stops halfway, the rest must not pass for a run that can resume.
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
        for pattern in OWN_FILES:
            for leftover in leftovers(folder, pattern):
                leftover.unlink()
        yield


def own_files(folder: Path) -> list[Path]:
    return [path for pattern in OWN_FILES for path in folder.glob(pattern)]


def claim(
    folder: Path, identity: dict[str, Any], overwrite: bool, inputs: Sequence[Any]
) -> Checkpoint | None:
    """The checkpoint of this same run, or None if a new run may take the folder. It deletes nothing."""
    if overwrite:
        # A requeued job repeats its command, --overwrite and all, and must not discard its own work.
        with suppress(GpuboltzError):
            checkpoint = _same_run(folder, identity)
            if checkpoint.overwrote and not checkpoint.finished:
                return checkpoint
        _refuse_to_delete(folder, inputs)
    elif (folder / CHECKPOINT).exists():
        return _same_run(folder, identity)
    else:
        for path in folder.rglob("*"):
            name = path.relative_to(folder)
            if path.is_file() and not name.parts[0].startswith(".") and path.suffix not in JOB_SUFFIXES:
                raise GpuboltzError(f"{folder} holds other work, such as {name}; {ADVICE}")
    return None


def _refuse_to_delete(folder: Path, inputs: Sequence[Any]) -> None:
    doomed = {place.resolve() for path in own_files(folder) for place in (path, path.parent)}
    for path, source in input_paths(inputs).items():
        if path in doomed:
            raise GpuboltzError(f"{source} is an input that --overwrite would delete: choose another --out")


def _same_run(folder: Path, identity: dict[str, Any]) -> Checkpoint:
    checkpoint = Checkpoint.load(folder / CHECKPOINT)
    if differences := _differences(checkpoint.identity, json.loads(json.dumps(identity))):
        raise GpuboltzError(f"{folder} holds another run: {'; '.join(differences)}; {ADVICE}")
    return checkpoint


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    inputs = {"data": "the data", "valid": "the --valid data", "init": "the --init model"}
    found = [f"{name} differs" for key, name in inputs.items() if old[key] != new[key]]
    if not found and (keys := _changed(old["schema"], new["schema"])):
        found = [f"the data is read with another {', '.join(keys).replace('_', ' ')}"]
    # Other data or a changed option moves the defaults that follow it; only the cause is worth naming.
    changed, given = _changed(old["settings"], new["settings"]), _changed(old["given"], new["given"])
    causes = [name for name in changed if name in given] or ([] if found else changed)
    return found + [
        f"{flag(name)} was {_shown(old['settings'].get(name))}, not {_shown(new['settings'].get(name))}"
        for name in causes
    ]


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return {"True": "on", "False": "off", "None": "unset"}.get(str(value), str(value))
