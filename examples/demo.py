"""The three main estimators on a raw table, beside scikit-learn baselines.

The table is Forina's wine analyses, of three cultivars, made as untidy as an export would be.
"""

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_wine
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_unsuprisk import D3REOutlierDetector, PostTunedClassifier, UnsupervisedRiskClassifier


def report(name: str, value: float) -> None:
    print(f"  {name:<44}{value:.3f}")


def encoded(model: object) -> Pipeline:
    """The baselines need their columns picked, filled, scaled and encoded."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), ["hue", "lab"]),
    )
    return make_pipeline(columns, model)


rng, wine = np.random.default_rng(0), load_wine(as_frame=True).frame.sample(frac=1, random_state=0)
y, n = np.array(["first", "second", "third"])[wine.pop("target")], len(wine)
X = wine.assign(
    hue=pd.cut(wine.hue, 3, labels=["dark", "medium", "pale"]).astype(str),
    ash=wine.ash.mask(rng.random(n) < 0.1),
    lab=rng.choice(["north", "south"], n),
    bottle=[f"B-{number}" for number in range(n)],
    tested=pd.Timestamp("2026") + pd.to_timedelta(rng.integers(90, size=n), unit="D"),
)
shares = {"first": 0.33, "second": 0.40, "third": 0.27}

print("No labels, only the three cultivars' shares (adjusted Rand index)")
report(
    "KMeans", adjusted_rand_score(y, encoded(KMeans(3, n_init=10, random_state=0)).fit_predict(X))
)
classifier = UnsupervisedRiskClassifier(shares, random_state=0).fit(X)
report("UnsupervisedRiskClassifier", adjusted_rand_score(y, classifier.predict(X)))
print(
    "  It read:",
    {name: kind for name, kind in classifier.column_kinds_.items() if kind != "number"},
)

print("A trained forest meets an instrument that reads 40% higher (accuracy)")
old, new = X[:70], X[70:].copy()
new[list(new.select_dtypes("number"))] *= 1.4
forest = encoded(RandomForestClassifier(random_state=0)).fit(old, y[:70])
tuned = PostTunedClassifier(FrozenEstimator(forest), p0=shares, random_state=0)
report("RandomForestClassifier, untouched", forest.score(new, y[70:]))
report("PostTunedClassifier", tuned.fit(new, reference=(old, y[:70])).score(new, y[70:]))

print("Nine wrong cells among the rows that aren't known to be clean (AUROC)")
known, audited = np.arange(n) < 90, X.reset_index(drop=True)
audited.loc[100:102, "magnesium"] *= 10
audited.loc[110:112, "lab"] = "nroth"
audited.loc[120:122, "alcohol"] = np.nan
is_wrong = audited.index.isin([100, 101, 102, 110, 111, 112, 120, 121, 122])[~known]
isolation = encoded(IsolationForest(random_state=0)).fit(audited[known])
report("IsolationForest", roc_auc_score(~is_wrong, isolation.score_samples(audited[~known])))
detector = D3REOutlierDetector(random_state=0).fit(audited, known_inlier=known)
report("D3REOutlierDetector", detector.score(audited[~known], is_wrong))
print(detector.review(audited[~known], fdr=1.0).head(3).round(3))
