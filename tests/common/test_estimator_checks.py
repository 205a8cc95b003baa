import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_unsuprisk import (
    D3REOutlierDetector,
    DensityRatioEstimator,
    PostTunedClassifier,
    UnsupervisedRiskClassifier,
)


# Some checks fit on a dozen rows.
@pytest.mark.filterwarnings("ignore:false_alarm_rate.*can't be met")
@parametrize_with_checks(
    [
        UnsupervisedRiskClassifier(),
        PostTunedClassifier(),
        D3REOutlierDetector(),
        DensityRatioEstimator(),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
