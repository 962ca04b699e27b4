"""Compiling for the emulator with g++. Each library is built once, behind a lock, and kept by its hash."""

import ctypes
import hashlib
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

from gpuboltz.backends.cuda import source

EMULATOR = Path(__file__).parent / "emulator"
BUILT = Path(__file__).parent / "__pycache__" / "emulator"
COMMON = [
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-fno-strict-aliasing",
    "-fno-semantic-interposition",
    "-Wno-psabi",
]
FLAGS = {
    "plain": ["-O1"],
    # Linking is a second step here, which leaves libtsan out.
    "watched": ["-O1", "-fsanitize=thread"],
    # ASan cannot follow fibers, so it leaves the stack to UBSan's bounds checks.
    "sanitised": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "--param=asan-stack=0"],
}


def compiler():
    found = sys.platform == "linux" and shutil.which("g++")
    return found or pytest.skip("the CUDA emulator needs g++ on Linux")


def _run(*command, text=None):
    done = subprocess.run([compiler(), *map(str, command)], input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr[:4000]


@cache
def _emulator_text():
    return "".join(path.read_text() for path in sorted(EMULATOR.iterdir()))


def _library(text, flags, linked=()):
    # Libraries are linked by absolute path, so a copy of the tree must not reuse them.
    key = hashlib.sha256(repr((text, COMMON, flags, linked, _emulator_text())).encode()).hexdigest()[:24]
    path = BUILT / f"{key}.so"
    BUILT.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            compiled, whole = path.with_suffix(".o"), path.with_suffix(".new")
            _run(*COMMON, *flags, f"-I{EMULATOR}", "-xc++", "-c", "-", "-o", compiled, text=text)
            link_flags = [flag for flag in flags if flag != "-fsanitize=thread"]
            # Variants define the same names differently, so each library must bind to its own.
            _run(*COMMON, *link_flags, "-Wl,-Bsymbolic", compiled, *linked, "-o", whole)
            compiled.unlink()
            whole.replace(path)
    return path


@cache
def _runtime_path():
    text = "".join(f'#include "{path.name}"\n' for path in sorted(EMULATOR.glob("*.cpp")))
    return _library(text, ["-O2", "-fcf-protection=none", "-U_FORTIFY_SOURCE"])


@cache
def runtime():
    library = ctypes.CDLL(str(_runtime_path()))
    pointer, number, size = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t
    library.launch.argtypes = [pointer, pointer, *[number] * 5, size, ctypes.c_uint64, ctypes.c_bool]
    library.launch.restype = ctypes.c_char_p
    library.allocate.argtypes, library.allocate.restype = [size], pointer
    library.release.argtypes, library.release.restype = [pointer], None
    library.shared_instructions.restype = library.bank_conflicts.restype = ctypes.c_long
    return library


@cache
def kernels(code, architecture, mode):
    """The text that NVRTC would get, with ptx.cuh swapped for the emulator's header."""
    seam = source.read("ptx.cuh")
    assert code.startswith(seam)
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL .*?(\w+)\(", code, re.M))
    text = '#include "ptx.h"\n' + code.removeprefix(seam) + exports
    flags = [*FLAGS[mode], f"-D__CUDA_ARCH__={10 * architecture}", "-fno-gnu-unique"]
    return ctypes.CDLL(str(_library(text, flags, [_runtime_path()])))
