"""A layer's parameters between its base, at beta = 0, and its own, at 1."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

from numba import float32, types

from gpuboltz.backends.jit.compiler import Vec, inline
from gpuboltz.backends.jit.memory import load_clipped
from gpuboltz.backends.jit.vectors import LANES, fma

OWN, BASE, PRECISIONS, BETAS = range(4)

_VECTOR = types.float32[::1]
# The two biases; a Gaussian layer's precisions, in rows; each chain's beta. The last two may be empty.
Tempered: TypeAlias = Annotated[
    tuple[Any, ...], types.Tuple((_VECTOR, _VECTOR, types.float32[:, ::1], _VECTOR))
]


@inline
def blend(own: Vec, base: Vec, beta: Vec) -> Vec:
    return fma(own, beta, base * (float32(1) - beta))


@inline
def beta_of(layer: Tempered, row: int) -> Any:
    return layer[BETAS][row] if len(layer[BETAS]) else float32(1)


@inline
def field_of(layer: Tempered, unit: int, inputs: Vec, beta: float) -> Vec:
    own, base = load_clipped(layer[OWN], unit, LANES), load_clipped(layer[BASE], unit, LANES)
    return blend(inputs + own, base, beta)


@inline
def precision_of(layer: Tempered, unit: int, beta: float) -> Vec:
    """A model without a base has only the OWN row: it keeps its learned precision at every beta."""
    rows = layer[PRECISIONS]
    own, base = load_clipped(rows, (OWN, unit), LANES), load_clipped(rows, (len(rows) - 1, unit), LANES)
    return blend(own, base, beta)
