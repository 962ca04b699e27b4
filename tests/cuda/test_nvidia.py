"""Pins the emulator and the PTX wrappers to others' code, so that they cannot share a misreading with
the kernels: CuTe's layouts and machine code, and Random123's Philox vectors."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from gpuboltz.backends.cuda import oracle, source
from gpuboltz.backends.cuda.queue import Queue, launch_of
from gpuboltz.backends.cuda.variants import Variant
from tests.cuda import build
from tests.cuda.nvrtc import compile_for, installed, machine_code

HERE = Path(__file__).parent

# Counter, key and result, from the known-answer tests of Random123 (D. E. Shaw Research).
PHILOX = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([2**32 - 1] * 4, [2**32 - 1] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


class Probe(Variant):
    @property
    def source(self):
        return super().source + (HERE / "probes.cu").read_text()


def probe(gpu, entry, values, option=0):
    """The 16 bytes that each lane of one warp gives back."""
    if gpu.card.architecture < 80:
        pytest.skip("the probes use the long product")
    out, given = gpu.zeros((32, 2), np.float64), gpu.upload(np.ascontiguousarray(values).view(np.float64))
    variant = Probe(entry, "random.cuh", entry, "Total", threads=32, shared_bytes=512)
    Queue(gpu).run([launch_of(variant, 1, {"scores": given, "out": out, "slots": option})])
    return gpu.download(out)


def test_philox_gives_the_published_vectors(gpu):
    given = np.resize(np.uint32([counter + key for counter, key, _ in PHILOX]), (32, 6))
    found = probe(gpu, "random_words", given).view(np.uint32)
    for lane, (counter, (low, high), expected) in enumerate(PHILOX):
        assert found[lane].tolist() == oracle.philox(counter, high << 32 | low).tolist() == expected


def cute_headers():
    return installed("nvidia-cutlass", "source/include/cute/tensor.hpp").parents[1]


@cache
def cute_layouts():
    runtime = installed("nvidia-cuda-runtime", "include/cuda_runtime.h").parent
    cccl = Path(pytest.importorskip("cupy").__file__).parent / "_core/include/cupy/_cccl/libcudacxx"
    program = build.BUILT / "cute_layouts"
    program.parent.mkdir(parents=True, exist_ok=True)
    includes = [f"-I{folder}" for folder in (cute_headers(), runtime, cccl)]
    subprocess.run(
        [build.compiler(), "-std=c++17", "-w", *includes, HERE / "cute_layouts.cpp", "-o", program],
        check=True,
    )
    lines = map(str.split, subprocess.check_output(program, text=True).splitlines())
    return {name: np.array(values, int).reshape(32, -1) for name, *values in lines}


@pytest.mark.slow
@pytest.mark.parametrize("terms", [8, 16])
def test_products_have_cutes_layouts(gpu, terms):
    """CuTe numbers the elements of A (16 x terms), B (8 x terms) and C (16 x 8) down their columns."""
    layouts, rng = cute_layouts(), np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (16, terms)), rng.integers(-9, 9, (8, terms))
    given = np.zeros((32, 12), np.float16)
    given[:, : terms // 2] = a.ravel("F")[layouts[f"a{terms}"]]
    given[:, 8 : 8 + terms // 4] = b.ravel("F")[layouts[f"b{terms}"]]
    found = probe(gpu, "product", given, terms).view(np.float32)
    assert np.array_equal(found, 1 + (a @ b.T).ravel("F")[layouts[f"c{terms}"]])


@pytest.mark.slow
@pytest.mark.parametrize("transposed", [0, 1])
def test_matrix_loads_have_cutes_layouts(gpu, transposed):
    given, expected = (cute_layouts()[f"{side}{transposed}"] for side in ("from", "to"))
    assert np.array_equal(
        probe(gpu, "matrices", given.astype(np.uint16), transposed).view(np.uint16), expected
    )


FRAME = """
extern "C" __global__ void probe(u32* words, float* sums, uint4* far) {
  uint4* near = reinterpret_cast<uint4*>(shared_memory()) + threadIdx.x;
  u32 r[4] = {words[0], words[1], words[2], words[3]}, b0 = words[4], b1 = words[5];
  float d[4] = {sums[0], sums[1], sums[2], sums[3]};
  %s;
  for (int i = 0; i < 4; i++) words[i] = r[i], sums[i] = d[i];
}
"""
# CUTLASS looks for the standard library where CUDA 13 keeps it, and CuPy's own copy lies elsewhere.
CUTE = "#include <cutlass/cutlass.h>\n#undef CUDA_STD_HEADER\n#define CUDA_STD_HEADER(name) <cuda/std/name>\n"
CUTE += "".join(
    f"#include <cute/arch/{name}.hpp>\n" for name in ("copy_sm75", "copy_sm80", "mma_sm75", "mma_sm80")
)
CUTE += "#include <cute/arch/cluster_sm90.hpp>\nusing namespace cute;\n"
D, R = "d[0], d[1], d[2], d[3]", "r[0], r[1], r[2], r[3]"
WRAPPERS = {
    "ldmatrix(r, near)": f"SM75_U32x4_LDSM_N::copy(*(uint128_t*)near, {R})",
    "ldmatrix_transposed(r, near)": f"SM75_U16x8_LDSM_T::copy(*(uint128_t*)near, {R})",
    "mma_16x8x8(d, r[0], r[1], b0)": f"SM75_16x8x8_F32F16F16F32_TN::fma({D}, r[0], r[1], b0, {D})",
    "mma_16x8x16(d, r, b0, b1)": f"SM80_16x8x16_F32F16F16F32_TN::fma({D}, {R}, b0, b1, {D})",
    "cp_async(near, far, b0 ? 16 : 0); ::cp_async_commit(); ::cp_async_wait<2>()": (
        "SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(*far, *near, b0);"
        "cp_async_fence(); cute::cp_async_wait<2>()"
    ),
    "::cluster_sync(); r[0] = cluster_rank()": "cute::cluster_sync(); r[0] = block_rank_in_cluster()",
    "far[0].x = u32(u64(cluster_map(near, b0)))": "far[0].x = u32(u64(__cluster_map_shared_rank(near, b0)))",
}


def assembled(statement, headers=""):
    code = headers + source.read("ptx.cuh") + FRAME % statement
    return machine_code(compile_for(90, code, (f"-I{cute_headers()}",))[0])


@pytest.mark.slow
@pytest.mark.parametrize("ours", WRAPPERS, ids=lambda call: call.split("(")[0])
def test_wrappers_assemble_to_nvidias_machine_code(ours):
    assert assembled(ours) == assembled(WRAPPERS[ours], CUTE) != assembled("")


@pytest.mark.slow
def test_swapped_operands_would_show_in_the_machine_code():
    assert assembled("mma_16x8x16(d, r, b1, b0)") != assembled(WRAPPERS["mma_16x8x16(d, r, b0, b1)"], CUTE)
