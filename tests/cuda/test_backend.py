"""The host side: graphs, the rule, self-checks, fallbacks, errors and NCCL, over the test double."""

import ctypes
import os
import subprocess
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from gpuboltz.backends import cuda, open_backend
from gpuboltz.backends.cuda import source, variants
from gpuboltz.backends.cuda.backend import CudaBackend
from gpuboltz.backends.cuda.device import Device, KernelFault
from gpuboltz.backends.cuda.queue import launch_of
from gpuboltz.backends.cuda.variants import LARGE, MEDIUM, SMALL, choose_residence, choose_tile
from gpuboltz.backends.protocol import Clock, Noise, Optimiser, Rule, Stream
from gpuboltz.errors import GpuboltzError
from tests import truth
from tests.cuda import emulated_backend
from tests.cuda.double import H100, Cupy
from tests.cuda.nvrtc import CARDS
from tests.cuda.problems import NOISE, coin_flips, dyadic_model, pinned, planted, sampled

RBM = dyadic_model((9, 5))


def opened(path="auto", **options):
    cupy = Cupy(**options)
    return CudaBackend(Device(cupy, 0), path), cupy


def learning(backend, positive, negative, rule, reduce=None):
    """A machine, and the body of its loop."""
    machine, schedule = backend.load(RBM), backend.upload(np.full((40, 2), 0.1, np.float32))
    optimiser = Optimiser(rule, [backend.upload(np.full(w, 0.3, np.float32)) for w in RBM.widths], [], [])
    phases = [[backend.matrix(x) for x in phase] for phase in (positive, negative)]
    return machine, lambda clock: backend.update(machine, optimiser, *phases, schedule, clock, reduce)


def test_loops_replay_one_graph_with_no_host_round_trip():
    cupy = Cupy()
    backend, states = pinned(Device(cupy, 0), SMALL), coin_flips(RBM.widths, 4)
    machine, update = learning(backend, states, states, Rule(4, 4))
    chains, out = backend.states(machine, 4), backend.upload(np.zeros(4))
    betas = backend.upload(np.linspace(0, 1, 31, dtype=np.float32))
    cupy.counts.clear()
    backend.repeat(update, 0, range(40))
    backend.anneal(machine, chains, betas, range(30), out, NOISE)
    assert cupy.counts == {"graph": 70}
    backend.download(out)
    assert (cupy.counts["update"], cupy.counts["synchronize"]) == (40, 1)


def test_a_loop_keeps_to_the_stride_of_its_steps():
    backend = emulated_backend()
    machine = backend.load(RBM)
    together, apart = (backend.states(machine, 30) for _ in range(2))
    backend.repeat(lambda c: backend.gibbs(machine, together, 1, Noise(c, Stream.GIBBS)), 1, range(9, 2, -3))
    for step in (9, 6, 3):
        backend.gibbs(machine, apart, 1, Noise(Clock(1, step), Stream.GIBBS))
    assert np.array_equal(backend.values(together[0]), backend.values(apart[0]))


def test_the_double_catches_a_graph_that_outlives_its_arrays():
    backend = pinned(Device(Cupy(), 0), SMALL)
    launches = backend._stack(machine := backend.load(RBM), backend.states(machine, 2)).half_sweep(1, "DRAW")
    backend.gpu.compile(SMALL.half_sweep)
    replay = backend.gpu.capture(launches)
    del launches
    with pytest.raises(AssertionError, match="outlived"):
        replay()


def test_two_ranks_sum_over_nccl_to_the_update_of_one(monkeypatch):
    """Each rank runs twice: to give its statistics, and then with the sum of both."""
    positive, negative, rule = (
        coin_flips(RBM.widths, 7),
        coin_flips(RBM.widths, 12),
        Rule(7, 12, offset_rate=0.5),
    )
    negative[0] = 1 - negative[0]
    given, results = {}, []

    def run(rank, rows, chains):
        cupy = Cupy()

        def all_reduce(send, receive, count, dtype, operation, stream):
            assert (send, dtype, operation) == (receive, "float32", "sum")
            values = np.ctypeslib.as_array((ctypes.c_float * count).from_address(send))

            def add():
                given.setdefault(rank, values.copy())
                values[:] = sum(given.values())

            cupy.streams[stream].enqueue(add)  # which refuses to be captured

        def communicator(size, identity, rank):
            assert (size, identity) == (2, b"leader's")
            return SimpleNamespace(allReduce=all_reduce)

        nccl = SimpleNamespace(available=True, NCCL_FLOAT32="float32", NCCL_SUM="sum")
        nccl.NcclCommunicator, nccl.get_unique_id = communicator, lambda: b"leader's"
        monkeypatch.setitem(sys.modules, "cupy.cuda.nccl", nccl)
        backend = pinned(Device(cupy, rank), SMALL)
        reduce = backend.nccl_sum(2, rank, lambda identity: identity or b"leader's")
        machine, update = learning(
            backend, [x[rows] for x in positive], [x[chains] for x in negative], rule, reduce
        )
        backend.queue.loop(lambda _: update(Clock(0)), 1)
        results.append(backend.unload(machine).parameters)

    for _ in range(2):
        run(0, slice(3), slice(8))
        run(1, slice(3, None), slice(8, None))
    machine, update = learning(emulated_backend(), positive, negative, rule)
    update(Clock(0))
    for first, second, alone in zip(*results[2:], emulated_backend().unload(machine).parameters, strict=True):
        assert np.array_equal(first, second)
        np.testing.assert_allclose(first, alone, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "width", "terms", "tile"),
    [(64, 500, 784, SMALL), (1, 20_000, 500, SMALL), (2000, 805, 100, MEDIUM), (1024, 4096, 4096, LARGE)],
)
def test_the_tile_grows_with_the_work(rows, width, terms, tile):
    assert choose_tile(CARDS[90], rows, width, terms) is tile
    assert choose_tile(CARDS[75], rows, width, terms).suits(CARDS[75])


def test_the_rule_takes_a_cluster_only_where_one_has_won(monkeypatch):
    def chosen(widths, rows, sweeps=15, forced=False, architecture=90):
        shape = choose_residence(CARDS[architecture], widths, rows, sweeps, forced)
        return shape and shape.name

    assert chosen((805, 100), 2000) == "resident_16"
    assert chosen((805, 100), 64) == "resident_8"
    assert chosen((805, 100), 64, sweeps=1) is chosen((805, 100), 10**6) is None
    assert chosen((784, 500), 64, forced=True) == "cluster_8"
    assert (
        chosen((784, 500), 64, forced=True, architecture=80) is chosen((4096, 4096), 64, forced=True) is None
    )
    monkeypatch.setattr(variants, "CLUSTER_WINS_ON", ())
    assert chosen((784, 500), 64) is None
    monkeypatch.setattr(variants, "CLUSTER_WINS_ON", (90,))
    assert chosen((784, 500), 64) == "cluster_8"


@pytest.mark.parametrize(("path", "sweeps", "ran"), [("auto", 2, 1), ("tiled", 2, 0), ("resident", 1, 1)])
def test_the_path_can_be_forced_and_each_variant_is_checked_once(path, sweeps, ran):
    backend, cupy = opened(path)
    sampled(backend, RBM, 4, sweeps)
    cupy.counts.clear()
    sampled(backend, RBM, 4, sweeps)
    assert (cupy.counts["resident"], cupy.counts["half_sweep"]) == (ran, 0 if ran else 2 * sweeps)


def test_forcing_the_resident_path_on_a_dbm_says_once_that_the_tiled_one_runs(caplog):
    backend, cupy = opened("resident")
    for _ in range(2):
        sampled(backend, truth.MODELS["dbm"], 4, 2)
    assert caplog.text.count("tiled path runs") == 1 and not cupy.counts["resident"]


@pytest.mark.parametrize(
    "fault",
    [
        {"edit": planted("Quad{low, s[1], high, s[3]}", "Quad{s[1], low, high, s[3]}")},
        {"refuses": lambda name, shared_bytes: name == "resident"},
        {"refuses": lambda name, shared_bytes: shared_bytes > 100_000},
    ],
    ids=["wrong answer", "no launch", "no launch at this size"],
)
def test_a_failed_resident_variant_gives_way_to_the_tiled_path(fault, caplog):
    model, (backend, _) = dyadic_model((805, 100)), opened(**fault)
    expected = sampled(pinned(emulated_backend().gpu, SMALL), model, 3, 2)
    assert all(np.array_equal(sampled(backend, model, 3, 2), expected) for _ in range(2))
    assert caplog.text.count("the tiled path runs") == 1


def test_a_resident_fault_that_takes_the_card_down_names_the_way_out():
    backend, cupy = opened()
    backend.ready()
    machine = backend.load(RBM)
    chains = backend.states(machine, 3)

    def lost():
        raise RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")

    cupy.finish = lost
    with pytest.raises(KernelFault, match="--kernels tiled.*illegal"):
        backend.gibbs(machine, chains, 2, NOISE)


def test_auto_never_hides_a_failed_tile_behind_the_cpu(monkeypatch):
    cupy = Cupy(refuses=lambda name, shared_bytes: name == "update")
    monkeypatch.setattr(cuda, "_import_cupy", lambda: cupy)
    backend = open_backend("auto", local_rank=3)
    assert (backend.name, cupy.index) == ("cuda", 1)
    for _ in range(2):
        with pytest.raises(KernelFault, match="failed to .*--backend"):
            sampled(backend, RBM, 3, 1)


def test_a_second_backend_reuses_the_pool_and_the_checks_of_the_first(monkeypatch):
    cupy = Cupy()
    cupy.cuda.MemoryPool = pools = mock.Mock(wraps=cupy.cuda.MemoryPool)
    monkeypatch.setattr(cuda, "_import_cupy", lambda: cupy)
    for _ in range(2):
        cupy.counts.clear()
        sampled(open_backend("cuda"), RBM, 3, 1)
    assert (pools.call_count, cupy.counts["half_sweep"], cupy.counts["update"]) == (1, 2, 0)


def test_a_capture_waits_for_that_of_another_thread():
    def refuses(*_):
        if threading.current_thread() is not other:
            other.start()
            other.join(0.05)

    gpu, graphs = Device(Cupy(refuses=refuses), 0), []
    launches = [launch_of(variants.ADVANCE, 1, {})]
    other = threading.Thread(target=lambda: graphs.append(gpu.capture(launches)))
    gpu.compile(variants.ADVANCE)
    graphs.append(gpu.capture(launches))
    other.join()
    assert len(graphs) == 2


def test_bad_settings_and_cards_get_one_line(monkeypatch):
    monkeypatch.setenv("GPUBOLTZ_KERNELS", "fast")
    monkeypatch.setattr(cuda, "_import_cupy", Cupy)
    with pytest.raises(GpuboltzError, match="auto, tiled, resident"):
        sampled(open_backend("auto"), RBM, 3, 1)
    monkeypatch.setattr(cuda, "_import_cupy", lambda: Cupy(replace(H100, architecture=70)))
    with pytest.raises(GpuboltzError, match="7.5 or later"):
        open_backend("cuda")


def test_what_does_not_fit_is_refused():
    backend, _ = opened(memory=10**6)
    with pytest.raises(GpuboltzError, match="out of memory"):
        backend.zeros(1000, 1000)
    with pytest.raises(GpuboltzError, match="beyond 65,504"):
        backend.matrix(np.array([[1e5]]))


def test_wrong_arguments_never_reach_a_kernel():
    backend = emulated_backend()
    with pytest.raises(TypeError, match="double"):
        source.pack("Total", {"out": backend.upload(np.zeros(3, np.float32))})
    with pytest.raises(TypeError, match="no member"):
        source.pack("Total", {"row": 3})
    with pytest.raises(OverflowError):
        source.pack("Total", {"rows": 2**31})
    with pytest.raises(ValueError, match="layer 1 needs 3 x 5"):
        backend.gibbs(backend.load(RBM), [backend.zeros(3, 9), backend.zeros(2, 5)], 1, NOISE)


def test_with_no_driver_cupy_is_never_imported(monkeypatch):
    def missing(name):
        raise OSError(name)

    monkeypatch.setattr(ctypes, "CDLL", missing)
    monkeypatch.setattr(cuda, "_ensure_kernel_cache", lambda: pytest.fail("it went on to import CuPy"))
    with pytest.raises(GpuboltzError, match="no NVIDIA driver|needs CuPy"):
        cuda.open_cuda()


def test_real_cupy_loads_without_a_writable_home_and_says_that_it_sees_no_card(tmp_path):
    pytest.importorskip("cupy")
    (tmp_path / "file").touch()
    script = """
from unittest import mock
from gpuboltz.backends import cuda
with mock.patch.object(cuda, "ctypes"):
    cuda.open_cuda()
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUPY_")}
    environment.update(HOME=str(tmp_path / "file" / "home"), CUDA_VISIBLE_DEVICES="")
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "GpuboltzError: the cuda backend found no usable GPU: cudaError" in done.stderr
