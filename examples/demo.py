"""The three main estimators beside scikit-learn baselines, on data that ships with it."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import IsolationForest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_unsuprisk import D3REOutlierDetector, PostTunedClassifier, UnsupervisedRiskClassifier


def report(name: str, value: float) -> None:
    print(f"  {name:<44}{value:.3f}")


X, y = load_breast_cancer(return_X_y=True)

print("No labels, only the share of malignant tumours (Breast Cancer, accuracy)")
clusters = make_pipeline(StandardScaler(), KMeans(2, n_init=10, random_state=0)).fit_predict(X)
report("KMeans", max(np.mean(clusters == y), np.mean(clusters != y)))
unsupervised = make_pipeline(StandardScaler(), UnsupervisedRiskClassifier(0.37, random_state=0))
report("UnsupervisedRiskClassifier", unsupervised.fit(X).score(X, y))

print("Not even that share: a grid search over p0 without labels (the truth is 0.37)")
p0 = "unsupervisedriskclassifier__p0"
folds = KFold(3, shuffle=True, random_state=0)
search = GridSearchCV(unsupervised, {p0: [0.1, 0.2, 0.3, 0.4, 0.5]}, cv=folds).fit(X)
report(f"accuracy at the chosen p0={search.best_params_[p0]}", search.score(X, y))

print("A trained model meets an instrument that reads 15% higher (accuracy)")
X_old, X_new, y_old, y_new = train_test_split(X, y, test_size=0.6, stratify=y, random_state=0)
X_new = 1.15 * X_new
model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X_old, y_old)
tuned = PostTunedClassifier(FrozenEstimator(model), p0=0.37, random_state=0).fit(X_new[::2])
report("LogisticRegression, untouched", model.score(X_new[1::2], y_new[1::2]))
report(f"PostTunedClassifier (action: {tuned.action_})", tuned.score(X_new[1::2], y_new[1::2]))

print("Eights hidden among the digits 0 to 7, half of which are known to be clean (AUROC)")
X, digit = load_digits(return_X_y=True)
X, is_outlier = X[digit < 9], digit[digit < 9] == 8
X, X_test, is_outlier, is_test_outlier = train_test_split(X, is_outlier, random_state=0)
known = ~is_outlier & (np.arange(len(X)) % 2 == 0)
forest = IsolationForest(random_state=0).fit(X[known])
report("IsolationForest", roc_auc_score(~is_test_outlier, forest.score_samples(X_test)))
detector = make_pipeline(StandardScaler(), D3REOutlierDetector(random_state=0))
detector.fit(X, d3reoutlierdetector__known_inlier=known)
report("D3REOutlierDetector", detector.score(X_test, is_test_outlier))
