"""Real processes, and what a cluster does to them."""

import os
import re
import resource
import signal
import sys
import textwrap

import pytest

import gpuboltz
from gpuboltz import GpuboltzError, Unfinished
from gpuboltz.runs import folder
from gpuboltz.runs.signals import SIGNALS
from gpuboltz.training import loop, update
from tests.jobs import (
    ENDLESS,
    GPUBOLTZ,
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


def stalling(module, name):
    """The command, but one function announces itself and never returns, whatever is raised in it."""
    program = f"""
        import contextlib, time, {module}, gpuboltz.cli

        def stall(*args, **options):
            while True:
                with contextlib.suppress(BaseException):
                    print("stalled", flush=True)
                    time.sleep(1000)

        {module}.{name} = stall
        gpuboltz.cli.main()
    """
    return [sys.executable, "-c", textwrap.dedent(program)]


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
def test_a_signal_saves_however_often_it_comes(tmp_path, number):
    out = tmp_path / "ru\x1b[31mn\r"
    with started([*GPUBOLTZ, *arguments(out, checkpoint_every=0.05, **ENDLESS)]) as job:
        wait_until(lambda: saved_step(out) > 1, job)  # by the timer: no report is due for ages
        wait_until(lambda: job.send_signal(number) or job.poll() is not None, job)
        status, output, log = ended(job)
    assert (status, output) == (75, "")
    assert saved_step(out) == int(re.search(f"stopped by {number.name} at update ([0-9]+)", log)[1])
    assert log.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "module, name, step",
    [
        pytest.param("gpuboltz.data", "load", -1, id="reading"),
        pytest.param("gpuboltz.training.update", "Learner.run", 0, id="first compile"),
        pytest.param("gpuboltz.training.loop", "judge", 3, id="judging"),
        pytest.param("gpuboltz.runs.keeper", "save_curve", 9, id="last picture"),
    ],
)
def test_a_signal_does_not_wait_for_slow_work(tmp_path, module, name, step):
    out = tmp_path / "run"
    with started([*stalling(module, name), *arguments(out)]) as job:
        assert job.stdout.readline() == b"stalled\n"
        job.terminate()
        status, _, log = ended(job)
    assert status == 75 and "stopped by SIGTERM" in log and saved_step(out) == step
    assert bits(train(out)) == bits(train())
    assert [record["step"] for record in metrics(out)] == [3, 6, 9]


@pytest.mark.parametrize("owner, name", [(update.Learner, "wait"), (loop, "judge")])
def test_python_raises_unfinished_and_gets_its_handlers_back(tmp_path, monkeypatch, owner, name):
    handlers = list(map(signal.getsignal, SIGNALS))
    with monkeypatch.context() as patch, pytest.raises(Unfinished, match="SIGINT"):
        patch.setattr(owner, name, lambda *_: signal.raise_signal(signal.SIGINT))
        train(tmp_path)
    assert list(map(signal.getsignal, SIGNALS)) == handlers
    assert bits(train(tmp_path)) == bits(train())


def test_a_run_saves_when_its_log_has_no_reader(tmp_path):
    out = tmp_path / "run"
    with started([*GPUBOLTZ, *arguments(out, checkpoint_every=0, **ENDLESS)]) as job:
        wait_until(lambda: saved_step(out) > 1, job)
        job.stderr.close()
        job.send_signal(signal.SIGINT)
        assert job.wait() == 75


def test_a_terminated_sampler_leaves_no_half_file(tmp_path):
    gpuboltz.save(train(), tmp_path / "model.h5")
    sample = ["sample", "model.h5", "--steps=1000000000", "--backend=numpy", "--out=samples.npy"]
    with started([*GPUBOLTZ, *sample], cwd=tmp_path) as job:
        while b"drawing" not in job.stderr.readline():
            assert job.poll() is None
        assert list(tmp_path.glob(".partial*"))
        job.terminate()
        assert job.wait() == 130 and os.listdir(tmp_path) == ["model.h5"]


def test_one_job_at_a_time_and_a_killed_one_blocks_nothing(tmp_path, monkeypatch):
    out = tmp_path / "run"
    monkeypatch.setattr(folder, "LOCK_PATIENCE", 0.1)
    with started([*stalling("gpuboltz.training.loop", "judge"), *arguments(out)]) as job:
        job.stdout.readline()
        before = contents(out)
        with pytest.raises(GpuboltzError, match="another job is writing"):
            train(out, overwrite=True)
        assert contents(out) == before
        job.kill()
        job.wait()
    assert bits(train(out)) == bits(train())


def test_a_full_disk_spares_the_last_checkpoint(tmp_path):
    out, options = tmp_path / "run", {"hidden": 500}
    assert run([*GPUBOLTZ, *arguments(out, max_time=0, **options)])[0] == 75
    room = (out / "checkpoint.h5").stat().st_size + 10_000  # too little for the best model beside it

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    status, _, log = run([*GPUBOLTZ, *arguments(out, **options)], preexec_fn=limit)
    assert status == 1 and log.splitlines()[-1] == f"Error: {out}/checkpoint.h5: File too large"
    assert saved_step(out) >= 3 and not list(out.glob(".partial*"))
    assert bits(train(out, **options)) == bits(train(**options))


@pytest.mark.slow
def test_a_signal_during_the_real_first_compile(tmp_path):
    out, cold = tmp_path / "run", {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    with started([*GPUBOLTZ, *arguments(out, backend="numba", **ENDLESS)], cold) as job:
        wait_until(lambda: any(tmp_path.glob("cache/**/*.nbi")), job)
        job.terminate()
        status, _, log = ended(job)
    assert status == 75 and "Traceback" not in log


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="mounting needs root on Linux")
def test_nothing_but_the_run_folder_need_be_writable(tmp_path):
    """A read-only mount binds root too, which file modes do not."""
    package = os.path.dirname(gpuboltz.__file__)
    (tmp_path / "home").mkdir()
    mounts = "; ".join(f'mount --bind -o ro "${name}" "${name}"' for name in ("HOME", "PACKAGE"))
    # The install has never been run, so it holds no compiled code.
    cold = 'find "$PACKAGE" -name __pycache__ -exec mount -t tmpfs -o ro none {} ";"'
    unset = "unset NUMBA_CACHE_DIR XDG_CACHE_HOME XDG_CONFIG_HOME MPLCONFIGDIR"
    confined = ["unshare", "--mount", "sh", "-ec", f'{mounts}; {cold}; {unset}; exec "$@"', "sh"]
    command = [*confined, *GPUBOLTZ, *arguments(tmp_path / "run", backend="numba")]
    status, _, log = run(command, {"HOME": str(tmp_path / "home"), "PACKAGE": package})
    assert status == 0 and (tmp_path / "run/curve.png").exists(), log
    assert bits(tmp_path / "run") == bits(train(backend="numba"))
