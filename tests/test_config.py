"""Jobs: settings from a file, what a model records, comparing runs, and the scheduler's allowance."""

import json
import os
import sys

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import gpuboltz
from gpuboltz import allowance
from gpuboltz.cli import main
from tests.jobs import ROWS, run, train


@pytest.fixture
def configured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)

    def invoke(text, *flags):
        common = 'data = "rows.npy"\nbackend = "numpy"\nepochs = 1\n'
        (tmp_path / "job.toml").write_text(common + text, "utf-8-sig", newline="\r\n")
        return CliRunner().invoke(main, ["train", *flags, "--config", "job.toml"])

    return invoke


def test_a_file_sets_options_and_flags_win(configured):
    text = """
        hidden = [5, 4]
        pretrain-epochs = 1
        batch_size = 30
        k = 7
        weight_decay = 1e-5
        lr = 1
        centring = false
        bias = false
        overwrite = false
        drop = [1, 2]
        out = "elsewhere"
    """
    result = configured(text, "--k", "2", "--bias")
    assert result.exit_code == 0, result.output
    model = gpuboltz.load("elsewhere")
    expected = {"batch_size": 30, "k": 2, "weight_decay": 1e-5, "lr": 1.0, "centring": False, "bias": True}
    assert model.widths == (14, 5, 4) and expected.items() <= model.provenance["settings"].items()
    assert "already finished" in configured(text, "--k", "2", "--bias").output


@pytest.mark.parametrize(
    "text, cause",
    [
        ("hiden = 5", "unknown key 'hiden'; did you mean hidden?"),
        ("[train]\nk = 5", "unknown key 'train'"),
        ('config = "other.toml"', "unknown key 'config'"),
        ("batch_size = 5\nbatch-size = 6", "sets batch_size twice"),
        ("[out]\nname = 'x'", "makes out a table"),
        ("k = ", "cannot read job.toml"),
        ("k = 2.5", "'--k'"),
        ("k = true", "'--k'"),
        ("k = 0", "--k must be"),
        ('method = "gibbs"', "'--method'"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(configured, text, cause):
    result = configured(text)
    assert result.exit_code in (1, 2) and cause in result.stderr.splitlines()[-1]
    assert not os.path.exists("run")


def test_a_model_records_how_it_was_made_and_no_path(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    np.savez(tmp_path / "rows.npz", ROWS)
    made = train(data=tmp_path / "rows.npy").provenance
    assert made["settings"]["lr"] == 0.05 and made["device"] and str(tmp_path) not in json.dumps(made)
    assert {"gpuboltz": gpuboltz.__version__, "numpy": np.__version__}.items() <= made["versions"].items()
    same, other = (train(data=data).provenance["data"]["hash"] for data in (tmp_path / "rows.npz", 1 - ROWS))
    assert made["data"]["hash"] == same != other


def test_info_compares_runs_in_one_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    score = train("slow", lr=0.01).provenance["kept"]["valid_log_likelihood"]
    with pytest.raises(gpuboltz.Unfinished):
        train("fast", lr=0.2, max_time=0)
    result = CliRunner().invoke(main, ["info", "slow", "missing", "fast"])
    header, slow, fast = result.stdout.splitlines()

    def column(name):
        return [line[header.index(name) :].split("  ")[0] for line in (slow, fast)]

    assert column("lr") == ["0.01", "0.2"] and "batch_size" not in header
    assert column("state") == ["finished", "unfinished (train, 1/9)"]
    assert column("held-out") == [str(round(score, 3)), "-"]
    assert result.exit_code == 1 and "no model at missing" in result.stderr


SRUN = {"SLURM_STEP_NUM_TASKS": 8, "SLURM_STEP_NUM_NODES": 2}


@pytest.mark.parametrize(
    "own, launcher, environment, threads",
    [
        (16, 16, {}, None),
        (4, 16, {}, None),  # the libraries heed an affinity by themselves
        (16, 16, {"SLURM_CPUS_ON_NODE": 1}, "1"),  # no -c
        (16, 16, {"SLURM_CPUS_ON_NODE": 8, "SLURM_CPUS_PER_TASK": 4, "SLURM_NTASKS": 2}, "4"),
        (16, 16, {"SLURM_CPUS_ON_NODE": 12, **SRUN}, "3"),
        (16, 16, {"SLURM_CPUS_ON_NODE": 8, "SLURM_CPUS_PER_TASK": 8, "MPI_LOCALNRANKS": 2}, "4"),
        (2, 2, {"MPI_LOCALNRANKS": 3}, "1"),
        (8, 16, {"OMPI_COMM_WORLD_LOCAL_SIZE": 2}, None),  # a socket each
        (8, 16, {"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, "4"),
    ],
)
def test_threads_follow_the_cpus_given(monkeypatch, own, launcher, environment, threads):
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in environment.items()})
    monkeypatch.setattr(allowance, "_cpus", lambda pid: launcher if pid else own)
    allowance.cap_threads()
    assert [os.environ.get(name) for name in allowance.THREAD_VARIABLES] == [threads, threads]
    os.environ["NUMBA_NUM_THREADS"] = "7"
    allowance.cap_threads()
    assert os.environ["NUMBA_NUM_THREADS"] == "7"


def test_the_command_caps_threads_before_the_libraries_load():
    program = """if True:
        import os, threadpoolctl
        for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
            os.environ.pop(name, None)
        from gpuboltz.cli import main
        main(["train", "--help"], standalone_mode=False)
        import numba
        blas = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        print({numba.config.NUMBA_NUM_THREADS, *blas})
    """
    assert run([sys.executable, "-c", program], {"SLURM_CPUS_PER_TASK": "1"})[1].endswith("{1}\n")


@pytest.mark.parametrize(
    "line, folder, file",
    [("0::/job/task", "", "memory.max"), ("4:memory:/job/task", "memory", "memory.limit_in_bytes")],
)
def test_the_memory_limit_of_the_job_counts(tmp_path, line, folder, file):
    job, used = tmp_path / "sys/fs/cgroup" / folder / "job", psutil.Process().memory_info().rss
    files = {
        tmp_path / "proc/self/cgroup": f"2:cpu:/\n{line}",
        job / "task" / file: "max",
        job / file: used + 10**8,
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert allowance.available_memory(tmp_path) == pytest.approx(10**8, rel=0.1)
