"""A run that is stopped, killed or refused loses nothing, and ends as an undisturbed one does."""

import hashlib
import itertools
import logging
import os
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuboltz
from gpuboltz import Diverged, GpuboltzError, Reading, Unfinished
from gpuboltz.atomic import replacing
from gpuboltz.data import batches, table
from gpuboltz.runs import keeper
from tests.jobs import ROWS, bits, contents, metrics, saved_step, train

RANDOM = np.random.default_rng(1)
DEEP = {"hidden": (5, 4), "pretrain_epochs": 1, "epochs": 2}
WEIGHTED = pd.DataFrame(ROWS).add_prefix("x").assign(count=RANDOM.integers(0, 5, len(ROWS)))
KINDS = {
    "pcd with momentum": {"momentum": 0.5, "final_momentum": 0.9, "momentum_epochs": 2},
    "cd with adam": {"method": "cd", "optimiser": "adam", "data": RANDOM.random(ROWS.shape)},
    "tempering": {"method": "pt", "rungs": 3, "report_every": 2, "chains": 7},
    "spins": {"data": 2.0 * ROWS - 1, "epochs": 2},
    "gaussian": {"data": RANDOM.normal(3, 2, ROWS.shape), "epochs": 2},
    "categorical": {"data": RANDOM.choice(list("ACGT"), (60, 5)), "epochs": 2},
    "row weights": {"data": WEIGHTED, "reading": Reading(weights="count"), "epochs": 2},
    "dbm": DEEP | {"hidden": (5, 4, 3)},
    "pretraining alone": DEEP | {"epochs": 0},
}


@pytest.fixture(autouse=True)
def quick_curve(monkeypatch):
    """Drawing it takes longer than these runs."""
    monkeypatch.setattr(keeper, "save_curve", lambda path, history: path.touch())


def in_shortest_jobs(out, **options):
    """Repeats the command until it finishes, and returns the number of jobs."""
    for jobs in range(1, 100):
        try:
            train(out, max_time=0, **options)
            return jobs
        except Unfinished:
            pass
    raise AssertionError("the run makes no progress")


def stopped(out, times=2, **options):
    for _ in range(times):
        with pytest.raises(Unfinished):
            train(out, max_time=0, **options)


def assert_same_run(folder, truth):
    assert bits(folder) == bits(truth)
    assert metrics(folder) == metrics(truth)
    assert contents(folder).keys() == contents(truth).keys()


@pytest.mark.parametrize("cpu", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_resuming_after_every_update_changes_no_bit(tmp_path, kind, cpu):
    options = KINDS[kind] | {"backend": cpu, "result": "last"}
    train(tmp_path / "whole", **options)
    jobs = in_shortest_jobs(tmp_path / "pieces", **options)
    updates = {record["stage"]: record["step"] for record in metrics(tmp_path / "whole")}
    assert jobs > sum(updates.values())
    assert_same_run(tmp_path / "pieces", tmp_path / "whole")


def test_resuming_is_exact_on_every_backend(tmp_path, backend):
    options = {"backend": backend, "epochs": 1, "holdout": 0, "momentum": 0.5, "preview_every": 0}
    in_shortest_jobs(tmp_path, **options)
    assert bits(tmp_path) == bits(train(**options | {"preview_every": None}))


def test_the_best_model_survives_a_restart(tmp_path):
    # The biases start at zero and move towards the rows, so their opposites only get less likely.
    options = {"valid": 1 - ROWS, "holdout": None, "init_bias": 0, "epochs": 4}
    in_shortest_jobs(tmp_path, **options)
    assert bits(tmp_path) == bits(train(**options)) != bits(train(result="last", **options))


def test_streamed_data_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "RESIDENT_BYTES", 0)
    for name, value in {
        "RESIDENT_BYTES": 0,
        "BLOCK_BYTES": 320,
        "RUNS_PER_BLOCK": 4,
        "FEWEST_STEPS": 1,
    }.items():
        monkeypatch.setattr(batches, name, value)
    np.save(tmp_path / "rows.npy", ROWS)
    options = {"data": tmp_path / "rows.npy", "batch_size": 10, "epochs": 2, "result": "last"}
    in_shortest_jobs(tmp_path / "run", **options)
    assert bits(tmp_path / "run") == bits(train(**options))


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("overwrite", [False, True])
def test_dying_before_any_write_loses_nothing(tmp_path, monkeypatch, overwrite):
    options = DEEP | {"batch_size": 30, "snapshots": 2, "checkpoint_every": 0, "overwrite": overwrite}
    train(tmp_path / "whole", **options)
    train(tmp_path / "other", snapshots=5)
    replace = os.replace
    for fatal in itertools.count():
        out, writes = tmp_path / str(fatal), itertools.count()
        if overwrite:
            shutil.copytree(tmp_path / "other", out)

        def dying(source, target, writes=writes, fatal=fatal):
            if next(writes) == fatal:
                raise Killed
            replace(source, target)

        monkeypatch.setattr(os, "replace", dying)
        try:
            train(out, **options)
            break
        except Killed:
            train(out, **options)
            assert_same_run(out, tmp_path / "whole")
    assert fatal > 20


def test_looking_after_a_run_changes_no_bit(tmp_path):
    options = {"result": "last", "epochs": 4}
    train(tmp_path / "watched", preview_every=1, snapshots=4, checkpoint_every=0, **options)
    train(tmp_path / "left alone", preview_every=0, **options)
    assert bits(tmp_path / "watched") == bits(tmp_path / "left alone") == bits(train(**options))
    assert len(list(tmp_path.glob("watched/samples/*.png"))) == 4
    snapshots = sorted(tmp_path.glob("watched/snapshots/*.h5"))
    assert [gpuboltz.load(path).provenance["step"] for path in snapshots] == [1, 2, 5, 12]
    assert bits(snapshots[-1]) == bits(tmp_path / "watched")


@given(st.integers(0, 10**9) | st.integers(0, 30), st.integers(0, 50))
def test_snapshots_are_as_many_as_asked_for(last, count):
    steps = keeper.log_spaced(last, count)
    assert len(steps) == min(last, count) and steps == sorted(set(steps))
    assert not steps or (steps[0] >= 1 and steps[-1] == last)


def test_a_finished_run_says_so_and_stays_as_it_is(tmp_path, caplog):
    model, before = train(tmp_path), contents(tmp_path)
    with caplog.at_level(logging.INFO, "gpuboltz"):
        assert bits(train(tmp_path, max_time=0)) == bits(model)
    assert "already finished" in caplog.text and contents(tmp_path) == before


@pytest.mark.parametrize(
    "change, named",
    [
        ({"lr": 0.1}, "--lr was 0.05, not 0.1"),
        ({"hidden": 6, "k": 3}, "--hidden was 5, not 6; --k was 2, not 3"),
        ({"batch_size": 10}, "--batch-size was 20, not 10"),
        ({"centring": False}, "--centring was on, not off"),
        ({"data": ROWS[::-1]}, "the data differs"),
        ({"data": ROWS[:50], "seed": 1}, "the data differs; --seed was 0, not 1"),
        ({"reading": Reading(image_shape=(4, 4))}, "the data is read with another image shape.*"),
    ],
)
def test_a_change_is_refused_by_name(tmp_path, change, named):
    stopped(tmp_path, 1)
    before = contents(tmp_path)
    with pytest.raises(GpuboltzError, match=f"another run: {named}; choose"):
        train(tmp_path, **change)
    assert contents(tmp_path) == before


def test_the_init_weights_are_hashed_once_for_all_checkpoints(tmp_path, monkeypatch):
    init, hashing = train(epochs=1), mock.Mock(wraps=hashlib)
    monkeypatch.setattr("gpuboltz.training.plan.hashlib", hashing)
    train(tmp_path, init=init, checkpoint_every=0)
    hashing.sha256.assert_called_once_with(b"".join(bits(init)))


def test_a_finished_model_seeds_a_new_run(tmp_path):
    first = train(tmp_path / "first")
    unmoved = train(init=tmp_path / "first", lr=0, hidden=None)
    assert bits(unmoved) == bits(first)
    stopped(tmp_path / "second", init=tmp_path / "first")
    with pytest.raises(GpuboltzError, match="--init model differs"):
        train(tmp_path / "second", init=train(seed=1))
    assert bits(train(tmp_path / "second", init=first)) == bits(train(init=first)) != bits(first)


@pytest.mark.parametrize("cpu", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_a_run_begun_on_any_backend_continues_on_a_cpu(tmp_path, backend, cpu):
    options = {"optimiser": "adam", "holdout": 0, "preview_every": 0, "result": "last", "epochs": 2}
    stopped(tmp_path, backend=backend, **options)
    begun = gpuboltz.load(tmp_path)
    assert begun.provenance["backend"] == backend.name
    model = train(tmp_path, backend=cpu, snapshots=6, **options)
    assert bits(tmp_path / "snapshots/step-0000000002.h5") == bits(begun) != bits(model)
    assert model.provenance["backend"] == cpu and [record["step"] for record in metrics(tmp_path)] == [3, 6]


def test_a_diverging_run_keeps_its_last_good_checkpoint(tmp_path):
    options = {"lr": 3, "lr_schedule": "constant", "weight_decay": 1, "epochs": 30, "checkpoint_every": 0}
    with pytest.raises(Diverged, match="last good state"):
        train(tmp_path, **options)
    assert saved_step(tmp_path) > 3 and not (tmp_path / "model.h5").exists()
    assert 1 < np.abs(gpuboltz.load(tmp_path).weights[0]).max() < 1000


@pytest.mark.parametrize("hopeless", [{"lr": 1e30}, {"hidden": 10**12}, {"data": ROWS * np.nan}])
def test_overwrite_deletes_nothing_for_a_run_that_cannot_start(tmp_path, hopeless):
    train(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(GpuboltzError):
        train(tmp_path, overwrite=True, **hopeless)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("source", [{"init": ""}, {"init": "model.h5"}, {"data": "samples"}])
def test_overwrite_never_deletes_an_input(tmp_path, source):
    train(tmp_path, reading=Reading(image_shape=(4, 4)))
    before = contents(tmp_path)
    with pytest.raises(GpuboltzError, match="is an input"):
        train(tmp_path, overwrite=True, **{name: tmp_path / path for name, path in source.items()})
    assert contents(tmp_path) == before


def test_overwrite_replaces_the_run_and_spares_other_files(tmp_path):
    train(tmp_path / "run", snapshots=3, epochs=4)
    (tmp_path / "run/checkpoint.h5").write_text("damaged")
    (tmp_path / "run/samples/notes.txt").write_text("mine")
    train(tmp_path / "run", overwrite=True)
    (tmp_path / "run/samples/notes.txt").unlink()
    train(tmp_path / "fresh")
    assert_same_run(tmp_path / "run", tmp_path / "fresh")


def test_overwrite_starts_again_once_and_then_resumes(tmp_path):
    stopped(tmp_path, 3, holdout=0)
    stopped(tmp_path, 2, holdout=0, overwrite=True)
    assert saved_step(tmp_path) == 2


def test_a_folder_of_other_work_is_refused_but_one_of_job_files_is_not(tmp_path):
    (tmp_path / "logs").mkdir()
    for name in ("logs/slurm-1.out", "run.toml", "model.h5"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(GpuboltzError, match="other work, such as model.h5"):
        train(tmp_path)
    assert (tmp_path / "model.h5").read_text() == "mine"
    (tmp_path / "model.h5").rename(tmp_path / ".partial-0123abcd-checkpoint.h5")
    train(tmp_path)
    assert not list(tmp_path.glob(".partial*"))


def test_replacing_a_file_is_all_or_nothing_and_keeps_it_private(tmp_path):
    path = tmp_path / "genomes.csv"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(Killed), replacing(path) as temporary:
        temporary.write_text("half")
        raise Killed
    assert contents(tmp_path) == {path.name: b"old"}
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert contents(tmp_path) == {path.name: b"new"} and path.stat().st_mode & 0o777 == 0o600
