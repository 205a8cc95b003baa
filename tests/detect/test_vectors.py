"""Wide rows whose outliers differ in length, where cosine distance alone ranks them as normal."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk._geometry.dense_columns import DenseColumns
from sklearn_unsuprisk._geometry.directions import Directions
from sklearn_unsuprisk._geometry.lengths import Lengths


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def auroc(inliers, outliers, n_outliers_seen=0):
    """Fit on 500 inliers and some outliers, with nothing known, and score the other rows."""
    stack = sparse.vstack if sparse.issparse(inliers) else np.vstack
    detector = D3REOutlierDetector(random_state=0)
    detector.fit(stack([inliers[:500], outliers[:n_outliers_seen]]))
    fresh = stack([inliers[500:], outliers[n_outliers_seen:]])
    is_inlier = np.arange(fresh.shape[0]) < inliers.shape[0] - 500
    return roc_auc_score(is_inlier, detector.score_samples(fresh))


def sensors(rng, factor):
    loadings = np.random.default_rng(1).normal(size=300)
    return np.outer(factor, loadings) + 0.6 * rng.normal(size=(len(factor), 300))


def beside_levels(rng, numbers):
    shares = 1 / np.arange(1, 701) ** 1.3
    codes = rng.choice(700, (3, len(numbers)), p=shares / shares.sum())
    levels = [sparse.eye_array(700, format="csr")[own] for own in codes]
    return sparse.hstack([sparse.csr_array(numbers), *levels], format="csr")


def test_a_far_row_along_a_common_factor_is_an_outlier(rng):
    assert auroc(sensors(rng, rng.normal(size=800)), sensors(rng, np.full(100, 5)), 25) > 0.99


def test_one_common_factor_gives_the_stated_false_alarms(rng):
    rates = []
    for seed in range(6):
        X = sensors(rng, rng.normal(size=900))
        detector = D3REOutlierDetector(random_state=seed).fit(X[:300])
        rates.append(np.mean(detector.predict(X[300:]) == -1))
    assert 0.02 < np.mean(rates) < 0.08


def test_distances_have_one_unit_in_every_fold(rng):
    X = sensors(rng, rng.normal(size=5000))
    pairs = [Directions.fit(rows)(X[:2]) for rows in np.split(X, 20)]
    distances = np.log([np.linalg.norm(first - second) for first, second in pairs])
    assert distances.std() < 0.02


def test_rows_in_a_smaller_unit_are_outliers_where_lengths_count(rng):
    X = sensors(rng, rng.normal(size=900))
    assert auroc(X[:800], X[800:] / 100, 25) > 0.99


def test_extra_flags_are_not_taken_for_a_longer_document(rng):
    shares = np.minimum(3 / np.arange(3, 1503), 0.6)
    usual, doubled = rng.random((800, 1500)) < shares, rng.random((200, 1500)) < 2 * shares
    assert auroc(sparse.csr_array(usual), sparse.csr_array(doubled)) > 0.9


@pytest.mark.parametrize(
    "unit",
    [lambda z: z, lambda z: 50 + 10 * z, lambda z: np.exp(z + 3) * (z > -0.5)],
    ids=["standardised", "raw", "often zero"],
)
def test_a_wild_number_is_found_beside_sparse_one_hot_levels(rng, unit):
    numbers = 0.8 * rng.normal(size=(900, 1)) + 0.6 * rng.normal(size=(900, 6))
    numbers[np.arange(800, 900), rng.integers(6, size=100)] = 5
    X = beside_levels(rng, unit(numbers))
    assert auroc(X[:800], X[800:], 25) > 0.97


def test_a_large_number_that_is_often_zero_does_not_hide_the_others(rng):
    numbers = np.c_[rng.normal(40, 10, 900), (rng.random(900) < 0.3) * rng.lognormal(5, 0.5, 900)]
    numbers[800:, 0] = 100
    X = beside_levels(rng, numbers)
    assert auroc(X[:800], X[800:]) > 0.98


def test_dense_counts_of_any_span_are_vectors(rng):
    rates = rng.lognormal(-2, 2, 300) * rng.lognormal(0, 0.4, (900, 1))
    assert auroc(rng.poisson(rates[:800]), rng.poisson(rates[800:] / 50)) > 0.98


def test_flags_and_common_words_are_no_measurements(rng):
    filled = rng.random((500, 3)) < [1, 1, 0.8]
    rows = sparse.csr_array(filled * np.c_[rng.normal(size=500), np.ones(500), rng.random(500)])
    assert DenseColumns.fit(rows).columns.tolist() == [0]


def test_rare_large_columns_stay_sparse(rng):
    amounts = (rng.random((500, 100)) < 0.01) * rng.uniform(100, 200, (500, 100))
    assert DenseColumns.fit(beside_levels(rng, amounts)) is None


@pytest.mark.parametrize("seed", range(5))
def test_rounding_in_normalised_rows_is_no_length(seed):
    rows = normalize(np.random.default_rng(seed).normal(size=(300, 100))).astype(np.float32)
    assert Lengths.fit(rows.astype(float), rows).kept == 0
