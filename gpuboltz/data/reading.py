"""What a user can say about how a file is to be read."""

from __future__ import annotations

from dataclasses import dataclass

from gpuboltz.errors import GpuboltzError

UNIT_NAMES = ("bernoulli", "spin", "gaussian", "categorical")


@dataclass(frozen=True)
class Reading:
    """Whatever is left unset follows from the data. Columns go by name or by number, from 1."""

    key: str | None = None  # the array, or the member of a zip archive, to read
    drop: tuple[str, ...] = ()  # columns to leave out
    weights: str | None = None  # the column of row weights
    transpose: bool | None = None  # whether the file holds one sample per column
    image_shape: tuple[int, ...] | None = None  # (height, width), with channels first or last
    units: str | None = None  # one of UNIT_NAMES
    keep: tuple[str, ...] = ()  # columns that are features, though they look like labels or counts
    header: bool | None = None  # whether the first row of a text table names the columns

    def __post_init__(self) -> None:
        if self.units not in (None, *UNIT_NAMES):
            raise GpuboltzError(f"--units must be one of {', '.join(UNIT_NAMES)}, not {self.units!r}")
        if self.image_shape is not None and not is_image_shape(self.image_shape):
            raise GpuboltzError("--image-shape must be like 28x28, or 32x32x3 or 3x32x32 for colour")
        if isinstance(self.drop, str) or isinstance(self.keep, str):
            raise GpuboltzError("drop and keep take a tuple of columns, not one string")


def is_image_shape(shape: tuple[int, ...]) -> bool:
    has_channels = len(shape) == 3 and (shape[0] in (1, 3) or shape[2] in (1, 3))
    return (len(shape) == 2 or has_channels) and all(isinstance(side, int) and side > 0 for side in shape)
