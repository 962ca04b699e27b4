"""A trained model as users get it: in their coordinates, with a record of how it was made."""

from __future__ import annotations

import platform
import sys
from dataclasses import asdict, replace
from pathlib import Path

from gpuboltz import __version__
from gpuboltz.model import Model
from gpuboltz.training.loop import Training
from gpuboltz.units import Spin

LIBRARIES = ("numpy", "numba", "cupy", "mpi4py")  # recorded if they are in use


def trained_on(model: Model) -> str | None:
    """The name of the training file, or "mnist", if the model records it."""
    data = model.provenance.get("data")
    return data.get("name") if isinstance(data, dict) else None


def published(model: Model, training: Training) -> Model:
    """It holds no rows, no chains and no paths: people publish models of private data."""
    data, engine, recipe = training.plan.data, training.engine, training.plan.recipe
    if data.schema.units == Spin():
        model = model.as_spins()
        for bias in [] if recipe.bias else model.biases:
            bias[:] = 0  # the change of coordinates leaves rounding errors
    libraries = {name: sys.modules[name].__version__ for name in LIBRARIES if sys.modules.get(name)}
    provenance = {
        **model.provenance,
        "settings": {**asdict(recipe), "hidden": list(recipe.hidden)},
        "data": {"name": Path(data.name).name, "rows": len(data), "hash": data.digest},
        "backend": engine.backend.name,
        "device": engine.backend.device,
        "ranks": engine.ranks.size,
        "seconds": round(training.seconds, 1),
        "versions": {"gpuboltz": __version__, "python": platform.python_version(), **libraries},
    }
    return replace(model, schema=data.schema.to_dict(), provenance=provenance)
