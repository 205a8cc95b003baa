"""scikit-learn estimators for plenty of unlabeled rows and few labels or none."""

from sklearn_unsuprisk._models.logged import LoggedScores
from sklearn_unsuprisk.assess._assess import assess_shift
from sklearn_unsuprisk.assess._report import ShiftReport
from sklearn_unsuprisk.assess._suggest import suggest_labels
from sklearn_unsuprisk.classify._post_tuned import PostTunedClassifier
from sklearn_unsuprisk.classify._unsupervised import UnsupervisedRiskClassifier
from sklearn_unsuprisk.detect._detector import D3REOutlierDetector
from sklearn_unsuprisk.image._encoder import ImageEncoder
from sklearn_unsuprisk.ratio._estimator import DensityRatioEstimator
from sklearn_unsuprisk.ratio._weights import importance_weights
from sklearn_unsuprisk.text._cvdd import CVDDOutlierDetector

__version__ = "0.3.0"

__all__ = [
    "CVDDOutlierDetector",
    "D3REOutlierDetector",
    "DensityRatioEstimator",
    "ImageEncoder",
    "LoggedScores",
    "PostTunedClassifier",
    "ShiftReport",
    "UnsupervisedRiskClassifier",
    "assess_shift",
    "importance_weights",
    "suggest_labels",
]
