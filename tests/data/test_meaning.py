"""What is made of a table: its unit type, its features, and how a later file is matched to them."""

import json
from dataclasses import replace

import click
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from gpuboltz.cli.reading import reading_options
from gpuboltz.data import Reading, Schema, load, load_given
from gpuboltz.model import Layer, Model
from gpuboltz.units import Bernoulli, Categorical, Gaussian, Spin
from tests.data.helpers import refusal, states, text, values

RANDOM = np.random.default_rng(0)
BITS = RANDOM.integers(0, 2, (40, 6))
COUNTS = RANDOM.integers(1, 900, 40)
REALS = RANDOM.normal([0, 1e9, -3], [1, 2, 1e-3], (40, 3))
NAMES = list("abcdef")


def model_of(units, width, schema=None):
    return Model(
        [Layer(units, np.zeros(width)), Layer(Bernoulli(), np.zeros(2))],
        [np.zeros((width, 2))],
        schema=schema,
    )


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (BITS.astype(np.uint8), "bernoulli"),
        (RANDOM.random((40, 6)), "bernoulli"),
        (2 * BITS - 1, "spin"),
        (RANDOM.integers(-1, 2, (40, 6)), "categorical"),
        (RANDOM.integers(0, 3, (40, 64), np.uint8), "categorical"),
        (RANDOM.integers(0, 21, (40, 8, 8), np.uint8), "categorical"),
        (RANDOM.integers(0, 100, (40, 64), np.uint8), "gaussian"),
        (REALS, "gaussian"),
    ],
)
def test_the_unit_type_follows_from_the_values_and_loses_none(rows, kind):
    dataset = load(rows)
    assert dataset.schema.units.name == kind and kind in dataset.describe()
    assert_allclose(values(dataset), rows.reshape(40, -1), rtol=0, atol=1e-5)
    assert_allclose(dataset.mean, states(dataset).mean(axis=0), atol=1e-6)
    stored = json.loads(json.dumps(dataset.schema.to_dict()))
    assert Schema.of(model_of(dataset.schema.units, dataset.schema.width, stored)) == dataset.schema


def test_bytes_are_pixels_only_with_evidence():
    pixels = np.random.default_rng(1).integers(0, 256, (40, 64))
    for source, reading in (
        (pixels, None),
        (pixels.reshape(40, 4, 16), None),
        (pixels * 1.0, Reading(image_shape=(2, 32))),
    ):
        assert_array_equal(load(source, reading).rows(0, 40), pixels)
    assert "--image-shape" in refusal(pixels[:, :60])
    assert "--drop 1" in refusal(np.column_stack([COUNTS % 10, pixels]))
    assert_allclose(values(load(pixels, Reading(units="gaussian"))), pixels, atol=1e-4)
    assert_array_equal(load(pixels > 99, schema=load(pixels).schema).rows(0, 40), 255 * (pixels > 99))


def test_a_one_hot_array_is_categorical():
    codes = np.random.default_rng(1).integers(0, 4, (40, 5))
    dataset = load(np.eye(4)[codes])
    assert dataset.schema.units == Categorical((4,) * 5)
    assert_array_equal(values(load(np.eye(4)[codes], schema=dataset.schema)), codes)


def test_likelihoods_come_out_in_the_data_s_own_units():
    dataset = load(REALS)
    encoded = scipy.stats.norm.logpdf(states(dataset)).sum(axis=1) + dataset.schema.log_jacobian
    assert_allclose(
        encoded, scipy.stats.norm.logpdf(REALS, REALS.mean(axis=0), REALS.std(axis=0)).sum(axis=1), atol=1e-4
    )
    assert_array_equal(states(load(REALS[:3], schema=dataset.schema)), states(dataset)[:3])
    assert "row 1: column 1 holds 1e+300" in refusal([[1e300, 1e9, -3]], schema=dataset.schema)
    assert load(np.column_stack([REALS, np.full(40, 0.1)])).schema.spread[3] == 1


@pytest.mark.parametrize("rows", [2 * BITS - 1, REALS])
def test_weights_count_as_repeated_rows(rows):
    weighted = load(np.column_stack([COUNTS, rows]), Reading(weights="1"))
    repeated = load(rows.repeat(COUNTS, axis=0))
    assert_array_equal(weighted.weights, COUNTS)
    assert_allclose(weighted.mean, repeated.mean, atol=1e-6)
    assert_allclose(weighted.schema.spread, repeated.schema.spread)
    assert weighted.digest != load(np.column_stack([COUNTS + 1, rows]), Reading(weights="1")).digest
    assert_array_equal(load(np.column_stack([COUNTS, rows]), schema=weighted.schema).weights, COUNTS)
    assert load(rows, Reading(weights="1"), weighted.schema).weights is None
    assert "row 1: column 1 holds -" in refusal(np.column_stack([-COUNTS, rows]), Reading(weights="1"))


@pytest.mark.parametrize("rows", [BITS, 2 * BITS - 1, BITS + BITS[::-1]])
def test_a_count_never_becomes_a_feature_unasked(rows):
    table = np.column_stack([rows, COUNTS])
    assert "--weights 7" in refusal(table)
    assert_array_equal(values(load(table, Reading(drop=("7",)))), rows)
    assert load(table, Reading(units="gaussian")).schema.sites == 7
    assert load(table, Reading(keep=("7",))).schema.sites == 7


def test_a_column_headed_count_weights_binary_rows(caplog):
    assert_array_equal(load(pd.DataFrame(BITS, columns=NAMES).assign(count=COUNTS)).weights, COUNTS)
    assert "'count') weights the rows" in caplog.text


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("step", np.arange(40) + 1),
        ("shuffled", np.random.default_rng(1).permutation(40)),
        ("time", np.arange(40) / 100),
        ("patient_id", COUNTS),
        ("label", COUNTS % 2),
        ("who", [f"secret{i}" for i in range(40)]),
        ("pet", ["cat", "dog"] * 20),
    ],
)
@pytest.mark.parametrize("rows", [BITS, REALS])
def test_identifiers_and_labels_are_left_out_and_that_is_said(caplog, name, column, rows):
    dataset = load(pd.DataFrame(rows, columns=NAMES[: rows.shape[1]]).assign(**{name: column}))
    assert (
        dataset.digest == load(rows).digest
        and f"leaving out column {rows.shape[1] + 1} ('{name}')" in caplog.text
    )


def test_tables_of_categories(write):
    rows = [[f"secret{i}", "xy?"[i % 3], "same", i % 2] for i in range(30)]
    dataset = load(write(text(rows, ["who", "p", "q", "r"])))
    assert dataset.schema.alphabets == (("?", "x", "y"), ("same",), ("0", "1"))
    assert "secret" not in json.dumps(dataset.schema.to_dict())
    assert "line 2: column 1 ('p') holds 'z'" in refusal(write("p,q,r\nz,same,1\n"), schema=dataset.schema)
    assert load(write("1,2,3\n3,?,1\n2,2,2\n" * 5)).schema.alphabets[1] == ("2", "?")
    mixed = write(text([[*row[1:3], REALS[i, 0]] for i, row in enumerate(rows)]))
    assert "column 3 holds measurements" in refusal(mixed)
    assert_allclose(values(load(mixed, Reading(units="gaussian"))), REALS[:30, :1], atol=1e-6)


def test_later_files_are_matched_by_name_or_else_by_layout(write):
    names = ["a", "b", "c", "c", "long_name", "f"]
    schema = load(write(text(np.column_stack([COUNTS, BITS]), ["x", *names])), Reading(drop=("x",))).schema
    shuffled = text(BITS[:, [5, 4, 2, 3, 0, 1, 1]], ["F", "Long name", "c", "c", "a", "b", "extra"])
    labelled = [["cat", "s", *row] for row in BITS]
    for content in shuffled, text(BITS), text(np.column_stack([COUNTS, BITS])), text(labelled):
        assert_array_equal(states(load(write(content), schema=schema)), BITS)
    assert "not there: 'f'" in refusal(write(text(BITS[:, :5], names[:5])), schema=schema)
    assert "it has 5 columns, but the model needs 6" in refusal(BITS[:, :5], schema=schema)


@pytest.mark.parametrize("by", [load, lambda rows, reading, schema: load_given(rows, schema, reading)])
@pytest.mark.parametrize(
    ("rows", "drop"),
    [
        (BITS, "3"),
        (BITS, "2-3"),
        (pd.DataFrame(BITS, columns=NAMES), "3"),
        (pd.DataFrame(BITS, columns=NAMES), "c"),
        (np.column_stack([COUNTS, BITS]), "1-2"),
    ],
)
@pytest.mark.parametrize("names", [None, NAMES])
def test_a_column_that_the_model_needs_cannot_be_dropped(by, rows, drop, names):
    trained = pd.DataFrame(np.column_stack([COUNTS, BITS]), columns=names and ["x", *names])
    schema = load(trained, Reading(drop=("1",))).schema
    assert "leave it out of --drop" in refusal(rows, Reading(drop=(drop,)), schema, by=by)


def test_the_drop_of_training_can_be_repeated_for_a_file_without_that_column():
    reading, labelled = Reading(drop=("1",)), np.column_stack([COUNTS, BITS])
    assert_array_equal(states(load(BITS, reading, load(labelled, reading).schema)), BITS)
    of_init = load(BITS).schema
    assert_array_equal(states(load(labelled, reading, of_init)), BITS)
    assert_array_equal(states(load(BITS, reading, of_init, "valid")), BITS)


def test_a_transposed_table_takes_its_names_from_the_first_column(write):
    content = text(
        [[name, *row] for name, row in zip(NAMES, BITS.T, strict=True)],
        ["snp", *(f"s{i}" for i in range(40))],
    )
    dataset = load(write(content), Reading(transpose=True, drop=("s0", "f")))
    assert dataset.schema.columns == tuple("abcde")
    assert_array_equal(states(dataset), BITS[1:, :5])
    assert_array_equal(states(load(write(content), schema=dataset.schema)), BITS[:, :5])


@pytest.mark.parametrize(
    ("value", "units", "cause"),
    [
        (np.nan, None, "is empty or NaN"),
        (np.inf, "gaussian", "holds inf"),
        (-np.inf, None, "holds -inf"),
        (1.5, None, "holds 1.5"),
        (-0.5, "bernoulli", "holds -0.5"),
        (np.nan, "categorical", "is empty or NaN"),
    ],
)
def test_a_bad_value_is_named_by_its_place(monkeypatch, value, units, cause):
    monkeypatch.setattr("gpuboltz.data.table.BLOCK_CELLS", 50)
    rows = BITS * 1.0
    rows[30, 2] = value
    assert f"row 31: column 3 {cause}" in refusal(rows, Reading(units=units))
    assert f"row 31: column 3 {cause}" in refusal(rows, schema=load(BITS, Reading(units=units)).schema)


def test_spins_from_bits_and_what_is_no_spin():
    assert_array_equal(values(load(BITS, Reading(units="spin"))), 2 * BITS - 1)
    assert "a spin is -1 or 1" in refusal(BITS - BITS[::-1], Reading(units="spin"))


def test_a_model_from_elsewhere_gets_a_plain_schema():
    assert Schema.of(model_of(Bernoulli(), 784)).image_shape == (28, 28)
    assert Schema.of(model_of(Spin(), 2)).decode(np.array([[0, 1]])).tolist() == [[-1, 1]]
    assert Schema.of(model_of(Categorical((2, 3)), 5)).decode(np.array([[0, 1, 0, 0, 1]])).tolist() == [
        [1, 2]
    ]
    assert Schema.of(model_of(Gaussian(np.ones(2)), 2)).decode(np.array([[0.5, 7]])).tolist() == [[0.5, 7]]


@pytest.mark.parametrize(
    "damage",
    [
        {"sites": 4},
        {"kind": "spin"},
        {"spread": [1, 0, 1]},
        {"centre": ["a"] * 3},
        {"columns": "abc"},
        {"image_shape": [2, 2]},
        {"default_suffix": "/../x"},
        {"left_out": [9]},
        {"alphabets": 3},
        {"unknown": 1},
    ],
)
def test_a_damaged_schema_is_refused(damage):
    schema = replace(load(REALS).schema, columns=("a", "b", "c"))
    assert "damaged" in refusal(model_of(schema.units, 3, schema.to_dict() | damage), by=Schema.of)


def test_the_options_of_the_command_line():
    @click.command()
    @click.option("--other")
    @reading_options
    def command(other, reading):
        return other, reading

    def parsed(line):
        return CliRunner().invoke(command, line, standalone_mode=False).return_value

    assert parsed("--other x") == ("x", Reading())
    reading = parsed("--drop a,2-3 --drop b --image-shape 2x3 --transpose --no-header")[1]
    assert reading == Reading(drop=("a", "2-3", "b"), image_shape=(2, 3), transpose=True, header=False)
    assert_array_equal(states(load(BITS, Reading(drop=("2-3", "6")))), BITS[:, [0, 3, 4]])
    assert "no column '7' for --drop" in refusal(BITS, Reading(drop=("7",)))
