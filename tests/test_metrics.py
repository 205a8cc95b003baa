import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from support import blobs, many_blobs, small_net, trained

from sklearn_unsuprisk import UnsupervisedRiskClassifier
from sklearn_unsuprisk.metrics import (
    estimate_prior,
    labeled_only,
    neg_risk_scorer,
    unsupervised_risk,
)

X, y = blobs(3000, p0=0.5, distance=2.5)


def test_the_risk_of_tied_groups_is_their_hinge_loss():
    assert unsupervised_risk([-0.5, 0.8, 0.8, 0.8], 0.25) == pytest.approx(0.25 * 0.5 + 0.75 * 0.2)


def test_the_risk_scorer_prefers_separated_data():
    model = make_pipeline(StandardScaler(), UnsupervisedRiskClassifier(0.3, random_state=0))
    near, far = (
        cross_val_score(model, blobs(distance=d)[0], scoring=neg_risk_scorer, cv=2) for d in (1, 8)
    )
    assert near.max() < far.min() < 0


def test_labeled_only_skips_unlabeled_rows():
    model, labels = LogisticRegression().fit(X, y), np.where(np.arange(3000) < 100, y, -1)
    assert labeled_only("f1")(model, X, labels) == f1_score(y[:100], model.predict(X[:100]))
    with pytest.raises(ValueError, match="no labeled row"):
        labeled_only("f1")(model, X[100:], labels[100:])


@pytest.mark.parametrize("p0", [0.1, 0.5, 0.8])
def test_estimate_prior_under_a_new_prior(p0):
    new = blobs(3000, p0, distance=2.5, seed=1)[0]
    for model in (LogisticRegression().fit(X, y), trained(small_net(n_outputs=2), X, y)):
        assert estimate_prior(model, new, training_p0=0.5) == pytest.approx(p0, abs=0.03)
    skewed = blobs(3000, p0=0.85, distance=2.5)
    found = estimate_prior(LogisticRegression().fit(*skewed), new, training_p0={1: 0.15})
    assert found == pytest.approx(p0, abs=0.03)
    assert estimate_prior(GaussianNB().fit(*skewed), new) == pytest.approx(p0, abs=0.03)


@pytest.mark.parametrize("is_training_set", [False, True])
@pytest.mark.parametrize(
    "model", [GaussianNB(), DecisionTreeClassifier(random_state=0), LinearSVC()]
)
def test_a_reference_calibrates_any_model(model, is_training_set):
    def rows(shares, seed):
        X, y = many_blobs(2000, shares, n_features=3, distance=2.5, seed=seed)
        return X.repeat(3, axis=1) + np.random.default_rng(seed).normal(0, 0.3, (2000, 9)), y

    old = rows((0.4, 0.3, 0.3), 1)
    reference = old if is_training_set else rows((0.4, 0.3, 0.3), 2)
    found = estimate_prior(model.fit(*old), rows((0.1, 0.1, 0.8), 3)[0], reference=reference)
    assert found == pytest.approx([0.1, 0.1, 0.8], abs=0.045)


def test_estimate_prior_never_guesses():
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="training_p0"):
        estimate_prior(model, X)
    with pytest.raises(ValueError, match="assess_shift"):
        estimate_prior(model, blobs(3000, 0.5, distance=2.5, seed=1)[0] + 0.6, reference=(X, y))


def test_the_risk_scorer_with_three_classes():
    model = UnsupervisedRiskClassifier([0.5, 0.3, 0.2], random_state=0).fit(many_blobs()[0])
    near, far = (neg_risk_scorer(model, many_blobs(distance=d, seed=1)[0]) for d in (1, 5))
    assert near < far <= 0


def test_estimate_prior_needs_probabilities():
    with pytest.raises(TypeError, match="calibrate"):
        estimate_prior(LinearSVC().fit(X, y), X)
