"""Import and export. tests/rbms holds archives that the real rbms wrote, and the free energies it gave."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import gpuboltz
from gpuboltz import GpuboltzError, export_model, import_model
from gpuboltz.cli import main
from gpuboltz.data import Schema
from tests import truth

RBMS = Path(__file__).with_name("rbms")
MODELS = {**truth.MODELS, "spin": truth.random_model((4, 3, 2), "spin")}
W, B, C = truth.MODELS["rbm"].parameters
PLAIN = {"weights": W, "visible_bias": B, "hidden_bias": C}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def npz(**arrays):
    np.savez("source.npz", **arrays)
    return "source.npz"


def run(line):
    return CliRunner().invoke(main, line.split())


def assert_same(ours, theirs):
    assert (ours.units.name, ours.schema, ours.provenance) == (
        theirs.units.name,
        theirs.schema,
        theirs.provenance,
    )
    assert Schema.of(ours) == Schema.of(theirs)
    for pair in zip(ours.parameters, theirs.parameters, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
    for mine, its in zip(ours.base_layers(), theirs.base_layers(), strict=True):
        np.testing.assert_array_equal(mine.bias, its.bias)
        np.testing.assert_array_equal(getattr(mine.units, "precision", 0), getattr(its.units, "precision", 0))


@pytest.mark.parametrize("name", MODELS)
def test_export_and_import_keep_the_whole_model(name):
    model = replace(
        MODELS[name], schema=Schema.of(MODELS[name]).to_dict(), provenance={"by": "Zoë", "k": [1]}
    )
    gpuboltz.save(model, "first.h5")
    assert run("export first.h5").stdout == "model.npz\n"
    assert run("import model.npz").stdout == "model.h5\n"
    assert_same(gpuboltz.load("model.h5"), model)
    with np.load("model.npz", allow_pickle=False) as file:
        assert all(file[key].dtype != object for key in file)
        np.testing.assert_array_equal(file["weights"], model.weights[0])


@given(st.lists(st.integers(1, 3), min_size=2, max_size=13))
def test_any_stack_survives_the_round_trip(widths):
    model = replace(truth.random_model(widths), base=None)
    assert_same(import_model(export_model(model, overwrite=True)), model)


@pytest.mark.parametrize(
    "arrays",
    [
        PLAIN,
        {"W": W.T.astype(float), "v_bias": B, "h_bias": C, "loss": np.zeros(9)},
        {"vishid": W, "visbiases": B[None], "hidbiases": C[None]},
        {"components_": W.T, "intercept_visible_": B, "intercept_hidden_": C[:, None]},
    ],
)
def test_other_names_and_shapes_give_the_same_model(arrays):
    assert_same(import_model(npz(**arrays)), replace(truth.MODELS["rbm"], base=None))


def test_square_weights_go_by_their_name():
    biases = {"vbias": C, "hbias": C}
    np.testing.assert_array_equal(import_model(npz(weights=W[:3], **biases)).weights[0], W[:3])
    np.testing.assert_array_equal(import_model(npz(components_=W[:3], **biases)).weights[0], W[:3].T)
    with pytest.raises(GpuboltzError, match="either way round"):
        import_model(npz(W=W[:3], **biases))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"W": W, "b": B, "c": C}, "one array named visible_bias, and holds W, b, c"),
        ({**PLAIN, "w": W}, "one array named weights"),
        ({**PLAIN, "weights": W[:4]}, "shape"),
        ({**PLAIN, "weights": W * np.nan}, "NaN"),
        ({**PLAIN, "hidden_bias": np.full(3, 1e300)}, "infinite"),
        ({**PLAIN, "weights": W.astype(object)}, "allow_pickle"),
        ({**PLAIN, "weights": W.astype(str)}, "real numbers"),
        ({**PLAIN, "sigma": B}, "'sigma' seems to be part of the model"),
        ({**PLAIN, "W2": W}, "'W2' seems to be part of the model"),
        ({**PLAIN, "sizes": [2, 3]}, "'sizes' seems to be part of the model"),
        ({**PLAIN, "units": "relu"}, "unknown type 'relu'"),
        ({**PLAIN, "schema": '{"kind": "spin", "sites": 9}'}, "damaged"),
        ({**PLAIN, "schema": "[1"}, "delimiter"),
    ],
)
def test_a_doubtful_npz_gets_one_line_and_writes_nothing(arrays, cause):
    result = run(f"import {npz(**arrays)}")
    assert result.exit_code == 1 and cause in result.stderr and result.stderr.count("\n") == 1
    assert not Path("model.h5").exists()


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("kind", ["npz", "rbms"])
def test_a_truncated_file_is_refused(kind, kept):
    content = Path(npz(**PLAIN) if kind == "npz" else RBMS / "BBRBM-0.5.h5").read_bytes()
    Path("cut").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(GpuboltzError, match="cannot import cut"):
        import_model("cut")


@pytest.mark.parametrize("name", ["BBRBM-0.5", "PBRBM-0.5", "BBRBM-0.6", "PBRBM-0.6", "IIRBM-0.6"])
def test_free_energies_are_those_of_rbms(name):
    record, path = json.loads((RBMS / f"{name}.json").read_text()), RBMS / f"{name}.h5"
    for update, expected in record["free_energy"].items():
        model = import_model(path, update=int(update))
        shift = model.biases[1].sum() / 2 if name.startswith("II") else 0  # of writing hidden spins as bits
        found = gpuboltz.free_energy(model, np.array(record["rows"]), backend="numpy") + shift
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert len(record["free_energy"]) > 1
    assert_same(import_model(path), model)


@pytest.mark.parametrize("release", ["0.5", "0.6"])
def test_letters_keep_the_numbers_that_rbms_gave_them(release):
    """Also when the rows given lack some of the letters."""
    record = json.loads((RBMS / f"PBRBM-{release}.json").read_text())
    Path("few.fasta").write_text(">a\nACGT\n>b\nCCGT\n")
    model = import_model(RBMS / f"PBRBM-{release}.h5", data="few.fasta")
    found = gpuboltz.free_energy(model, RBMS / "dna.fasta", backend="numpy")
    np.testing.assert_allclose(found[:8], record["free_energy"]["60"], atol=1e-5)


@pytest.mark.parametrize("name", ["rbm", "spin", "gaussian", "potts"])
def test_data_adds_names_and_independent_units_with_its_moments(name):
    model, rng = replace(MODELS[name], base=None), np.random.default_rng(0)
    if name == "gaussian":
        states = rng.normal([3, -1], [0.5, 2], (4000, 2)).astype(np.float32)
    else:
        every, _ = truth.configurations(model.layers[0])
        states = every[(len(every) * rng.random(4000) ** 2).astype(int)]
    values = Schema.of(model).decode((states + 1) / 2 if name == "spin" else states)
    frame = pd.DataFrame(values).add_prefix("x")
    imported = import_model(export_model(model), data=frame)
    base = imported.base
    np.testing.assert_allclose(base.units.mean(base.bias[None])[0], states.mean(axis=0), atol=1e-3)
    if name == "gaussian":
        np.testing.assert_allclose(1 / base.units.precision, states.var(axis=0), rtol=1e-4)
    assert Schema.of(imported).columns == tuple(frame.columns)
    np.testing.assert_allclose(  # columns match by name, and mean what they did
        gpuboltz.free_energy(imported, frame.iloc[:20, ::-1], backend="numpy"),
        gpuboltz.free_energy(model, values[:20], backend="numpy"),
    )


def test_data_that_does_not_fit_is_refused():
    with pytest.raises(GpuboltzError, match="has 4 columns, but the model needs 5"):
        import_model(npz(**PLAIN), data=np.eye(4))
    with pytest.raises(GpuboltzError, match="number them 0 to 4"):
        import_model(RBMS / "PBRBM-0.5.h5", data=np.array([list("xyzx"), list("yzzx")]))


def test_other_archives_and_updates_are_refused():
    with pytest.raises(GpuboltzError, match="--update 7 was not saved; the nearest are 1, 60"):
        import_model(RBMS / "BBRBM-0.6.h5", update=7)
    with h5py.File(shutil.copy(RBMS / "BBRBM-0.6.h5", "gaussian.h5"), "r+") as file:
        file["model_type"][()] = "BGRBM"
    with pytest.raises(GpuboltzError, match="holds a BGRBM; only"):
        import_model("gaussian.h5")
    gpuboltz.save(MODELS["rbm"], "ours.h5")
    with pytest.raises(GpuboltzError, match="a gpuboltz model already"):
        import_model("ours.h5")


def test_no_file_is_replaced_unasked_and_never_the_source():
    for line, out in [(f"import {npz(**PLAIN)}", Path("model.h5")), ("export model.h5", Path("model.npz"))]:
        out.write_text("precious")
        assert "--overwrite" in run(line).stderr and out.read_text() == "precious"
        assert run(f"{line} --overwrite").exit_code == 0 and out.read_bytes() != b"precious"
    shutil.copy(RBMS / "BBRBM-0.5.h5", "model.h5")
    assert "would be lost" in run("import model.h5 --overwrite").stderr
    assert Path("model.h5").read_bytes() == (RBMS / "BBRBM-0.5.h5").read_bytes()
