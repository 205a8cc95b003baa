"""Audit unlabeled rows with the false discovery rate under control, and see what is wrong."""

import numpy as np
from sklearn.datasets import load_breast_cancer

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk.plot import OutlierScoreDisplay

X, diagnosis = load_breast_cancer(return_X_y=True, as_frame=True)
is_benign = diagnosis == 1
known = is_benign & (np.random.default_rng(0).random(len(X)) < 0.5)

detector = D3REOutlierDetector(random_state=0).fit(X, known_inlier=known)
print(f"Estimated outliers among the unlabeled rows: {detector.outlier_share_:.0%}")
print(f"Malignant tumours among them: {np.mean(~is_benign[~known]):.0%}")

report = detector.review(X[~known], n_explained=5)
print(report.head().to_string())
for level in (0.05, 0.1):
    findings = report.index[report.q_value <= level]
    false = is_benign[findings].mean()
    print(f"False discovery rate {level:.0%}: {len(findings)} findings, {false:.1%} false")

OutlierScoreDisplay.from_estimator(detector, X, known_inlier=known).figure_.savefig("audit.png")
