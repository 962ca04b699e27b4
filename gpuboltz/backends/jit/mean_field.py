"""Mean field that passes on only the changes between passes, which soon are mostly zeros."""

from __future__ import annotations

import numpy as np

from gpuboltz.backends.jit import layers
from gpuboltz.backends.jit.product import product
from gpuboltz.backends.jit.workspace import Workspace, by_rows, checked, threads_for
from gpuboltz.backends.protocol import Machine, States

# A mean this close to the value that its neighbours last saw does not disturb them. A pass gains about
# a bit, so the bar follows the passes asked for: training's few are no finer than this anyway.
SETTLED_BITS = (10, 17)


def relax(space: Workspace, machine: Machine, states: States, passes: int) -> None:
    model, rows, top = machine.model, len(states[0]), len(states) - 1
    hidden = range(1, top + 1)
    settled = 2.0 ** -np.clip(passes, *SETTLED_BITS)
    inputs, seen = (
        {i: space.array(f"{name} {i}", (rows, model.widths[i])) for i in hidden} for name in ("input", "seen")
    )
    for i in hidden:
        inputs[i].fill(0)
        seen[i].fill(0)

    def send(values: np.ndarray, source: int, target: int) -> None:
        weights = model.weights[source] if source < target else model.weights[target].T
        product(space, values, weights, inputs[target], add=True)

    def settle(i: int, gain: float, listeners: tuple[int, ...]) -> None:
        out, news = checked(states[i], *inputs[i].shape), space.array("news", inputs[i].shape)
        bias = model.layers[i].bias
        layers.settle(
            space.threads,
            *by_rows(out, threads_for(space.threads, 4 * out.size)),
            inputs[i],
            gain,
            bias,
            out,
            seen[i],
            news,
            settled,
        )
        for listener in listeners:
            if listener in hidden:
                send(news, i, listener)

    send(states[0], 0, 1)
    for i in hidden:  # the layer above has sent nothing yet
        settle(i, 2 if i < top else 1, (i - 1, i + 1) if passes else (i + 1,))
    for left in reversed(range(passes)):
        for i in (*hidden[1::2], *hidden[::2]):
            settle(i, 1, (i - 1, i + 1) if left or i % 2 == 0 else ())
