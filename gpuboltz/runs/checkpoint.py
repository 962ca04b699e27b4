"""A checkpoint: a model file that also holds all that resuming needs."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from gpuboltz.model import Model
from gpuboltz.runs.store import file_image, read_arrays, read_model, reading, write_arrays, write_model
from gpuboltz.training.progress import Progress
from gpuboltz.training.update import Learning

MEMORY = ("offsets", "velocity", "power", "chains")


@dataclass(frozen=True)
class Checkpoint:
    model: Model  # as other commands see the file
    progress: Progress
    identity: dict[str, Any]
    overwrote: bool  # the command that wrote it had --overwrite
    finished: bool

    def image(self) -> memoryview:
        return file_image(self._fill)

    def _fill(self, file: h5py.File) -> None:
        progress = self.progress
        write_model(file, self.model)
        group = file.create_group("checkpoint")
        group.attrs.update(step=progress.step, seconds=progress.seconds, swaps=json.dumps(progress.swaps))
        group.attrs.update(overwrote=self.overwrote, finished=self.finished)
        group.attrs.update(identity=json.dumps(self.identity), history=json.dumps(progress.history))
        write_model(group.create_group("learning"), progress.learning.model)
        for name in MEMORY:
            write_arrays(group, name, getattr(progress.learning, name))
        write_arrays(group, "means", progress.means)
        rbms = group.create_group("rbms")
        for i, rbm in enumerate(progress.rbms):
            write_model(rbms.create_group(str(i)), rbm)
        if progress.best:
            write_model(group.create_group("best"), progress.best)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        with reading(path) as file:
            group = file["checkpoint"]
            progress = Progress(
                Learning(
                    read_model(group["learning"]), **{name: read_arrays(group, name) for name in MEMORY}
                ),
                step=int(group.attrs["step"]),
                rbms=[read_model(group[f"rbms/{i}"]) for i in range(len(group["rbms"]))],
                means=read_arrays(group, "means"),
                best=read_model(group["best"]) if "best" in group else None,
                history=json.loads(group.attrs["history"]),
                seconds=float(group.attrs["seconds"]),
                swaps=json.loads(group.attrs["swaps"]),
            )
            flags = (bool(group.attrs[name]) for name in ("overwrote", "finished"))
            return cls(read_model(file), progress, json.loads(group.attrs["identity"]), *flags)
