"""What the contract's small models do not reach in the Numba backend: panels, threads and extremes."""

import multiprocessing
import os
import pickle
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import gpuboltz
from gpuboltz.backends import open_backend
from gpuboltz.backends.jit import open_numba
from gpuboltz.backends.protocol import EVEN, ODD, Clock, Noise, Optimiser, Rule, Stream
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Layer, Model
from gpuboltz.units import Bernoulli
from tests.truth import SIGMAS

NOISE = Noise(Clock(11, 4), Stream.GIBBS)
ROOT = Path(gpuboltz.__file__).parents[1]


def model_of(widths, spread, bias=0.0):
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, spread, shape) for shape in zip(widths, widths[1:], strict=False)]
    return Model.from_arrays(weights, [rng.normal(bias, 1, width) for width in widths])


def states_of(model, rows):
    rng = np.random.default_rng(1)
    return [(rng.random((rows, width)) < 0.5).astype("f4") for width in model.widths]


def field_on(model, states, i):
    below = states[i - 1].astype(float) @ model.weights[i - 1] if i else 0
    above = states[i + 1].astype(float) @ model.weights[i].T if i < len(model.weights) else 0
    return model.biases[i] + below + above


def sampled(model, chains, sweeps, threads=2, **options):
    backend, chains = open_numba(threads), [x.copy() for x in chains]
    backend.gibbs(backend.load(model), chains, sweeps, NOISE, **options)
    return chains


@pytest.mark.parametrize("rows", [3, 150], ids=["by-flips", "afresh"])
@pytest.mark.parametrize("widths", [(1100, 131), (70, 257, 65, 17)], ids=str)
@pytest.mark.parametrize("sweeps", [1, 2, 7])
def test_each_draw_sees_the_true_field(widths, rows, sweeps):
    """So cold that a unit takes the sign of its field, which shows any error in the running sums."""
    model = model_of(widths, 1.0)
    model.base = Layer(Bernoulli(), np.zeros(widths[0]))
    start, clamp = states_of(model, rows), np.zeros((rows, widths[0]), "f4")
    start[0][0, :40], clamp[:, ::3] = np.linspace(0, 1, 40), 1  # means, some of them clamped
    options = {"beta": np.full(rows, 1e4, "f4"), "clamp": clamp}
    before, after = sampled(model, start, sweeps - 1, **options), sampled(model, start, sweeps, **options)
    for i in range(len(widths)):
        field = field_on(model, before if i % 2 else after, i)
        decided = (abs(field) > 0.02) & (clamp == 0 if i == 0 else True)
        np.testing.assert_array_equal(after[i][decided], field[decided] > 0)
    np.testing.assert_array_equal(after[0][:, ::3], start[0][:, ::3])


@pytest.mark.parametrize("rows", [3, 150], ids=["by-flips", "afresh"])
@pytest.mark.parametrize(("levels", "step"), [(32767, 2.0**-11), (8191, 2.0**-13)], ids=["large", "small"])
def test_the_sums_are_exact_to_the_last_step(rows, levels, step):
    weights = step * np.random.default_rng(0).integers(-2, 3, (300, 270))
    # These put every weight on the sampler's grid, and make the largest sums of four that it must hold.
    weights[:4, :4], weights[4:8, 4:8] = levels * step, -levels * step
    model = Model.from_arrays([weights], [np.full(width, step / 2) for width in weights.shape])
    before, after = (sampled(model, states_of(model, rows), k, beta=np.full(rows, 1e6, "f4")) for k in (2, 3))
    np.testing.assert_array_equal(after[1], field_on(model, before, 1) > 0)
    np.testing.assert_array_equal(after[0], field_on(model, after, 0) > 0)


@pytest.mark.parametrize("peak", [0.1, 2], ids=["all-packed", "one-packed"])
def test_a_chain_is_the_same_alone_or_in_a_crowd(peak):
    """One chain goes by its flips, and a block of noisy ones is counted afresh."""
    model = model_of((200, 150, 70), 0.02)
    model.weights[0][0, 0] = peak
    chains = states_of(model, 300)
    for alone, crowd in zip(
        sampled(model, [x[:1] for x in chains], 9), sampled(model, chains, 9), strict=True
    ):
        np.testing.assert_array_equal(alone, crowd[:1])


@pytest.mark.parametrize("weight", [0, 1e-30, -1e-3, 20, -1e6])
def test_the_largest_sums_do_not_overflow(weight):
    width, rows = 70000, 16
    model = Model.from_arrays([np.full((width, 2), weight)], [np.full(width, 1e30), np.array([30, -30])])
    visible, hidden = sampled(model, [np.ones((rows, width), "f4"), np.zeros((rows, 2), "f4")], 2)
    assert visible.all()
    assert (hidden == (width * weight + model.biases[1] > 0)).all()


def test_one_huge_weight_does_not_round_the_others_away():
    model, rows = Model.from_arrays([np.array([[1e6, 0], [0, 2]])], [np.zeros(2), np.zeros(2)]), 4000
    hidden = sampled(model, [np.ones((rows, 2), "f4"), np.zeros((rows, 2), "f4")], 1)[1]
    assert abs(hidden[:, 1].mean() - special.expit(2)) < SIGMAS * np.sqrt(0.105 / rows)


def test_wide_free_energies_and_annealing_weights_match_float64():
    model, backend = model_of((1100, 1300, 70), 0.1), open_numba()
    machine, states, betas = backend.load(model), states_of(model, 5), np.array([1, 0], "f4")

    def free_energy(summed, model=model):
        terms = [
            np.logaddexp(0, field_on(model, states, i)) if i % 2 == summed else x * model.biases[i]
            for i, x in enumerate(states)
        ]
        return -np.hstack(terms).sum(axis=1)

    for summed in (EVEN, ODD):
        backend.free_energy(machine, states, found := np.empty(5), summed=summed)
        np.testing.assert_allclose(found, free_energy(summed), atol=2e-3)
    base = Model(model.base_layers(), [0 * w for w in model.weights])
    expected = free_energy(ODD) - free_energy(ODD, base)
    backend.anneal(machine, states, betas, range(1), found := np.zeros(5), NOISE)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def trained(backend):
    """Everything that a few updates and annealing steps of a DBM produce, as one vector."""
    model = model_of((300, 270, 140), 0.1, bias=-1)
    machine, data = backend.load(model), np.random.default_rng(2).integers(256, size=(90, 300), dtype="u1")
    positive, negative = backend.states(machine, 90), states_of(model, 70)
    memory = [[np.zeros_like(p) for p in model.parameters] for _ in range(2)]
    optimiser = Optimiser(Rule(90, 70, adam=True), [np.full(w, 0.3, "f4") for w in model.widths], *memory)

    def step(clock):
        backend.gather(
            data, np.tile(np.arange(90, dtype="i4"), (3, 1)), positive[0], "draw", Noise(clock, Stream.BATCH)
        )
        backend.relax(machine, positive, 4)
        backend.gibbs(machine, negative, 3, Noise(clock, Stream.GIBBS))
        backend.update(machine, optimiser, positive, negative, np.full((3, 2), 0.01, "f4"), clock)

    backend.repeat(step, 1, range(3))
    backend.anneal(
        machine, negative, np.linspace(0, 1, 5, dtype="f4"), range(4), weights := np.zeros(70), NOISE
    )
    return np.concatenate([x.ravel() for x in (*machine.parameters, *negative, weights)])


@pytest.mark.parametrize("threads", [2, 5])
def test_any_number_of_threads_gives_the_same_bits(threads):
    np.testing.assert_array_equal(trained(open_numba(threads)), trained(open_numba(1)))


def test_python_threads_may_share_a_backend():
    backend = pickle.loads(pickle.dumps(open_numba(2)))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(trained, [backend] * 6))
    assert (np.array(results) == trained(backend)).all()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_process_carries_on():
    expected = trained(open_numba(2))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(trained, [open_numba(2)]).get(60), expected)


def test_the_sampler_follows_weights_that_grow_or_break():
    backend, model = open_numba(), model_of((3, 2), 0.01)
    machine, zeros = backend.load(model), [np.zeros((50, w), "f4") for w in model.widths]
    optimiser = Optimiser(Rule(50, 50), [np.zeros(w, "f4") for w in model.widths], [], [])
    for rate in (25, 1e9, np.nan):
        backend.gibbs(machine, states_of(model, 50), 1, NOISE)
        ones = [x + 1 for x in zeros]
        backend.update(machine, optimiser, ones, zeros, np.array([[rate, 0]], "f4"), Clock(0))
        backend.gibbs(machine, ones, 1, NOISE)
        assert np.isnan(machine.parameters[0]).all() if np.isnan(rate) else np.hstack(ones).all()


def test_without_numba_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(GpuboltzError, match=r"gpuboltz\[cpu\]"):
        open_backend("numba")


PRODUCT = """
import numpy as np
from gpuboltz.backends.jit import product, workspace
x = np.full((2, 2), 3, "f4")
print(product.product(workspace.Workspace(2), x, x, x.copy())[0, 0])
"""


def test_the_cache_is_optional_shared_and_never_stale(tmp_path):
    shutil.copytree(
        ROOT / "gpuboltz", tmp_path / "gpuboltz", ignore=shutil.ignore_patterns("__pycache__", "mnist")
    )
    package, blocked = tmp_path / "gpuboltz/backends/jit", tmp_path / "blocked"
    for path in (
        blocked,
        package / "__pycache__",
    ):  # unlike a folder's mode, a file in the way stops root too
        path.touch()

    def products(cache, processes=1):
        folders = {"HOME": blocked, "XDG_CACHE_HOME": blocked, "NUMBA_CACHE_DIR": cache}
        options = {"cwd": tmp_path, "env": os.environ | folders, "stdout": subprocess.PIPE}
        running = [subprocess.Popen([sys.executable, "-c", PRODUCT], **options) for _ in range(processes)]
        return [float(process.communicate()[0]) for process in running]

    def saved():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}

    assert products(blocked) == [18] and not saved()
    assert products(tmp_path / "cache", processes=2) == [18, 18]
    first = saved()
    assert first and products(tmp_path / "cache") == [18] and saved() == first
    helper = package / "vectors.py"
    helper.write_text(helper.read_text().replace("code.operands((a, b, c)", "code.operands((a, c, b)"))
    assert products(tmp_path / "cache") == [12]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx2,+fma,+bmi,+popcnt"), ("x86-64", "")])
def test_narrower_vector_units(name, features):
    tests = sorted(Path(__file__).parent.glob("test_jit*.py"))
    command = [sys.executable, "-m", "pytest", "-q", *tests, "-k", "not cache"]
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    subprocess.run(command, env=os.environ | settings, check=True)
