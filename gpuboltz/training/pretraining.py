"""Where a model starts: small random weights, or a stack of RBMs trained one above the other."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from gpuboltz.model import Layer, Model
from gpuboltz.training.recipe import Recipe
from gpuboltz.units import Bernoulli


def initial_model(base: Layer, hidden: tuple[int, ...], recipe: Recipe, rng: np.random.Generator) -> Model:
    widths = (base.width, *hidden)
    bias = recipe.init_bias if recipe.bias else 0.0
    layers = [base if bias is None else Layer(base.units, np.full(base.width, bias))]
    layers += [Layer(Bernoulli(), np.full(width, bias or 0.0)) for width in hidden]
    weights = [
        recipe.init_spread * rng.standard_normal(shape, np.float32) for shape in itertools.pairwise(widths)
    ]
    return Model(layers, weights, base)


def compose(rbms: list[Model], means: list[np.ndarray], bias: bool) -> Model:
    """The DBM that a stack of RBMs stands for. ``means`` holds each layer's mean over the data.

    Alone, an RBM explains all of a layer. In the DBM a middle layer has two neighbours, so each gives a
    share of its field. The shares act on centred inputs, which keeps every unit's mean field unchanged.
    """
    import os

    up, down = map(float, os.environ.get("SHARES", "1,0.5").split(","))
    weights = [rbm.weights[0] * (down if i else up) for i, rbm in enumerate(rbms)]
    layers = []
    for i in range(len(rbms) + 1):
        field = (
            rbms[i - 1].biases[1] + means[i - 1] @ rbms[i - 1].weights[0]
            if i
            else rbms[0].biases[0] + rbms[0].weights[0] @ means[1]
        )
        if i:
            field = field - means[i - 1] @ weights[i - 1]
        if i < len(rbms):
            field = field - weights[i] @ means[i + 1]
        layers.append(Layer(rbms[0].units if i == 0 else Bernoulli(), field * bias))
    return replace(rbms[0], layers=layers, weights=weights)
