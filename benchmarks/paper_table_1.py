"""Table I of the post-tuning paper: Breast Cancer without labels, over ten seeds."""

import pandas as pd
from report import show
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from sklearn_unsuprisk import UnsupervisedRiskClassifier

X, y = load_breast_cancer(return_X_y=True)
p0, runs = 1 - y.mean(), []
for seed in range(10):
    groups = {
        "k-means, raw (paper: 85)": KMeans(2, n_init=10, random_state=seed).fit_predict(X),
        "k-means, scaled": KMeans(2, n_init=10, random_state=seed).fit_predict(scale(X)),
    }
    for name, strategy in (("as published (paper: 91)", "published"), ("default", "auto")):
        groups[name] = (
            UnsupervisedRiskClassifier(p0, strategy=strategy, random_state=seed).fit(X).predict(X)
        )
    runs.append({name: 100 * max((g == y).mean(), (g != y).mean()) for name, g in groups.items()})
show("Accuracy up to swapping the groups", pd.DataFrame(runs).agg(["mean", "min", "max"]).T)
