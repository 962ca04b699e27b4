"""The commands, as a user meets them."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import gpuboltz
from gpuboltz.backends.reference import NumpyBackend
from gpuboltz.cli import main
from tests import truth
from tests.test_training import BITS


def run(command, status=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        np.save("bits.npy", BITS)
        yield folder, run("train --data bits.npy --valid bits.npy --hidden 3 --epochs 4 --backend numpy")


@pytest.fixture(autouse=True)
def in_folder(trained, monkeypatch):
    monkeypatch.chdir(trained[0])


def test_train_fills_a_run_folder(trained):
    folder, result = trained
    assert result.stdout == "run/model.h5\n" and "backend: numpy" in result.stderr
    records = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    assert [record["epoch"] for record in records] == [1, 2, 3, 4]
    assert all(
        record["train_pseudo_likelihood"] < 0 > record["valid_pseudo_likelihood"] for record in records
    )
    for picture in ("filters.png", "curve.png", "samples/epoch-00004.png"):
        assert np.ptp(np.asarray(Image.open(folder / "run" / picture))) > 0
    with h5py.File(folder / "run/model.h5") as file:
        assert set(file) == {"layers", "weights", "base"}
    assert gpuboltz.load(folder / "run/checkpoint.h5").widths == (5, 3)


def test_mnist_needs_no_data(tmp_path):
    run(f"train --hidden 12 --k 1 --epochs 1 --batch-size 500 --out {tmp_path}/deep/run")
    result = json.loads(run(f"evaluate {tmp_path}/deep/run --json").stdout)
    assert result["independent_log_likelihood"] == pytest.approx(-205.9, abs=0.5)
    assert (result["rows"], result["binarisation"]) == (10_000, "draw")
    assert result["log_likelihood"] > result["independent_log_likelihood"]


def test_evaluate_prints_the_exact_score_and_draws_a_report():
    result = json.loads(run("evaluate --data bits.npy --json --report out/report.png").stdout)
    assert result["log_z"] == pytest.approx(truth.log_sum(gpuboltz.load("run")), abs=1e-4)
    assert Image.open("out/report.png").width > 500
    text = run("evaluate --data bits.npy --method ais --temperatures 50").stdout
    assert all(word in text for word in ("(estimate)", "AIS", "RAISE", "independent units", "effective"))


def test_one_file_can_hold_the_training_and_the_held_out_rows(tmp_path):
    np.savez("both.npz", train_data=BITS, val_data=BITS[:50], test_data=BITS[:20])
    result = run(f"train --data both.npz --valid both.npz --epochs 1 --backend numpy --out {tmp_path}")
    assert "256 rows" in result.stderr and "50 rows" in result.stderr


def test_a_model_of_other_images_is_not_scored_on_mnist_unasked():
    model = gpuboltz.train(np.eye(784)[:8], hidden=2, epochs=1, backend="numpy")
    with pytest.raises(gpuboltz.GpuboltzError, match="give its rows as --data"):
        gpuboltz.evaluate(model)
    assert gpuboltz.evaluate(model, "mnist", backend="numpy").rows == 10_000


def test_a_column_that_the_init_model_needs_cannot_be_dropped(tmp_path):
    np.savetxt(table := tmp_path / "named.csv", BITS, "%d", ",", header="a,b,c,d,e", comments="")
    run(f"train --data {table} --epochs 1 --backend numpy --out {tmp_path}/first")
    result = run(f"train --data {table} --init {tmp_path}/first --drop c --out {tmp_path}/second", status=1)
    assert "needs the column 'c'" in result.stderr


def test_sample_and_the_api_agree():
    run("sample -n 7 --steps 9 --seed 3 --out out/drawn.npy")
    assert np.array_equal(np.load("out/drawn.npy"), gpuboltz.sample("run", 7, steps=9, seed=3))
    assert "samples.png" in run("sample --steps 5").stdout


def test_chains_start_from_rows_as_often_as_their_weights_say():
    # Each hidden unit copies its visible one so firmly that a chain stays where it starts.
    frozen = gpuboltz.Model.from_arrays([60 * np.eye(3)], [np.full(3, -30), np.full(3, -30)])
    counted, reading = np.column_stack([[0, 9, 1], np.eye(3)]), gpuboltz.Reading(weights="1")
    drawn = gpuboltz.sample(frozen, 100, start=counted, reading=reading, steps=1, seed=0, backend="numpy")
    assert drawn.sum(axis=0).tolist() == [0, 90, 10]


def test_a_picture_shows_probabilities_unless_asked_for_draws():
    def colours(option):
        run(f"sample --steps 5 --seed 0 --out p.png {option}")
        return len(Image.open("p.png").convert("RGB").getcolors())

    assert colours("--no-probabilities") <= 3 < colours("")


def test_transform_and_filters_of_a_deep_model():
    model = truth.MODELS["dbm"]
    gpuboltz.save(model, "dbm.h5")
    run("transform dbm.h5 --data bits.npy --layer 2 --out f.npy")
    assert np.array_equal(np.load("f.npy"), gpuboltz.transform(model, BITS, 2))
    run("filters dbm.h5 --layer 2 --out f.npy")
    np.testing.assert_allclose(np.load("f.npy").T, model.weights[0] @ model.weights[1], rtol=1e-6)
    run("filters dbm.h5 --layer 3")
    assert "lower bound" in run("evaluate dbm.h5 --data bits.npy").stdout


def test_doctor_catches_a_broken_sampler(monkeypatch):
    assert "numpy  works" in run("doctor").stdout
    monkeypatch.setattr(NumpyBackend, "gibbs", lambda *args, **options: None)
    assert "FAILED" in run("doctor --backend numpy", status=1).stdout


def test_cuda_without_a_card_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "Error" in run("sample --backend cuda", status=1).stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train --data nan.npy --out x", "NaN"),
        ("train --data wide.npy --units spin --out x", "spin"),
        ("train --data empty.npy --out x", "empty"),
        ("train --data missing.npy --out x", "missing.npy"),
        ("train --data bits.npy --hidden 9999999999999 --out x", "memory"),
        ("train --data bits.npy --hidden 4 --epochs 4 --valid bits.npy", "--hidden was 3, not 4"),
        ("train --data bits.npy --image-shape 5 --out x", "like 28x28"),
        ("evaluate --data wide.npy", "5"),
        ("evaluate", "give its rows as --data"),
        ("sample bits.npy", "not an HDF5 file"),
        ("sample nowhere", "no model at nowhere"),
        ("sample --out samples.jpg", "extension"),
        ("sample --given bits.npy --out bits.npy", "would be lost"),
        ("sample --out bits.npy", "the training file's name"),
        ("train --data bits.npy --init run --units spin --out x", "leave out --units"),
        ("filters --layer 2", "--layer must be"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(trained, command, cause):
    np.save("nan.npy", np.where(np.eye(4), np.nan, 0))
    np.save("wide.npy", np.arange(70).reshape(10, 7) % 4 / 3)
    open("empty.npy", "w").close()
    before = {path: path.read_bytes() for path in trained[0].rglob("*") if path.is_file()}
    result = run(command, status=1)
    (error,) = (line for line in result.stderr.splitlines() if line.startswith("Error: "))
    assert cause in error and result.stderr.endswith(error + "\n")
    assert before == {path: path.read_bytes() for path in trained[0].rglob("*") if path.is_file()}


def test_an_input_named_with_a_tilde_is_not_replaced(trained, monkeypatch):
    monkeypatch.setenv("HOME", str(trained[0]))
    np.save("mine.npy", BITS)
    for command in ("transform --data=~/mine.npy", "sample --steps 1 --start=~/mine.npy"):
        assert "would be lost" in run(f"{command} --out mine.npy --backend numpy", status=1).stderr
    assert np.array_equal(np.load("mine.npy"), BITS)


def test_a_name_that_only_starts_with_a_tilde_is_a_file():
    np.save("~rows.npy", BITS)
    gpuboltz.save("run", "~model.h5")
    run("sample ~model.h5 --steps 1 --start ~rows.npy --out out/tilde.npy --backend numpy")
    assert np.load("out/tilde.npy").shape == (64, 5)


def test_help_loads_no_heavy_library():
    code = "import sys, gpuboltz.cli; print({'numpy', 'h5py', 'tqdm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
