"""A model on the card."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboltz.backends.cuda.device import Device
from gpuboltz.backends.cuda.memory import HalfMatrix, pitch_for
from gpuboltz.backends.protocol import Machine
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Model
from gpuboltz.units import Categorical, Gaussian

LARGEST_HALF = float(np.finfo(np.float16).max)


def rounded_rows(values: np.ndarray, what: str) -> np.ndarray:
    """float16 (rows, pitch)."""
    padded = np.zeros((len(values), pitch_for(values.shape[1])), np.float16)
    try:
        with np.errstate(over="raise", under="ignore"):
            padded[:, : values.shape[1]] = values
    except FloatingPointError:
        raise GpuboltzError(
            f"{what} beyond {LARGEST_HALF:,.0f} do not fit the GPU's 16-bit numbers: use --backend numpy"
        ) from None
    return padded


@dataclass(eq=False)
class CudaMachine(Machine):
    rounded: list[HalfMatrix]  # the weights that the tensor cores read
    residuals: list[HalfMatrix]  # the float32 weights less those
    layers: list[dict[str, Any]]  # each ``Layer`` of kernels/arguments.cuh, without its state

    def layer(self, index: int, state: HalfMatrix, rows: int) -> dict[str, Any]:
        """Kernels trust their shapes, so a wrong one has to stop here."""
        if state.shape != (rows, self.model.widths[index]):
            raise ValueError(
                f"layer {index} needs {rows} x {self.model.widths[index]} states, not {state.shape}"
            )
        return {**self.layers[index], "state": state}


def load(device: Device, model: Model) -> CudaMachine:
    parameters = [device.upload(np.asarray(p, np.float32)) for p in model.parameters]
    rounded, residuals = [], []
    for weights in model.weights:
        halves = rounded_rows(weights, "weights")
        with np.errstate(invalid="ignore"):  # a diverged model still loads
            lost = rounded_rows(weights - halves[:, : weights.shape[1]], "weights")
        rounded.append(HalfMatrix(device.upload(halves), *weights.shape))
        residuals.append(HalfMatrix(device.upload(lost), *weights.shape))
    biases = parameters[len(model.weights) :]
    layers = [
        {"bias": biases[i], "kind": layer.units.name.upper(), "index": i, "gain": 1.0}
        for i, layer in enumerate(model.layers)
    ]
    visible, base, units = layers[0], model.base, model.units
    visible["base_bias"] = device.upload(base.bias) if base else None
    if isinstance(units, Gaussian):
        visible["precision"] = visible["base_precision"] = parameters[-1]
        if base and isinstance(base.units, Gaussian):
            visible["base_precision"] = device.upload(np.asarray(base.units.precision, np.float32))
    if isinstance(units, Categorical):
        visible["site_starts"] = device.upload(np.cumsum((0, *units.sizes), dtype=np.int32))
        visible["sites"] = len(units.sizes)
    return CudaMachine(model, parameters, rounded, residuals, layers)
