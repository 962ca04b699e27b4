"""Runs the scripts in slurm/ on a real Slurm of two nodes, and disturbs them.

    python scripts/slurm_check.py            # every case
    python scripts/slurm_check.py preempt    # or timeout, cancel, ranks

It needs root, and installs Slurm with apt if it is missing. The cluster lives in network, process and
mount namespaces of its own, with only loopback and a tmpfs, so none of it outlives this script.
Its GPUs exist only in Slurm's books, and the jobs train on NumPy.
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import gpuboltz

SHIPPED = Path(__file__).resolve().parents[1] / "slurm"
HOME = Path("/run/cluster")
PACKAGES = {"slurmctld": "slurmctld", "slurmd": "slurmd", "sbatch": "slurm-client", "munged": "munge"}
PACKAGES |= {"ip": "iproute2"}
NODES, GPUS = ("node1", "node2"), 8
TRAINING = ["--data", "rows.npy", "--hidden", "8", "--k", "10", "--epochs", "100", "--backend", "numpy"]
RUNS = {"one-gpu": ["."], "sweep": ["lr-0.03", "lr-0.1", "lr-0.3"], "nodes": ["."]}
SLURM_CONF = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=cred_expire=6
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmdPidFile={home}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
MailProg=/bin/true
NodeName=DEFAULT CPUs=32 RealMemory=64000 Gres=gpu:{gpus}
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port=7001
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port=7002
PartitionName=batch Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def call(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_for(what, condition, pause=0.3):
    deadline = time.monotonic() + 150
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waiting for {what}")
        time.sleep(pause)


def install():
    missing = [package for program, package in PACKAGES.items() if not shutil.which(program)]
    if missing:
        os.environ["DEBIAN_FRONTEND"] = "noninteractive"
        call("apt-get", "update")
        call("apt-get", "install", "--yes", "--no-install-recommends", *missing)


def start_cluster():
    for folder in ("/run", "/dev/shm"):
        call("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for folder in (HOME, Path("/run/munge")):
        folder.mkdir()
    os.chdir(HOME)
    call("ip", "link", "set", "lo", "up")
    call("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # glibc resolves no IPv4 with 127.0.0.1 alone
    host = socket.gethostname().partition(".")[0]
    Path("slurm.conf").write_text(SLURM_CONF.format(host=host, home=HOME, gpus=GPUS))
    Path("cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would need systemd, even unused
    Path("gres.conf").write_text(f"Name=gpu File={HOME}/card[1-{GPUS}]\n")
    for card in range(1, GPUS + 1):
        Path(f"card{card}").symlink_to(os.devnull)
    os.environ.update(SLURM_CONF=str(HOME / "slurm.conf"), TMPDIR=str(HOME))
    # Many more processes than CPUs: waiting ranks must sleep, not spin.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MPIR_CVAR_ENABLE_HEAVY_YIELD="1")
    call("mungekey", "--create", "--keyfile=munge.key")
    call("munged", f"--key-file={HOME}/munge.key", f"--log-file={HOME}/munge.log", f"--seed-file={HOME}/seed")
    call("slurmctld", "-L", HOME / "slurmctld.log")
    for node in NODES:
        call("slurmd", "-N", node, "-L", HOME / f"{node}.log")
    wait_for("the nodes", lambda: call("sinfo", "-hp", "batch", "-o", "%T").split() == ["idle"])
    np.save("rows.npy", np.random.default_rng(0).random((600, 20)) < 0.3)


@dataclass
class Run:
    """One run folder, and the job or array task that trains it."""

    job: str
    folder: Path

    def fact(self, name):
        return call("squeue", "--noheader", "--states=all", "--jobs", self.job, "--Format", name).strip()

    def ranks(self):
        """Every process in this namespace is ours."""
        return [
            process
            for process in psutil.process_iter(["name", "cmdline"])
            if process.info["name"] == "gpuboltz" and str(self.folder) in (process.info["cmdline"] or [])
        ]

    def send(self, number):
        for rank in self.ranks():
            with suppress(psutil.NoSuchProcess):
                rank.send_signal(number)

    def is_under_way(self):
        metrics = self.folder / "metrics.jsonl"
        return metrics.exists() and metrics.stat().st_size > 0

    def was_warned(self):
        """Whether USR2 is waiting for its frozen ranks."""
        statuses = (Path(f"/proc/{rank.pid}/status").read_text() for rank in self.ranks())
        return all(
            int(text.split("ShdPnd:")[1].split()[0], 16) >> (signal.SIGUSR2 - 1) & 1 for text in statuses
        )

    def log(self):
        return Path(f"slurm-{self.job}.out").read_text()


def submit(case, scripts=RUNS):
    runs = []
    for script in scripts:
        folder = Path(case, script)
        arguments = [folder] if script == "sweep" else ["--out", folder]
        job = call("sbatch", "--parsable", SHIPPED / f"{script}.sbatch", *arguments, *TRAINING).strip()
        for index, name in enumerate(RUNS[script]):
            runs.append(Run(f"{job}_{index}" if script == "sweep" else job, folder / name))
    return runs


def freeze(runs):
    """Halts each run in mid-training, so that it waits for Slurm at no cost."""
    running = list(runs)

    def all_frozen():
        for run in [run for run in running if run.is_under_way()]:
            run.send(signal.SIGSTOP)
            running.remove(run)
        return not running

    wait_for("training to begin", all_frozen, pause=0.02)
    return runs


def wait_for_the_end():
    wait_for("the queue to empty", lambda: not call("squeue", "--noheader"))


def check_resumed(runs, stopped, signal_name):
    wait_for_the_end()
    if not Path("undisturbed").exists():
        submit("undisturbed")
        wait_for_the_end()
    for run in runs:
        log, restarts = run.log(), int(run in stopped)
        assert (run.fact("State"), run.fact("RestartCnt")) == ("COMPLETED", str(restarts)), run
        assert log.count(f"stopped by {signal_name}") == log.count("resuming") == restarts, run
        assert log.replace("\n", "").isprintable(), run
        result, truth = map(gpuboltz.load, (run.folder, Path("undisturbed", *run.folder.parts[1:])))
        assert all(map(np.array_equal, result.parameters, truth.parameters)), run
        print(f"{run.folder}: {result.provenance['ranks']} ranks, {restarts} restarts, identical weights")


def preempt():
    """A job of higher priority takes both nodes. Slurm wakes the frozen ranks as it sends TERM."""
    runs = freeze(submit("preempt"))
    call("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    check_resumed(runs, runs, "SIGTERM")


def timeout():
    """The limit comes within the scripts' margin, for all but the first two tasks of the array."""
    runs = freeze(submit("timeout"))
    late = [run for run in runs if not run.job.endswith(("_0", "_1"))]
    for run in late:
        call("scontrol", "update", f"JobId={run.job}", "TimeLimit=2")
    wait_for("the warning", lambda: all(run.was_warned() for run in late))
    for run in late:
        call("scontrol", "update", f"JobId={run.job}", "TimeLimit=60")  # for the next attempt
        run.send(signal.SIGCONT)
    wait_for("the requeue", lambda: all(run.fact("RestartCnt") == "1" for run in late))
    for run in runs:
        run.send(signal.SIGCONT)
    check_resumed(runs, late, "SIGUSR2")


def cancel():
    """A cancelled job saves, and stays cancelled."""
    runs = freeze(submit("cancel"))
    call("scancel", *(run.job for run in runs))
    wait_for_the_end()
    for run in runs:
        assert (run.fact("State"), run.fact("RestartCnt")) == ("CANCELLED", "0"), run
        assert "and saved to" in run.log(), run
        print(f"{run.folder}: saved and cancelled")


def ranks():
    """A killed rank ends the job, and ranks that cannot find each other are refused."""
    (run,) = freeze(submit("ranks", ["nodes"]))
    run.ranks()[-1].kill()
    run.send(signal.SIGCONT)
    wait_for_the_end()
    assert run.fact("State") == "FAILED" and "saw another rank die" in run.log() and not run.ranks(), run
    command = ["srun", "--ntasks=2", "gpuboltz", "train", *TRAINING, "--out", "apart"]
    apart = subprocess.run(command, capture_output=True, text=True)
    assert apart.returncode == 1 and "--mpi=pmi2" in apart.stderr and not Path("apart").exists(), apart
    print("a killed rank ended the job, and separate worlds were refused")


CASES = {case.__name__: case for case in (preempt, timeout, cancel, ranks)}


def run_cases(names):
    try:
        start_cluster()
        for name in names:
            CASES[name]()
    except Exception:
        for log in sorted([*HOME.glob("*.log"), *HOME.glob("*.out")]):
            print(f"--- {log.name}", *log.read_text().splitlines()[-15:], sep="\n")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", nargs="?", choices=CASES)
    case = parser.parse_args().case
    if os.geteuid():
        sys.exit("starting Slurm needs root")
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"
    if os.environ.pop("INSIDE_CLUSTER", None):
        return run_cases([case] if case else CASES)
    install()
    # However this process ends, the kernel kills unshare, its child, and then the whole namespace.
    apart = [
        "setpriv",
        "--pdeathsig=KILL",
        "unshare",
        "--net",
        "--ipc",
        "--pid",
        "--mount-proc",
        "--kill-child",
    ]
    reaper = ["bash", "-c", 'INSIDE_CLUSTER=1 "$@"; exit', "bash"]  # as process 1, it collects the orphans
    sys.exit(subprocess.run([*apart, *reaper, sys.executable, "-u", *sys.argv]).returncode)


if __name__ == "__main__":
    main()
