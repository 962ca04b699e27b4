"""Delimited text as people save it gives the rows of a clean file, or a message with the line."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuboltz.data import Reading, load
from tests.data.helpers import refusal, states, text, values

NAMES = ["a", "b", "c", "d", "e", "f"]
LETTERS = np.random.default_rng(1).choice(list("xyz?"), (40, 6))
REALS = np.random.default_rng(2).normal(5, 30, (40, 6)).round(4)
BITS = np.random.default_rng(3).integers(0, 2, (40, 6))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    rows=st.sampled_from([BITS, 2 * BITS - 1, LETTERS, REALS]),
    width=st.sampled_from([3, 6]),
    separator=st.sampled_from([",", ";", "\t", "|", " ", ", ", "   "]),
    header=st.booleans(),
    trailing=st.booleans(),
    title=st.sampled_from(
        ["", "Measurements\n", 'Run 7 of the "long, cold" series of 2024\n\n', "# L = 4\n# seed 1\n"]
    ),
    blank=st.sampled_from(["", "\n", "  \n"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_the_way_of_saving_changes_nothing(
    tmp_path_factory, rows, width, separator, header, trailing, title, blank, end, encoding
):
    rows, ending = rows[:, :width], separator * trailing + "\n"
    content = (
        text(rows[:9], NAMES[:width] * header, separator, ending)
        + blank
        + text(rows[9:], None, separator, ending)
    )
    path = tmp_path_factory.getbasetemp() / "saved.txt"
    path.write_bytes((title + content + blank).replace("\n", end).encode(encoding))
    dataset = load(path)
    assert dataset.digest == load(rows).digest
    assert dataset.schema.columns == (tuple(NAMES[:width]) if header else None)


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, path: frame.to_csv(path),
        lambda frame, path: frame.set_axis(range(6), axis=1).to_csv(path),
        lambda frame, path: frame.set_axis(range(6), axis=1).to_csv(path, index=False),
        lambda frame, path: frame.set_axis(range(1990, 1996), axis=1).to_csv(path, index=False),
        lambda frame, path: frame.to_csv(path, index_label=False, sep=" ", quoting=2),  # as R does
        lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
        lambda frame, path: np.savetxt(path, frame, header=" ".join(NAMES)),
        lambda frame, path: np.savetxt(path, frame, delimiter=",", header=",".join(NAMES)),
        lambda frame, path: np.savetxt(path, frame, "%16.7e", ""),  # as MATLAB does
    ],
)
@pytest.mark.parametrize("rows", [BITS, REALS])
def test_tables_as_other_programs_write_them(tmp_path, save, rows):
    save(pd.DataFrame(rows, columns=NAMES), tmp_path / "data.csv")
    assert_allclose(values(load(tmp_path / "data.csv")), rows, atol=1e-4)


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed(write, suffix, module):
    packed = module.compress(text(BITS).encode())
    assert_array_equal(states(load(write(packed, f"data.csv{suffix}"))), BITS)
    assert "cut short" in refusal(write(packed[:-12], f"data.csv{suffix}"))


def test_a_zip_archive_gives_its_one_file_or_the_one_that_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "data.zip", "w") as archive:
        archive.writestr("one.txt", text(BITS, separator=" "))
        archive.writestr("__MACOSX/._one.txt", "\0")
    assert_array_equal(states(load(path)), BITS)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("two.csv", text(1 - BITS))
    assert "--key" in refusal(path)
    assert_array_equal(states(load(path, Reading(key="two.csv"))), 1 - BITS)


@pytest.mark.parametrize("word", ["é", "Зева", "灸盖", "13 ℃", "✅"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("sampled_bytes", [3, 20, 21, 1000])
def test_symbols_in_any_script(write, monkeypatch, word, encoding, sampled_bytes):
    monkeypatch.setattr("gpuboltz.data.streams._ENCODING_SAMPLE_BYTES", 2 * sampled_bytes)
    rows = [["b", "a"], ["b", "c"], [word, "a"]] * 10
    assert values(load(write(text(rows).encode(encoding)))).tolist() == rows


def test_windows_text_and_separate_accents_give_the_same_symbols(write):
    rows = [["é", "a"], ["ü", "b"]] * 10
    for content in text(rows).encode("cp1252"), text(rows).replace("é", "e\u0301"):
        assert values(load(write(content))).tolist() == rows


@pytest.mark.parametrize("row", [0, 1, 7, 8, 16, 39])
@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("s,1,0,1,0,1,1", "ragged"),
        ("s,1,0,1,0,1,1,cat,1", "ragged"),
        ("s,1,0,1,0,1,1,cat,1,1,1", "ragged"),
        ("s,1,0,oops,0,1,1,cat", "column 4 ('c') holds 'oops'"),
        ("s,1,0,,0,1,1,cat", "column 4 ('c') is empty"),
        ("s,1,0,?,0,1,1,cat", "column 4 ('c') holds '?'"),
        ("s,1,0,7,0,1,1,cat", "column 4 ('c') holds 7"),
    ],
)
def test_a_bad_row_is_named_by_its_line(write, monkeypatch, row, cells, cause):
    monkeypatch.setattr("gpuboltz.data.text._CHUNK_CELLS", 5)  # chunks of 8 rows
    monkeypatch.setattr("gpuboltz.data.text._HEAD_ROWS", 7)
    lines = [f"s{i},{','.join(map(str, bits))},cat\n" for i, bits in enumerate(BITS)]
    lines[row] = "\n,,,,,,,\n" + cells + "\n"
    message = refusal(write("Title\n" + text([["id", *NAMES, "pet"]]) + "".join(lines)))
    assert f"line {row + 5}:" in message and cause in message


@pytest.mark.parametrize("rows", [33, 40])
def test_a_column_is_read_alike_in_every_chunk(write, monkeypatch, rows):
    monkeypatch.setattr("gpuboltz.data.text._CHUNK_CELLS", 2)  # chunks of 8 rows, and perhaps a last one of 1
    table = [
        ["xy"[i % 2], ["NA", "None", "some"][i % 3], "5more" if i > 30 else str(i % 3)] for i in range(rows)
    ]
    assert values(load(write(text(table, ["p", "q", "r"])))).tolist() == table


def test_an_unclear_header_needs_an_option(write):
    rows = [["A", "B", "C", "D"]] + [["A", "C", "C", "A"], ["C", "A", "G", "T"]] * 10
    path = write(text(rows))
    assert "--header or --no-header" in refusal(path)
    assert load(path, Reading(header=True)).schema.columns == ("A", "B", "C", "D")
    assert values(load(path, Reading(header=False))).tolist() == rows


def test_rows_that_are_not_samples(write, caplog):
    rows = [[f"p{i}", *row] for i, row in enumerate(REALS)]
    content = text([["", *["cm"] * 6], *rows, ["Total", *REALS.sum(axis=0)]], ["name", *NAMES])
    dataset = load(write(content))
    assert dataset.digest == load(REALS).digest and dataset.schema.columns == tuple(NAMES)
    assert "line 2" in caplog.text and "totals" in caplog.text
    assert "line 42 repeats the header" in refusal(write(2 * text(LETTERS, NAMES)))


def test_marks_of_thousands_are_not_guessed(write):
    rows = [["12", 0.5, 0.25]] * 9
    assert "line 10: column 1 holds '1,234'" in refusal(write(text([*rows, ["1,234", 1, 1]], None, "\t")))
    assert "line 10: the point in 1.234" in refusal(write(text([*rows, ["1.234", 1, 1]], None, ";")))


def test_bit_strings_and_truth_values(write):
    assert_array_equal(states(load(write(text(BITS, separator="")))), BITS)
    assert_array_equal(states(load(write(text(np.where(BITS, "TRUE", "FALSE"), NAMES)))), BITS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "empty"), ("\n \n", "no rows"), ("a,b\n", "no rows"), (b"\1\0\0\7" * 99, "text")],
)
def test_a_file_with_no_data(write, content, cause):
    assert cause in refusal(write(content))
