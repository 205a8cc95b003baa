"""A classifier trained on clean scans meets smudged ones; plot its scores before and after."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from sklearn_unsuprisk import PostTunedClassifier
from sklearn_unsuprisk.plot import ScoreDistributionDisplay

X, y = load_digits(return_X_y=True)
X, y = X[np.isin(y, [3, 8])] / 16, y[np.isin(y, [3, 8])]
X_old, X_new, y_old, y_new = train_test_split(X, y, train_size=80, stratify=y, random_state=0)
X_new = X_new + 0.4 * (np.arange(64) % 8 < 4)  # a smudge over the left half

model = LogisticRegression().fit(X_old, y_old)
tuned = PostTunedClassifier(FrozenEstimator(model), p0=0.5, random_state=0).fit(X_new)
print(f"Accuracy: {model.score(X_new, y_new):.3f} before, {tuned.score(X_new, y_new):.3f} after")
print(f"Action: {tuned.action_}; {tuned.changed_share_:.0%} of the predictions changed")
ScoreDistributionDisplay.from_estimator(tuned, X_new, bins=35).figure_.savefig("post_tuning.png")
