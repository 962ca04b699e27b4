"""What NVIDIA's compiler makes of the kernels, and whether their launches fit each architecture."""

import math
import re
from collections import Counter
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest

from gpuboltz.backends.cuda import source
from gpuboltz.backends.cuda.backend import CudaBackend
from gpuboltz.backends.cuda.memory import Buffer
from gpuboltz.backends.cuda.variants import LARGE, RESIDENCES, TILES, TOTAL, variants_for
from gpuboltz.backends.protocol import EVEN, ODD, Clock, Optimiser, Rule
from tests import truth
from tests.cuda.double import Cupy
from tests.cuda.nvrtc import CARDS, compile_for, machine_code
from tests.cuda.problems import NOISE, each

every_architecture = pytest.mark.parametrize(
    "architecture", [pytest.param(arch, marks=[] if arch == 90 else pytest.mark.slow) for arch in CARDS]
)


@every_architecture
def test_every_variant_compiles_with_no_spill_and_fits_the_registers(architecture):
    for variant in variants_for(CARDS[architecture]):
        _, log = compile_for(architecture, variant.source)
        assert "warning" not in log and "smem" not in log, log  # all shared memory is dynamic
        registers = int(re.search(rf"entry function '{variant.entry}'.*?Used (\d+) reg", log, re.S)[1])
        assert registers * variant.threads * variant.blocks_at_once <= 2**16, variant.name


def test_a_spill_fails_the_compilation():
    cupy = pytest.importorskip("cupy")
    cramped = LARGE.update.source.replace("#define BLOCKS_AT_ONCE 2", "#define BLOCKS_AT_ONCE 4")
    with pytest.raises(cupy.cuda.compiler.CompileException, match="spill|[Ll]ocal memory"):
        compile_for(90, cramped)


class Planner:
    """A device with no memory behind it, which lists its launches."""

    def __init__(self, card):
        self.card, self.launches = card, []
        self.launch, self.compile = self.launches.extend, lambda variant: None

    def empty(self, shape, dtype):
        return Buffer(shape, np.dtype(dtype), 0, None)

    zeros = empty

    def upload(self, values):
        return self.empty(values.shape, values.dtype)


def planned(card, path, model, rows):
    backend = CudaBackend(Planner(card), path)
    backend._works = backend._check = lambda *_: True
    machine, empty = backend.load(model), backend.gpu.empty
    states, out, floats = backend.states(machine, rows), empty((rows,), "f8"), empty((3,), "f4")
    backend.gather(empty((5, model.widths[0]), "u1"), empty((1, rows), "i4"), states[0], "draw", NOISE)
    backend.copy(states[0], states[0])
    backend.gibbs(machine, states, 2, NOISE)
    backend.anneal(machine, states, floats, range(1), out, NOISE)
    backend.free_energy(machine, states, out, summed=EVEN)
    backend.exchange(states, out, out, 1, ODD, empty((rows,), "i4"), NOISE)
    backend.update(
        machine, Optimiser(Rule(rows, rows), [floats] * 2, [], []), states, states, floats, Clock(0)
    )
    return backend.gpu.launches


@pytest.mark.parametrize(
    "widths", [(1, 1), (805, 100), (784, 500), (20_001, 9), (9, 20_001), ((4,) * 5000, 9)]
)
def test_every_launch_fits_every_architecture(widths):
    model = truth.random_model(widths, "categorical" if isinstance(widths[0], tuple) else "bernoulli")
    for card in CARDS.values():
        for path, rows in [
            ("auto", 1),
            ("auto", 2000),
            ("auto", 2**21),
            ("resident", 64),
            ("resident", 2**21),
        ]:
            for launch in planned(card, path, model, rows):
                assert launch.variant in variants_for(card) and launch.shared_bytes <= card.shared_bytes
                assert 0 < launch.grid[0] < 2**31 and 0 < launch.grid[1] < 2**16 and launch.job.nbytes <= 4096
                assert 0 < launch.threads <= launch.variant.threads <= 1024


def test_cupy_has_every_name_that_the_double_offers():
    cupy = pytest.importorskip("cupy")

    def names(namespace, prefix):
        for name, value in vars(namespace).items():
            yield from (
                names(value, f"{prefix}{name}.") if isinstance(value, SimpleNamespace) else [prefix + name]
            )

    methods = [
        "Stream.begin_capture",
        "Stream.end_capture",
        "Stream.synchronize",
        "Graph.launch",
        "Device.use",
    ]
    methods += ["MemoryPool.malloc", "MemoryPool.free_bytes", "MemoryPointer.ptr"]
    others = ["RawModule.get_function", "RawKernel.max_dynamic_shared_size_bytes"]
    assert attrgetter(*names(Cupy().cuda, "cuda."), *(f"cuda.{name}" for name in methods), *others)(cupy)
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)
    assert issubclass(cupy.cuda.driver.CUDADriverError, RuntimeError)
    assert issubclass(cupy.cuda.runtime.CUDARuntimeError, RuntimeError)


def test_cupy_takes_a_job_by_value():
    """It converts the arguments first, and only then finds that there is no kernel."""
    cupy = pytest.importorskip("cupy")
    launch, (job, _) = cupy.cuda.Function.__new__(cupy.cuda.Function), source.pack(TOTAL.job, {})
    with pytest.raises(RuntimeError):
        launch((1, 1), (32,), (job,), shared_mem=0, stream=SimpleNamespace(ptr=0))
    with pytest.raises(TypeError):
        launch((1, 1), (32,), (np.tile(job, 2),), shared_mem=0, stream=SimpleNamespace(ptr=0))


def opcode(instruction):
    return re.sub(r"^@\S+ ", "", instruction).split()[0]


def loops_of_products(variant):
    """The opcodes of each innermost loop that multiplies."""
    code = machine_code(compile_for(90, variant.source)[0])
    loops = []
    for end, instruction in enumerate(code):
        label = re.search(r"BRA .*\((\S+)\)", instruction)
        start = code.index(label[1] + ":") if label else math.inf
        if start < end and not any(start <= inner for inner, _ in loops):
            body = Counter(opcode(line) for line in code[start:end] if not line.startswith("@!PT"))
            loops += [(start, body)] if body["HMMA.16816.F32"] else []
    return [body for _, body in loops]


@pytest.mark.slow
@each([*TILES, *RESIDENCES])
def test_the_products_loops_hold_only_wide_loads(shape):
    wide = r"LDGSTS.*\.128|LDSM\.16\.MT?88\.4|LDS\.64|LDGDEPBAR|LDC(\.64)?"
    for variant in shape.variants:
        loops = loops_of_products(variant)
        assert loops
        assert all(
            re.fullmatch(wide, name) for loop in loops for name in loop if name.startswith(("LD", "ST"))
        )


@pytest.mark.slow
def test_the_large_tile_spends_its_loop_on_products():
    for variant in LARGE.variants:
        assert all(loop["HMMA.16816.F32"] > 0.4 * loop.total() for loop in loops_of_products(variant))


@pytest.mark.slow
def test_no_kernel_has_an_atomic_or_touches_local_memory():
    for variant in variants_for(CARDS[90]):
        used = {opcode(line).split(".")[0] for line in machine_code(compile_for(90, variant.source)[0])}
        assert "EXIT" in used and not used & {"ATOM", "ATOMG", "ATOMS", "RED", "REDG", "LDL", "STL"}
