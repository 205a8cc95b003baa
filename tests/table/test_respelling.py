"""The same table gives the same result, however it is written and whoever reads it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import blobs, few_labels

from sklearn_unsuprisk import (
    D3REOutlierDetector,
    DensityRatioEstimator,
    LoggedScores,
    PostTunedClassifier,
    UnsupervisedRiskClassifier,
    assess_shift,
    importance_weights,
    suggest_labels,
)
from sklearn_unsuprisk._table.reading import Table, check_table
from sklearn_unsuprisk.metrics import estimate_prior

EUROPEAN = str.maketrans(",.", ".,")


def draw_frame(rng):
    n, size = int(rng.choice([40, 150, 600])), 10.0 ** rng.integers(-1, 6)
    start = pd.Timestamp("2024-01-01")
    frame = pd.DataFrame(
        {
            "row": 500 + np.arange(n),
            "amount": (size * rng.normal(rng.choice([0, 5]), size=n)).round(3),
            "count": rng.integers(0, int(30 * size), n),
            "day": start + pd.to_timedelta(rng.integers(rng.choice([12, 700]), size=n), "D"),
            "time": start + pd.to_timedelta(rng.integers(10**6, size=n), "min"),
            "wait": pd.to_timedelta(rng.integers(10**5, size=n), "s"),
            "shop": rng.choice(["north", "south", "web"], n),
            "code": pd.Categorical(rng.choice([7, 20, 315], n)),
            "rate": pd.Categorical(rng.choice([0.1, 0.19], n)),
            "gift": pd.Categorical(rng.random(n) < 0.3),
            "paid": rng.random(n) < 0.7,
        }
    )
    for name in ("amount", "day", "shop"):
        frame[name] = frame[name].mask(rng.random(n) < rng.choice([0, 0.1]))
    return frame


def written(form):
    return lambda values: values.map(form, na_action="ignore").astype(object).fillna("")


def dates(*formats):
    return [written(lambda date, each=each: date.strftime(each)) for each in formats]


AT_ANY_TIME = {
    "row": [written(str), lambda values: values.astype(float)],
    "amount": [
        written(str),
        written("{:,.3f}".format),
        written(lambda value: f"{value:,.3f} €".translate(EUROPEAN)),
        written(lambda value: f"({-value:.3f})" if value < 0 else f"{value:.3f}"),
        lambda values: values.astype(object),
        written(lambda value: f"{abs(value):.3f}" + "-" * (value < 0)),
        lambda values: values.astype("Float64"),
    ],
    "count": [
        written("{:,}".format),
        written(lambda value: f"{value:,}".translate(EUROPEAN)),
        written(lambda value: f"{value:,}".replace(",", "\u00a0")),
        lambda values: values.astype("Int64"),
    ],
    "day": [
        *dates("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%B %d, %Y"),
        written(lambda date: date.strftime("%Y-%m-%dT%H:%M:%S" if date.day % 2 else "%Y-%m-%d")),
        lambda values: values.dt.date,
    ],
    "time": [
        *dates("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p"),
        lambda values: values.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda values: values.astype("datetime64[s]").astype(int),
        lambda values: values.astype("datetime64[ms]").astype(int),
    ],
    "wait": [written(str), written(pd.Timedelta.isoformat), lambda values: values.astype(object)],
    "shop": [lambda values: values.astype("category"), lambda values: values.astype("string")],
    "code": [lambda values: values.cat.reorder_categories(values.cat.categories[::-1])],
    "paid": [written(str), lambda values: values.astype(int), lambda values: values.astype(object)],
}
# Once a column is known to be a category, it may come back as plain values.
LATER = AT_ANY_TIME | {
    "code": [lambda values: values.astype(float), lambda values: values.astype(str)],
    "rate": [lambda values: values.astype("float32")],
    "gift": [lambda values: values.astype(int), lambda values: values.astype(bool)],
}


def respell(frame, spellings, rng):
    chosen = [name for name in spellings if rng.random() < 0.6]
    frame = frame.assign(**{name: rng.choice(spellings[name])(frame[name]) for name in chosen})
    return check_table(rng.choice([as_polars, as_arrow, pd.DataFrame, pd.DataFrame])(frame))


def as_arrow(frame):
    return pa.RecordBatch.from_pandas(frame, preserve_index=False)


def as_polars(frame):
    """Polars has categories of text only."""
    categories = frame.select_dtypes("category")
    as_text = {name: frame[name].cat.rename_categories(str) for name in categories}
    return pl.from_pandas(frame.assign(**as_text))


def same_cells(found, expected, is_category):
    assert_allclose(found[:, ~is_category], expected[:, ~is_category], rtol=1e-12, atol=1e-9)
    for keys, others in zip(found.T[is_category], expected.T[is_category], strict=True):
        assert_array_equal(pd.factorize(keys)[0], pd.factorize(others)[0])


def unless_unclear(function, *arguments):
    """Return None if it raises the one error that a table with two readings may raise."""
    try:
        return function(*arguments)
    except ValueError as error:
        assert "can be read in two ways" in str(error) and "column_kinds" in str(error)
        return None


def test_a_respelled_table_is_read_the_same_or_raises():
    n_read = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        frame = draw_frame(rng)
        kinds = Table.fit(frame).kinds_by_name()
        frame = frame.sort_values(rng.choice(frame.columns))
        respelled = respell(frame, AT_ANY_TIME, rng)
        if table := unless_unclear(Table.fit, respelled):
            assert table.kinds_by_name() == kinds, seed
            cells, n_read = table.read(respelled), n_read + 1
            same_cells(cells, Table.fit(frame).read(frame), table.is_category)
            assert_array_equal([table.take(respelled, [row])[0] for row in range(3)], cells[:3])
    assert n_read >= 40


def test_a_table_that_comes_back_respelled_is_read_the_same_or_raises():
    n_read = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        frame = draw_frame(rng)
        table, respelled = Table.fit(frame), respell(frame, LATER, rng)
        for rows in (slice(None), [0], slice(8)):
            if (cells := unless_unclear(table.take, respelled, rows)) is not None:
                assert_allclose(cells, table.take(frame, rows), rtol=1e-15, atol=1e-9, err_msg=seed)
                n_read += 1
    assert n_read >= 60


def test_sorting_by_a_measurement_hides_neither_the_classes_nor_a_break():
    X, y = blobs(1000, p0=0.5, n_features=3, distance=0)
    pressure = np.rint(101_000 + 600 * y + 100 * X[::-1, 0])
    X = pd.DataFrame(X).add_prefix("x").assign(pressure=pressure)
    order = X["pressure"].argsort().to_numpy()
    X, y = X.iloc[order], y[order]
    model = PostTunedClassifier(unlabeled_label=-1, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.97
    report = assess_shift(model, X.assign(pressure=X["pressure"] + 500), reference=(X, y))
    assert (report.action, report.columns.index[0]) == ("label", "pressure")


X, y = blobs(300, p0=0.5, n_features=2, distance=2)
UNCLEAR = pd.DataFrame({"x": X[:, 0], "day": np.resize(["01/02/2024", "03/04/2024"], 300)})
UNCLEAR["p"] = 1 / (1 + np.exp(1.4 - X.sum(1)))
SERVICE, FEW, MARKED = LoggedScores("p"), few_labels(y), {"unlabeled_label": -1}


@pytest.mark.parametrize(
    "call",
    [
        lambda **kinds: D3REOutlierDetector(**kinds).fit(UNCLEAR),
        lambda **kinds: DensityRatioEstimator(**kinds).fit(UNCLEAR, y),
        lambda **kinds: UnsupervisedRiskClassifier(0.5, **kinds).fit(UNCLEAR),
        lambda **kinds: PostTunedClassifier(**MARKED, **kinds).fit(UNCLEAR, FEW),
        lambda **kinds: PostTunedClassifier(SERVICE, **MARKED, **kinds).fit(UNCLEAR, FEW),
        lambda **kinds: assess_shift(SERVICE, UNCLEAR, reference=(UNCLEAR, y), **kinds),
        lambda **kinds: estimate_prior(SERVICE, UNCLEAR, reference=(UNCLEAR, y), **kinds),
        lambda **kinds: suggest_labels(SERVICE, UNCLEAR, 5, **kinds),
        lambda **kinds: suggest_labels(None, UNCLEAR, 5, **kinds),
        lambda **kinds: importance_weights(UNCLEAR[:150], UNCLEAR[150:], **kinds),
    ],
)
def test_everything_that_reads_tables_takes_column_kinds(call):
    with pytest.raises(ValueError, match="'day' can be read in two ways"):
        call()
    with pytest.raises(ValueError, match=r"names \['days'\]"):
        call(column_kinds={"days": "date"})
    call(column_kinds={"day": ("date", "%d/%m/%Y")})


def test_kinds_may_name_columns_that_a_pipeline_drops():
    columns = make_column_transformer(("passthrough", ["x"]))
    model = FrozenEstimator(make_pipeline(columns, LogisticRegression()).fit(UNCLEAR, y))
    kinds = {"day": "category"}
    PostTunedClassifier(model, p0=0.5, column_kinds=kinds).fit(UNCLEAR)
    assert "day" in assess_shift(model, UNCLEAR, reference=(UNCLEAR, y), column_kinds=kinds).columns


def test_kinds_are_refused_where_rows_are_taken_as_they_are():
    with pytest.raises(ValueError, match="doesn't apply to images"):
        D3REOutlierDetector(column_kinds={0: "number"}).fit(np.zeros((40, 8, 8)))


def test_a_series_in_another_order_than_the_rows_raises():
    X, labels = UNCLEAR.drop(columns="day"), pd.Series(y)
    shuffled, fitted = labels[::-1], UnsupervisedRiskClassifier(0.5).fit(X[::-1], labels[::-1])
    for call in (
        lambda: UnsupervisedRiskClassifier().fit(X, shuffled),
        lambda: D3REOutlierDetector().fit(X, known_inlier=shuffled == 1),
        lambda: fitted.score(X, shuffled),
        lambda: assess_shift(SERVICE, X, shuffled, reference=(X, y)),
        lambda: assess_shift(SERVICE, X, reference=(X, shuffled)),
        lambda: suggest_labels(SERVICE, X, 5, y=shuffled),
    ):
        with pytest.raises(ValueError, match=r"in another order.*Align"):
            call()


@pytest.mark.parametrize("values", [X[:, 1], pd.Timestamp("2024") + pd.to_timedelta(y, "D")])
def test_a_column_that_is_empty_in_one_frame_is_a_change(values):
    filled = UNCLEAR.assign(day=values)
    empty = filled.assign(day=None)
    for old, new, finding in ((filled, empty, "empty"), (empty, filled, "newly filled")):
        assert assess_shift(SERVICE, new, reference=(old, y)).findings["day"] == finding


def test_later_ids_of_a_large_reference_are_no_drift():
    X, y = blobs(22_000, p0=0.5, n_features=2, distance=2)
    ids = np.cumsum(np.random.default_rng(0).integers(1, 100, 22_000))
    log = pd.DataFrame({"order": ids, "x": X[:, 0], "p": 1 / (1 + np.exp(1.4 - X.sum(1)))})
    reference = log[:20_000], y[:20_000]
    assert (
        assess_shift(SERVICE, log[20_000:], reference=reference, random_state=0).action == "leave"
    )


def test_weights_keep_the_levels_of_categories_that_differ():
    rng = np.random.default_rng(0)
    codes, chances = rng.permutation(40), np.r_[0, np.tile([4, 1], 20)[:39]]
    shops = rng.choice(40, 3000), rng.choice(40, 3000, p=chances / chances.sum())
    frames = [pd.DataFrame({"shop": pd.Categorical(codes[own])}) for own in shops]
    weights = importance_weights(*frames, random_state=0)
    assert np.average(shops[0] % 2, weights=weights) > 0.72


def test_row_numbers_and_later_dates_dont_set_the_weights():
    rng = np.random.default_rng(0)
    source, target = (
        pd.DataFrame(
            {
                "row": np.arange(n),
                "day": pd.Timestamp(start) + pd.to_timedelta(rng.integers(300, size=n), "D"),
                "x": rng.normal(mean, size=n),
            }
        )
        for n, start, mean in ((1500, "2023", 0), (500, "2024", 0.5))
    )
    weights = importance_weights(source, target, random_state=0)
    assert np.corrcoef(np.log(weights), source["x"])[0, 1] > 0.9


def test_sharp_and_coarse_images_barely_overlap():
    images = load_digits().images.repeat(2, 1).repeat(2, 2)[:800] / 16
    images += np.random.default_rng(0).normal(0, 0.03, images.shape)
    coarse = images[400:, ::2, ::2].repeat(2, 1).repeat(2, 2)
    importance_weights(images[:400:2], images[1:400:2], max_epochs=2, random_state=0)
    with pytest.warns(UserWarning, match="barely overlap"):
        importance_weights(images[:400], coarse, max_epochs=2, random_state=0)
