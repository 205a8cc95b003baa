"""What both classifiers promise."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_validate
from support import blobs, few_labels, first_labels, many_blobs, raw_table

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
    with pytest.raises(ValueError, match=r"range \(0, 1\)"):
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


def test_random_labels_overrule_a_wrong_p0(classifier):
    rows, truth = blobs(900, p0=0.2, distance=3)
    model = classifier(p0=0.7, unlabeled_label=-1, random_state=0)
    with pytest.warns(UserWarning, match=r"p0=0.7 for classes_\[0\], .* labels .* give 0.[12]"):
        model.fit(rows, first_labels(truth, 90))
    assert model.p0_ == pytest.approx(0.2, abs=0.05)
    assert model.score(rows, truth) > 0.92


def test_a_fold_without_labels_is_scored_as_an_accuracy(classifier):
    model = classifier(p0=0.3, unlabeled_label=-1, random_state=0).fit(X, few_labels(y))
    assert model.score(X, np.full(len(y), -1)) == pytest.approx(model.score(X, y), abs=0.05)


MANY, GROUP = many_blobs()
COLOURS = np.array(["blue", "green", "red", "?"])


@pytest.mark.parametrize(
    "p0",
    [
        [0.5, 0.3, 0.2],
        {"red": 0.2, "blue": 0.5},
        pd.Series(COLOURS[GROUP]).value_counts(True),
        None,
    ],
    ids=["list", "dict", "series", "none"],
)
def test_three_classes(classifier, p0):
    model = classifier(p0=p0, unlabeled_label="?", random_state=0)
    model.fit(MANY, COLOURS[few_labels(GROUP, 3)])
    assert model.score(MANY, COLOURS[GROUP]) > 0.96
    assert_allclose(model.p0_, [0.5, 0.3, 0.2], atol=0.06 if p0 is None else 1e-9)
    probabilities = model.predict_proba(MANY)
    assert probabilities.shape == model.decision_function(MANY).shape == (600, 3)
    assert_array_equal(model.classes_[probabilities.argmax(1)], model.predict(MANY))


@pytest.mark.parametrize(
    ("p0", "message"),
    [
        (0.3, "single share"),
        ([0.5, 0.5], "length 2, but there are 3"),
        ([0.5, 0.3, 0.3], "sum to 1.1"),
        ([50, 30, 20], "range"),
        ({0: 0.5, 7: 0.2}, r"labels \[7\]"),
        ({0: 0.5}, r"no share for \[1, 2\]"),
    ],
)
def test_a_wrong_p0_says_what_is_wrong(classifier, p0, message):
    with pytest.raises(ValueError, match=message):
        classifier(p0=p0).fit(MANY, GROUP)


def test_a_marker_can_be_declared_a_class(classifier):
    model = classifier(unlabeled_label=np.nan, random_state=0).fit(MANY, GROUP - 1)
    assert model.classes_.tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    "frame",
    [lambda X: X, lambda X: pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list"))],
    ids=["pandas", "polars"],
)
def test_a_raw_table(classifier, frame):
    model = classifier(p0=[0.5, 0.3, 0.2], unlabeled_label=-1, random_state=0)
    model.fit(frame(raw_table(MANY)), few_labels(GROUP))
    kinds = {"x0": "number", "order": "identifier", "shop": "category", "unused": "empty"}
    assert model.column_kinds_.items() >= (kinds | {"day": "date"}).items()
    rows, truth = many_blobs(seed=1)
    assert model.score(frame(raw_table(rows, seed=1).replace("south", "unseen")), truth) > 0.94


def test_later_dates_dont_decide_the_class(classifier):
    model = classifier(unlabeled_label=-1, random_state=0)
    if classifier is PostTunedClassifier:
        model.set_params(strategy="threshold")  # the default base alone
    model.fit(raw_table(MANY), few_labels(GROUP, 10))
    later = raw_table(MANY).assign(day=pd.Timestamp("2040"))
    assert model.score(later, GROUP) > model.score(raw_table(MANY), GROUP) - 0.1


def test_the_evidence_favours_what_fits_the_labels(classifier):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, size=(800, 2))
    truth = (rows.prod(1) > 0).astype(int)
    model = classifier(unlabeled_label=-1, random_state=0).fit(rows, first_labels(truth, 101))
    evidence = pd.DataFrame(model.evidence_).set_index("name")
    assert evidence.weight.sum() == pytest.approx(1)
    assert evidence.held_out[evidence.weight.idxmax()] > 0.85
    assert model.score(rows, truth) > 0.9


def test_held_out_figures_are_at_chance_for_meaningless_labels(classifier):
    labels = first_labels(np.random.default_rng(0).integers(2, size=len(y)), 201)
    model = classifier(unlabeled_label=-1, random_state=0).fit(X, labels)
    assert model.evidence_["held_out"].max() < 0.6
    assert np.abs(model.predict_proba(X) - 0.5).mean() < 0.12


def test_weak_classes_get_probabilities_near_the_prior(classifier):
    rows, truth = blobs(1500, p0=0.4, n_features=10, distance=0.6)
    model = classifier(p0=0.4, unlabeled_label=-1, random_state=0).fit(
        rows, first_labels(truth, 20)
    )
    assert log_loss(truth, model.predict_proba(rows)) < 0.8
