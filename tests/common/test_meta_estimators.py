"""The estimators inside scikit-learn's composition, search and inspection tools."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import DecisionBoundaryDisplay, partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    StratifiedKFold,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr
from support import auroc, blobs, every_third_inlier

from sklearn_unsuprisk import D3REOutlierDetector, PostTunedClassifier, UnsupervisedRiskClassifier

X, y = blobs(300)


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_in_a_search_and_in_cross_validation(case, routing):
    pipeline = Pipeline(
        [("scale", StandardScaler().set_output(transform="pandas")), ("model", case.make())]
    )
    given = case.supervision(y)
    labels, prefix = given.pop("y", None), "" if routing else "model__"
    params = {prefix + name: value for name, value in given.items()}
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(
            pipeline, {"model__max_samples": [100, 300]}, cv=2, error_score="raise"
        )
        folds = list(StratifiedKFold(2).split(X, y if labels is None else labels))
        search.set_params(cv=folds).fit(X, labels, **params)
        results = cross_validate(pipeline, X, labels, params=params, cv=folds, error_score="raise")
    assert np.isfinite([*search.cv_results_["mean_test_score"], *results["test_score"]]).all()
    assert auroc(search, X, y) > 0.98
    if given:
        assert search.best_estimator_[-1].blend_["ratio"] > 0
    assert type(case.make()).__name__ in estimator_html_repr(search.best_estimator_)


def test_known_inliers_stacked_first_give_sound_scores():
    known = every_third_inlier(y)
    order = np.argsort(~known, kind="stable")
    results = cross_validate(
        D3REOutlierDetector(random_state=0),
        X[order],
        y[order] == 0,
        params={"known_inlier": known[order]},
        cv=5,
    )
    assert results["test_score"][2:].min() > 0.9  # the first folds hold no outliers
    assert np.all((results["test_score"] >= 0) & (results["test_score"] <= 1))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: BaggingClassifier(model, 2, random_state=0),
        lambda model: VotingClassifier([("ours", model)], voting="soft"),
        lambda model: StackingClassifier([("ours", model)], cv=2),
        lambda model: TunedThresholdClassifierCV(model, cv=2),
        OneVsRestClassifier,
    ],
    ids=["calibrated", "bagging", "voting", "stacking", "threshold", "one-vs-rest"],
)
@pytest.mark.parametrize(
    "model",
    [
        UnsupervisedRiskClassifier(random_state=0),
        PostTunedClassifier(FrozenEstimator(LogisticRegression().fit(X, y))),
    ],
    ids=["unsupervised", "post-tuned"],
)
def test_classifier_wrappers(wrap, model):
    assert wrap(model).fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize(
    "estimator", [UnsupervisedRiskClassifier(0.3), D3REOutlierDetector()], ids=repr
)
def test_inspection_tools(estimator):
    noise = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame({"signal": X.sum(1) + 8 * y, "noise": noise})
    is_detector = isinstance(estimator, D3REOutlierDetector)
    model = estimator.set_params(random_state=0).fit(
        frame, **{"known_inlier": every_third_inlier(y)} if is_detector else {}
    )
    importance = permutation_importance(model, frame, y == 0 if is_detector else y, random_state=0)
    assert importance.importances_mean[0] > 0.3 > 0.05 > importance.importances_mean[1]
    assert (
        np.ptp(DecisionBoundaryDisplay.from_estimator(model, frame, grid_resolution=20).response)
        > 0
    )
    if not is_detector:
        assert (
            np.ptp(partial_dependence(model, frame, ["signal"], grid_resolution=5)["average"]) > 0.9
        )
        selector = SequentialFeatureSelector(model, n_features_to_select=1, cv=2).fit(frame)
        assert list(selector.get_feature_names_out()) == ["signal"]
