from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_unsuprisk import (
    D3REOutlierDetector,
    DensityRatioEstimator,
    PostTunedClassifier,
    UnsupervisedRiskClassifier,
)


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
