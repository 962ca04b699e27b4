"""The launches of one update: moments, then a kernel per weight matrix, then biases."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from gpuboltz.backends.cuda import source
from gpuboltz.backends.cuda.device import Device, Launch
from gpuboltz.backends.cuda.machine import CudaMachine
from gpuboltz.backends.cuda.memory import Buffer, ceil_div
from gpuboltz.backends.cuda.queue import clock_job, launch_of
from gpuboltz.backends.cuda.variants import BIASES, MOMENTS, Tile, Variant
from gpuboltz.backends.protocol import ADAM_EPSILON, ADAM_POWER_DECAY, Clock, Optimiser, Rule, States
from gpuboltz.units import PRECISION_RANGE, Gaussian


def rule_job(rule: Rule, schedule: Buffer, clock: Clock, rows: int, chains: int) -> dict[str, Any]:
    given = {name: value for name, value in vars(rule).items() if name != "adam"}
    return {
        **given,
        "clock": clock_job(clock),
        "schedule": schedule,
        "surplus": rows / rule.batch_size - chains / rule.chains,
        "power_rate": 1 - ADAM_POWER_DECAY,
        "epsilon": ADAM_EPSILON,
        "least_precision": PRECISION_RANGE[0],
        "most_precision": PRECISION_RANGE[1],
    }


class Update:
    """``statistics`` holds each parameter's gradient, then each layer's positive mean. The weights'
    gradients are there only if ``split``, for the ranks to sum."""

    def __init__(
        self,
        device: Device,
        choose: Callable[[int, int, int], Tile],
        machine: CudaMachine,
        optimiser: Optimiser,
        phases: tuple[States, States],
        rule: dict[str, Any],
        split: bool,
    ) -> None:
        self.machine, self.rule = machine, rule
        widths, depth = machine.model.widths, len(machine.rounded)
        sizes = [p.size if split or n >= depth else 0 for n, p in enumerate(machine.parameters)] + [*widths]
        self.statistics = device.empty((sum(sizes),), np.float32)
        parts = [self.statistics.part(end - n, n) for end, n in zip(accumulate(sizes), sizes, strict=True)]
        self.parameters = [
            {
                "value": value,
                "velocity": optimiser.velocity[n] if optimiser.velocity else None,
                "power": optimiser.power[n] if optimiser.rule.adam else None,
                "gradient": parts[n],
            }
            for n, value in enumerate(machine.parameters)
        ]
        positive, negative = (
            [machine.layer(i, state, len(phase[0]))["state"] for i, state in enumerate(phase)]
            for phase in phases
        )
        self.layers = [
            {
                "positive": positive[i],
                "negative": negative[i],
                "bias": self.parameters[depth + i],
                "mean": parts[len(machine.parameters) + i],
                "offset": optimiser.offsets[i],
                "hidden": i > 0,
            }
            for i in range(depth + 1)
        ]
        if isinstance(machine.model.units, Gaussian):
            self.layers[0]["precision"] = self.parameters[-1]
        # By all ranks' rows: with different tiles they would round differently, and their biases would part.
        terms = optimiser.rule.batch_size + optimiser.rule.chains
        self.tiles = [choose(*weights.shape, terms) for weights in machine.rounded]
        for i, tile in enumerate(self.tiles):
            down, across = tile.grid(widths[i], widths[i + 1])
            for layer, side, slots in [(i, "from_above", across), (i + 1, "from_below", down)]:
                sums = device.empty((slots, widths[layer]), np.float32)
                self.layers[layer][side] = {"sums": sums, "slots": slots}

    def moments(self) -> list[Launch]:
        return self._over_layers(MOMENTS, MOMENTS.constants["COLUMNS"])

    def biases(self) -> list[Launch]:
        return self._over_layers(BIASES, BIASES.threads // 32 * 4)

    def _over_layers(self, variant: Variant, units_per_block: int) -> list[Launch]:
        _, most = source.array_type(source.members("Learners")["layers"])
        blocks = ceil_div(max(self.machine.model.widths), units_per_block)
        batches = [self.layers[first : first + most] for first in range(0, len(self.layers), most)]
        return [
            launch_of(variant, blocks, {"layers": batch, "rule": self.rule}, len(batch)) for batch in batches
        ]

    def weights(self, stage: str) -> list[Launch]:
        launches = []
        for i, (tile, rounded) in enumerate(zip(self.tiles, self.machine.rounded, strict=True)):
            job = {
                "lower": self.layers[i],
                "upper": self.layers[i + 1],
                "weights": self.parameters[i],
                "rounded": rounded,
                "residual": self.machine.residuals[i],
                "rule": self.rule,
                "stage": stage,
            }
            launches.append(launch_of(tile.update, tile.blocks(*rounded.shape), job))
        return launches
