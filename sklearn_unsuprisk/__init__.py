"""scikit-learn estimators for plenty of unlabeled rows and few labels or none."""

from sklearn_unsuprisk.classify._post_tuned import PostTunedClassifier
from sklearn_unsuprisk.classify._unsupervised import UnsupervisedRiskClassifier
from sklearn_unsuprisk.detect._detector import D3REOutlierDetector
from sklearn_unsuprisk.ratio._estimator import DensityRatioEstimator
from sklearn_unsuprisk.ratio._weights import importance_weights
from sklearn_unsuprisk.text._cvdd import CVDDOutlierDetector

__version__ = "0.1.0"

__all__ = [
    "CVDDOutlierDetector",
    "D3REOutlierDetector",
    "DensityRatioEstimator",
    "PostTunedClassifier",
    "UnsupervisedRiskClassifier",
    "importance_weights",
]

# Saved models then name only this module, and the private ones are free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
