"""Reading and encoding tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import scale

from sklearn_unsuprisk import D3REOutlierDetector, UnsupervisedRiskClassifier
from sklearn_unsuprisk._evidence.cross_fit import assign_folds, duplicate_groups, out_of_fold
from sklearn_unsuprisk._table.encoding import Encoder, robust_scale
from sklearn_unsuprisk._table.reading import Table, check_table

N = 400
rng = np.random.default_rng(0)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=N), unit="D")
AMOUNTS = rng.lognormal(size=N).round(3)
LEVELS = rng.choice(["a", "b", "c", "d"], N)


def read(X):
    X = check_table(X)
    table = Table.fit(X)
    return table, table.read(X)


def beside_a_number(values):
    return pd.DataFrame({"x": AMOUNTS, "it": values})


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (rng.integers(100, size=N), "number"),
        (rng.integers(10**6, size=N), "number"),
        (np.sort(rng.lognormal(10, size=N).round()), "number"),
        (np.linspace(0, 1, N), "number"),
        (pd.array([True, False, None, True] * 100), "number"),
        (pd.to_timedelta(AMOUNTS, unit="h"), "number"),
        (LEVELS, "category"),
        (pd.Categorical(rng.integers(5, size=N)), "category"),
        (DAYS, "date"),
        (DAYS.date, "date"),
        (DAYS.tz_localize("Asia/Tokyo"), "date"),
        (np.arange(N), "identifier"),
        (rng.permutation(2 * N)[:N], "identifier"),
        (np.cumsum(rng.integers(1, 1000, N)), "identifier"),
        (DAYS.sort_values(), "identifier"),
        (DAYS.sort_values().strftime("%Y%m%d").astype(int), "identifier"),
        (np.cumsum(rng.integers(3, size=N)), "identifier"),
        (np.sort(rng.integers(18, 80, N)), "number"),
        ([f"C-{i}" for i in range(N)], "identifier"),
        ([None] * N, "empty"),
        ([np.nan] * N, "empty"),
        (["", " "] * 200, "empty"),
    ],
)
def test_kinds(values, kind):
    table, cells = read(beside_a_number(values))
    assert table.kinds_by_name() == {"x": "number", "it": kind}
    assert cells.shape == (N, 1 if kind in ("identifier", "empty") else 2)


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (AMOUNTS, AMOUNTS.astype(str)),
        (1000 * AMOUNTS, [f"${1000 * amount:,.2f}" for amount in AMOUNTS]),
        (1000 * AMOUNTS, [f"{1000 * a:,.2f} €".translate({44: 46, 46: 44}) for a in AMOUNTS]),
        (AMOUNTS, [f"{amount}%" for amount in AMOUNTS]),
        (1.0 * (AMOUNTS > 1), (AMOUNTS > 1).astype(str)),
        (DAYS, DAYS.strftime("%Y-%m-%d")),
        (DAYS, DAYS.strftime("%d/%m/%Y")),
        (DAYS, DAYS.strftime("%m/%d/%Y %H:%M")),
    ],
)
def test_text_with_blanks_and_a_typo_reads_as_the_parsed_column(values, texts):
    texts = pd.Series(texts, dtype=object)
    texts[[0, 5, 6, 7]] = " ", None, "N/A", "1x"
    parsed = pd.Series(values).mask(texts.index.isin([0, 5, 6, 7]))
    assert_allclose(read(beside_a_number(texts))[1], read(beside_a_number(parsed))[1])


def test_a_column_that_changes_form_raises():
    table, _ = read(beside_a_number(AMOUNTS))
    with pytest.raises(ValueError, match=r"'it' held a number.*kg"):
        table.read(beside_a_number([f"{amount} kg" for amount in AMOUNTS]))


def test_a_batch_of_one_day_in_another_format_raises():
    table, _ = read(beside_a_number(DAYS.strftime("%d/%m/%Y")))
    with pytest.raises(ValueError, match="2024-06-15"):
        table.read(beside_a_number("2024-06-15"))


def test_codes_are_the_same_without_their_leading_zeros():
    codes = rng.integers(5, size=N)
    table, cells = read(beside_a_number(pd.Categorical([f"{code:03}" for code in codes])))
    assert_array_equal(table.read(beside_a_number(codes)), cells)


def test_a_running_date_stays_beside_another_date_or_a_wild_one():
    ordered = DAYS.sort_values()
    shipped = ordered + pd.to_timedelta(rng.integers(1, 5, N), unit="D")
    for frame in (
        beside_a_number(ordered).assign(shipped=shipped),
        beside_a_number([pd.Timestamp("1900"), *ordered[1:]]),
    ):
        assert read(frame)[0].kinds_by_name()["it"] == "date"


@pytest.mark.parametrize("model", [D3REOutlierDetector(), UnsupervisedRiskClassifier(0.5)])
def test_a_column_that_fills_later_in_a_stream_warns(model):
    model.partial_fit(beside_a_number(np.nan)).partial_fit(beside_a_number(np.nan))
    with pytest.warns(UserWarning, match="'it' was empty"):
        model.partial_fit(beside_a_number(AMOUNTS))


def test_polars_and_lists_read_as_pandas():
    columns = {"x": [None, *AMOUNTS[1:]], "level": LEVELS.tolist(), "day": DAYS.date.tolist()}
    expected = read(pd.DataFrame(columns))[1]
    assert_array_equal(read(pl.DataFrame(columns))[1], expected)
    assert_array_equal(read(list(zip(*columns.values(), strict=True)))[1], expected)


@pytest.mark.parametrize("form", [np.asarray, scale, sparse.csr_array, lambda X: X[:, 1:]])
def test_one_hot_columns_count_as_one_category(form):
    codes = rng.integers(6, size=(2, N))
    table, cells = read(form(np.c_[np.eye(6)[codes[0]], AMOUNTS, np.eye(6)[codes[1]]]))
    assert [column.kind for column in table.kept] == ["one-hot", "number", "one-hot"]
    for keys, truth in zip(cells.T[::2], codes, strict=True):
        assert_array_equal(pd.factorize(keys)[0], pd.factorize(truth)[0])


def test_rare_flags_are_not_one_hot():
    table, _ = read(rng.random((N, 50)) < 0.02)
    assert set(table.kinds_by_name().values()) == {"number"}


def test_cells_turn_back_into_the_users_values():
    frame = pd.DataFrame({"level": LEVELS, "day": DAYS}).join(pd.get_dummies(LEVELS[::-1]))
    table, cells = read(frame)
    values = [table.value_of(*pair) for pair in zip(table.kept, cells[0], strict=True)]
    assert values == [LEVELS[0], DAYS[0], LEVELS[-1]]


def test_infinity_and_a_table_of_documents_raise():
    with pytest.raises(ValueError, match=r"infinity, in \['it'\]"):
        read(beside_a_number(np.inf))
    with pytest.raises(ValueError, match="no column to learn from"):
        read(pd.DataFrame({"text": [f"document {i}" for i in range(N)]}))


def test_encoding_maps_back_and_flags_gaps_and_unseen_levels():
    frame = pd.DataFrame({"level": LEVELS, "x": [np.nan, *AMOUNTS[1:]]})
    table, cells = read(frame)
    encoder = Encoder.fit(cells, table.is_category)
    assert encoder.sources.tolist() == [1, 1, 0, 0, 0, 0, 0]
    unseen = table.read(pd.DataFrame({"level": ["z"], "x": [np.nan]}))
    assert encoder(unseen).tolist() == [[0, 1, 0, 0, 0, 0, 1]]


@pytest.mark.parametrize("wild", [-9999, 1e308, np.nan])
def test_wild_cells_dont_set_the_scale(wild):
    values = rng.normal(5, 2, size=(2000, 1))
    values[:100] = wild
    assert_allclose(np.ravel(robust_scale(values)), [5, 2], atol=0.15)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_row_is_never_scored_by_a_fit_on_its_duplicate(form):
    X = np.tile(rng.normal(size=(50, 3)), (2, 1))
    folds = assign_folds(duplicate_groups(form(X)), np.arange(100) < 10, 5)
    assert np.bincount(folds[:10]).tolist() == [2] * 5

    def look_up(fitted, scored):
        return np.c_[scored, np.isin(X[scored, 0], X[fitted, 0])]

    assert_array_equal(out_of_fold(look_up, folds), np.c_[np.arange(100), np.zeros(100)])
