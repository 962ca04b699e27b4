"""Pictures show the values that they were given."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gpuboltz.data import Reading, Schema, load, open_writer
from gpuboltz.errors import GpuboltzError
from gpuboltz.images import save_filters, save_samples

RANDOM = np.random.default_rng(0)


def cells(path, down, across):
    """The colour in the middle of each cell of a picture."""
    pixels = np.asarray(Image.open(path).convert("RGB")).astype(int)
    height, width = pixels.shape[0] // down, pixels.shape[1] // across
    assert pixels.shape[:2] == (down * height, across * width)
    return pixels[height // 2 :: height, width // 2 :: width]


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 1), (4, 5, 3), (3, 4, 5)])
@pytest.mark.parametrize("units", ["bernoulli", "gaussian"])
def test_a_grid_holds_each_image_in_reading_order(tmp_path, shape, units):
    images = RANDOM.integers(0, 256, (5, *shape), np.uint8)
    dataset = load(images, Reading(units=units))
    rows = dataset.rows(0, 5) / (255 if units == "bernoulli" else 1)
    save_samples(tmp_path / "new" / "s.png", rows, dataset.schema)
    sheet = cells(tmp_path / "new" / "s.png", 2 * 5 + 1, 3 * 6 + 1)
    fifth = np.moveaxis(images[4], 0, 2) if shape[0] == 3 else np.atleast_3d(images[4])
    assert_array_equal(sheet[6:10, 7:12], np.broadcast_to(fifth, (4, 5, 3)))


def test_heat_maps_have_a_line_per_sample(tmp_path):
    bits = RANDOM.integers(0, 2, (6, 9))
    save_samples(tmp_path / "s.png", bits, Schema("bernoulli", 9))
    assert_array_equal(cells(tmp_path / "s.png", 6, 9)[..., 0] < 128, bits)
    codes = RANDOM.integers(0, 21, (30, 9))
    dataset = load(codes)
    save_samples(tmp_path / "s.png", dataset.rows(0, 30) / 255, dataset.schema)
    colours = cells(tmp_path / "s.png", 30, 9).reshape(-1, 3)
    assert_array_equal((colours[:, None] == colours).all(axis=2), codes.reshape(-1, 1) == codes.ravel())


def test_a_writer_s_picture_shows_the_means(tmp_path):
    schema, means = Schema("bernoulli", 4, image_shape=(2, 2)), RANDOM.random((6, 4))
    with open_writer(tmp_path / "a.png", schema, 6) as writer:
        writer.write(means[:4].round(), means[:4])
        writer.write(means[4:].round(), means[4:])
    save_samples(tmp_path / "b.png", means, schema)
    assert_array_equal(Image.open(tmp_path / "a.png"), Image.open(tmp_path / "b.png"))


def test_filters_show_the_sign_of_each_weight(tmp_path):
    filters = np.array([[0, 0.1, 0, -0.1], [-2, 0, 0, 1]])
    save_filters(tmp_path / "f.png", filters, Schema("bernoulli", 4, image_shape=(2, 2)))
    assert cells(tmp_path / "f.png", 4, 7)[1:3, [1, 2, 4, 5], 0].tolist() == [
        [128, 255, 0, 128],
        [128, 0, 128, 191],
    ]
    save_filters(tmp_path / "f.png", filters, Schema("bernoulli", 4))
    red, _, blue = cells(tmp_path / "f.png", 2, 4).T
    assert_array_equal(np.sign(((red - blue) / 4).round()).T, np.sign(filters[::-1]))


@pytest.mark.parametrize("width", [1, 20_000])
@pytest.mark.parametrize("count", [1, 64])
def test_any_size_makes_a_picture_that_can_be_viewed(tmp_path, count, width):
    for save in save_samples, save_filters:
        save(tmp_path / "p.png", np.zeros((count, width), np.float32), Schema("spin", width))
        with Image.open(tmp_path / "p.png") as image:
            assert min(image.size) >= 16 and image.width * image.height < 5e6


def test_only_png_is_written(tmp_path):
    with pytest.raises(GpuboltzError, match="must be .png"):
        save_filters(tmp_path / "f.csv", np.ones((2, 2)), Schema("spin", 2))
