"""Data as users hold it gives the result of clean data; bad data gives a clear error."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from support import auroc, blobs, raw_table
from torch import nn

from sklearn_unsuprisk import D3REOutlierDetector, UnsupervisedRiskClassifier

X, y = blobs()
WHOLE = np.round(4 * X + 20)


def memory_mapped(values, folder):
    np.save(folder / "X.npy", values)
    return np.load(folder / "X.npy", mmap_mode="r")


def test_every_container_and_dtype_gives_the_same_scores(case, tmp_path):
    expected = case.fit(WHOLE, y).score_samples(WHOLE)
    mixed = {0: "Int64", 1: "float32", 2: "UInt8", 3: object, 4: "Float64"}
    forms = {
        "float16": WHOLE.astype(np.float16),
        "uint8": WHOLE.astype(np.uint8),
        "big-endian": WHOLE.astype(">f8"),
        "reversed strides": WHOLE[::-1].copy()[::-1],
        "memory-mapped": memory_mapped(WHOLE, tmp_path),
        "lists": WHOLE.tolist(),
        "sparse": sparse.coo_array(WHOLE),
        "frame": pd.DataFrame(WHOLE, index=np.arange(len(y))[::-1]).astype(mixed).add_prefix("c"),
    }
    for name, form in forms.items():
        assert_allclose(case.fit(form, y).score_samples(form), expected, atol=1e-4, err_msg=name)


def test_boolean_rows(case):
    flags = X > 1
    expected = case.fit(flags.astype(float), y).score_samples(flags.astype(float))
    assert_allclose(case.fit(flags, y).score_samples(flags), expected, atol=1e-6)


def test_token_ids_stay_integers(case):
    ids = np.random.default_rng(0).integers(0, 8, (len(y), 6)) + 8 * y[:, None]
    model = case.with_module(lambda: nn.Sequential(nn.EmbeddingBag(16, 8), nn.Linear(8, 1)))
    assert auroc(case.fit(ids, y, model), ids, y) > 0.95


def test_a_module_that_embeds_only_some_columns_gets_floats():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.shop, self.layer = nn.Embedding(2, 1), nn.Linear(4, 1)

        def forward(self, rows):
            return self.shop((rows[:, 0] > 0).long()) + self.layer(rows[:, 1:])

    model = UnsupervisedRiskClassifier(0.3, module=Mixed, random_state=0).fit(X)
    assert_allclose(
        model.score_samples(WHOLE[:1]), model.score_samples(np.r_[WHOLE[:1], X])[0], rtol=1e-5
    )


def test_column_names_are_checked(case):
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = case.fit(frame, y)
    assert list(model.feature_names_in_) == list("abcde")
    with pytest.raises(ValueError, match="same order"):
        model.score_samples(frame[list("edcba")])


def test_wide_sparse_rows_are_never_dense(case):
    rng = np.random.default_rng(0)
    n_rows, n_columns = 2000, 30_000
    labels = blobs(n_rows)[1]
    topical = rng.integers(0, 30, (n_rows, 15)) + 30 * labels[:, None]
    columns = np.hstack([topical, rng.integers(60, n_columns, (n_rows, 5))])
    rows = np.repeat(np.arange(n_rows), 20)
    counts = sparse.csr_array((np.ones(columns.size), (rows, columns.ravel())), (n_rows, n_columns))
    case.fit(X, y)  # so that lazy imports aren't counted
    tracemalloc.start()
    quality = auroc(case.fit(counts, labels), counts, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert quality > 0.95
    assert peak < n_rows * n_columns * 8 / 5


def spoiled(value):
    rows = X.copy()
    rows[3, 1] = value
    return rows


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (spoiled(np.inf), "infinity.*Drop"),
        (pd.DataFrame(spoiled(np.inf)), "infinity.*Drop"),
        (np.full((400, 2), np.nan), "no column to learn from"),
        (X[:0], "0 sample"),
        (X[:, 0], "Reshape"),
    ],
    ids=["inf", "inf in a frame", "only gaps", "empty", "1-d"],
)
def test_bad_rows_raise_and_leave_the_model_as_it_was(case, bad, message):
    model = case.fit(X[:100, :3], y[:100])
    before = model.score_samples(X[:, :3])
    with pytest.raises(ValueError, match=message):
        case.fit(bad, y, model)
    assert_array_equal(model.score_samples(X[:, :3]), before)


def test_a_raw_table_costs_little(case):
    model = case.fit(raw_table(X), y)
    assert model.column_kinds_["order"] == "identifier"
    rows, labels = blobs(seed=1)
    assert (
        auroc(model, raw_table(rows, seed=1), labels) > auroc(case.fit(X, y), rows, labels) - 0.02
    )


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (spoiled(np.nan), "NaN"),
        (pd.DataFrame({"city": ["Lyon"] * 400}), r"not numeric: \['city'\]"),
    ],
    ids=["gap", "text"],
)
def test_a_module_needs_finite_numbers(case, bad, message):
    with pytest.raises(ValueError, match=message):
        case.fit(bad, y, case.with_module(lambda: nn.Linear(5, 1)))


def test_units_constants_duplicates_and_wild_cells_cost_little(case):
    clean = auroc(case.fit(X, y), X, y)
    raw = np.column_stack(
        [X * [1e-4, 1, 1e5, 1e3, 1e-2] + [0, 1e9, 0, -1e6, 0], np.full(len(y), 0.1)]
    )
    rows = np.r_[np.arange(len(y)), np.tile(np.arange(40), 10)]
    training = raw[rows]
    training[50, 3] = 1e15
    assert auroc(case.fit(training, y[rows]), raw, y) > clean - 0.02


def test_fewer_rows_than_a_batch(case):
    losses = case.fit(X[:40], y[:40], batch_size=128).history_[:, "train_loss"]
    assert 0 < losses[-1] < losses[0]


@pytest.mark.filterwarnings("ignore:p0=")
@pytest.mark.filterwarnings("ignore:At these shares")
def test_constant_rows_warn(case):
    with pytest.warns(ConvergenceWarning, match="same"):
        model = case.fit(np.ones_like(X), y)
    assert np.isfinite(model.score_samples(X)).all()
    assert np.ptp(model.score_samples(np.ones_like(X))) < 1e-9


def test_a_row_scores_the_same_alone(case):
    model = case.fit(X, y)
    alone = [model.score_samples(X[[row]])[0] for row in range(10)]
    assert_allclose(alone, model.score_samples(X)[:10], rtol=1e-7)


def test_rows_of_another_shape_raise(case):
    model = case.fit(X[:, :4].reshape(-1, 2, 2), y)
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        model.score_samples(np.zeros((3, 2, 3)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:false_alarm_rate.*can't be met")
@pytest.mark.parametrize("estimator", [UnsupervisedRiskClassifier, D3REOutlierDetector])
@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(
    rows=hnp.arrays(
        float, st.tuples(st.integers(2, 30), st.integers(1, 4)), elements=st.floats(-1e12, 1e12)
    )
)
def test_any_finite_table_gives_finite_scores(estimator, rows):
    known = (
        {"known_inlier": np.arange(len(rows)) % 2 == 0} if estimator is D3REOutlierDetector else {}
    )
    assert np.isfinite(estimator(random_state=0).fit(rows, **known).decision_function(rows)).all()
