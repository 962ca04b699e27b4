"""Small helpers that several of the CUDA test files share."""

import numpy as np
import pytest

from gpuboltz.backends.cuda.operations import Pinned
from gpuboltz.backends.cuda.variants import RESIDENCES, SMALL, TILES, Residence, variants_for
from gpuboltz.backends.protocol import Clock, Noise, Stream
from tests import truth
from tests.cuda.double import H100

NOISE = Noise(Clock(seed=2**63 + 5, step=3), Stream.GIBBS, first_chain=11)
SHAPES = {shape.name: shape for shape in [*TILES, *RESIDENCES]}


def each(shapes):
    return pytest.mark.parametrize("shape", shapes, ids=lambda shape: shape.name)


def pinned(gpu, shape):
    if not shape.suits(gpu.card):
        pytest.skip(f"{gpu.card.name} cannot run {shape.name}")
    return Pinned(gpu, SMALL, shape) if isinstance(shape, Residence) else Pinned(gpu, shape)


def planted(right, wrong):
    """An ``edit`` for the double."""
    assert any(right in variant.source for variant in variants_for(H100)), "the kernels have changed"
    return lambda code: code.replace(right, wrong)


def dyadic_model(widths):
    """Its fields are exact in any order of summation, so all variants must draw the very same states."""
    model = truth.random_model(widths, spread=2 / np.sqrt(max(widths)))
    return model.with_parameters([np.round(256 * p) / 256 for p in model.parameters])


def coin_flips(widths, rows):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 2, (rows, width)).astype(np.float32) for width in widths]


def sampled(backend, model, rows, sweeps, **options):
    chains = [backend.matrix(x) for x in coin_flips(model.widths, rows)]
    backend.gibbs(backend.load(model), chains, sweeps, NOISE, **options)
    return np.hstack([backend.values(x) for x in chains])
