"""How the `*-1-more.pkl.gz` samples were made. It runs on commit 90ae436, the release of format 1.

Each file holds a model, some rows, and what that release answered for them.
"""

import gzip
import pickle
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from skorch import NeuralNetBinaryClassifier
from support import (
    WORDS,
    blobs,
    documents,
    every_third_inlier,
    few_labels,
    make_tiny_bert,
    small_net,
    trained,
    word_table,
)
from transformers import pipeline

import sklearn_unsuprisk as released
from sklearn_unsuprisk.networks import MLP

METHODS = ["score_samples", "decision_function", "base_decision_function", "predict"]
METHODS += ["predict_proba", "p_values"]
ATTRIBUTES = ["offset_", "p_values_", "outlier_share_", "blend_", "upper_bound_", "p0_", "slope_"]
ATTRIBUTES += ["threshold_", "action_", "changed_share_", "classes_", "n_samples_seen_"]
ATTRIBUTES += ["effective_sample_size_", "held_out_score_", "post_tuned_", "last_layer_"]

X, y = blobs(120)
known, moved = every_third_inlier(y), X + 0.8
frame = pd.DataFrame(X, columns=list("abcde"))
wide = sparse.hstack([X[:60], sparse.random(60, 1030, density=0.002, rng=0)], format="csr")
Detector = partial(released.D3REOutlierDetector, random_state=0, n_folds=2)
Classifier = partial(released.UnsupervisedRiskClassifier, 0.3, random_state=0)
Tuner = partial(released.PostTunedClassifier, p0=0.3, random_state=0)
Text = partial(released.CVDDOutlierDetector, random_state=0)


def samples():
    yield "sparse-detector", Detector().fit(wide, known_inlier=known[:60]), wide
    yield "sparse-classifier", Classifier().fit(wide), wide
    yield "plain-detector", Detector().fit(frame), frame
    yield "clean-detector", Detector().fit(X, known_inlier=np.ones(120, bool)), X
    yield "wary-detector", Detector().fit(-X, known_inlier=(y == 0)), -X
    yield "pure-ratio", Detector(blend=False).fit(X, known_inlier=known), X
    chosen = Detector().fit(X[:40])
    chosen.offset_ = -0.5
    yield "chosen-offset", chosen, X
    stream = Detector().partial_fit(X[:60], known_inlier=known[:60])
    yield "streamed-detector", stream.partial_fit(X[60:], known_inlier=known[60:]), X
    yield "streamed-classifier", Classifier().partial_fit(X[:60]).partial_fit(X[60:]), X
    yield "streamed-module", Classifier(module=MLP(5, (4,))).partial_fit(X), X
    yield "published-classifier", Classifier(strategy="published", max_epochs=3).fit(X), X
    names = np.array(["ham", "spam", "?"])[few_labels(y)]
    yield "named-classifier", Classifier(unlabeled_label="?").fit(frame, names), frame
    ratio = released.DensityRatioEstimator(module=MLP(5, (4,)), max_epochs=2, random_state=0)
    yield "module-ratio", ratio.fit(X, y), X

    for name, base in {
        "logistic": LogisticRegression(),
        "ridge": RidgeClassifier(),
        "pipeline": make_pipeline(StandardScaler(), LogisticRegression()),
        "perceptron": MLPClassifier((4,), solver="lbfgs", max_iter=2000, random_state=0),
        "forest": RandomForestClassifier(3, random_state=0),
        "margin": SVC(),
    }.items():
        tuner = Tuner(FrozenEstimator(base.fit(X, y)), strategy="risk", max_epochs=3)
        yield f"{name}-base", tuner.fit(moved), moved
    yield "kept-base", Tuner(FrozenEstimator(base), p0=None).fit(moved), moved
    module = trained(small_net(n_outputs=2), X, y)
    yield "module-base", Tuner(module).fit(moved), moved
    yield "whole-module-base", Tuner(module, tune="all", max_epochs=3).fit(moved), moved
    net = NeuralNetBinaryClassifier(small_net(), train_split=None, max_epochs=3, verbose=0)
    net.set_params(torch_load_kwargs={"weights_only": False})
    net.fit(X.astype("f4"), y.astype("f4"))
    yield "skorch-base", Tuner(FrozenEstimator(net)).fit(moved), moved

    texts = documents("oil", 30) + documents("sport", 10)
    labels = ["oil", *["?"] * 38, "sport"]
    tuner = Tuner(pipeline("text-classification", "."), p0=0.75, unlabeled_label="?")
    tuner.fit(texts, labels)
    tuner.estimator = tuner.estimator_
    yield "transformer-base", tuner, texts
    yield "transformer-text", Text(".").fit(texts), texts
    published = Text(word_table(), strategy="published", p0=0.75, max_epochs=2)
    # New texts: that release broke a tie with a training text by rounding, which varies by machine.
    yield "published-text", published.fit(texts), documents("oil", 9, 1) + documents("sport", 3, 1)


def answers(model, rows):
    found = {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}
    found |= {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    if hasattr(model, "explain"):
        found["explain"] = np.asarray(model.explain(rows[0] if type(rows) is list else rows[:2]))
    return found


# From inside the folder, so that no path is saved.
output = Path(sys.argv[1]).resolve()
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    make_tiny_bert(folder, [word for words in WORDS.values() for word in words])
    for name, model, rows in samples():
        saved = pickle.dumps((model, rows[:12], answers(model, rows[:12])))
        (output / f"{name}-1-more.pkl.gz").write_bytes(gzip.compress(saved, mtime=0))
