"""Reading and encoding tables."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import scale

from sklearn_unsuprisk import D3REOutlierDetector, UnsupervisedRiskClassifier
from sklearn_unsuprisk._evidence.cross_fit import assign_folds, duplicate_groups, out_of_fold
from sklearn_unsuprisk._table.encoding import Encoder, robust_scale
from sklearn_unsuprisk._table.one_hot import find_runs
from sklearn_unsuprisk._table.reading import Table, check_table
from sklearn_unsuprisk._table.two_tables import shared_kinds
from sklearn_unsuprisk._table.values import users_values

N = 400
rng = np.random.default_rng(0)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=N), unit="D")
AMOUNTS = rng.lognormal(size=N).round(3)
WHOLE = np.rint(1000 * AMOUNTS).astype(int)
LEVELS = rng.choice(["a", "b", "c", "d"], N)


def read(X, column_kinds=None):
    X = check_table(X)
    table = Table.fit(X, column_kinds)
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
        (np.cumsum(rng.integers(1, 1000, N)), "number"),
        (DAYS.sort_values(), "date"),
        (DAYS.sort_values().strftime("%Y%m%d").astype(int), "date"),
        (1_700_000_000 + np.arange(N), "date"),
        (np.cumsum(rng.integers(3, size=N)), "number"),
        (np.sort(rng.normal(101_000, 300, N).round()), "number"),
        (rng.integers(19_500_000, 20_500_000, N), "number"),
        ([f"{amount:.4f}" if amount > 0.5 else "unknown" for amount in AMOUNTS], "number"),
        (np.sort(rng.integers(18, 80, N)), "number"),
        ([f"C-{i}" for i in range(N)], "identifier"),
        ([f"10.0.{i // 200}.{i % 200}" for i in range(N)], "identifier"),
        ([f"{i // 60:02}:{i % 60:02}" for i in range(N)], "number"),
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
        (WHOLE, [f"{amount:,}".replace(",", ".") for amount in WHOLE]),
        (WHOLE, [f"${amount:,}" for amount in WHOLE]),
        (AMOUNTS / 100, [f"{amount / 100:.5f}".replace(".", ",") for amount in AMOUNTS]),
        (WHOLE - 2000, [f"({-a:,.2f})" if a < 0 else f"{a:,.2f}" for a in WHOLE - 2000]),
        (WHOLE - 2000, [f"{amount}".replace("-", "\u2212") for amount in WHOLE - 2000]),
        (AMOUNTS, [amount if amount > 1 else f"{amount}".replace(".", ",") for amount in AMOUNTS]),
        (DAYS, DAYS.strftime("%d %b %Y")),
        (DAYS, np.where(AMOUNTS > 1, DAYS.strftime("%d.%m.%Y"), DAYS.strftime("%d.%m.%Y %H:%M"))),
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


@pytest.mark.parametrize(
    ("texts", "message", "kind", "first"),
    [
        (["1.829", "915"], "'1.829' is 1.829 or 1829", ("number", ","), 1829),
        (["1,250", "12,500"], "is 1250+.0 or 12?.2?5", ("number", "."), 1250),
        (
            ["03/01/1970", "04/05/2020"],
            "(01 March 1970 or 03 January|05 April 2020 or 04 May)",
            ("date", "%d/%m/%Y"),
            2,
        ),
        (["03/01/1970", "13/05/2020", "05/13/2020"], "two ways", ("date", "%m/%d/%Y"), 59),
        (["03/01/70", "14/05/20"], "any part could be the year", ("date", "%d/%m/%y"), 2),
    ],
)
def test_text_with_two_readings_raises_until_the_user_settles_it(texts, message, kind, first):
    frame = beside_a_number(np.resize(texts, N))
    with pytest.raises(ValueError, match=f"'it'.*{message}.*column_kinds"):
        read(frame)
    table, cells = read(frame, {"it": kind})
    assert cells[0, 1] == table.read(frame[:1])[0, 1] == first


def test_a_declared_format_comes_before_any_guess():
    frame = beside_a_number(np.resize(["1970-03-01", "1970-04-01", " "], N))
    assert_array_equal(read(frame, {"it": ("date", "%Y-%d-%m")})[1][:3, 1], [2, 3, np.nan])


def test_a_batch_that_contradicts_the_order_of_day_and_month_raises():
    table, _ = read(beside_a_number(DAYS.strftime("%m/%d/%Y")))
    with pytest.raises(ValueError, match="two ways"):
        table.read(beside_a_number(DAYS.strftime("%d/%m/%Y")))


@pytest.mark.parametrize(
    "values",
    [
        [f"{amount:.5f} kg" for amount in AMOUNTS],
        [f"USD {amount:.5f}" for amount in AMOUNTS],
        [f"{row}kg" for row in range(N)],
        [f"[17/Jul/2025:12:{row // 60:02}:{row % 60:02}]" for row in range(N)],
        DAYS.strftime("%d-%b-%y").tolist(),
        [[1, 2]] * N,
        [{"a": 1}] * N,
    ],
)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_column_that_cant_be_read_is_named_and_can_be_left_out(values, frame):
    X = frame({"x": AMOUNTS, "it": values})
    with pytest.raises(ValueError, match=r"'it' holds.*column_kinds"):
        read(X)
    assert read(X, {"it": "identifier"})[1].shape == (N, 1)


def test_the_user_overrules_any_kind():
    frame = pd.get_dummies(LEVELS).assign(row=np.arange(N), zip=WHOLE % 7, day=WHOLE * 86_400)
    declared = {"a": "number", "row": "number", "zip": "category", "day": ("date", "s")}
    table, cells = read(frame, declared)
    assert table.kinds_by_name().items() >= (declared | {"day": "date"}).items()
    assert_array_equal(cells[:, -1], WHOLE)
    assert read(frame, read(frame)[0].kinds_by_name())[0].kinds_by_name()["a"] == "one-hot"


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"its": "number"}, r"names \['its'\]"),
        ({"it": "text"}, "Use one of"),
        ({"it": ("number", ";")}, "Use one of"),
        ({"it": "number"}, "'it' holds values that can't be read as a number"),
        ({"it": ("date", "%Y")}, "'it' holds a date in each row, but has"),
    ],
)
def test_wrong_kinds_say_what_is_wrong(kinds, message):
    with pytest.raises(ValueError, match=message):
        read(beside_a_number(LEVELS), kinds)


def test_a_long_sorted_table_keeps_its_measurement_and_a_rarely_filled_column():
    n = 300_000
    frame = pd.DataFrame({"level": np.sort(rng.integers(30_000, size=n)), "row": np.arange(n)})
    frame.loc[[7, 8], "rare"] = 1.5
    kinds = {"level": "number", "row": "identifier", "rare": "number"}
    assert read(frame)[0].kinds_by_name() == kinds


@pytest.mark.parametrize(
    ("values", "later", "message"),
    [
        (AMOUNTS, [f"{amount} kg" for amount in AMOUNTS], "a number in each row.*kg"),
        (pd.to_timedelta(WHOLE, "s"), 1000 * WHOLE, "a duration in each row"),
        (DAYS, "soon", "a date in each row.*soon"),
        (LEVELS, np.char.upper(LEVELS), "levels such as .*'a'.*'A'"),
    ],
)
def test_a_whole_column_in_another_form_warns_once(values, later, message):
    detector = D3REOutlierDetector().fit(beside_a_number(values))
    with pytest.warns(UserWarning, match=f"'it' held {message}") as caught:
        detector.predict(pd.concat([beside_a_number(later)] * 500))
    assert len(caught) == 1
    # A few such cells are gaps, or unseen levels.
    detector.predict(pd.concat([beside_a_number(values), beside_a_number(later)[:8]]))


def test_runs_of_columns_that_are_never_on_are_passed_once():
    class Counted(np.ndarray):
        n_reads = 0

        def __getitem__(self, key):
            Counted.n_reads += 1
            return super().__getitem__(key)

    assert find_runs(np.zeros((20, 1000)).view(Counted)) == []
    assert Counted.n_reads < 5000


def test_codes_are_the_same_without_their_leading_zeros():
    codes = rng.integers(5, size=N)
    table, cells = read(beside_a_number(pd.Categorical([f"{code:03}" for code in codes])))
    assert_array_equal(table.read(beside_a_number(codes)), cells)


@pytest.mark.parametrize("model", [D3REOutlierDetector(), UnsupervisedRiskClassifier(0.5)])
def test_a_column_that_fills_later_in_a_stream_warns(model):
    model.partial_fit(beside_a_number(np.nan)).partial_fit(beside_a_number(np.nan))
    with pytest.warns(UserWarning, match="'it' was empty"):
        model.partial_fit(beside_a_number(AMOUNTS))


def test_polars_and_lists_read_as_pandas():
    columns = {"x": [None, *AMOUNTS[1:]], "level": LEVELS.tolist(), "day": DAYS.date.tolist()}
    expected = read(pd.DataFrame(columns))[1]
    assert_array_equal(read(pl.DataFrame(columns))[1], expected)
    assert_array_equal(read(pa.table(columns))[1], expected)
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
    by_column = zip(cells[:1].T, table.kept, strict=True)
    values = [users_values(own, column, table, frame, {})[0] for own, column in by_column]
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


def test_dates_with_evidence_for_both_orders_raise():
    days = ["25/03/2026"] * 100 + ["03/25/2026"] * 20 + ["04/03/2026"] * 280
    with pytest.raises(ValueError, match="04/03/2026"):
        read(beside_a_number(days))


def test_row_numbers_stay_an_identifier_beside_a_few_new_rows():
    frame = beside_a_number(np.arange(N))
    assert shared_kinds(frame, frame[:10], None) == {"it": "identifier"}
