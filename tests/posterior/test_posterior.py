"""The posterior: its likelihoods against exact sums, and what it makes of picked labels."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import approx_fprime
from scipy.signal import lfilter
from scipy.special import comb, expit, softmax
from scipy.stats import norm
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from support import blobs, few_labels, first_labels

from sklearn_unsuprisk import PostTunedClassifier
from sklearn_unsuprisk._posterior.laplace import GaussianPrior, fit_laplace
from sklearn_unsuprisk._posterior.likelihood import (
    ConditionalLikelihood,
    Likelihood,
    StratifiedLikelihood,
)
from sklearn_unsuprisk._posterior.sample import Subsample
from sklearn_unsuprisk.classify._heads import NEGLIGIBLE, regret


def by_class(codes, n_classes, pseudo_counts=0.0, kind=StratifiedLikelihood):
    rows = np.arange(len(codes))
    drawn = Subsample(rows, len(rows), np.array(codes), np.ones(len(rows)), rows[:0])
    strata = np.tile(np.arange(n_classes), (len(rows), 1))
    return kind(drawn, strata, np.full(n_classes, pseudo_counts))


@pytest.mark.parametrize("seed", range(3))
def test_the_chance_of_picking_by_class_is_near_the_exact_sum(seed):
    chances = softmax(2 * np.random.default_rng(seed).normal(size=(14, 2)), axis=1)
    labels, exact = [0, 0, 1], 0.0
    for others in product((0, 1), repeat=11):
        classes = [*labels, *others]
        n_ways = comb(np.bincount(classes), [2, 1]).prod()
        exact += chances[np.arange(14), classes].prod() / n_ways
    loss, _ = by_class(labels + [-1] * 11, 2).loss_and_gradient(chances)
    # A mean-field approximation is a lower bound.
    assert np.log(exact) - 0.15 < -loss < np.log(exact)


@pytest.mark.parametrize("kind", [StratifiedLikelihood, partial(ConditionalLikelihood, fixed=None)])
def test_the_likelihoods_gradient(kind):
    logits = np.random.default_rng(0).normal(size=(40, 3))
    likelihood = by_class([0, 1, 1, 2, 2, 2] + [-1] * 34, 3, 2.0, kind)

    def loss_and_gradient(values):
        return likelihood.loss_and_gradient(softmax(values.reshape(40, 3), axis=1))

    for _ in range(5):  # each call refines the last one's fixed point
        loss_and_gradient(logits)
    expected = approx_fprime(logits.ravel(), lambda values: loss_and_gradient(values)[0], 1e-4)
    assert_allclose(loss_and_gradient(logits)[1].ravel(), expected, atol=1e-3)


def test_laplaces_evidence_is_near_the_integral():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=60)
    codes = (rng.random(60) < expit(2 * scores + 1)).astype(int)
    experts, signs = np.c_[-scores, scores][None] / 2, 2 * codes - 1
    prior = GaussianPrior(np.ones(1), np.full(1, 1e-9), np.full((60, 1), 0.8), np.zeros(60))

    def joint(offset):
        return expit(signs * (scores + offset)).prod() * norm.pdf(offset, scale=0.8 * np.sqrt(2))

    exact = np.log(quad(joint, -4, 4, epsabs=0)[0])
    assert fit_laplace(prior, experts, Likelihood(codes)).log_evidence == pytest.approx(
        exact, abs=0.05
    )


def tune(model, X, labels, **params):
    tuner = PostTunedClassifier(FrozenEstimator(model), unlabeled_label=-1, random_state=0)
    return tuner.set_params(**params).fit(X, labels)


def only(y, rows):
    return np.where(np.isin(np.arange(len(y)), rows), y, -1)


RARE = LogisticRegression().fit(*blobs(4000, p0=0.94, distance=2))


@pytest.mark.parametrize(
    ("how", "name"),
    [
        ("random", "random"),
        ("alerts", "by_row"),
        ("least sure", "by_row"),
        ("equal", "by_class"),
        ("mistakes", "by_class"),
        ("alerts and reports", "by_class"),
    ],
)
def test_it_finds_how_labels_were_picked_and_keeps_the_shares(how, name):
    X, y = blobs(3000, p0=0.94, distance=2, seed=1)
    scores = RARE.decision_function(X)
    rows = {
        "random": np.arange(200),
        "alerts": np.argsort(-scores)[:60],
        "least sure": np.argsort(np.abs(scores))[:60],
        "equal": np.flatnonzero(few_labels(y, 30) >= 0),
        "mistakes": np.flatnonzero(RARE.predict(X) != y)[:40],
        "alerts and reports": np.r_[np.argsort(-scores)[:50], np.flatnonzero(y)[:20]],
    }[how]
    tuned = tune(RARE, X, only(y, rows))
    assert tuned.label_sampling_ == name and tuned.still_right_ > 0.8
    assert tuned.predict_proba(X)[:, 1].mean() == pytest.approx(0.06, abs=0.05)


def test_labels_show_that_a_model_is_no_longer_right():
    X, y = blobs(2000, p0=0.5, distance=3, seed=1)
    X[:, :3] *= -1
    assert tune(RARE, X, first_labels(y, 100)).still_right_ < 0.01


WEAK = LogisticRegression().fit(*blobs(4000, p0=0.9, distance=0.5))


def test_where_the_data_cant_tell_it_keeps_the_shares_and_warns():
    X, y = blobs(2000, p0=0.9, distance=0.5, seed=1)
    labels = np.where(y == 0, few_labels(y, 8), few_labels(y, 12))
    with pytest.warns(UserWarning, match="label_sampling.*p0"):
        assert tune(WEAK, X, labels).score(X, y) > 0.89
    assert tune(WEAK, X, labels, label_sampling="by_class").score(X, y) > 0.89
    assert tune(WEAK, X, labels, p0=0.9).score(X, y) > 0.89


@pytest.mark.parametrize("label_sampling", ["random", "by_row"])
def test_the_user_can_say_that_the_same_labels_are_fair(label_sampling):
    X, y = blobs(2000, p0=0.3, distance=0.5, seed=1)
    tuned = tune(WEAK, X, first_labels(y, 60), label_sampling=label_sampling)
    assert tuned.label_sampling_ == label_sampling
    assert tuned.p0_ == pytest.approx(0.3, abs=0.12)


@pytest.mark.parametrize("seed", range(5))
def test_alerts_that_are_all_true_dont_lower_a_timid_forests_threshold(seed):
    shape = {"n_informative": 6, "weights": [0.9], "flip_y": 0}
    X, y = make_classification(3500, 20, random_state=seed, **shape)
    forest = RandomForestClassifier(50, random_state=0).fit(X[:2000], y[:2000])
    X, y = X[2000:], y[2000:]
    alerts = np.argsort(-forest.predict_proba(X)[:, 1])[:50]
    assert tune(forest, X, only(y, alerts)).score(X, y) > forest.score(X, y) - 0.02


def test_alerts_dont_spread_a_class_over_rows_that_score_far_below_them():
    gains = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.lognormal(0, 2, 2400), rng.normal(size=(2400, 20))]
        y = 1 * ((X[:, 0] > 17) & (rng.random(2400) < 0.85))  # a step, which the model can't fit
        model, X, y = LogisticRegression(max_iter=500).fit(X[:1200], y[:1200]), X[1200:], y[1200:]
        alerts = np.argsort(-model.decision_function(X))[:80]
        gains.append(tune(model, X, only(y, alerts)).score(X, y) - model.score(X, y))
    assert min(gains) > -0.01


@pytest.mark.filterwarnings("ignore:The data can't tell")
@pytest.mark.parametrize("seed", range(4))
def test_labels_from_one_region_dont_make_it_a_whole_class(seed):
    rng = np.random.default_rng(seed)
    X = lfilter([0.2], [1, -0.98], rng.normal(size=(3000, 5)), axis=0)  # a slow series
    y = (X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=3000) > 0.8).astype(int)
    model, X, y = LogisticRegression().fit(X[:1500], y[:1500]), X[1500:], y[1500:]
    assert tune(model, X, first_labels(y, 60)).score(X, y) > model.score(X, y) - 0.02


@pytest.mark.filterwarnings("ignore:The data can't tell")
@pytest.mark.parametrize("truth", [0, 1], ids=["false alarms", "misses"])
def test_complaints_of_one_kind_dont_move_the_threshold(truth):
    model = LogisticRegression().fit(*blobs(4000, p0=0.85, distance=2))
    X, y = blobs(2000, p0=0.85, distance=2, seed=1)
    rows = np.flatnonzero((model.predict(X) != y) & (y == truth))[:20]
    assert tune(model, X, only(y, rows)).changed_share_ < 0.025


def test_even_shares_that_are_right_arent_overruled():
    X, y = load_digits(return_X_y=True)
    tuner = PostTunedClassifier(LogisticRegression(), p0=[0.1] * 10, unlabeled_label=-1)
    assert_allclose(tuner.fit(X[:700] / 16, few_labels(y[:700], 5)).p0_, 0.1)


def test_a_head_that_misjudges_a_rare_class_isnt_good_enough():
    """Both predict the common class everywhere, so accuracy can't tell them apart."""
    rare = np.where(np.arange(1000) < 20, 0.4, 0.001)
    targets = np.c_[1 - rare, rare]
    assert regret(np.log(targets), targets) == pytest.approx(0, abs=1e-9)
    assert regret(np.log(np.tile(targets.mean(0), (1000, 1))), targets) > 10 * NEGLIGIBLE
