"""What is asked of a reader: which array of a file to take, and which way round."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from gpuboltz.data.reading import Reading
from gpuboltz.data.schema import Schema
from gpuboltz.data.table import Shape, by, listed
from gpuboltz.errors import GpuboltzError
from gpuboltz.progress import log

_LABEL_NAME = re.compile(r"label|target|class|(^|[/_])y($|_)", re.IGNORECASE)


@dataclass(frozen=True)
class Wanted:
    reading: Reading
    schema: Schema | None
    split: str
    gaps: bool  # cells may be missing, so a row of empty cells is still a row

    def fits(self, width: int) -> bool:
        schema = self.schema
        return schema is not None and width in (schema.sites, schema.sites + len(schema.left_out))

    def choose(self, name: str, shapes: dict[str, Shape]) -> str:
        choices = listed([f"{key} ({by(shape)})" for key, shape in shapes.items()], 10) or "no numeric array"
        if (key := self.reading.key) is not None:
            if key.strip("/") not in shapes:
                raise GpuboltzError(f"{name} has no array {key!r} for --key: it holds {choices}")
            return key.strip("/")
        keys = list(shapes)
        for is_likely in (
            lambda key: sum(side > 1 for side in shapes[key]) > 1,
            lambda key: not _LABEL_NAME.search(key),
            lambda key: self.fits(math.prod(shapes[key][1:])) or self.fits(math.prod(shapes[key][:-1])),
            lambda key: self.split in key.lower(),
            lambda key: self.split == "valid" and "val" in key.lower(),
        ):
            keys = list(filter(is_likely, keys)) or keys
        if len(keys) != 1:
            raise GpuboltzError(f"{name} holds {choices}" + (": choose one with --key" if keys else ""))
        if len(shapes) > 1:
            log.info("%s: reading %s of its %d arrays; --key chooses another", name, keys[0], len(shapes))
        return keys[0]

    def turns(self, name: str, shape: Shape, matlab: bool = False) -> bool:
        """Whether the samples lie along the last axis."""
        if self.reading.transpose is not None or len(shape) < 2:
            return bool(self.reading.transpose)
        if self.schema is None:
            turn = matlab and _lies_on_its_side(shape)
        elif self.fits(math.prod(shape[1:])):
            turn = self.schema.transposed and shape[0] == shape[-1]
        else:
            turn = (matlab or self.schema.transposed) and self.fits(math.prod(shape[:-1]))
        if turn:
            log.info(
                "%s: taking %s as %d samples; --no-transpose makes it %d",
                name,
                by(shape),
                shape[-1],
                shape[0],
            )
        elif self.schema is None and len(shape) == 2 and _lies_on_its_side(shape):
            log.info("%s: it has far more columns than rows; if each is a sample, pass --transpose", name)
        return turn


def _lies_on_its_side(shape: Shape) -> bool:
    """Whether an array looks as MATLAB's habit makes it: a sample per column, or per page of a stack."""
    if len(shape) > 2:
        return shape[-1] > max(shape[:-1]) or (shape[0] == shape[1] != shape[-1] and shape[-1] > 3)
    rows, columns = shape
    is_an_image = math.isqrt(columns) ** 2 == columns < 70**2
    return columns >= max(10 * rows, 1000) and not is_an_image
