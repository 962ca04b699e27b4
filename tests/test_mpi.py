"""Real MPI ranks on the CPU, against one process."""

import json
import shutil
import signal
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
import psutil
import pytest

import gpuboltz
from gpuboltz.ranks import MpiRanks
from tests.jobs import (
    ENDLESS,
    GPUBOLTZ,
    ROWS,
    arguments,
    bits,
    contents,
    ended,
    metrics,
    run,
    saved_step,
    started,
    train,
    wait_until,
)

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
pytestmark = pytest.mark.skipif(MPIEXEC is None, reason="the mpich wheel is not installed")

RANDOM = np.random.default_rng(2)
TRAININGS = {
    "pcd": {"chains": 37, "momentum": 0.5, "sparsity_target": 0.1},
    "cd on grey levels": {"method": "cd", "data": RANDOM.random(ROWS.shape)},
    "tempering": {"method": "pt", "rungs": 3, "chains": 7},
    "gaussian": {"data": RANDOM.normal(size=ROWS.shape), "optimiser": "adam", "lr": 0.01},
    "categorical": {"data": RANDOM.choice(list("ACGT"), (60, 5))},
    "dbm": {"hidden": (5, 4), "pretrain_epochs": 1},
}


def on_ranks(count, *command):
    return [MPIEXEC, "-n", count, *command]


def assert_close(ours, truth):
    for mine, theirs in zip(ours.parameters, truth.parameters, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5)


def results(**where):
    """Every kind of shared work, as named arrays."""
    found = {}
    for name, options in TRAININGS.items():
        model = train(epochs=2, holdout=0, **options, **where)
        found[name] = np.concatenate([parameter.ravel() for parameter in model.parameters])
    rng = np.random.default_rng(3)
    model = gpuboltz.Model.from_arrays([rng.normal(size=(16, 18))], [np.zeros(16), np.zeros(18)])
    given = np.where(rng.random((5, 16)) < 0.5, ROWS[:5], np.nan)
    for name, options in {
        "many": {"n": 70},
        "one": {"n": 1},
        "pt": {"method": "pt"},
        "given": {"given": given},
    }.items():
        found[f"sample {name}"] = gpuboltz.sample(model, steps=20, seed=4, **options, **where)
    exact = gpuboltz.evaluate(model, ROWS, method="exact", **where)
    ais = gpuboltz.evaluate(model, ROWS, method="ais", chains=10, temperatures=30, raise_rows=2, **where)
    return found | {
        "evaluate": [exact.log_z, ais.ais_log_likelihood, ais.ais_stderr, ais.raise_log_likelihood]
    }


def save_results(folder, backend):
    ranks = MpiRanks()
    np.savez(Path(folder, f"{ranks.rank}.npz"), **results(ranks=ranks, backend=backend))


@pytest.mark.parametrize("count, cpu", [(3, "numpy"), pytest.param(2, "numba", marks=pytest.mark.slow)])
def test_ranks_compute_what_one_process_does(tmp_path, count, cpu):
    truth = results(backend=cpu)
    program = "import sys, tests.test_mpi; tests.test_mpi.save_results(*sys.argv[1:])"
    command = on_ranks(count, sys.executable, "-m", "mpi4py", "-c", program, tmp_path, cpu)
    status, _, log = run(command, cwd=Path(__file__).parents[1])
    assert status == 0, log
    for rank in range(count):
        with np.load(tmp_path / f"{rank}.npz") as found:
            for name, expected in truth.items():
                np.testing.assert_allclose(found[name], expected, atol=2e-5, err_msg=name)


def test_a_run_moves_between_numbers_of_ranks(tmp_path):
    out, options = tmp_path / "run", {"method": "pt", "rungs": 3, "chains": 7, "result": "last"}
    with pytest.raises(gpuboltz.Unfinished):
        train(out, max_time=0, **options)
    status, _, log = run(on_ranks(2, *GPUBOLTZ, *arguments(out, max_time=0, **options)))
    assert status == 75 and log.count("resuming") == log.count("stopped by --max-time") == 1
    assert (saved_step(out), gpuboltz.load(out).provenance["ranks"]) == (2, 2)
    assert_close(train(out, **options), train(tmp_path / "alone", **options))
    rates = [[record["swap_rates"] for record in metrics(folder)] for folder in (out, tmp_path / "alone")]
    assert rates[0] == rates[1]


@pytest.mark.slow
def test_the_commands_answer_once(tmp_path):
    out, samples = tmp_path / "run", tmp_path / "samples.npy"
    for _ in ("train", "already finished"):
        assert run(on_ranks(2, *GPUBOLTZ, *arguments(out)))[:2] == (0, f"{out}/model.h5\n")
    assert_close(gpuboltz.load(out), train())
    sample = ["sample", out, "--steps=9", "--seed=1", "--backend=numpy", "--out", samples]
    assert run(on_ranks(2, *GPUBOLTZ, *sample))[:2] == (0, f"{samples}\n")
    assert np.array_equal(np.load(samples), gpuboltz.sample(out, steps=9, seed=1, backend="numpy"))
    evaluate = ["evaluate", out, "--data", tmp_path / "rows.npy", "--backend=numpy", "--json"]
    score = json.loads(run(on_ranks(2, *GPUBOLTZ, *evaluate))[1])["log_likelihood"]
    assert score == pytest.approx(gpuboltz.evaluate(out, ROWS, backend="numpy").log_likelihood)


def ranks_of(job):
    return [process for process in psutil.Process(job.pid).children(recursive=True) if not process.children()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "target, number",
    [
        ("mpiexec", signal.SIGTERM),
        ("mpiexec", signal.SIGINT),
        ("mpiexec", signal.SIGUSR1),
        ("one rank", signal.SIGUSR2),
    ],
)
def test_a_signal_stops_all_ranks_together(tmp_path, target, number):
    out = tmp_path / "run"
    with started(on_ranks(2, *GPUBOLTZ, *arguments(out, checkpoint_every=0.05, **ENDLESS))) as job:
        wait_until(lambda: saved_step(out) > 1, job)
        (job if target == "mpiexec" else ranks_of(job)[-1]).send_signal(number)
        status, _, log = ended(job)
    assert status == 75 and log.count(f"stopped by {number.name} at update {saved_step(out)} ") == 1


def faulty(function, rank, fault):
    """The command, but on one rank a function does ``fault`` in place of its work."""
    program = f"""
        import os, signal, gpuboltz.api, gpuboltz.cli

        def fault(*args, **options):
            {fault}

        if os.environ["PMI_RANK"] == "{rank}":
            gpuboltz.{function} = fault
        gpuboltz.cli.main()
    """
    return [sys.executable, "-c", textwrap.dedent(program)]


@pytest.mark.parametrize(
    "function, rank, fault, expected",
    [
        ("training.loop.judge", 1, "1 / 0", 1),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("training.loop.judge", 1, "raise MemoryError", 1),
                ("training.loop.judge", 0, "raise OSError(28, 'No space left')", 1),
                ("training.loop.judge", 1, "signal.raise_signal(signal.SIGKILL)", 9),
                ("data.load", 1, "signal.raise_signal(signal.SIGTERM)", 75),
            ]
        ),
    ],
)
def test_one_rank_that_ends_takes_the_others_with_it(tmp_path, function, rank, fault, expected):
    out = tmp_path / "run"
    status, _, log = run(on_ranks(2, *faulty(function, rank, fault), *arguments(out)))
    assert status == expected, log
    assert_close(train(out), train())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options, cause",
    [({"batch_size": 1}, "at least the 2 ranks"), ({"method": "cd", "chains": 7}, "one chain per row")],
)
def test_work_that_cannot_be_split_is_refused_once(tmp_path, options, cause):
    out = tmp_path / "run"
    train(out)
    before = contents(out)
    status, _, log = run(on_ranks(2, *GPUBOLTZ, *arguments(out, overwrite=True, **options)))
    assert status == 1 and log.count(cause) == 1 and contents(out) == before


@pytest.mark.slow
def test_ranks_with_different_data_are_refused(tmp_path):
    np.save(tmp_path / "other.npy", ROWS[::-1])
    first, second = arguments(tmp_path / "run"), arguments(tmp_path / "run", data=tmp_path / "other.npy")
    status, _, log = run([*on_ranks(1, *GPUBOLTZ, *first), ":", "-n", 1, *GPUBOLTZ, *second])
    assert status == 1 and "the ranks read different data" in log


def test_separate_worlds_are_refused_but_a_lone_process_in_a_large_job_is_not(tmp_path):
    command = [*GPUBOLTZ, *arguments(tmp_path / "run")]
    status, _, log = run(command, {"SLURM_STEP_NUM_TASKS": "2"})
    assert status == 1 and "--mpi=pmi2" in log and not (tmp_path / "run").exists()
    assert run(command, {"SLURM_NTASKS": "2"})[0] == 0
    assert bits(tmp_path / "run") == bits(train())
