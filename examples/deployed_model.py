"""A model of three kinds of customer meets a new region: assess, label, tune, check, deploy."""

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_unsuprisk import PostTunedClassifier, assess_shift, suggest_labels
from sklearn_unsuprisk.plot import ShiftReportDisplay

rng = np.random.default_rng(0)


def customers(n: int, shares: list[float], prices: float) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a made-up table, with an id, a category and gaps, and each customer's kind."""
    kind = rng.choice(3, n, p=shares)
    table = pd.DataFrame(
        {
            "customer": [f"C{number}" for number in rng.permutation(10 * n)[:n]],
            "spend": prices * rng.lognormal(np.array([3.0, 4.0, 5.0])[kind], 0.35),
            "visits": rng.poisson(np.array([3, 9, 5])[kind]),
            "age": np.where(rng.random(n) < 0.1, np.nan, rng.normal(40, 12, n).round()),
            "channel": rng.choice(["shop", "web", "phone"], n),
        }
    )
    return table, np.array(["casual", "regular", "trade"])[kind]


X_old, y_old = customers(3000, [0.5, 0.35, 0.15], prices=1)
encoder = make_column_transformer(
    (OneHotEncoder(), ["channel"]), ("passthrough", ["spend", "visits", "age"])
)
model = make_pipeline(encoder, HistGradientBoostingClassifier(random_state=0)).fit(X_old, y_old)
# `truth` stands in for whoever labels rows.
X, truth = customers(2000, [0.3, 0.45, 0.25], prices=2.2)
settings = {"reference": (X_old, y_old), "unlabeled_label": "?", "random_state": 0}

print("1. Assess")
report = assess_shift(model, X, **settings)
print(report)
ShiftReportDisplay.from_report(report).figure_.savefig("shift_report.png")

print("\n2. Label the suggested rows, and tune")
y = np.full(len(X), "?", dtype=object)
for _ in range(2):
    rows = suggest_labels(model, X, 25, y=y, **settings)
    y[rows] = truth[rows]
tuned = PostTunedClassifier(FrozenEstimator(model), unlabeled_label="?", random_state=0)
tuned.fit(X, y, reference=(X_old, y_old))
print(pd.DataFrame(tuned.evidence_).round(2))

print("\n3. Check on random labels")
checked = rng.choice(np.flatnonzero(y == "?"), 100, replace=False)
for name, classifier in (("untouched", model), ("tuned", tuned)):
    print(f"{name}: {classifier.score(X.iloc[checked], truth[checked]):.2f}")

joblib.dump(tuned, "customers.joblib")
