"""Compiling functions once, and keeping the result on disk."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from types import FunctionType
from typing import Annotated, Any, TypeAlias, get_type_hints

from numba import njit, types

from gpuboltz.backends.jit.vectors import CPU

# What crosses from Python into a kernel. Arrays are C-ordered, and the digit is their number of axes.
Int: TypeAlias = Annotated[int, types.int64]
Float: TypeAlias = Annotated[float, types.float32]
Flag: TypeAlias = Annotated[bool, types.boolean]
Floats1: TypeAlias = Annotated[Any, types.float32[::1]]
Floats2: TypeAlias = Annotated[Any, types.float32[:, ::1]]
Floats3: TypeAlias = Annotated[Any, types.float32[:, :, ::1]]
Doubles1: TypeAlias = Annotated[Any, types.float64[::1]]
Ints1: TypeAlias = Annotated[Any, types.int32[::1]]
Ints2: TypeAlias = Annotated[Any, types.int32[:, ::1]]
Ints3: TypeAlias = Annotated[Any, types.int32[:, :, ::1]]
Longs1: TypeAlias = Annotated[Any, types.int64[::1]]
Longs2: TypeAlias = Annotated[Any, types.int64[:, ::1]]
GivenBytes2: TypeAlias = Annotated[Any, types.Array(types.uint8, 2, "C", readonly=True)]
GivenFloats2: TypeAlias = Annotated[Any, types.Array(types.float32, 2, "C", readonly=True)]
Vec: TypeAlias = Any  # a ``vectors.Vector``, which exists only in compiled code

# Compiled code allocates nothing and raises nothing, so it needs no reference counts or checks.
OPTIONS = {"error_model": "numpy", "_nrt": False}

inline: Callable[[Callable[..., Any]], Any] = njit(  # type: ignore[call-overload]
    forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS
)

log = logging.getLogger("gpuboltz")


def parameter_types(function: Callable[..., Any]) -> list[Any]:
    hints = get_type_hints(function, include_extras=True)
    return [hint.__metadata__[0] for name, hint in hints.items() if name != "return"]


def compiled(function: Any, compiler: Any, parameters: list[Any], variant: str = "", **options: Any) -> Any:
    """``function`` through Numba's ``njit`` or ``cfunc``, cached wherever Numba finds a writable folder.

    Numba notices changes only in the function's own file, and processes that add different entries to
    one cache file can mix them up. So each variant, version of this package and CPU has its own name.
    """
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}{variant}_{_fingerprint()}"
    signature = types.none(*parameters)
    try:
        return compiler(signature, cache=True, **OPTIONS, **options)(named)
    except (RuntimeError, OSError) as reason:
        log.debug("%s", reason)
        _report_no_cache()
        return compiler(signature, **OPTIONS, **options)(named)


@cache
def _fingerprint() -> str:
    sources = sorted(path.read_bytes() for path in files(__package__).iterdir() if path.name.endswith(".py"))
    return hashlib.sha256(repr((CPU, sources)).encode()).hexdigest()[:12]


@cache
def _report_no_cache() -> None:
    log.info("Compiled code cannot be saved: set NUMBA_CACHE_DIR to a writable folder to start faster")
