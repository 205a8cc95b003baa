"""How far PostTunedClassifier moves a model."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification, make_moons
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from support import blobs, few_labels, first_labels, many_blobs, small_net

from sklearn_unsuprisk import PostTunedClassifier
from sklearn_unsuprisk.classify import _tuning
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

BASE = LogisticRegression().fit(*blobs(2000, p0=0.5, distance=2))


def tune(base, X, y=None, reference=None, **params):
    params = {"random_state": 0, "unlabeled_label": -1} | params
    return PostTunedClassifier(FrozenEstimator(base), **params).fit(X, y, reference=reference)


@pytest.mark.parametrize("p0", [None, 0.5, 0.52])
def test_without_a_shift_the_model_is_left_alone(p0):
    X, _ = blobs(2000, p0=0.5, distance=2, seed=1)
    tuned = tune(BASE, X, p0=p0)
    assert (tuned.action_, tuned.changed_share_) == ("keep", 0)
    assert_allclose(tuned.predict_proba(X), BASE.predict_proba(X))


def test_a_new_prior_gets_the_bayes_offset():
    X, y = blobs(5000, p0=0.85, distance=2, seed=1)
    tuned = tune(BASE, X, p0=0.85, strategy="threshold")
    assert tuned.action_ == "threshold"
    assert tune(BASE, X, p0=0.85).score(X, y) > tuned.score(X, y) - 0.005
    moved = tuned.decision_function(X) - tuned.base_decision_function(X)
    assert_allclose(moved, np.log(0.15 / 0.85), atol=0.15)
    assert tuned.changed_share_ == np.mean(tuned.predict(X) != BASE.predict(X)) > 0.1
    assert log_loss(y, tuned.predict_proba(X)) < log_loss(y, BASE.predict_proba(X))


def test_the_experts_gain_more_than_the_threshold_in_many_dimensions():
    X, y = blobs(3000, p0=0.5, n_features=100, distance=4)
    settings = {"p0": 0.5, "unlabeled_label": -1, "random_state": 0}
    auto, threshold = (
        PostTunedClassifier(LogisticRegression(), strategy=strategy, **settings).fit(
            X, few_labels(y)
        )
        for strategy in ("auto", "threshold")
    )
    assert "risk" in auto.evidence_["name"]
    assert auto.score(X, y) > max(threshold.score(X, y) + 0.05, 0.95)


def test_random_labels_win_over_a_wrong_p0():
    X, y = blobs(3000, p0=0.35, distance=2, seed=1)
    labels = np.where(np.arange(3000) < 300, y, -1)
    assert tune(BASE, X, p0=0.62).score(X, y) < BASE.score(X, y) - 0.05
    with pytest.warns(UserWarning, match="p0 is ignored"):
        assert tune(BASE, X, labels, p0=0.62).score(X, y) > BASE.score(X, y)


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


def test_labels_turn_a_boundary_that_has_moved():
    X, y = blobs(3000, p0=0.5, distance=3, seed=1)
    X[:, :2] *= -1
    tuned = tune(BASE, X, np.where(np.arange(3000) < 200, y, -1), p0=0.5)
    assert tuned.action_ == "learn"
    assert tuned.score(X, y) > BASE.score(X, y) + 0.2


def test_a_timid_model_is_not_swamped_by_the_prior():
    timid = LogisticRegression(alpha=1e4).fit(*blobs(p0=0.5))
    X, y = blobs(2000, p0=0.85, seed=1)
    assert tune(timid, X, p0=0.85).score(X, y) > 0.98


def test_a_timid_base_trained_at_the_right_prior_is_still_moved():
    X, y = blobs(2000, p0=0.8)
    labels = np.where(np.arange(2000) < 100, y, -1)
    settings = {"p0": np.mean(y[:100] == 0), "unlabeled_label": -1, "random_state": 0}
    tuned = PostTunedClassifier(LogisticRegression(alpha=1e3), **settings).fit(X, labels)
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
    assert tuned.p0_ == pytest.approx(BASE.predict_proba(X)[:, 0].mean(), abs=0.01)
    assert tuned.p0_ == pytest.approx(tuned.predict_proba(X)[:, 0].mean(), abs=0.01)


def test_a_contradicted_p0_warns_with_both_figures():
    X, y = blobs(1000, p0=0.1, distance=2)
    with pytest.warns(UserWarning, match=r"p0=0.9 for classes_\[0\], .* predictions give 0.2"):
        tune(BASE, X, p0=0.9)
    with pytest.warns(UserWarning, match=r"p0=0.5 for classes_\[0\], .* labels .* give 0.1"):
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


@pytest.mark.filterwarnings("ignore:p0=")
@pytest.mark.parametrize("seed", range(3))
def test_a_search_on_one_skewed_hump_stays_near_the_models_own_share(seed):
    X = blobs(1500, p0=0.3, distance=1, seed=seed)[0]
    X = np.expm1(X / 2)
    search = GridSearchCV(
        PostTunedClassifier(FrozenEstimator(BASE), random_state=0),
        {"p0": np.arange(1, 10) / 10},
        cv=2,
    )
    assert search.fit(X).best_params_["p0"] == pytest.approx(
        BASE.predict_proba(X)[:, 0].mean(), abs=0.06
    )


@pytest.mark.filterwarnings("ignore:p0=")
def test_a_search_leaves_the_models_own_share_only_for_labels():
    model = LogisticRegression().fit(*blobs(p0=0.5, distance=3))
    X, y = blobs(1500, p0=0.7, distance=3, seed=1)
    X += 1
    tuner = PostTunedClassifier(FrozenEstimator(model), unlabeled_label=-1, random_state=0)
    search = GridSearchCV(tuner, {"p0": [0.2, 0.45, 0.7]}, cv=2)
    assert model.predict_proba(X)[:, 0].mean() == pytest.approx(0.2, abs=0.05)
    assert search.fit(X).best_params_ == {"p0": 0.2}
    search.set_params(estimator__strategy="threshold")
    assert search.fit(X, first_labels(y, 400)).best_params_ == {"p0": 0.7}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("has_reference", [False, True])
def test_with_nothing_to_go_on_the_models_own_answers_stand(has_reference):
    old, (X, _) = blobs(p0=0.8, distance=1), blobs(p0=0.8, distance=1, seed=1)
    base = SVC(probability=True, class_weight="balanced", random_state=0).fit(*old)
    assert np.any(base.predict(X) != base.predict_proba(X).argmax(1))
    tuned = tune(base, X, reference=old if has_reference else None)
    assert_array_equal(tuned.predict(X), base.predict(X))
    assert_array_equal(tuned.predict_proba(X), base.predict_proba(X))


@pytest.mark.parametrize("seed", range(1, 5))
def test_tied_scores_dont_erase_a_rare_class(seed):
    X, y = make_classification(9000, 12, n_informative=6, class_sep=1.2, random_state=seed)
    tree = DecisionTreeClassifier(random_state=0).fit(X[:1000], y[:1000])
    rows = 1000 + np.r_[np.flatnonzero(y[1000:] == 0)[:100], np.flatnonzero(y[1000:] == 1)[:1900]]
    X, y = X[rows], y[rows]
    tuned = tune(tree, X, p0=0.05)
    before, after = (f1_score(y, model.predict(X), pos_label=0) for model in (tree, tuned))
    assert after >= before
    assert tuned.predict_proba(X)[:, 0].mean() == pytest.approx(0.05, abs=0.005)
    # Offsets alone can't both meet the shares and keep the class.
    with pytest.warns(UserWarning, match=r"classes_\[0\] .* never predicted"):
        tune(tree, X, p0=0.05, strategy="threshold")


def test_a_forest_learns_a_new_shape_from_labels():
    old, (X, y) = (
        make_moons(500, noise=0.1, random_state=0),
        make_moons(1000, noise=0.1, random_state=1),
    )
    forest, X = RandomForestClassifier(20, random_state=0).fit(*old), X[:, ::-1]
    tuned = tune(forest, X[:500], first_labels(y[:500], 31))
    assert forest.score(X, y) < 0.6 and tuned.score(X[500:], y[500:]) > 0.95
    assert_array_equal(tuned.estimator_.predict(X), tuned.predict(X))


def test_tune_last_keeps_a_plain_model_where_auto_would_bend_it():
    X, y = make_moons(600, noise=0.1, random_state=0)
    base, labels = LogisticRegression().fit(X, y), first_labels(y, 41)
    auto, last = (tune(base, X, labels, tune=how) for how in ("auto", "last"))
    assert type(last.estimator_) is LogisticRegression
    assert type(auto.estimator_) is not LogisticRegression
    assert auto.score(X, y) > last.score(X, y) + 0.03


def test_reference_rows_undo_a_change_of_units():
    X, y = many_blobs(1500, distance=4)
    base, new = LogisticRegression().fit(X[:700], y[:700]), X[700:] * [0.1, 3, 0.3, 8, 8, 8]
    alone, told = (
        tune(base, new, p0=[0.5, 0.3, 0.2], reference=old) for old in (None, (X[:700], y[:700]))
    )
    assert told.score(new, y[700:]) > max(alone.score(new, y[700:]) + 0.01, 0.93)


def test_labels_picked_by_class_dont_make_a_rare_class_common():
    base = LogisticRegression().fit(*blobs(2000, p0=0.9, distance=1.5))
    X, y = blobs(2000, p0=0.9, distance=1.5, seed=1)
    assert tune(base, X, few_labels(y, 25)).score(X, y) > base.score(X, y) - 0.015


def test_two_labels_a_class_spread_along_the_data():
    X, y = load_digits(return_X_y=True)
    base, labels = LogisticRegression(max_iter=300), few_labels(y, 2)
    tuned = PostTunedClassifier(base, unlabeled_label=-1, random_state=0).fit(X / 16, labels)
    base.fit(X[labels >= 0] / 16, y[labels >= 0])
    assert tuned.score(X / 16, y) > base.score(X / 16, y) + 0.08


@pytest.mark.parametrize("p0", [None, [0.6, 0.4, 0], {0: 0.6, 1: 0.4}])
def test_a_class_that_the_new_rows_lack(p0):
    base, (X, y) = LogisticRegression().fit(*many_blobs()), many_blobs(shares=(0.6, 0.4), seed=1)
    for labels in (None, first_labels(y, 30)):
        tuned = tune(base, X, labels, p0=p0)
        assert tuned.classes_.tolist() == [0, 1, 2] and tuned.score(X, y) > 0.97


def test_unknown_labels_and_arguments_are_named():
    X, y = blobs()
    with pytest.raises(ValueError, match=r"y holds \[5\]"):
        tune(BASE, X, 5 * y)
    with pytest.raises(ValueError, match="pair"):
        tune(BASE, X, reference=X)
    with pytest.raises(TypeError, match="sample_weight"):
        PostTunedClassifier(FrozenEstimator(BASE)).fit(X, sample_weight=np.ones(len(X)))


def test_fit_parameters_reach_the_base_for_its_rows():
    X, y = blobs(distance=2)
    labels, weights = first_labels(y, 40), 1.0 + 9 * y
    tuned = PostTunedClassifier(LogisticRegression(), unlabeled_label=-1, strategy="threshold")
    expected = LogisticRegression().fit(X[:40], y[:40], weights[:40]).decision_function(X)
    assert_allclose(tuned.fit(X, labels, sample_weight=weights).base_decision_function(X), expected)


def test_a_reference_stays_whole_in_a_search():
    (X, y), old = blobs(distance=3, seed=1), blobs(distance=3)
    tuner = PostTunedClassifier(FrozenEstimator(BASE), p0=0.3, unlabeled_label=-1, random_state=0)
    search = GridSearchCV(tuner, {"tune": ["last"]}, cv=2, error_score="raise")
    assert search.fit(X, first_labels(y, 40), reference=old).best_score_ > 0.8


def test_thresholds_for_f1_go_on_top():
    X, y = blobs(3000, p0=0.93, distance=1.8, seed=1)
    tuned = FrozenEstimator(tune(BASE, X, p0=0.93))
    for model in (
        TunedThresholdClassifierCV(tuned, scoring="f1", cv="prefit", refit=False),
        FixedThresholdClassifier(tuned, threshold=0.25),
    ):
        predicted = model.fit(X[:1000], y[:1000]).predict(X[1000:])
        assert f1_score(y[1000:], predicted) > f1_score(y[1000:], tuned.predict(X[1000:]))


@pytest.mark.parametrize("labels", ["ten", "fifty", "by class"])
def test_a_few_labels_dont_spoil_a_model_that_is_still_right(labels):
    X, y = make_classification(7000, 20, n_informative=6, flip_y=0.25, random_state=3)
    base, new = HistGradientBoostingClassifier(max_iter=40).fit(X[:4000], y[:4000]), y[4000:5000]
    given = (
        few_labels(new, 10)
        if labels == "by class"
        else first_labels(new, 10 if labels == "ten" else 50)
    )
    assert (
        tune(base, X[4000:5000], given).score(X[5000:], y[5000:])
        > base.score(X[5000:], y[5000:]) - 0.01
    )


def test_labels_that_miss_a_rare_class_dont_erase_it():
    base, (X, y) = (
        LogisticRegression().fit(*blobs(3000, 0.98, distance=4)),
        blobs(2000, 0.98, distance=4, seed=1),
    )
    labels = np.where((np.arange(2000) < 30) & (y == 0), y, -1)
    assert f1_score(y, tune(base, X, labels).predict(X)) > f1_score(y, base.predict(X)) - 0.05


def test_a_reference_that_shows_no_drift_leaves_only_the_offsets():
    old, (X, _) = blobs(1000, p0=0.5, distance=2), blobs(1000, p0=0.8, distance=2, seed=1)
    assert tune(BASE, X, p0=0.8, reference=old).action_ == "threshold"
    assert tune(BASE, X + 0.4, p0=0.8, reference=old).still_right_ < 0.5


def test_labels_of_two_classes_among_a_models_hundreds():
    X, y = blobs(200, p0=0.4)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = torch.nn.Linear(5, 300)
    # Every label is a mistake of the model, so they could as well be complaints.
    tuned = PostTunedClassifier(module, unlabeled_label=-1, label_sampling="random", random_state=0)
    assert tuned.fit(X, first_labels(y, 15)).score(X, y) > 0.9


@pytest.mark.parametrize("how", ["least sure", "highest", "positives", "unevenly by class"])
@pytest.mark.parametrize("knows_p0", [False, True])
@pytest.mark.filterwarnings("ignore:The data can't tell")
def test_picked_labels_dont_spoil_a_model_that_is_still_right(how, knows_p0):
    X, y = make_classification(5000, 20, n_informative=6, weights=[0.9], flip_y=0, random_state=0)
    base = RandomForestClassifier(50, random_state=0).fit(X[:2000], y[:2000])
    new, truth, chance = X[2000:3500], y[2000:3500], base.predict_proba(X[2000:3500])[:, 1]
    rows = {
        "least sure": np.argsort(np.abs(chance - 0.5))[:50],
        "highest": np.argsort(-chance)[:50],
        "positives": np.flatnonzero(truth)[:30],
        "unevenly by class": np.r_[np.flatnonzero(truth)[:20], np.flatnonzero(1 - truth)[:25]],
    }[how]
    labels = np.where(np.isin(np.arange(1500), rows), truth, -1)
    tuned = tune(base, new, labels, p0=1 - truth.mean() if knows_p0 else None)
    assert tuned.score(X[3500:], y[3500:]) > base.score(X[3500:], y[3500:]) - 0.015
    before, after = (f1_score(y[3500:], model.predict(X[3500:])) for model in (base, tuned))
    assert after > before - 0.05


def test_a_threshold_that_was_tuned_for_the_first_class_stays():
    X, y = blobs(1500, p0=0.1, distance=1.4)
    scorer = make_scorer(f1_score, pos_label=0)
    base = TunedThresholdClassifierCV(LogisticRegression(), scoring=scorer).fit(X, y)
    assert_array_equal(tune(base, X).decision_function(X) > 0, base.predict(X))


def test_with_nothing_known_no_weight_is_trained():
    assert PostTunedClassifier(small_net(), tune="all").fit(blobs()[0]).action_ == "keep"


def test_each_label_counts_once_when_all_weights_are_trained():
    X, y = blobs(6000)
    labels = first_labels(y, 100)
    with mock.patch.object(_tuning, "RiskProblem", wraps=_tuning.RiskProblem) as problem:
        PostTunedClassifier(small_net(), tune="all", max_epochs=1, unlabeled_label=-1).fit(
            X, labels
        )
    codes = problem.call_args.args[2]
    assert np.sum(codes != -1) == np.sum(labels != -1)


def test_a_marker_in_a_column_of_noise_doesnt_decide_for_the_default_base():
    (X, y), (new, truth) = blobs(400), blobs(400, seed=1)
    noise = np.random.default_rng(0).normal(size=400)
    tuned = PostTunedClassifier(unlabeled_label=-1, random_state=0)
    tuned.fit(np.c_[X, noise], first_labels(y, 50))
    marked = np.c_[new, np.full(400, -9999)]
    assert tuned.score(marked, truth) > 0.9
    assert_array_equal(tuned.estimator_.predict(marked), tuned.predict(marked))


def test_a_weak_model_meets_the_shares():
    old, (X, _) = (blobs(1500, p0=0.94, distance=0.3, seed=seed) for seed in (0, 1))
    base = HistGradientBoostingClassifier(max_iter=30).fit(*old)
    tuned = tune(base, X + 0.5, p0=0.94, reference=blobs(1500, p0=0.94, distance=0.3, seed=2))
    assert tuned.predict_proba(X + 0.5)[:, 0].mean() == pytest.approx(0.94, abs=0.01)


@pytest.mark.parametrize("deploys", [False, True])
def test_tuning_again_replaces_the_correction(deploys):
    forest = RandomForestClassifier(20, random_state=0).fit(
        *make_moons(500, noise=0.1, random_state=0)
    )
    model, sizes = forest, []
    for week in range(1, 6):
        X, y = make_moons(500, noise=0.1, random_state=week)
        X += 0.4 * week
        earlier, tuned = model, tune(model, X, first_labels(y, 80), label_sampling="random")
        assert_allclose(
            expit(tuned.base_decision_function(X)), earlier.predict_proba(X)[:, 1], atol=0.01
        )
        assert tuned.score(X, y) > 0.93
        loaded = pickle.loads(pickle.dumps(tuned))
        assert_array_equal(loaded.predict_proba(X), tuned.predict_proba(X))
        assert_array_equal(clone(loaded).fit(X, first_labels(y, 80)).predict(X), tuned.predict(X))
        model = tuned.estimator_ if deploys else tuned
        sizes.append(len(pickle.dumps(model)))
    assert sizes[-1] < 1.3 * sizes[0]
    assert repr(tuned.estimator_) == "CorrectedClassifier(RandomForestClassifier)"


def test_new_shares_keep_an_earlier_correction():
    X, y = make_moons(600, noise=0.1, random_state=0)
    first = tune(LogisticRegression().fit(X[:, ::-1], y), X, first_labels(y, 100))
    second = tune(first, X, p0=0.4, strategy="threshold")
    assert first.action_ == "learn"
    assert np.ptp(second.decision_function(X) - first.decision_function(X)) < 1e-6
    assert tune(first, X).score(X, y) == first.score(X, y) > 0.97


def test_an_unsure_model_meets_the_shares_of_a_few_rows_exactly():
    shape = {"shares": [0.05] * 20, "n_features": 20, "distance": 3}
    base = LogisticRegression().fit(*many_blobs(2000, **shape))
    X, y = (part[:160] for part in many_blobs(2000, seed=1, **shape))
    shares = np.bincount(y) / len(y)
    assert np.abs(tune(base, X, p0=shares).predict_proba(X).mean(0) - shares).sum() / 2 < 0.02
