"""Mean field that passes on only the changes between passes, which soon are mostly zeros."""

from __future__ import annotations

import numpy as np

from gpuboltz.backends.jit import layers
from gpuboltz.backends.jit.product import product
from gpuboltz.backends.jit.workspace import Workspace, by_rows, checked, threads_for
from gpuboltz.backends.protocol import Machine, States

# A mean this close to the value that its neighbours last saw does not disturb them. A pass gains at least
# a bit, so the bar follows the passes asked for: training's few are no finer than this anyway.
SETTLED_BITS = (10, 17)


def relax(space: Workspace, machine: Machine, states: States, passes: int) -> None:
    model, rows, top = machine.model, len(states[0]), len(states) - 1
    hidden = range(1, top + 1)
    settled = 2.0 ** -min(max(passes, SETTLED_BITS[0]), SETTLED_BITS[1])
    inputs, seen = (
        {i: space.array(f"{name} {i}", (rows, model.widths[i])) for i in hidden} for name in ("input", "seen")
    )
    for i in hidden:
        seen[i].fill(0)
    disturbed = set(hidden)  # the layers whose means would change

    def send(values: np.ndarray, source: int, target: int, add: bool) -> None:
        weights = model.weights[source] if source < target else model.weights[target].T
        product(space, values, weights, inputs[target], add)
        disturbed.add(target)

    def settle(i: int, gain: float) -> np.ndarray | None:
        """The changes that the neighbours should hear of, if there are any."""
        out, news = checked(states[i], *inputs[i].shape), space.array("news", inputs[i].shape)
        tasks, size = by_rows(out, threads_for(space.threads, 4 * out.size))
        moved, bias = np.zeros(tasks, np.float32), model.layers[i].bias
        layers.settle(space.threads, tasks, size, inputs[i], gain, bias, out, seen[i], news, settled, moved)
        return news if moved.any() else None

    for i in hidden:
        send(seen[i - 1] if i > 1 else states[0], i - 1, i, add=False)
        if settle(i, 2 if i < top else 1) is not None and passes and i > 1:
            send(seen[i], i, i - 1, add=True)
    disturbed.remove(top)
    for left in reversed(range(passes)):
        for i in (*hidden[1::2], *hidden[::2]):
            if i not in disturbed:
                continue
            disturbed.remove(i)
            news = settle(i, 1)
            for listener in (i - 1, i + 1):
                if news is not None and listener in hidden and (left or i % 2 == 0):
                    send(news, i, listener, add=True)
