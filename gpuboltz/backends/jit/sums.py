"""Each unit's input, kept as an exact sum of rounded weights while a block of chains advances."""

from __future__ import annotations

from typing import NamedTuple

from numba import float32, int32, uint32

from gpuboltz.backends.jit.compiler import Floats2, Ints2, Longs2, Vec, inline
from gpuboltz.backends.jit.memory import accumulate, load, load_clipped, on_stack, prefetch, store
from gpuboltz.backends.jit.rounding import GROUP, HALF, START, WIDTH, ZERO, padded, panel_top, unpack
from gpuboltz.backends.jit.vectors import LANES, PANEL, bits, convert, fma, full, lowest_bit, rint

SOURCES_IN_CACHE = 1024  # rows of a panel that all chains read before any moves on
SUBSETS = 16 * GROUP // 4  # of each four units in a group
PAIR = 2 * LANES


class Block(NamedTuple):
    """The chains that advance together: each array has a row per chain. A word is LANES units."""

    sums: Ints2  # per unit, its input from one neighbour; then as many again, for the other
    flips: Ints2  # from each layer's start, the units that last flipped; the sign bit means "to 0"
    ends: Ints2  # per word, where the list of flips ends once that word is drawn
    state: Ints2  # per word, a bit per unit
    free: Ints2  # per word, the units that exist and are not clamped
    random: Ints2  # the generator's state


@inline
def neighbours(layout: Longs2, layer: int) -> range:
    return range(abs(layer - 1), min(layer + 2, len(layout)), 2)


@inline
def place(block: Block, layout: Longs2, source: int, target: int) -> int:
    """Where the target's sums from this source start. A layer with two neighbours has two lots."""
    return layout[target, START] + (block.flips.shape[1] if 0 < target < source else 0)


@inline
def inputs(block: Block, chain: int, unit: int, twice: bool) -> Vec:
    """From one neighbour, or from two."""
    sums = load(block.sums, (chain, unit), LANES)
    if twice:
        sums += load(block.sums, (chain, unit + block.flips.shape[1]), LANES)
    return convert(sums, float32)


@inline
def refresh(
    block: Block,
    chains: int,
    table: Ints2,
    layout: Longs2,
    source: int,
    target: int,
    first: bool,
    means: bool,
    four_fit: bool,
) -> None:
    """Bring the target's sums up to date with a neighbour, by the cheaper of two ways to the same result.

    Only the first keeps the input from ``means``. At the ``first`` call, the flips are those from zeros.
    """
    start, width, sums = layout[source, START], layout[source, WIDTH], place(block, layout, source, target)
    flips = 0
    for chain in range(chains):
        flips += block.ends[chain, (start + width - 1) // LANES] - start
    # Counting afresh costs what a quarter of the units flipping would, and its tables about 20 more chains.
    # It costs less where the tables stay packed.
    afresh = (7 if four_fit else 4) * flips > padded(width) * (chains + 20) and not means
    for chain in range(chains if afresh or first else 0):
        for unit in range(sums, sums + layout[target, WIDTH], PANEL):
            store(block.sums, (chain, unit), full(0, int32, PANEL))
    for column in range(0, layout[target, WIDTH], PANEL):
        panel, unit = table[panel_top(layout, source, target, column) :], sums + column
        words = min(layout[target, WIDTH] - column, HALF)  # of each row, those in use
        if afresh and four_fit:
            _add_states(block, chains, panel, start, width, unit, words, LANES)
        elif afresh:
            _add_states(block, chains, panel, start, width, unit, words, PAIR)
        elif words <= LANES:
            _add_flips(block, chains, panel, start, width, unit, LANES)
        else:
            _add_flips(block, chains, panel, start, width, unit, HALF)


@inline
def _add(sums: Ints2, chain: int, unit: int, low: Vec, high: Vec) -> None:
    accumulate(sums, (chain, unit), low)
    accumulate(sums, (chain, unit + HALF), high)


@inline
def _add_flips(
    block: Block, chains: int, panel: Ints2, start: int, width: int, unit: int, lanes: int
) -> None:
    """Add or subtract a row of the panel for each flip of the layer at ``start``."""
    for first in range(start, start + width, SOURCES_IN_CACHE):
        last_word = (min(first + SOURCES_IN_CACHE, start + width) - 1) // LANES
        for chain in range(chains):
            begin = block.ends[chain, first // LANES - 1] if first > start else start
            end = block.ends[chain, last_word]
            # Whole words are summed without unpacking. Less their high halves, that leaves the low.
            words = high = full(0, int32, lanes)
            negated = 0
            for n in range(begin, end):
                flip = block.flips[chain, uint32(n)]
                row = load(panel, (flip & 0x7FFFFFFF, 0), lanes) ^ (full(flip, int32, lanes) >> 31)
                words += row
                high += row >> 16
                negated += flip < 0
            low = words - (high << 16) - ZERO * (end - begin)
            _add(block.sums, chain, unit, low + negated, high + negated)  # inverted bits are -w - 1


@inline
def _add_states(
    block: Block, chains: int, panel: Ints2, start: int, width: int, unit: int, words: int, lanes: int
) -> None:
    """Add the rows of the units that are on, four units at a time, from a table of all their subsets.

    A subset is LANES packed words if its sums fit in them, and otherwise a PAIR of low and high halves.
    """
    subsets, packed = on_stack(int32, SUBSETS, lanes), lanes == LANES
    for first in range(0, width, GROUP):
        word = (start + first) // LANES
        for column in range(0, words, LANES):
            for four in range(GROUP // 4):
                store(subsets, (16 * four, 0), full(ZERO if packed else 0, int32, lanes))
                for bit in range(4):
                    row = first + 4 * four + bit
                    prefetch(panel, (row + GROUP, column))
                    line = load(panel, (row, column), LANES)
                    low, high = (line - ZERO, line) if packed else unpack(line)
                    for without in range(16 * four, 16 * four + (1 << bit)):
                        within = without + (1 << bit)
                        store(subsets, (within, 0), load(subsets, (without, 0), LANES) + low)
                        if not packed:
                            store(subsets, (within, LANES), load(subsets, (without, LANES), LANES) + high)
            for chain in range(chains):
                low = high = full(0, int32, LANES)
                for four in range(GROUP // 4):
                    on = block.state[chain, uint32(word) + four // 4] >> four % 4 * 4 & 15
                    line = load(subsets, (16 * four + on, 0), LANES)
                    low += line
                    high += line >> 16 if packed else load(subsets, (16 * four + on, LANES), LANES)
                if packed:
                    low -= (high << 16) + ZERO * GROUP // 4
                _add(block.sums, chain, unit + column, low, high)


@inline
def add_means(
    block: Block, chain: int, table: Ints2, layout: Longs2, source: int, target: int, x: Floats2, undo: bool
) -> None:
    """Add the input from the source's values ``x`` (1, width) that are neither 0 nor 1, or take away
    that of the units which have since been drawn."""
    width, start = layout[source, WIDTH], layout[source, START]
    for column in range(0, layout[target, WIDTH], PANEL):
        top = panel_top(layout, source, target, column)
        low = high = full(0, float32, HALF)
        for unit in range(0, width, LANES):
            values = load_clipped(x, (0, unit), LANES)
            means = bits(values != 0) & bits(values != 1)
            if undo:
                means &= block.free[chain, (start + unit) // LANES]
            while means:
                i = unit + lowest_bit(means)
                weights, mean = unpack(load(table, (top + i, 0), HALF)), -x[0, i] if undo else x[0, i]
                low = fma(mean, convert(weights[0], float32), low)
                high = fma(mean, convert(weights[1], float32), high)
                means &= means - 1
        unit = place(block, layout, source, target) + column
        _add(block.sums, chain, unit, convert(rint(low), int32), convert(rint(high), int32))
