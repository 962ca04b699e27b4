"""The HDF5 archives of the rbms package, versions 0.5 and 0.6. Each holds the model at several updates."""

from __future__ import annotations

import re
from pathlib import Path

import h5py
import numpy as np

from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Layer, Model
from gpuboltz.progress import log
from gpuboltz.units import Bernoulli, Categorical, Spin

# The order in which rbms numbers the letters of an alignment.
ALPHABETS = {"protein": "-ACDEFGHIKLMNPQRSTVWY", "rna": "-ACGU", "dna": "-ACGT"}


def read_rbms(path: Path, update: int | None) -> tuple[Model, list[str]]:
    """The model, and the alphabets that it may have been trained with."""
    with h5py.File(path, "r", locking=False) as file:
        if "layers" in file:
            raise GpuboltzError("it is a gpuboltz model already, which every command takes as it is")
        if "model_type" not in file:
            raise GpuboltzError("it has no model_type, so rbms 0.5 or 0.6 did not write it")
        kind = file["model_type"].asstr()[()]
        if kind not in ("BBRBM", "PBRBM", "IIRBM"):
            raise GpuboltzError(
                f"it holds a {kind}; only the RBMs with two-valued hidden units (BBRBM, PBRBM and IIRBM) "
                "have an exact counterpart here"
            )
        update = _chosen(file, update)
        saved = file[f"update_{update}/params"]
        model = _model(kind, *(saved[name][()] for name in ("weight_matrix", "vbias", "hbias")))
        named = file["dataset_args/alphabet"].asstr()[()] if "dataset_args/alphabet" in file else None
    log.info("taking the %s at update %d", kind, update)
    model.provenance = {"imported": {"from": "rbms", "model_type": kind, "update": update}}
    return model, list(ALPHABETS.values()) if named is None else [ALPHABETS.get(named, named)]


def _chosen(file: h5py.File, update: int | None) -> int:
    saved = sorted(int(match[1]) for name in file if (match := re.fullmatch(r"update_([0-9]+)", name)))
    if not saved:
        raise GpuboltzError("it holds no saved update")
    if update is not None and update not in saved:
        nearest = sorted(sorted(saved, key=lambda other: abs(other - update))[:5])
        raise GpuboltzError(
            f"--update {update} was not saved; the nearest are {', '.join(map(str, nearest))}"
        )
    return saved[-1] if update is None else update


def _model(kind: str, weights: np.ndarray, visible: np.ndarray, hidden: np.ndarray) -> Model:
    if kind == "PBRBM":
        sites, states, _ = weights.shape
        first = Layer(Categorical((states,) * sites), visible.ravel())
        return Model([first, Layer(Bernoulli(), hidden)], [weights.reshape(sites * states, -1)])
    if kind == "IIRBM":  # its hidden spins are 2h - 1, which moves every energy by the same constant
        first = Layer(Spin(), visible - weights.sum(axis=1, dtype=np.float64))
        return Model([first, Layer(Bernoulli(), 2 * hidden)], [2 * weights])
    return Model.from_arrays([weights], [visible, hidden])
