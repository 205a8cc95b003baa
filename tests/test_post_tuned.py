"""How far PostTunedClassifier moves a model."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from support import blobs, few_labels

from sklearn_unsuprisk import PostTunedClassifier
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

BASE = LogisticRegression().fit(*blobs(2000, p0=0.5, distance=2))


def tune(base, X, y=None, **params):
    return PostTunedClassifier(FrozenEstimator(base), random_state=0, **params).fit(X, y)


@pytest.mark.parametrize("p0", [None, 0.5, 0.52])
def test_without_a_shift_the_model_is_left_alone(p0):
    X, _ = blobs(2000, p0=0.5, distance=2, seed=1)
    tuned = tune(BASE, X, p0=p0)
    assert (tuned.action_, tuned.changed_share_) == ("keep", 0)
    assert_allclose(tuned.predict_proba(X), BASE.predict_proba(X))


def test_a_new_prior_gets_the_bayes_offset():
    X, y = blobs(5000, p0=0.85, distance=2, seed=1)
    tuned = tune(BASE, X, p0=0.85)
    assert tuned.action_ == "threshold"
    moved = tuned.decision_function(X) - tuned.base_decision_function(X)
    assert_allclose(moved, np.log(0.15 / 0.85), atol=0.15)
    assert tuned.changed_share_ == np.mean(tuned.predict(X) != BASE.predict(X)) > 0.1
    assert log_loss(y, tuned.predict_proba(X)) < log_loss(y, BASE.predict_proba(X))


def test_the_risk_step_gains_more_than_the_threshold_in_many_dimensions():
    X, y = blobs(3000, p0=0.5, n_features=100, distance=4)
    settings = {"p0": 0.5, "unlabeled_label": -1, "random_state": 0}
    auto, threshold = (
        PostTunedClassifier(LogisticRegression(), strategy=strategy, **settings).fit(
            X, few_labels(y)
        )
        for strategy in ("auto", "threshold")
    )
    assert auto.action_ == "risk"
    assert auto.score(X, y) > max(threshold.score(X, y) + 0.05, 0.95)


def test_held_out_labels_veto_a_wrong_p0():
    X, y = blobs(3000, p0=0.35, distance=2, seed=1)
    labels = np.where(np.arange(3000) < 300, y, -1)
    assert tune(BASE, X, p0=0.62).score(X, y) < BASE.score(X, y) - 0.05
    assert tune(BASE, X, labels, p0=0.62, unlabeled_label=-1).action_ == "keep"


@pytest.mark.parametrize(
    "base", [FrozenEstimator(BASE), LogisticRegression()], ids=["frozen", "new"]
)
def test_balanced_labels_do_not_veto_a_right_p0(base):
    X, y = blobs(4000, p0=0.1, distance=2, seed=1)
    labels = few_labels(y, per_class=100)
    tuned = PostTunedClassifier(base, p0=0.08, unlabeled_label=-1, random_state=0).fit(X, labels)
    assert tuned.score(X, y) > BASE.score(X, y) + 0.05


@pytest.mark.parametrize("params", [{}, {"pos_label": 0}, {"response_method": "decision_function"}])
def test_a_model_keeps_its_own_threshold(params):
    X, y = blobs(distance=2)
    base = FixedThresholdClassifier(LogisticRegression(), threshold=0.1, **params).fit(X, y)
    assert_array_equal(tune(base, X).predict(X), base.predict(X))


def test_held_out_labels_can_justify_the_risk_step():
    X, y = blobs(3000, p0=0.5, distance=3, seed=1)
    X[:, :2] *= -1
    tuned = tune(BASE, X, np.where(np.arange(3000) < 200, y, -1), p0=0.5, unlabeled_label=-1)
    assert tuned.action_ == "risk"
    assert tuned.score(X, y) > BASE.score(X, y) + 0.2


def test_a_timid_model_is_not_swamped_by_the_prior():
    timid = LogisticRegression(C=1e-4).fit(*blobs(p0=0.5))
    X, y = blobs(2000, p0=0.85, seed=1)
    assert tune(timid, X, p0=0.85).score(X, y) > 0.98


def test_a_timid_base_trained_at_the_right_prior_is_still_moved():
    X, y = blobs(2000, p0=0.8)
    labels = np.where(np.arange(2000) < 100, y, -1)
    settings = {"p0": np.mean(y[:100] == 0), "unlabeled_label": -1, "random_state": 0}
    tuned = PostTunedClassifier(LogisticRegression(C=1e-3), **settings).fit(X, labels)
    assert np.all(tuned.base_decision_function(X) < 0)
    assert tuned.score(X, y) > 0.93


def test_published_strategy_is_algorithm_1():
    X, _ = blobs()
    settings = {"optimizer": torch.optim.SGD, "lr": 0.1, "max_epochs": 20, "batch_size": -1}
    tuned = tune(BASE, X, p0=0.3, strategy="published", **settings)
    weight, bias = (torch.tensor(v, requires_grad=True) for v in (BASE.coef_[0], BASE.intercept_))
    optimizer = torch.optim.SGD([weight, bias], 0.1)
    for _ in range(20):
        optimizer.zero_grad()
        UnsupervisedRiskLoss(0.3)(torch.tensor(X) @ weight + bias).backward()
        optimizer.step()
    assert_allclose(tuned.estimator_.coef_[0], weight.detach(), atol=1e-4)
    assert_allclose(tuned.estimator_.intercept_, bias.detach(), atol=1e-4)


def test_an_unknown_p0_keeps_the_predicted_share():
    X, _ = blobs(1000, distance=2)
    tuned = tune(BASE, X, strategy="risk")
    assert tuned.changed_share_ > 0
    assert tuned.p0_ == np.mean(BASE.predict(X) == 0) == np.mean(tuned.predict(X) == 0)


def test_a_contradicted_p0_warns_with_both_figures():
    X, y = blobs(1000, p0=0.1, distance=2)
    with pytest.warns(UserWarning, match=r"p0=0.90 .* predicts it for 0.2\d"):
        tune(BASE, X, p0=0.9)
    with pytest.warns(UserWarning, match="p0=0.50 .* 0.10 of the labels"):
        tune(BASE, X, y, p0=0.5)


def test_a_fitted_model_is_never_silently_retrained():
    X, y = blobs()
    with pytest.raises(ValueError, match="FrozenEstimator"):
        PostTunedClassifier(BASE).fit(X)
    before = BASE.coef_.copy()
    with pytest.warns(UserWarning, match="FrozenEstimator"):
        PostTunedClassifier(BASE).fit(X, y)
    assert_array_equal(BASE.coef_, before)


def test_a_search_without_labels_finds_p0():
    base = FrozenEstimator(LogisticRegression().fit(*blobs(p0=0.5)))
    search = GridSearchCV(PostTunedClassifier(base), {"p0": [0.5, 0.6, 0.7, 0.8]}, cv=3)
    assert search.fit(blobs(1500, p0=0.7, seed=1)[0]).best_params_ == {"p0": 0.7}
