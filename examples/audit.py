"""Audit unlabeled rows with the false-discovery rate under control, and explain a finding."""

import numpy as np
from scipy.stats import false_discovery_control
from sklearn.datasets import load_breast_cancer

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk.plot import OutlierScoreDisplay

X, diagnosis = load_breast_cancer(return_X_y=True, as_frame=True)
is_benign = (diagnosis == 1).to_numpy()
known = is_benign & (np.random.default_rng(0).random(len(X)) < 0.5)

detector = D3REOutlierDetector(random_state=0).fit(X, known_inlier=known)
print(f"Estimated outliers among the unlabeled rows: {detector.outlier_share_:.0%}")
print(f"Malignant tumours among them: {np.mean(~is_benign[~known]):.0%}")

adjusted = false_discovery_control(detector.p_values_[~known])
for level in (0.05, 0.1):
    is_found = adjusted <= level
    false = is_benign[~known][is_found].mean()
    print(f"False-discovery rate {level:.0%}: {is_found.sum()} findings, {false:.1%} false")

worst = X.iloc[[detector.score_samples(X).argmin()]]
print(
    "Why the lowest row scores low:",
    detector.explain(worst).iloc[0].nsmallest(3).round(2),
    sep="\n",
)
OutlierScoreDisplay.from_estimator(detector, X, known_inlier=known).figure_.savefig("audit.png")
