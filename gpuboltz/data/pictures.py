"""A folder of images, or one image, read by Pillow."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpuboltz.data.streams import is_hidden
from gpuboltz.data.table import Table, listed
from gpuboltz.data.wanted import Wanted
from gpuboltz.errors import GpuboltzError
from gpuboltz.progress import log

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _paths(folder: Path) -> list[Path]:
    """The images in and under a folder, with 2.png before 10.png."""
    files = [
        path for path in folder.rglob("*") if not is_hidden(path.relative_to(folder)) and not path.is_dir()
    ]
    others = sorted(path.name for path in files if not is_picture(path))
    if len(others) == len(files):
        raise GpuboltzError(
            f"{folder} is a folder with no images" + (f": name one of {listed(others)}" if others else "")
        )
    if others:
        log.info("%s: leaving out %s: not images", folder, listed(others))
    return sorted(
        filter(is_picture, files), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path))
    )


def _open(path: Path) -> Image:
    """The image upright, as L or RGB, with A if it has transparency."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as opened:
            opened.load()
            if getattr(opened, "is_animated", False) and opened.format != "MPO":
                raise ValueError("it has several frames; save each as a file")
            image = ImageOps.exif_transpose(opened) if "exif" in opened.info else opened
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise GpuboltzError(f"{path} cannot be read as an image: {error}") from error
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 255
        return Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.mode == "F":
        raise GpuboltzError(f"{path} holds real numbers, not grey levels: stack such images in an NPY file")
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return image if image.mode == mode else image.convert(mode)


def _pixels(path: Path, size: tuple[int, int] | None, resize: bool, gaps: bool) -> np.ndarray:
    """(height, width, 1 or 3). Transparent pixels are missing with ``gaps``, and white without."""
    image = _open(path)
    if size is not None and image.size != size[::-1]:
        if not resize:
            found, needed = f"{image.height} x {image.width}", f"{size[0]}x{size[1]}"
            raise GpuboltzError(
                f"{path} is {found}, not {size[0]} x {size[1]}: --image-shape {needed} resizes"
            )
        image = image.resize(size[::-1])
    pixels = np.atleast_3d(np.asarray(image))
    if not image.mode.endswith("A"):
        return pixels
    colour, alpha = pixels[..., :-1], pixels[..., -1:] / np.float32(255)
    if gaps:
        return np.where(alpha > 0.5, colour, np.float32("nan"))
    return np.rint(colour * alpha + 255 * (1 - alpha)).astype(np.uint8)


def read_pictures(path: Path, wanted: Wanted) -> Table:
    reading, schema, gaps = wanted.reading, wanted.schema, wanted.gaps
    paths = _paths(path) if path.is_dir() else [path]
    shape = (schema and schema.image_shape) or reading.image_shape
    channels_first = shape is not None and len(shape) == 3 and shape[2] not in (1, 3)
    if shape is not None and channels_first:
        shape = (*shape[1:], shape[0])
    resize = reading.image_shape is not None
    first = _pixels(paths[0], (shape[0], shape[1]) if shape else None, resize, gaps)
    size = (first.shape[0], first.shape[1])
    stack = np.empty((len(paths), *first.shape), np.float32 if gaps else np.uint8)
    for row, file in enumerate(paths):
        pixels = _pixels(file, size, resize, gaps)
        if pixels.shape[2] > stack.shape[3]:
            stack = stack.repeat(3, axis=3)
        stack[row] = pixels
    stack = _with_channels(stack, None if shape is None else 3 if shape[2:] == (3,) else 1)
    if channels_first:
        stack = np.moveaxis(stack, 3, 1)
    elif stack.shape[3] == 1:
        stack = stack[..., 0]
    return Table(str(path), stack, suffix=".png", pixels=True, locate=lambda row: paths[row].name)


def _with_channels(stack: np.ndarray, channels: int | None) -> np.ndarray:
    """Grey images that were saved in colour are grey, unless ``channels`` says what is needed."""
    if stack.shape[3] == 1:
        return stack.repeat(3, axis=3) if channels == 3 else stack
    if channels == 1:
        luma = np.array([0.299, 0.587, 0.114], np.float32)
        return np.stack([np.rint(image @ luma).astype(stack.dtype) for image in stack])[..., None]
    if channels is None and all((image == image[..., :1]).all() for image in stack):
        return stack[..., :1].copy()
    return stack
