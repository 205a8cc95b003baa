"""What both classifiers promise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate
from support import blobs, few_labels

from sklearn_unsuprisk import PostTunedClassifier, UnsupervisedRiskClassifier

X, y = blobs()
NAMES = np.array(["ham", "spam"], dtype=object)
pytestmark = pytest.mark.parametrize(
    "classifier", [UnsupervisedRiskClassifier, PostTunedClassifier]
)


def test_probabilities_agree_with_predictions(classifier):
    model = classifier(p0=0.3, unlabeled_label=-1, random_state=0).fit(X, few_labels(y))
    probabilities = model.predict_proba(X.astype(np.float32))
    assert probabilities.dtype == np.float64 and probabilities.shape == (len(X), 2)
    assert_allclose(probabilities.sum(1), 1)
    assert_allclose(probabilities[:, 1], expit(model.decision_function(X)), atol=1e-5)
    assert_array_equal(probabilities.argmax(1), model.predict(X))


@pytest.mark.parametrize("p0", [0, 1, 30])
def test_p0_out_of_range(classifier, p0):
    with pytest.raises(ValueError, match=r"range \(0.0, 1.0\)"):
        classifier(p0=p0).fit(X, y)


@pytest.mark.parametrize(
    ("marker", "container"),
    [
        (-1, list),
        ("?", pd.Series),
        (np.nan, pd.Categorical),
        (pd.NA, lambda v: pd.Series(v, dtype="string")),
        (-1, lambda v: v.astype(str)),
    ],
)
def test_string_labels_with_any_marker(classifier, marker, container):
    labels = container(np.where(few_labels(y) == -1, marker, NAMES[y]))
    model = classifier(p0=0.3, unlabeled_label=marker, random_state=0).fit(X, labels)
    assert list(model.classes_) == ["ham", "spam"]
    assert np.mean(model.predict(X) == NAMES[y]) > 0.97
    assert model.score(X, labels) == 1.0


@pytest.mark.parametrize(
    "labels", [["spam", "ham", -1], [0, 1, -1], ["spam", -1, -1], [0, 1, None]]
)
def test_a_marker_is_never_a_class(classifier, labels):
    with pytest.raises(ValueError, match="unlabeled_label"):
        classifier().fit(X[:30], labels * 10)


def test_balanced_labels_do_not_set_the_prior(classifier):
    rows, truth = blobs(1000, p0=0.9)
    model = classifier(unlabeled_label=-1, random_state=0).fit(rows, few_labels(truth))
    assert model.p0_ == pytest.approx(0.9, abs=0.05)
    assert model.score(rows, truth) > 0.93


def test_score_weighs_labeled_rows_only(classifier):
    model = classifier(p0=0.3, unlabeled_label=-1, random_state=0).fit(X, few_labels(y))
    right = model.predict(X[:3])
    assert model.score(X[:3], [right[0], 1 - right[1], -1], [3, 1, 100]) == 0.75


def test_cross_validation_with_unlabeled_rows(classifier):
    model = classifier(p0=0.3, unlabeled_label=-1, random_state=0)
    assert cross_validate(model, X, few_labels(y), cv=3)["test_score"].min() > 0.7


@pytest.mark.filterwarnings("ignore:p0=")
def test_a_search_over_p0_uses_labels(classifier):
    rows, truth = blobs(900, p0=0.2)
    labels = np.where(np.arange(900) < 90, truth, -1)
    model = classifier(unlabeled_label=-1, random_state=0)
    if classifier is PostTunedClassifier:  # or the labels would veto the wrong values, and all tie
        model.set_params(strategy="threshold")
    search = GridSearchCV(model, {"p0": [0.8, 0.5, 0.2]}, cv=StratifiedKFold(2), refit=False)
    assert search.fit(rows, labels).best_params_ == {"p0": 0.2}
