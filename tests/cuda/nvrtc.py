"""Compiling through CuPy's own ``RawModule`` for any architecture, with no card, and reading the result."""

import io
import os
import re
import subprocess
import tempfile
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from unittest import mock

import pytest

from gpuboltz.backends.cuda.variants import Card

# The shared memory that one block may have, from the CUDA programming guide's table.
SHARED_KIB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
CARDS = {arch: Card(f"sm_{arch}", arch, 132, 1024 * kib) for arch, kib in SHARED_KIB.items()}
STRICT = tuple(
    f"--ptxas-options={option}"
    for option in ("--warn-on-spills", "--warn-on-local-memory-usage", "-Werror", "-v")
)


class _Compiled(Exception):
    pass


class _Module:
    """Takes the place of the step that needs a driver."""

    def _set_mapping(self, mapping):
        pass

    def load(self, cubin):
        raise _Compiled(cubin)


@cache
def compile_for(architecture, code, options=STRICT):
    """The cubin and the compiler's log."""
    cupy = pytest.importorskip("cupy")
    raw, log = cupy._core.raw, io.StringIO()
    with (
        mock.patch.dict(os.environ, CUPY_CACHE_IN_MEMORY="1"),
        mock.patch.object(raw, "_get_raw_module", raw._get_raw_module.__wrapped__),
        mock.patch.multiple(
            cupy.cuda.compiler,
            function=mock.Mock(Module=_Module),
            _get_arch=lambda: str(architecture),
            _get_arch_for_options_for_nvrtc=lambda _=None: (f"-arch=sm_{architecture}", "cubin"),
        ),
        pytest.raises(_Compiled) as compiled,
    ):
        cupy.RawModule(code=code, options=options).compile(log_stream=log)
    return compiled.value.args[0] + b"\0", log.getvalue()  # CuPy drops the last byte


def installed(package, name):
    """A file of one of the packages in requirements.txt."""
    try:
        found = distribution(package)
    except PackageNotFoundError:
        pytest.skip(f"needs {package}: pip install --no-deps -r tests/cuda/requirements.txt")
    return next(Path(file.locate()) for file in found.files if str(file).endswith(name))


def machine_code(cubin):
    """Each instruction or label."""
    disassembler = installed("nvidia-cuda-nvdisasm", "bin/nvdisasm")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.run([disassembler, "-c", file.name], capture_output=True, text=True, check=True)
    lines = re.findall(r"^\s*/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;|^(\.L\S+:)", listing.stdout, re.M)
    return [instruction or label for instruction, label in lines]
