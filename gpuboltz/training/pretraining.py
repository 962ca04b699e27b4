"""Where a model starts: small random weights, or a stack of RBMs trained one above the other."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from gpuboltz.model import Layer, Model
from gpuboltz.training.recipe import Recipe
from gpuboltz.training.update import Learning
from gpuboltz.units import Bernoulli, Spin

UPPER_SHARE = 0.3  # of an upper RBM's weights that the DBM starts with


def offsets_for(means: list[np.ndarray], recipe: Recipe, spins: bool) -> list[np.ndarray]:
    """The point that each layer is centred on."""
    offsets = [mean * recipe.centring for mean in means]
    if spins and not recipe.bias:  # the updates then keep the biases at zero in the spins' own coordinates
        offsets[0] = np.full_like(offsets[0], 0.5)
    return offsets


def untrained(
    base: Layer, mean: np.ndarray, hidden: tuple[int, ...], recipe: Recipe, spins: bool, seed: int
) -> Learning:
    """A model over a visible layer with these base rates and this mean."""
    rng, bias = np.random.default_rng(seed), recipe.init_bias if recipe.bias else 0.0
    visible = Layer(Spin(), base.bias / 2) if spins else base  # a user's numbers are meant for -1 and +1
    layers = [visible if bias is None else Layer(visible.units, np.full(base.width, bias))]
    layers += [Layer(Bernoulli(), np.full(width, bias or 0.0)) for width in hidden]
    shapes = itertools.pairwise((base.width, *hidden))
    weights = [recipe.init_spread * rng.standard_normal(shape, np.float32) for shape in shapes]
    means = [mean, *(Bernoulli().mean(layer.bias) for layer in layers[1:])]
    return Learning(replace(Model(layers, weights).binary(), base=base), offsets_for(means, recipe, spins))


def compose(rbms: list[Model], means: list[np.ndarray], bias: bool) -> Model:
    """The DBM that a stack of RBMs stands for. ``means`` holds each layer's mean over the data.

    The first RBM already explains the correlations of its hidden layer, so the whole of the next would
    count them twice. Each upper RBM therefore joins with a share of its weights, and the biases on both
    sides make up the difference at the mean, so that every unit keeps its average field.
    """
    weights, biases = [rbms[0].weights[0]], rbms[0].biases
    for i, rbm in enumerate(rbms[1:], start=1):
        full = rbm.weights[0]
        weights.append(UPPER_SHARE * full)
        biases[i] = biases[i] - bias * UPPER_SHARE * full @ means[i + 1]
        biases.append(rbm.biases[1] + bias * (1 - UPPER_SHARE) * means[i] @ full)
    layers = [Layer(rbms[0].units, biases[0]), *(Layer(Bernoulli(), b) for b in biases[1:])]
    return replace(rbms[0], layers=layers, weights=weights)
