"""The model file, as we write it and as others may."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import gpuboltz
from gpuboltz import GpuboltzError
from tests import truth
from tests.truth import MODELS

FILES = Path(__file__).parent / "files"


def minimal(path, text=str):
    with h5py.File(path, "w") as file:
        file.attrs.update(format=text("gpuboltz"), format_version=1)
        for i, bias in enumerate(MODELS["rbm"].biases):
            file.create_group(f"layers/{i}").attrs["units"] = text("bernoulli")
            file[f"layers/{i}/bias"] = bias
        file["weights/0"] = MODELS["rbm"].weights[0]
    return path


@pytest.mark.parametrize("model", [*MODELS.values(), truth.random_model((3, *[2] * 11), "spin")])
def test_a_model_comes_back_whole(tmp_path, model):
    gpuboltz.save(model, tmp_path / "new" / "model.h5")
    back = gpuboltz.load(tmp_path / "new")
    assert back.units.name == model.units.name and np.array_equal(back.base.bias, model.base.bias)
    assert all(np.array_equal(a, b) for a, b in zip(back.parameters, model.parameters, strict=True))
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model.h5"]


@pytest.mark.parametrize("text", [str, np.bytes_])
def test_the_documented_minimum_is_a_complete_model(tmp_path, text):
    result = gpuboltz.evaluate(minimal(tmp_path / "m.h5", text), np.eye(5), backend="numpy")
    assert result.log_z == pytest.approx(truth.log_sum(MODELS["rbm"]), abs=1e-4)
    assert result.independent_fitted_to == "these rows"


def replaced(name, value):
    def change(file):
        del file[name]
        if isinstance(value, tuple):
            file.create_dataset(name, value, "f4", chunks=(1, 1))
        elif value is not None:
            file[name] = value

    return change


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.attrs.update(format_version=2), "version is 2"),
        (lambda file: file.attrs.pop("format"), "no format"),
        (lambda file: file["layers/0"].attrs.update(units="relu"), "unknown type 'relu'"),
        (lambda file: file.attrs.update(provenance="{"), "cannot read"),
        (replaced("layers/1/bias", None), "bias"),
        (replaced("weights/0", np.zeros((3, 5))), r"shape \(3, 5\)"),
        (replaced("weights/0", np.full((5, 3), np.nan)), "NaN"),
        (replaced("weights/0", (10**7, 10**7)), "more memory"),
    ],
)
def test_a_damaged_model_names_its_fault(tmp_path, damage, cause):
    with h5py.File(minimal(tmp_path / "m.h5"), "r+") as file:
        damage(file)
    with pytest.raises(GpuboltzError, match=cause):
        gpuboltz.load(tmp_path / "m.h5")


@pytest.mark.parametrize(("kept", "cause"), [(0, "not an HDF5 file"), (3000, "truncated")])
def test_a_cut_file_is_refused(tmp_path, kept, cause):
    path = minimal(tmp_path / "m.h5")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(GpuboltzError, match=cause):
        gpuboltz.load(path)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: gpuboltz.train(np.eye(5), init=model, backend="numpy"),
        lambda model: gpuboltz.transform(model, np.eye(5)),
        lambda model: gpuboltz.save(model, "m.h5"),
        gpuboltz.sample,
        gpuboltz.write_samples,
        gpuboltz.evaluate,
        gpuboltz.export_model,
    ],
)
@pytest.mark.parametrize("thing", [np.eye(5), 3])
def test_what_is_no_model_is_refused(tmp_path, monkeypatch, use, thing):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GpuboltzError, match=f"a file or a run folder, not {type(thing).__name__}$"):
        use(thing)
    assert not any(tmp_path.iterdir())


def test_a_model_past_the_job_s_memory_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuboltz.allowance._memory_limits", lambda root: [1])
    with pytest.raises(GpuboltzError, match="more memory"):
        gpuboltz.load(minimal(tmp_path / "m.h5"))


# tests/files holds a model and a checkpoint of each format version. They never change.
V1 = {"hidden": (3, 2), "k": 1, "optimiser": "adam", "epochs": 10, "pretrain_epochs": 2, "batch_size": 8}
V1 |= {"lr": 0.05, "weight_decay": 0.01, "holdout": 0.1, "backend": "numpy"}


def test_a_version_1_model_opens_whole():
    model = gpuboltz.load(FILES / "v1-model.h5")
    assert (model.widths, model.units.sizes, model.schema["columns"]) == ((9, 3, 2), (3, 3, 3), list("xyz"))
    assert model.base is not None and model.provenance["settings"]["optimiser"] == "adam"
    assert truth.log_sum(model) == pytest.approx(3.391837, abs=1e-5)


def test_a_version_1_checkpoint_resumes(tmp_path, caplog):
    caplog.set_level("INFO", "gpuboltz")
    shutil.copy(FILES / "v1-checkpoint.h5", tmp_path / "checkpoint.h5")
    resumed = gpuboltz.train(FILES / "v1-rows.csv", out=tmp_path, **V1)
    assert "resuming" in caplog.text
    for found, stored in zip(
        resumed.parameters, gpuboltz.load(FILES / "v1-model.h5").parameters, strict=True
    ):
        np.testing.assert_allclose(found, stored, atol=1e-3)
