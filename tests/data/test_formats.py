"""Each binary format, FASTA and images give the rows that another library put there."""

import gzip
import hashlib
import subprocess
import sys
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gpuboltz.data import Reading, load, mnist_labels
from gpuboltz.data.table import Stored
from tests.data.helpers import refusal, states, values

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 5, 4, 3), np.uint8)


def save_hdf5(path, array):
    with h5py.File(path, "w") as root:
        root.create_dataset("group/x", data=array, chunks=True, compression="gzip")


def save_matlab_73(path, array):
    with h5py.File(path, "w", userblock_size=512) as root:
        if scipy.sparse.issparse(array):
            item = root.create_group("x")
            item.update({"data": array.data, "ir": array.indices, "jc": array.indptr})
            item.attrs["MATLAB_sparse"] = array.shape[0]
        else:
            item = root.create_dataset("x", data=array.T)
        item.attrs["MATLAB_class"] = np.bytes_("uint8")
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


FORMATS = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x, ">f8")),
    "bool.npy": lambda path, x: np.save(path, x.astype(bool)),
    "labelled.npz": lambda path, x: np.savez_compressed(path, x=x, y=x[:, 0], labels=x[:, :2]),
    "sparse.npz": lambda path, x: scipy.sparse.save_npz(path, scipy.sparse.coo_array(x)),
    "x.h5": save_hdf5,
    "v4.mat": lambda path, x: scipy.io.savemat(path, {"x": x}, format="4"),
    "v5.mat": lambda path, x: scipy.io.savemat(path, {"x": x, "note": "hello", "rate": 3.0}),
    "struct.mat": lambda path, x: scipy.io.savemat(path, {"s": {"x": x, "note": "hello"}}),
    "sparse.mat": lambda path, x: scipy.io.savemat(path, {"x": scipy.sparse.csc_array(x * 1.0)}),
    "v73.mat": save_matlab_73,
    "sparse73.mat": lambda path, x: save_matlab_73(path, scipy.sparse.csc_array(x)),
    "x-idx2-ubyte": lambda path, x: path.write_bytes(idx(x)),
    "x-idx2-ubyte.gz": lambda path, x: path.write_bytes(gzip.compress(idx(x))),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("transpose", [None, True])
def test_every_format_gives_the_same_rows(tmp_path, monkeypatch, bits, name, on_disk, transpose):
    digest = load(bits).digest
    if on_disk:
        monkeypatch.setattr("gpuboltz.data.table.RESIDENT_BYTES", 0)
        monkeypatch.setattr("gpuboltz.data.table.BLOCK_CELLS", 50)
    FORMATS[name](tmp_path / name, np.ascontiguousarray(bits.T) if transpose else bits)
    dataset = load(tmp_path / name, Reading(transpose=transpose))
    chosen = np.array([0, 3, 3, 4, 21, 39])
    assert_array_equal(dataset.rows(5, 99), 255 * bits[5:])
    assert_array_equal(dataset.take(chosen), 255 * bits[chosen])
    assert_allclose(dataset.mean, bits.mean(axis=0))
    assert (dataset.digest, dataset.dtype, dataset.grey) == (digest, np.uint8, False)
    assert load(tmp_path / name, schema=dataset.schema).digest == digest


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_is_refused(tmp_path, bits, name):
    FORMATS[name](path := tmp_path / name, bits)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "cut short" in refusal(path)


def test_arrays_in_memory(bits):
    class CupyArray:
        __module__ = "cupy"

        def get(self):
            return bits

    sources = [bits.tolist(), bits * 1.0, scipy.sparse.csc_matrix(bits), pd.DataFrame(bits), CupyArray()]
    sources += [pd.DataFrame(bits).astype(kind) for kind in (bool, "Int64", "category", str)]
    for source in sources:
        assert_array_equal(states(load(source)), bits)
    dataset = load(bits)
    assert load(dataset, schema=dataset.schema) is dataset
    assert "schema" in refusal(dataset, schema=load(bits, Reading(units="gaussian")).schema)


def test_mnist_is_the_published_one():
    test = load("mnist", split="test")
    assert (
        hashlib.md5(idx(test.rows(0, 10_000).reshape(-1, 28, 28))).hexdigest()
        == "2646ac647ad5339dbf082846283269ea"
    )
    assert mnist_labels("test")[:5].tolist() == [7, 2, 1, 0, 4] and len(mnist_labels("train")) == 60_000
    train = load("mnist")
    assert (len(train), train.dtype, train.schema.image_shape) == (60_000, np.uint8, (28, 28))
    assert train.mean.mean() == pytest.approx(0.1307, abs=1e-4) and "probabilities" in train.describe()


def test_the_array_of_a_file_is_chosen_by_split_or_key(tmp_path, bits, caplog):
    scipy.io.savemat(
        path := tmp_path / "x.mat", {"train_data": bits, "test_data": bits[:9], "train_labels": bits}
    )
    assert (len(load(path)), len(load(path, split="test"))) == (40, 9) and "train_data" in caplog.text
    assert len(load(path, Reading(key="test_data"))) == 9
    assert "train_data (40 x 6)" in refusal(path, Reading(key="nothing"))
    np.savez(path := tmp_path / "x.npz", a=bits, b=bits)
    assert "--key" in refusal(path)


@pytest.mark.parametrize("name", ["labelled.npz", "x.h5", "v5.mat"])
def test_the_key_can_name_a_file_of_arrays_in_a_zip(tmp_path, bits, name):
    FORMATS[name](tmp_path / name, bits)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / name, name)
        archive.writestr("README.txt", "hello")
    assert_array_equal(states(load(tmp_path / "all.zip", Reading(key=name))), bits)


def test_text_beside_numbers_in_hdf5_is_read_only_by_its_key(tmp_path, bits):
    with h5py.File(path := tmp_path / "x.h5", "w") as root:
        root["x"], root["notes"] = bits, np.array([b"no", "sí".encode()])[bits]
    assert load(path).digest == load(bits).digest
    assert_array_equal(values(load(path, Reading(key="notes"))) != "no", bits)


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_matlab_samples_along_the_last_axis(tmp_path, name, caplog):
    spikes = np.random.default_rng(0).integers(0, 2, (5, 2000), np.uint8)
    FORMATS[name](path := tmp_path / name, spikes)
    assert_array_equal(states(load(path)), spikes.T)
    assert "--no-transpose" in caplog.text and len(load(path, Reading(transpose=False))) == 5
    FORMATS[name](path, np.moveaxis(PIXELS[..., 0], 0, 2))
    assert_array_equal(load(path).rows(0, 12), PIXELS[..., 0].reshape(12, 20))


@pytest.mark.parametrize("name", ["plain.npy", "x.h5"])
def test_a_one_hot_array_is_categorical_at_any_size(tmp_path, monkeypatch, name):
    codes = np.random.default_rng(0).integers(0, 4, (40, 5))
    FORMATS[name](path := tmp_path / name, np.eye(4, dtype=np.uint8)[codes])
    small = load(path)
    monkeypatch.setattr("gpuboltz.data.table.RESIDENT_BYTES", 0)
    monkeypatch.setattr("gpuboltz.data.table.BLOCK_CELLS", 50)
    assert load(path).schema == small.schema
    for large in load(path), load(path, schema=small.schema):
        assert_array_equal(values(large), codes)
        assert_array_equal(large.take([3, 4, 39]), small.take([3, 4, 39]))


def test_what_is_not_data_is_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]], object))
    with h5py.File(tmp_path / "model.h5", "w") as root:
        root.attrs["format"] = "gpuboltz"
    assert "pickle" in refusal(tmp_path / "objects.npy")
    assert "is a model" in refusal(tmp_path / "model.h5")
    assert "no such file" in refusal(tmp_path / "absent.csv")
    assert "no images" in refusal(tmp_path)
    assert "no data" in refusal(np.zeros((0, 4)))
    assert "rows and columns" in refusal(np.zeros(4))
    assert "real numbers" in refusal(np.zeros((4, 4), complex))


@pytest.mark.parametrize("name", ["plain.npy", "x.h5"])
def test_a_large_file_is_never_in_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr("gpuboltz.data.table.RESIDENT_BYTES", 1 << 20)
    monkeypatch.setattr("gpuboltz.data.table.BLOCK_CELLS", 1 << 16)
    pixels = np.tile(np.random.default_rng(0).integers(0, 256, (101, 784), np.uint8), (80, 1))
    FORMATS[name](tmp_path / name, pixels)
    tracemalloc.start()
    dataset = load(tmp_path / name)
    mean = dataset.mean
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.nbytes / 6
    assert_allclose(mean, pixels.mean(axis=0) / 255)
    picks = [np.arange(start, len(pixels), 397) for start in range(4)]
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(list(pool.map(dataset.take, picks)), [pixels[pick] for pick in picks])


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(0, 99)), st.integers(1, 30))
def test_any_rows_come_from_disk_in_the_order_asked(indices, gap):
    array = np.arange(200).reshape(100, 2)
    stored = Stored(array.shape, array.dtype, lambda start, stop: array[start:stop], gap)
    assert_array_equal(stored[np.array(indices, int)], array[indices])


def test_readers_are_imported_only_when_needed():
    code = "import sys, gpuboltz.data as d; d.load([[0, 1]]); "
    code += "print({'pandas', 'scipy', 'h5py', 'Bio'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_alignment(write):
    dataset = load(write("\ufeff;note\r\n>>one\r\nMK\r\nl-\r\n\r\n>two\r\nMW.E\r\n", "x.fasta"))
    assert ["".join(row) for row in values(dataset)] == ["MKL-", "MW-E"]
    assert dataset.schema.units.sizes == (21,) * 4 and dataset.schema.default_suffix == ".fasta"
    assert load(write(">a\nACGT\n>b\nAC-T\n", "dna.txt")).schema.alphabets[0] == tuple("-ACGT")
    assert load(write(">a\nMKlL\n>b\nM-E\n", "x.a3m")).schema.sites == 3
    assert "'two' at line 3 has 3 sites, not 4" in refusal(write(">a\nMKLE\n>two\nMKL\n>c\nMKLE\n", "x.fa"))
    assert "'%' at site 2" in refusal(write(">a\nMKLE\n>b\nM%LE\n", "x.fa"))


def test_an_unseen_ambiguity_code_is_a_gap_and_any_other_letter_is_refused(write, caplog):
    schema = load(write(">a\nACGT\n>b\nAC-T\n", "x.fasta")).schema
    assert "".join(values(load(write(">c\nANGT\n", "y.fasta"), schema=schema))[0]) == "A-GT"
    assert "never saw N" in caplog.text
    assert "column 2 holds 'L'" in refusal(write(">c\nALGT\n", "y.fasta"), schema=schema)


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda x: x, PIXELS),
        (lambda x: x[..., 0], PIXELS[..., 0]),
        (lambda x: x[..., [0, 0, 0]], PIXELS[..., 0]),
        (lambda x: x[..., 0].astype(np.uint16) * 257, PIXELS[..., 0]),
        (lambda x: np.dstack([x, np.full((5, 4), 255, np.uint8)]), PIXELS),
    ],
)
def test_a_folder_of_images(tmp_path, convert, expected):
    (tmp_path / "cats").mkdir()
    for i, image in enumerate(PIXELS):
        Image.fromarray(convert(image)).save(tmp_path / "cats" / f"{i}.PNG")
    (tmp_path / "._0.png").write_bytes(b"junk")
    (tmp_path / "notes.txt").write_text("hello")
    dataset = load(tmp_path)
    assert dataset.schema.image_shape == expected.shape[1:] and dataset.grey
    assert_array_equal(dataset.rows(0, 12), expected.reshape(12, -1))


def test_images_that_differ_or_are_damaged(tmp_path):
    Image.new("L", (4, 6), 51).save(tmp_path / "a.png")
    Image.new("RGB", (8, 8), "white").save(tmp_path / "b.png")
    assert "--image-shape 6x4" in refusal(tmp_path)
    assert load(tmp_path, Reading(image_shape=(2, 2))).rows(0, 2).tolist() == [[51] * 4, [255] * 4]
    (tmp_path / "b.png").write_bytes(b"junk")
    assert "b.png cannot be read" in refusal(tmp_path)
