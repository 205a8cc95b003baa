import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import blobs, every_third_inlier, many_blobs

from sklearn_unsuprisk import D3REOutlierDetector, PostTunedClassifier, UnsupervisedRiskClassifier
from sklearn_unsuprisk.plot import OutlierScoreDisplay, ScoreDistributionDisplay

X, y = blobs()


def test_the_gaussians_carry_the_prior():
    model = make_pipeline(StandardScaler(), UnsupervisedRiskClassifier(0.3, random_state=0)).fit(X)
    low, high, _ = ScoreDistributionDisplay.from_estimator(model, X).axes_[0].lines
    areas = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in (low, high)]
    assert_allclose(areas, [0.3, 0.7], atol=0.01)


def test_post_tuning_is_shown_before_and_after():
    base = LogisticRegression().fit(X, y)
    tuned = PostTunedClassifier(FrozenEstimator(base), p0=0.3).fit(X + 1)
    display = ScoreDistributionDisplay.from_estimator(tuned, X)
    before, after = display.scores.values()
    assert_allclose(before, base.decision_function(X))
    assert_allclose(after, tuned.decision_function(X))
    with pytest.raises(ValueError, match="2 Axes"):
        display.plot(ax=display.axes_[0])


def test_each_of_three_classes_has_its_panels():
    rows, truth = many_blobs()
    base = FrozenEstimator(LogisticRegression().fit(rows, truth))
    tuned = PostTunedClassifier(base, p0=[0.5, 0.3, 0.2]).fit(rows + np.eye(6)[0])
    panels = ScoreDistributionDisplay.from_estimator(tuned, rows).axes_.reshape(3, 2)
    areas = [np.trapezoid(*panel.lines[1].get_data()[::-1]) for panel in panels[:, 0]]
    assert_allclose(areas, [0.5, 0.3, 0.2], atol=0.02)


def test_outlier_scores_and_threshold():
    known = every_third_inlier(y)
    detector = D3REOutlierDetector(random_state=0).fit(X, known_inlier=known)
    ax = OutlierScoreDisplay.from_estimator(detector, X, known_inlier=known).ax_
    assert ax.lines[0].get_xdata()[0] == detector.offset_
    assert ax.get_legend().texts[0].get_text() == f"known inliers ({known.sum()})"
