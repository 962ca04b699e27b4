"""Elementary functions and random numbers, a vector at a time."""

from __future__ import annotations

import math
from typing import Annotated, Any, TypeAlias

from numba import float32, int32, types, uint32, uint64

from gpuboltz.backends.jit.compiler import Vec, inline
from gpuboltz.backends.jit.dial import SEED_HIGH, SEED_LOW, STEP, dial_of
from gpuboltz.backends.jit.vectors import LANES, convert, fma, full, lane_numbers, sqrt, view, where
from gpuboltz.backends.protocol import Noise

LOG2_E = math.log2(math.e)
LARGEST_EXPONENT = 80.0  # in bits: far past what a draw resolves, and far from slow subnormal numbers
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's lowest bits
SQRT_HALF_BITS = 0x3F3504F3
FACTORS = 512  # numbers of up to 2 whose product a float64 holds

Key: TypeAlias = Annotated[tuple[Any, int, int], types.Tuple((types.int64[::1], types.int64, types.int64))]
Generator: TypeAlias = tuple[Vec, Vec, Vec, Vec]


@inline
def exp2(x: Vec) -> Vec:
    """2^x within a relative 2e-7, for |x| up to LARGEST_EXPONENT, where it levels off. NaN stays NaN."""
    x = where(x > LARGEST_EXPONENT, LARGEST_EXPONENT, x)
    x = where(x < -LARGEST_EXPONENT, -LARGEST_EXPONENT, x)
    rounded = x + (ROUNDER + 127)  # 127 is the bias of a float32's exponent
    r = x - (rounded - (ROUNDER + 127))
    series = fma(fma(r, 0.00132647273, 0.00967151305), r, 0.0555073375)  # minimax on [-1/2, 1/2]
    series = fma(fma(fma(series, r, 0.240222421), r, 0.693146978), r, 1)
    return series * view(view(rounded, int32) << 23, float32)


@inline
def sigmoid(x: Vec) -> Vec:
    return 1 / (1 + exp2(x * -LOG2_E))


@inline
def is_on(u: Vec, against: Vec) -> Vec:
    """u < 1 / (1 + 2^against), without a division."""
    return fma(u, exp2(against), u) < 1


@inline
def log(x: Vec) -> Vec:
    """For x > 0: write x = m 2^e with m near 1, and sum the series of 2 atanh((m - 1) / (m + 1))."""
    exponent = (view(x, int32) - SQRT_HALF_BITS) >> 23
    m = view(view(x, int32) - (exponent << 23), float32)
    s = (m - 1) / (m + 1)
    square = s * s
    series = fma(fma(fma(square, 2 / 7, 2 / 5), square, 2 / 3), square, 2)
    return fma(convert(exponent, float32), 1 / LOG2_E, s * series)


@inline
def normal(u: Vec, v: Vec) -> Vec:
    """A standard normal number from two uniform ones, by the Box-Muller transform."""
    angle, series = (v - 0.5) * math.pi, full(1, float32, LANES)
    for n in range(10, 0, -2):  # the sine's Taylor series
        series = fma(angle * angle * (-1 / (n * (n + 1))), series, 1)
    return sqrt(-2 * log(u)) * angle * series


def key_of(noise: Noise) -> Key:
    return dial_of(noise.clock), int(noise.stream), int(noise.first_chain)


@inline
def generator(key: Key, row: int, later: int, draw: int) -> Generator:
    """A xoshiro128++ state per lane for one row's chain, ``later`` steps after the key's.

    It is Philox4x32-10 of (draw and lane, chain, step, stream) under the seed, so no two states are related.
    """
    dial, stream, first_chain = key
    low, high, step = dial[SEED_LOW], dial[SEED_HIGH], dial[STEP]
    a = convert(lane_numbers(), uint64) + LANES * draw
    b, c = full(first_chain + row, uint64, LANES), full(step + later, uint64, LANES)
    d = full(stream, uint64, LANES)
    for _ in range(10):
        first, second = (a & 0xFFFFFFFF) * 0xD2511F53, (c & 0xFFFFFFFF) * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ low, second, (first >> 32) ^ d ^ high, first
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    return convert(a, uint32), convert(b, uint32), convert(c, uint32), convert(d, uint32)


@inline
def uniform(state: Generator) -> tuple[Vec, Generator]:
    """Odd multiples of 2^-24 between 0 and 1, and the next state."""
    a, b, c, d = state
    total = a + d
    word = ((total << 7) | (total >> 25)) + a
    c, d = c ^ a, d ^ b
    state = a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21)
    return view((word >> 9) | 0x3F800000, float32) - (1 - 2.0**-24), state
