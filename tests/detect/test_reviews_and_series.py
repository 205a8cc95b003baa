"""Rows that are no random sample: dismissed alarms, and series."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.signal import lfilter
from sklearn.datasets import load_iris, make_blobs

from sklearn_unsuprisk import D3REOutlierDetector


def flagged(detector, X):
    return np.mean(detector.predict(X) == -1)


def detector(**settings):
    return D3REOutlierDetector(random_state=0, **settings)


def decoys_and_outliers(seed, n_columns=8):
    """Harmless rows that look very odd (kind 1), and outliers that look less so (kind 2)."""
    rng = np.random.default_rng(seed)
    X, kind = rng.normal(size=(2000, n_columns)), rng.choice(3, 2000, p=[0.95, 0.025, 0.025])
    width = n_columns // 4
    X[kind == 1, :width] += 3.3
    X[kind == 2, width : 2 * width] += 3
    return X, kind


def review(X, is_outlier, n_rounds, **settings):
    reviewed, fitted = np.zeros(len(X), bool), detector(**settings).fit(X)
    for _ in range(n_rounds):
        left = np.flatnonzero(~reviewed)
        reviewed[left[fitted.score_samples(X[left]).argsort()[:20]]] = True
        fitted.fit(X, known_inlier=reviewed & ~is_outlier, known_outlier=reviewed & is_outlier)
    return fitted, reviewed


@pytest.mark.parametrize("n_columns", [8, 300])
def test_a_review_finds_more_and_keeps_the_false_alarm_rate(n_columns):
    (X, kind), (fresh, fresh_kind) = (decoys_and_outliers(seed, n_columns) for seed in (0, 1))
    fitted, reviewed = review(X, kind == 2, 3)
    by_one_ranking = np.sum(kind[detector().fit(X).score_samples(X).argsort()[:60]] == 2)
    assert fitted.inlier_sampling_ == "reviewed"
    assert np.sum(kind[reviewed] == 2) > 1.2 * by_one_ranking
    assert 0.02 < flagged(fitted, fresh[fresh_kind != 2]) < 0.08
    assert flagged(fitted, fresh[fresh_kind == 2]) > 0.9
    assert flagged(fitted, fresh[fresh_kind == 1]) < 0.2


def test_a_new_kind_of_outlier_is_still_flagged_after_a_review():
    X, kind = decoys_and_outliers(0)
    new = decoys_and_outliers(1)[0][:200]
    new[:, -1] = 20
    assert flagged(review(X, kind == 2, 3)[0], new) > 0.95


def test_dismissed_rows_among_random_ones_do_not_set_the_threshold():
    X, fresh = np.random.default_rng(0).standard_t(4, size=(2, 2000, 6))
    known = np.arange(2000) < 300
    known[detector().fit(X).score_samples(X).argsort()[:60]] = True
    fitted = detector().fit(X, known_inlier=known)
    assert fitted.inlier_sampling_ == "random" and 0.02 < flagged(fitted, fresh) < 0.08


def test_inliers_beside_a_dense_majority_of_outliers_are_no_review():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(600, 5)), 3 + 0.3 * rng.normal(size=(1400, 5))]
    with pytest.warns(UserWarning, match="unlike the known inliers"):
        fitted = detector().fit(X, known_inlier=np.arange(2000) < 100)
    assert fitted.inlier_sampling_ == "random" and flagged(fitted, X[600:]) > 0.95


def test_the_user_can_say_how_inliers_were_picked():
    X, kind = decoys_and_outliers(0)
    assert review(X, kind == 2, 1, inlier_sampling="random")[0].inlier_sampling_ == "random"
    told = detector(inlier_sampling="reviewed").fit(X, known_inlier=np.arange(2000) < 50)
    assert told.inlier_sampling_ == "reviewed"


def series(memory, seed=0):
    noise = np.random.default_rng(seed).normal(size=(4500, 8))
    return np.split(lfilter([1], [1, -memory], noise, axis=0)[500:], 2)


@pytest.mark.parametrize("n_known", [0, 1000, 2000])
def test_a_steady_series_gives_the_stated_false_alarms(n_known):
    rates = []
    for seed in range(3):
        past, future = series(0.9, seed)
        rates.append(flagged(detector().fit(past, known_inlier=np.arange(2000) < n_known), future))
    assert 0.02 < np.mean(rates) < 0.09


TREND = np.random.default_rng(0).normal(size=(1000, 4)) + np.linspace(0, 8, 1000)[:, None]
HOURS = pd.date_range("2026-01-01", periods=1000, freq="h")


@pytest.mark.parametrize(
    ("X", "time_ordered"),
    [
        (series(1)[0], "auto"),
        (pd.DataFrame(TREND, HOURS), "auto"),
        (pd.DataFrame(TREND, columns=list("abcd")).assign(hour=HOURS), "auto"),
        (TREND, "auto"),
        (np.c_[TREND[:, :1], np.random.default_rng(1).normal(size=(1000, 2))], "auto"),
        (np.c_[np.random.default_rng(1).normal(size=(1000, 2)), np.arange(1000) / 2], "auto"),
        (TREND, True),
    ],
    ids=[
        "random walk",
        "dated index",
        "dated column",
        "undated",
        "one column",
        "total",
        "declared",
    ],
)
def test_a_drifting_series_warns(X, time_ordered):
    with pytest.warns(UserWarning, match="time order, and drift"):
        detector(time_ordered=time_ordered).fit(X)


def sorted_tables():
    rng = np.random.default_rng(0)
    x, codes = np.sort(rng.normal(size=1000)), rng.integers(8, size=(1000, 3))
    blobs, classes = make_blobs(1000, 5, centers=8, random_state=0)
    kinds = rng.integers(5, size=2000)
    many, many_classes = make_blobs(2000, 5, centers=20, random_state=0)
    many = pd.DataFrame(many + 3 * rng.normal(size=(5, 5))[kinds], columns=list("abcde"))
    return {
        "by class, with a category": many.assign(kind=pd.Categorical(kinds)).iloc[
            many_classes.argsort(kind="stable")
        ],
        "by a column": np.c_[x, 0.9 * x + 0.3 * rng.normal(size=1000)],
        "by a column that others follow": np.c_[x, x**2, np.exp(x)],
        "by three columns": codes[np.lexsort(codes.T)],
        "by class": blobs[classes.argsort()],
        "iris": load_iris().data,
        "in groups": np.c_[rng.normal(size=(50, 3)).repeat(20, axis=0), rng.normal(size=1000)],
        "by date": pd.DataFrame(rng.normal(size=(1000, 3)), HOURS),
    }


@pytest.mark.parametrize("name", sorted_tables())
def test_a_sorted_table_is_no_series(name):
    X = sorted_tables()[name]
    assert_array_equal(detector().fit(X).p_values_, detector(time_ordered=False).fit(X).p_values_)


@pytest.mark.parametrize("order", ["by time", "shuffled"])
def test_a_dated_log_of_several_machines_gives_the_stated_false_alarms(order):
    hours = pd.date_range("2026-01-01", periods=2000, freq="h")
    log = pd.concat(
        pd.DataFrame(series(0.9, seed)[0], columns=list("abcdefgh")).assign(
            hour=hours, machine=name
        )
        for seed, name in enumerate(["press", "lathe", "mill"])
    ).sort_values("hour", kind="stable")
    past, future = log[:1500], log[1500:]
    past = past.sample(frac=1, random_state=0) if order == "shuffled" else past
    assert 0.02 < flagged(detector().fit(past, known_inlier=np.ones(1500, bool)), future) < 0.09


@pytest.mark.parametrize("n_machines", [3, 10])
def test_an_undated_log_of_machines_in_turn_gives_the_stated_false_alarms(n_machines):
    readings = np.stack([series(0.9, seed)[0] for seed in range(n_machines)], axis=1)
    log = pd.DataFrame(readings.reshape(-1, 8), columns=list("abcdefgh"))
    log["machine"] = [f"machine {i % n_machines}" for i in range(len(log))]
    past, future = log[:2000], log[2000:]
    assert 0.02 < flagged(detector().fit(past, known_inlier=np.ones(2000, bool)), future) < 0.09


def test_machines_that_are_stored_one_after_the_other_are_each_cut_into_blocks():
    offsets = 10 * np.random.default_rng(0).normal(size=(4, 8))
    logs = [
        pd.DataFrame(series(0.9, i)[0] + offset, columns=list("abcdefgh")).assign(machine=f"m{i}")
        for i, offset in enumerate(offsets)
    ]
    fitted = detector().fit(pd.concat([log[:500] for log in logs], ignore_index=True))
    future = pd.concat([log[500:1000] for log in logs])
    assert flagged(fitted, future) < 0.09 and flagged(fitted, future.assign(a=future.a + 20)) > 0.9


def test_a_review_asks_for_no_more_known_inliers():
    X = np.random.default_rng(0).normal(size=(1000, 4))
    fitted, reviewed = review(X[:, :3], np.zeros(1000, bool), 1)
    with warnings.catch_warnings(action="error"):
        assert len(fitted.review(np.r_[X[~reviewed, :3], [[9, 9, 9]]])) == 981


def test_a_review_gives_no_ratio_and_says_so():
    X, known = decoys_and_outliers(0)[0], np.arange(2000) < 50
    with pytest.raises(ValueError, match="blend=True"):
        detector(inlier_sampling="reviewed", blend=False).fit(X, known_inlier=known)
    with pytest.warns(UserWarning, match="`module` is unused") as caught:
        detector(inlier_sampling="reviewed", module=torch.nn.Linear(8, 1)).fit(
            X, known_inlier=known
        )
    assert caught[0].filename == __file__


def test_a_running_total_is_named_beside_a_seasonal_column():
    noise, steps = np.random.default_rng(0).normal(size=1000), np.arange(1000)
    log = pd.DataFrame({"season": np.cos(steps * np.pi / 500) + 0.5 * noise, "total": steps / 2})
    with pytest.warns(UserWarning, match=r"columns \['total'\] rise or fall"):
        detector().fit(log)
