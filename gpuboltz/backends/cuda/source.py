"""The text of the kernels, and their arguments laid out as that text declares them.

CuPy checks no argument, so every name, pointer type and integer range is checked here.
"""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from gpuboltz.backends.cuda.memory import Buffer

SCALARS = {"u8": "u1", "f16": "f2", "int": "i4", "u32": "u4", "u64": "u8", "float": "f4", "double": "f8"}


@cache
def read(name: str) -> str:
    return files("gpuboltz.kernels").joinpath(name).read_text(encoding="utf-8")


def with_includes(name: str, seen: set[str]) -> str:
    """One text, since CuPy's cache would miss an edit to an included file."""
    if name in seen:
        return ""
    seen.add(name)
    text = read(name).replace("#pragma once", "")
    return re.sub(r'#include "(.+)"', lambda found: with_includes(found[1], seen), text)


@cache
def _declared(keyword: str) -> dict[str, str]:
    """The body of each struct or enum."""
    return dict(re.findall(keyword + r" (\w+) \{(.*?)\};", re.sub("//.*", "", read("arguments.cuh")), re.S))


@cache
def members(struct: str) -> dict[str, str]:
    """Each member's type, as in ``Matrix``, ``float*`` or ``Learner[4]``."""
    found = re.findall(r"(\w+\*?) (\w+)(\[\d+\])?;", _declared("struct")[struct])
    return {name: kind + length for kind, name, length in found}


def array_type(kind: str) -> tuple[str, int]:
    element, length = kind[:-1].split("[")
    return element, int(length)


@cache
def layout(kind: str) -> np.dtype:
    if kind.endswith("*"):
        return np.dtype("u8")
    if kind.endswith("]"):
        element, length = array_type(kind)
        return np.dtype((layout(element), (length,)))
    if kind in _declared("struct"):
        return np.dtype([(name, layout(member)) for name, member in members(kind).items()], align=True)
    return np.dtype("i4" if kind in _declared("enum") else SCALARS[kind])


def pack(struct: str, values: dict[str, Any]) -> tuple[np.ndarray, list[Buffer]]:
    """The struct as an array of size 1, and the buffers that it points to."""
    buffers: list[Buffer] = []
    return np.array([_plain(struct, values, buffers)], layout(struct)), buffers


@cache
def _zero(kind: str) -> Any:
    if kind in _declared("struct"):
        return tuple(map(_zero, members(kind).values()))
    return _plain(kind, [], []) if kind.endswith("]") else 0


def _plain(kind: str, value: Any, buffers: list[Buffer]) -> Any:
    """A struct's value is a dict, or an object with its members as attributes; an enum's is its name."""
    if value is None:
        return _zero(kind)
    if kind in SCALARS:
        return value
    if kind.endswith("*"):
        if value.dtype != SCALARS[kind[:-1]]:
            raise TypeError(f"a kernel wants {kind}, but was given {value.dtype}")
        buffers.append(value)
        return value.address
    if kind.endswith("]"):
        element, length = array_type(kind)
        return [_plain(element, item, buffers) for item in value] + [_zero(element)] * (length - len(value))
    if kind in _declared("enum"):
        return _declared("enum")[kind].replace(",", " ").split().index(value)
    wanted = members(kind)
    if not isinstance(value, dict):
        value = {name: getattr(value, name) for name in wanted}
    if not value.keys() <= wanted.keys():
        raise TypeError(f"{kind} has no member {value.keys() - wanted.keys()}")
    return tuple(_plain(member, value.get(name), buffers) for name, member in wanted.items())
