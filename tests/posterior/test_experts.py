"""Each expert, and each step that prepares its rows, on data that needs it."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits, load_wine, make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import shuffle
from support import blobs, few_labels, first_labels, many_blobs

from sklearn_unsuprisk import PostTunedClassifier, UnsupervisedRiskClassifier
from sklearn_unsuprisk._geometry.graph import NeighborGraph
from sklearn_unsuprisk._logits import matching_offsets
from sklearn_unsuprisk._posterior import proposals
from sklearn_unsuprisk._posterior.experts import EXPERTS

DIGITS = load_digits(return_X_y=True)


def tuner(base=None, **params):
    base = LogisticRegression(max_iter=1000) if base is None else FrozenEstimator(base)
    return PostTunedClassifier(base, unlabeled_label=-1, random_state=0, **params)


def held_out(model, name):
    return model.evidence_["held_out"][model.evidence_["name"].index(name)]


@pytest.mark.filterwarnings("ignore:The data can't tell")
def test_two_labels_a_class_dont_shrink_a_dominant_class():
    gains = []
    for digit in range(8):
        X, y = shuffle(*DIGITS, random_state=digit, n_samples=700)
        X, y = X / 16, (y == digit).astype(int)
        few = few_labels(y, 2)
        alone = LogisticRegression().fit(X[few >= 0], few[few >= 0]).score(X, y)
        gains.append(tuner().fit(X, few).score(X, y) - alone)
    assert min(gains) > -0.04 and np.mean(gains) > 0.02


def test_three_labels_a_class_seldom_follow_clusters_that_cut_across_the_classes():
    gains = []
    for seed in range(16):
        rng, (X, y) = np.random.default_rng(seed), blobs(500, 0.5, 3, distance=3, seed=seed)
        shops = 4 * rng.normal(size=(4, 3))[rng.integers(4, size=500)] + rng.normal(size=(500, 3))
        X, few = scale(np.c_[X, shops]), few_labels(y, 3)
        alone = LogisticRegression().fit(X[few >= 0], few[few >= 0]).score(X, y)
        gains.append(tuner().fit(X, few).score(X, y) - alone)
    assert np.mean(gains) > -0.02


def test_every_trial_fit_sees_the_classes_in_the_same_balance():
    counts = []

    class Counting(LogisticRegression):
        def fit(self, X, y):
            counts.append(np.bincount(y).tolist())
            return super().fit(X, y)

    X, y = blobs()
    PostTunedClassifier(Counting(), unlabeled_label=-1, random_state=0).fit(X, few_labels(y, 2))
    assert counts == [[2, 2], [1, 1], [1, 1]]


def test_new_shares_of_many_classes_dont_bend_a_forest_that_is_right():
    X, y = shuffle(*DIGITS, random_state=0)
    forest = RandomForestClassifier(50, random_state=0).fit(X[:600], y[:600])
    rows = 600 + np.flatnonzero(np.random.default_rng(0).random(len(y) - 600) < (y[600:] + 3) / 12)
    X, y = X[rows], y[rows]
    tuned = tuner(forest, p0=np.bincount(y) / len(y)).fit(X[::2])
    assert tuned.score(X[1::2], y[1::2]) > forest.score(X[1::2], y[1::2]) - 0.02


def hundreds_of_classes(drift):
    """A model that is sure of itself, the true shares, and three new rows a class."""
    rng = np.random.default_rng(0)
    centers, shares = rng.normal(size=(300, 64)), rng.dirichlet(np.full(300, 5))
    y_old, y = np.arange(3000) % 300, rng.choice(300, 2900, p=shares)
    X_old, X = (centers[labels] + rng.normal(size=(len(labels), 64)) for labels in (y_old, y))
    return LinearDiscriminantAnalysis().fit(X_old, y_old), shares, X + drift, y, (X_old, y_old)


@pytest.mark.parametrize("has_reference", [False, True])
def test_a_samples_luck_among_hundreds_of_classes_is_no_reason_to_change(has_reference):
    model, shares, X, _, reference = hundreds_of_classes(drift=0.3)
    tuned = tuner(model, p0=shares).fit(X[:900], reference=reference if has_reference else None)
    assert tuned.action_ == "keep"


def test_offsets_for_hundreds_of_classes_mend_a_drift():
    model, shares, X, y, _ = hundreds_of_classes(drift=1.5)
    tuned = tuner(model, p0=shares).fit(X[:900])
    assert model.score(X[900:], y[900:]) < 0.8 and tuned.score(X[900:], y[900:]) > 0.95


@pytest.mark.parametrize("strategy", ["auto", "threshold"])
@pytest.mark.parametrize("drift", [0.9, 1.0])
def test_offsets_dont_force_rows_on_classes_that_the_sample_lacks(strategy, drift):
    model, shares, X, y, _ = hundreds_of_classes(drift)
    tuned = tuner(model, p0=shares, strategy=strategy).fit(X[:900])
    assert tuned.score(X[900:], y[900:]) > model.score(X[900:], y[900:]) - 0.005


def test_offsets_that_never_settle_leave_the_shares_no_worse_matched():
    model, shares, X, _, _ = hundreds_of_classes(drift=1.5)
    logits = model.decision_function(X[:800])
    before, after = (
        np.abs(softmax(logits + offsets, axis=1).mean(0) - shares).sum()
        for offsets in (0, matching_offsets(logits, shares))
    )
    assert after < before


def test_classes_whose_labels_lie_well_dont_swallow_the_others():
    # All ten digits are equally common.
    spreads = []
    for seed in range(4):
        X, y = shuffle(*DIGITS, random_state=seed, n_samples=600)
        spreads.append(np.bincount(tuner().fit(X, few_labels(y, 2)).predict(X)).std())
    assert np.mean(spreads) < 18


def test_skewed_columns_are_evened_out_before_rows_are_compared():
    X, y = many_blobs()
    model = tuner().fit(np.exp(1.5 * X), few_labels(y, 20))
    assert min(held_out(model, "mixture"), held_out(model, "spreading")) > 0.9


def test_labels_spread_past_directions_that_vary_within_the_classes():
    X, y = many_blobs(distance=4, n_features=12)
    rng = np.random.default_rng(0)
    X = X + 3 * rng.normal(size=(len(X), 4)) @ rng.normal(size=(4, 12))
    assert held_out(tuner().fit(X, first_labels(y, 90)), "spreading") > 0.52


def test_ranks_learn_a_step_in_one_column_among_others():
    X = np.random.default_rng(0).normal(size=(600, 6))
    y = (np.abs(X[:, 0]) > 0.7).astype(int)
    assert tuner().fit(X, first_labels(y, 100)).score(X, y) > 0.93


@pytest.mark.filterwarnings("ignore:p0=")
def test_trees_on_the_reference_also_see_the_rows_in_its_units(monkeypatch):
    monkeypatch.setattr(proposals, "EXPERTS", [e for e in EXPERTS if e.name != "aligned"])
    old, (X, y) = blobs(p0=0.5), blobs(p0=0.5, seed=1)
    model, X = LogisticRegression().fit(*old), X + np.array([4, 4, 4, 4, 4])
    assert tuner(model, p0=0.5).fit(X, reference=old).score(X, y) > 0.95


def test_labels_set_the_offsets_of_a_frozen_model():
    model = LogisticRegression().fit(*blobs(p0=0.5))
    X, y = blobs(p0=0.5, seed=1)
    tuned = tuner(model).fit(X + 1.5, first_labels(y, 40))
    assert model.score(X + 1.5, y) < 0.7 and tuned.score(X + 1.5, y) > 0.95


@pytest.mark.filterwarnings("ignore:The data can't tell")
def test_uneven_labels_picked_by_class_mostly_leave_the_shares_alone():
    """With classes that overlap this much, some such picks can't be told from a random sample."""
    model, found = LogisticRegression().fit(*blobs(2000, p0=0.85, distance=1.5, seed=9)), []
    for seed in range(8):
        X, y = blobs(1000, p0=0.85, distance=1.5, seed=seed)
        picked = np.where(y == 0, few_labels(y, 6), few_labels(y, 9))
        found.append(tuner(model).fit(X, picked).p0_)
    assert np.median(found) == pytest.approx(0.85, abs=0.05)


@pytest.mark.parametrize("pair", [(5, 9), (1, 8), (8, 9)])
def test_groups_keep_similar_digits_together(pair):
    X, y = (part[np.isin(DIGITS[1], pair)] for part in DIGITS)
    accuracy = UnsupervisedRiskClassifier(0.5, random_state=0).fit(X).score(X, 1 * (y == pair[1]))
    assert max(accuracy, 1 - accuracy) > 0.94


@pytest.mark.parametrize("seed", range(8))
def test_tidy_gaussians_dont_overrule_a_forest_whose_counts_fit_the_shares(seed):
    shape = {"n_informative": 6, "n_classes": 4, "n_clusters_per_class": 3, "class_sep": 1.5}
    X, y = make_classification(1600, 12, weights=[0.6, 0.3, 0.08, 0.02], random_state=seed, **shape)
    forest = RandomForestClassifier(50, random_state=0).fit(X[:1000], y[:1000])
    X, y = 1.2 * X[1000:] + 0.4, y[1000:]
    assert tuner(forest, p0=np.bincount(y) / 600).fit(X).score(X, y) > forest.score(X, y) - 0.03


def test_a_reference_without_drift_still_lets_a_tree_learn_its_rare_classes():
    rng = np.random.default_rng(0)
    centers, shares = 1.3 * rng.normal(size=(10, 10)), 1 / np.arange(1, 11) ** 1.2
    shares /= shares.sum()
    y_old, y = rng.choice(10, 500, p=shares), rng.choice(10, 500, p=shares[::-1])
    X_old, X = (centers[labels] + rng.normal(size=(500, 10)) for labels in (y_old, y))
    tree = DecisionTreeClassifier(random_state=0).fit(X_old, y_old)
    tuned = tuner(tree, p0=shares[::-1]).fit(X, reference=(X_old, y_old))
    assert tuned.score(X, y) > tree.score(X, y) + 0.2


def test_groups_of_nearly_equal_size_get_the_right_shares_whatever_the_seed():
    X, y = load_wine(return_X_y=True)
    for seed in range(10):
        model = UnsupervisedRiskClassifier([0.33, 0.40, 0.27], random_state=seed)
        assert model.fit(X).score(X, y) > 0.95


def test_one_column_with_two_modes_isnt_lost_among_hundreds():
    X, y = blobs(1000, p0=0.25, n_features=200, distance=0)
    X[:, 41] += 7 * y
    assert UnsupervisedRiskClassifier(0.25, random_state=0).fit(X).score(X, y) > 0.95


@pytest.mark.parametrize("idle", ["outliers", "ratings"])
def test_far_outliers_and_repeated_values_make_no_modes(idle):
    scores = []
    for seed in range(3):
        rng, (X, y) = np.random.default_rng(seed), blobs(1000, 0.4, 4, distance=4, seed=seed)
        spiky = rng.normal(size=(1000, 30)) + 12 * (rng.random((1000, 30)) < 0.06)
        X = np.c_[X, spiky if idle == "outliers" else rng.choice([1, 2, 4, 5], (1000, 5))]
        scores.append(UnsupervisedRiskClassifier(0.4, random_state=0).fit(X).score(X, y))
    assert np.median(scores) > 0.95


@pytest.mark.parametrize("labeled", [0, 1])
def test_labels_of_one_class_name_equal_groups(labeled):
    X, y = blobs(p0=0.5)
    few = np.where((y == labeled) & (np.arange(len(y)) < 60), y, -1)
    model = UnsupervisedRiskClassifier({0: 0.5, 1: 0.5}, unlabeled_label=-1, random_state=0)
    assert model.fit(X, few).score(X, y) > 0.95


@pytest.mark.parametrize("n_rows", [50, 1003])
def test_the_graph_links_each_row_to_its_exact_nearest_neighbours(n_rows):
    rows = np.random.default_rng(0).normal(size=(n_rows, 4))
    nearest = NearestNeighbors(n_neighbors=10).fit(rows).kneighbors(return_distance=False)
    assert np.array_equal(np.sort(NeighborGraph(rows).neighbors), np.sort(nearest))
