"""Restricted and Deep Boltzmann Machines. docs/python.md is the guide to these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuboltz.errors import Diverged, GpuboltzError, Unfinished

if TYPE_CHECKING:
    from gpuboltz.api import (
        Evaluation,
        Model,
        Reading,
        evaluate,
        export_model,
        filters,
        free_energy,
        import_model,
        load,
        sample,
        save,
        train,
        transform,
        write_samples,
    )

__version__ = "0.1.0"
__all__ = [
    "Diverged",
    "Evaluation",
    "GpuboltzError",
    "Model",
    "Reading",
    "Unfinished",
    "evaluate",
    "export_model",
    "filters",
    "free_energy",
    "import_model",
    "load",
    "sample",
    "save",
    "train",
    "transform",
    "write_samples",
]


def __getattr__(name: str) -> Any:
    # On first use, so that `gpuboltz --help` does not wait for NumPy and HDF5.
    if name not in __all__:
        raise AttributeError(f"module 'gpuboltz' has no attribute {name!r}")
    return getattr(import_module("gpuboltz.api"), name)
