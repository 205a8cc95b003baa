"""How the `*-2-more.pkl.gz` samples were made. It runs on commit b89468a, the release of format 2.

Each file holds a model, some rows, and what that release answered for them.
"""

import gzip
import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import (
    blobs,
    documents,
    few_labels,
    first_labels,
    many_blobs,
    raw_table,
    small_net,
    trained,
)

import sklearn_unsuprisk as released

METHODS = ["score_samples", "decision_function", "base_decision_function", "predict"]
METHODS += ["predict_proba", "p_values"]
ATTRIBUTES = ["p0_", "slope_", "threshold_", "action_", "changed_share_", "classes_"]

X, y = blobs(120)
many, groups = many_blobs(120)
moons, sides = make_moons(120, noise=0.1, random_state=0)
Classifier = partial(released.UnsupervisedRiskClassifier, unlabeled_label=-1, random_state=0)
Tuner = partial(released.PostTunedClassifier, unlabeled_label=-1, random_state=0)


def classifiers():
    forest = FrozenEstimator(RandomForestClassifier(3, random_state=0).fit(moons, sides))
    turned, some = moons[:, ::-1], first_labels(sides, 31)
    curved = Tuner(forest).fit(turned, some)
    yield "curved-forest", curved, turned
    yield "deployed-forest", curved.estimator_, turned
    yield "tuned-twice", Tuner(FrozenEstimator(curved)).fit(-moons, some), -moons
    yield "offset-forest", Tuner(forest, p0=0.5).fit(moons + 0.5), moons
    yield "kept-forest", Tuner(forest).fit(moons), moons
    logistic = FrozenEstimator(LogisticRegression().fit(many, groups))
    told = Tuner(logistic, p0=[0.5, 0.3, 0.2]).fit(2 * many + 1, reference=(many, groups))
    yield "referred-logistic", told, 2 * many + 1
    module = trained(small_net(n_outputs=2), X, y)
    yield "module-base", Tuner(module).fit(X + 0.8, few_labels(y)), X + 0.8
    texts, topics = documents("oil", 30) + documents("sport", 10), np.repeat([0, 1], [30, 10])
    words = make_pipeline(TfidfVectorizer(), LogisticRegression())
    yield "text-pipeline", Tuner(words).fit(texts, few_labels(topics, 3)), texts
    yield "curved-classifier", Classifier().fit(moons, some), moons
    yield "streamed-classifier", Classifier(0.3).partial_fit(X[:60]).partial_fit(X[60:]), X


def detectors():
    Detector = partial(released.D3REOutlierDetector, random_state=0)
    table, known = raw_table(many), (groups < 2) & (np.arange(120) < 80)
    table = table.assign(day=table["day"].dt.strftime("%d/%m/%Y"), paid=pd.Categorical(groups > 0))
    dirty = table.copy()
    dirty.loc[0, "x2"], dirty.loc[1, "shop"], dirty.loc[2, "x3"] = 900, "nort", np.nan
    dirty = dirty.astype({"paid": bool})
    yield "blind-detector", Detector().fit(table), dirty
    yield "known-detector", Detector().fit(table, known_inlier=known), dirty
    yield "pure-detector", Detector(blend=False).fit(X, known_inlier=y == 1), X
    yield "ten-row-detector", Detector().fit(X[:10]), 2 * X[10:]
    stream = Detector().partial_fit(X[:60], known_inlier=y[:60] == 1).partial_fit(X[60:])
    yield "streamed-detector", stream, X


def wide_and_sparse():
    # Empty columns make the rows wide, and keep the file small.
    rows = sparse.hstack([X * [1, 1, 1, 1, 100], sparse.csr_array((120, 1100))], format="csr")
    yield "sparse-classifier", Classifier(0.3).fit(rows), rows
    yield "sparse-ratio", released.DensityRatioEstimator(random_state=0).fit(rows, y), rows


def answers(model, rows):
    found = {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}
    if hasattr(model, "review"):
        found["explain"] = model.explain(rows[:2]).to_numpy()
        found["review"] = model.review(rows).astype(object).to_dict("list")
    return found | {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}


for name, model, rows in (*classifiers(), *detectors(), *wide_and_sparse()):
    # A pickled frame would need this version of pandas.
    plain = rows[:12].to_dict("list") if isinstance(rows, pd.DataFrame) else rows[:12]
    saved = pickle.dumps((model, plain, answers(model, rows[:12])))
    Path(sys.argv[1], f"{name}-2-more.pkl.gz").write_bytes(gzip.compress(saved, mtime=0))
