"""Checks on where a command is to write, made before any work."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpuboltz.errors import GpuboltzError


def require_suffix(path: str | Path, *suffixes: str) -> None:
    if Path(path).suffix.lower() not in suffixes:
        raise GpuboltzError(f"cannot write {path}: its extension must be {' or '.join(suffixes)}")


def input_paths(inputs: Sequence[Any]) -> dict[Path, Any]:
    """Those that are files or folders, by where a reader finds them."""
    return {
        Path(os.path.expanduser(source)).resolve(): source
        for source in inputs
        if isinstance(source, str | Path)
    }


def refuse_to_replace(outputs: Sequence[Path], inputs: Sequence[Any]) -> None:
    sources = input_paths(inputs)
    for path in outputs:
        if path.resolve() in sources:
            raise GpuboltzError(
                f"{path} is an input of this command, and would be lost: choose another --out"
            )
