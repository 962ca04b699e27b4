"""Rows with gaps going in, and samples coming out in the form that the data came in."""

import csv

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gpuboltz.data import Schema, load, load_given, open_writer
from tests.data.helpers import refusal, states, text

RANDOM = np.random.default_rng(0)
BINARY = Schema("bernoulli", 3, columns=("a", "b", "c"))
SYMBOLS = Schema("categorical", 2, ("p", "q"), alphabets=(("x", "y"), ("?", "u", "v")))
IMAGES = Schema("bernoulli", 6, image_shape=(2, 3), pixels=True)
TABLES = {
    "bernoulli": RANDOM.integers(0, 2, (30, 4)),
    "spin": RANDOM.choice([-1, 1], (30, 4)),
    "gaussian": RANDOM.normal(-5e6, 3, (30, 4)),
    "codes": RANDOM.integers(1, 300, (30, 4)) % 5 - 2,
    "words": RANDOM.choice(["a b", "0_1", "é", "NA"], (30, 4)),
}


def save(path, schema, rows, given=None, means=None):
    rows = np.asarray(rows, np.float32)
    with open_writer(path, schema, len(rows), given) as writer:
        for start in range(0, len(rows), 7):
            writer.write(rows[start : start + 7], None if means is None else means[start : start + 7])
    return path


@pytest.mark.parametrize("name", ["s.npy", "s.npz", "s.h5", "s.csv", "s.tsv", "s.txt", "s.csv.gz"])
@pytest.mark.parametrize("kind", TABLES)
def test_samples_are_the_user_s_values_again(tmp_path, name, kind):
    dataset = load(pd.DataFrame(TABLES[kind], columns=list("pqrs")))
    path = save(tmp_path / "new" / name, dataset.schema, states(dataset))
    if name == "s.h5":
        with h5py.File(path) as root:
            back = (root["samples"].asstr() if kind == "words" else root["samples"])[()]
    elif name.startswith("s.np"):
        back = np.load(path) if name == "s.npy" else np.load(path)["samples"]
    else:
        back = pd.read_csv(path, sep={"s.tsv": "\t", "s.txt": " "}.get(name, ","), keep_default_na=False)
        assert list(back.columns) == list("pqrs")
    if kind == "gaussian":
        assert_allclose(back, TABLES[kind], rtol=0, atol=1e-5)
    else:
        assert_array_equal(back, TABLES[kind])


@pytest.mark.parametrize("name", ["s.npy", "s.npz", "s.h5"])
@pytest.mark.parametrize("large", [False, True])
def test_samples_of_text_can_be_read_as_data(tmp_path, monkeypatch, name, large):
    dataset = load(TABLES["words"])
    path = save(tmp_path / name, dataset.schema, states(dataset))
    if large:
        monkeypatch.setattr("gpuboltz.data.table.RESIDENT_BYTES", 0)
    assert load(path, schema=dataset.schema).digest == load(path).digest == dataset.digest


def test_fasta(write, tmp_path):
    dataset = load(write(">private\nMK-\n>b\nWWE\n" * 4, "x.fasta"))
    lines = save(tmp_path / "s.fasta", dataset.schema, states(dataset)).read_text().split()
    assert lines[1::2] == ["MK-", "WWE"] * 4 and lines[::2] == [f">sample_{n}" for n in range(1, 9)]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.text("=+-@'\",;\tA1(", max_size=5), st.sampled_from(["=A1", "+A", "-1+A", "@A", "'=A", "A;=A", "A"])
)
def test_text_never_becomes_a_formula(tmp_path_factory, rest, start):
    word = (start + rest).strip()
    schema = load(pd.DataFrame({word: [word, "-1.5", "-"] * 3, "q": ["x"] * 9})).schema
    rows = np.column_stack([np.eye(3), np.ones(3)])
    path = save(tmp_path_factory.getbasetemp() / "formula.csv", schema, rows)
    with path.open(newline="") as stream:
        cells = {row[0] for row in csv.reader(stream)}
    assert {"-1.5", "-"} < cells and not any(cell[0] in "=+-@" for cell in cells - {"-1.5", "-"})
    assert_array_equal(states(load(path, schema=schema)), rows)


def test_a_folder_of_images(tmp_path):
    pixels = RANDOM.integers(0, 256, (12, 6))
    save(tmp_path / "out", IMAGES, pixels > 99, means=pixels / 255)
    assert_array_equal(np.asarray(Image.open(tmp_path / "out" / "12.png")), pixels[11].reshape(2, 3))
    assert_array_equal(load(tmp_path / "out").rows(0, 12), pixels)
    assert "not an empty folder" in refusal(tmp_path / "out", IMAGES, pixels, by=save)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize(
    ("name", "count"), [("s.xyz", 1), ("s.fasta", 1), ("folder", 1), ("s.png", 10**6), ("model.h5", 1)]
)
def test_an_impossible_file_is_refused_on_opening(tmp_path, name, count):
    with h5py.File(tmp_path / "model.h5", "w") as root:
        root["weights/0"] = 1
    refusal(by=open_writer(tmp_path / name, BINARY, count).__enter__)
    assert [path.name for path in tmp_path.iterdir()] == ["model.h5"]


@pytest.mark.parametrize("name", ["s.npy", "s.csv", "s.png", "s.h5"])
def test_an_interrupted_run_keeps_the_old_file(write, name):
    path = write("old", name)
    with pytest.raises(KeyboardInterrupt), open_writer(path, BINARY, 2) as writer:
        writer.write(np.ones((1, 3), np.float32), None)
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b,c\n1,,0\n,,\n\nNaN,?,1\n", ["1.0", "...", "..1"]),
        ("a,b,c\n,,\n,,\n", ["...", "..."]),
        ("Title,,\nc,id,a\n1,p,\n,q,0\n", ["..1", "0.."]),
        ("a;b;c;\n1;;;\n", ["1.."]),
        ("\t\t\n\t1\t\n", ["...", ".1."]),
        (",,\n", ["..."]),
        ("1,,,\n,,0,\n", ["1..", "..0"]),
        ("nan 1 nan\n", [".1."]),
        ('b\n""\n1\n0\n', ["...", ".1.", ".0."]),
    ],
)
def test_what_is_missing(write, content, expected):
    rows = load_given(write(content), BINARY)
    assert [
        "".join(row) for row in np.where(rows.known, rows.values.astype(int).astype(str), ".")
    ] == expected
    assert not rows.values[~rows.known].any() and rows.values.dtype == np.float32


def test_whole_sites_of_categories_are_known_or_missing(write, tmp_path):
    rows = load_given(write("q,p\n?,?\n,y\n"), SYMBOLS)
    assert rows.known.astype(int).tolist() == [[0, 0, 1, 1, 1], [1, 1, 0, 0, 0]]
    assert rows.values.tolist() == [[0, 0, 1, 0, 0], [0, 1, 0, 0, 0]]
    assert save(tmp_path / "s.csv", SYMBOLS, [[1, 0, 0, 0, 1]] * 2, rows).read_text() == "p,q\nx,?\ny,v\n"
    assert "line 3: column 1 ('p') holds 'w'" in refusal(write("p,q\nx,\nw,\n"), SYMBOLS, by=load_given)
    schema = load(write(">a\nME-\n", "x.fasta")).schema
    assert load_given(write(">a\nX-?\n", "x.fasta"), schema).known[0, ::21].tolist() == [False, True, False]


@pytest.mark.parametrize("header", ["", "p,q\n"])
@pytest.mark.parametrize("rest", ["?,?\n", "y,v\n", ",\n"])
def test_a_first_row_unlike_the_rest_is_still_a_row(write, header, rest):
    rows = load_given(write(header + "x,u\n" + 30 * rest), SYMBOLS)
    assert len(rows) == 31 and rows.values[0].tolist() == [1, 0, 0, 1, 0]


def test_known_numbers_come_back_exactly(write, tmp_path):
    schema = load(TABLES["gaussian"]).schema
    cells = [
        [repr(x) if (i + j) % 3 else "" for j, x in enumerate(row)]
        for i, row in enumerate(TABLES["gaussian"].tolist())
    ]
    rows = load_given(write(text(cells)), schema)
    assert_allclose(rows.values, states(load(TABLES["gaussian"])) * rows.known, atol=1e-6)
    back = np.loadtxt(save(tmp_path / "s.csv", schema, np.zeros((30, 4)), rows), delimiter=",")
    assert_array_equal(back, np.where(rows.known, TABLES["gaussian"], schema.centre))


def test_masks(write, tmp_path):
    pixels, mask = RANDOM.integers(0, 256, (4, 2, 3), np.uint8), np.array([[1, 1, 0], [0, 1, 0]], np.uint8)
    Image.fromarray(255 * mask).convert("RGB").save(tmp_path / "mask.png")
    for form in mask, mask.ravel() > 0, np.tile(mask, (4, 1, 1)), tmp_path / "mask.png", write(text(mask)):
        rows = load_given(pixels, IMAGES, mask=form)
        assert_array_equal(rows.known, np.tile(mask.ravel(), (4, 1)))
        assert_allclose(255 * rows.values, (pixels * mask).reshape(4, 6), atol=1e-4)
    back = np.load(save(tmp_path / "s.npy", IMAGES, np.ones((4, 6)), rows))
    assert_array_equal(back, np.where(mask, pixels, 255).reshape(4, 6))
    assert "needs 1 or the 4" in refusal(pixels, IMAGES, mask=np.ones((3, 6)), by=load_given)
    assert load_given([[1, -999, 0]], BINARY, mask=[1, 0, 1]).values.tolist() == [[1, 0, 0]]
    assert "holds -999" in refusal([[1, -999, 0]], BINARY, by=load_given)


def test_transparent_pixels_are_missing(tmp_path):
    Image.fromarray(np.dstack([np.full((2, 3), 51), [[255] * 3, [0] * 3]]).astype(np.uint8)).save(
        tmp_path / "a.png"
    )
    rows = load_given(tmp_path / "a.png", IMAGES)
    assert rows.known.tolist() == [[True] * 3 + [False] * 3] and rows.values[0, 0] == np.float32(0.2)


def test_rows_of_bits_can_have_gaps(tmp_path):
    (path := tmp_path / "bits.txt").write_text("01??1\n????0\n11001\n")
    given = load_given(path, Schema("bernoulli", 5))
    assert given.known.tolist() == [[1, 1, 0, 0, 1], [0, 0, 0, 0, 1], [1, 1, 1, 1, 1]]
    assert given.values.tolist() == [[0, 1, 0, 0, 1], [0, 0, 0, 0, 0], [1, 1, 0, 0, 1]]
