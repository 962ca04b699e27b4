"""Mean field that passes on only the changes between passes, which soon are mostly zeros."""

from __future__ import annotations

import numpy as np

from gpuboltz.backends.jit import layers
from gpuboltz.backends.jit.machine import JitMachine
from gpuboltz.backends.jit.product import product
from gpuboltz.backends.jit.short_product import NARROWEST, VALUE_BITS, short_product
from gpuboltz.backends.jit.tape import ALWAYS
from gpuboltz.backends.jit.workspace import NO_COLUMNS, Workspace, by_rows, checked
from gpuboltz.backends.protocol import States

# Neighbours see a mean to so many bits, and finer changes do not disturb them. Each pass after the first
# gains at least a bit, so the count follows the passes asked for, from VALUE_BITS up to this.
MOST_BITS = 17


def relax(space: Workspace, machine: JitMachine, states: States, passes: int) -> None:
    model, rows, top = machine.model, len(states[0]), len(states) - 1
    hidden = range(1, top + 1)
    bits = min(max(passes - 1, VALUE_BITS), MOST_BITS)
    step, short = 2.0**-bits, bits == VALUE_BITS and machine.can_flip()
    inputs, seen = (
        {i: space.array(f"{name} {i}", (rows, model.widths[i])) for i in hidden} for name in ("input", "seen")
    )
    moved = space.array("moved", (2 * passes + 1, top + 2))  # in each turn, whether each layer did
    for zeros in (moved, *seen.values()):
        layers.copy(*by_rows(space, zeros), NO_COLUMNS, 1, zeros)

    def send(values: np.ndarray, source: int, target: int, add: bool, when: np.ndarray = ALWAYS) -> None:
        if source and short and model.widths[target] >= NARROWEST:
            short_product(space, values, machine.rounded, source, target, inputs[target], add, when)
        else:
            weights = model.weights[source] if source < target else model.weights[target].T
            product(space, values, weights, inputs[target], add, when)

    def settle(i: int, gain: float, turn: int, when: np.ndarray = ALWAYS) -> tuple[np.ndarray, np.ndarray]:
        """The changes that the neighbours should hear of, and a condition that there are any."""
        out, news = checked(states[i], *inputs[i].shape), space.array("news", inputs[i].shape)
        bias, mark = model.layers[i].bias, moved[turn, i : i + 1]
        layers.settle(*by_rows(space, out), inputs[i], gain, bias, out, seen[i], news, step, mark, when=when)
        return news, mark

    for i in hidden:
        send(seen[i - 1] if i > 1 else states[0], i - 1, i, add=False)
        settle(i, 2 if i < top else 1, 0)
        if passes and i > 1:
            send(seen[i], i, i - 1, add=True)
    for turn in range(1, 2 * passes + 1):
        for i in hidden[turn % 2 :: 2]:
            if turn == 1 and i == top:  # it has heard nothing since the upward pass
                continue
            news, mark = settle(i, 1, turn, moved[turn - 1, i - 1 : i + 2] if turn > 2 else ALWAYS)
            for listener in (i - 1, i + 1):
                if listener in hidden and turn < 2 * passes:
                    send(news, i, listener, add=True, when=mark)
