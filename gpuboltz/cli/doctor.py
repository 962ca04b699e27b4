from __future__ import annotations

import click

from gpuboltz.cli.console import console, plain
from gpuboltz.cli.shared import BACKENDS
from gpuboltz.errors import GpuboltzError


@click.command()
@click.option(
    "--backend",
    type=BACKENDS,
    default="auto",
    help="Check this one alone, and fail if it does not work.",
)
def doctor(backend: str) -> None:
    """Say which backends work here, and why the others do not.

    Each must reproduce a small model's exact distribution. On a GPU, every kernel is also checked
    against NumPy.
    """
    with console():
        from gpuboltz.backends import NAMES, open_backend
        from gpuboltz.health import check

        broken = []
        for name in NAMES if backend == "auto" else [backend]:
            opened = None
            try:
                opened = open_backend(name)
                click.echo(plain(f"{name:6} works: {opened.device}; {check(opened)}"))
            except GpuboltzError as reason:
                click.echo(plain(f"{name:6} {'FAILED' if opened else 'unavailable'}: {reason}"))
                broken += [name] if opened or name == backend else []
        if broken:
            raise GpuboltzError(f"the {' and '.join(broken)} backend does not work here")
