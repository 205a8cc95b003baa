"""The kinds of model that PostTunedClassifier takes."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import Callback
from support import WORDS, blobs, documents, few_labels, many_blobs, small_net, trained
from torch import nn
from torch.nn.utils import prune

from sklearn_unsuprisk import PostTunedClassifier

X_OLD, Y_OLD = blobs(300, p0=0.5, distance=4)
X_NEW, Y_NEW = blobs(600, p0=0.5, distance=4, seed=1)
X_NEW = X_NEW + 0.8
SKORCH = {"verbose": 0, "lr": 0.2, "max_epochs": 15, "train_split": None}

WITH_A_LAYER = {
    "logistic": LogisticRegression,
    "ridge": RidgeClassifier,
    "linear-svm": LinearSVC,
    "mlp": lambda: MLPClassifier((8,), "tanh", learning_rate_init=0.05, tol=0.01, random_state=0),
    "pipeline": lambda: make_pipeline(StandardScaler(), make_pipeline(LogisticRegression())),
    "search": lambda: GridSearchCV(LogisticRegression(), {"alpha": [1, 0.5]}, cv=2),
}
SCORES_ONLY = {
    "forest": lambda: RandomForestClassifier(30, min_samples_leaf=5, random_state=0),
    "boosting": lambda: HistGradientBoostingClassifier(max_iter=30),
    "svm": lambda: SVC(kernel="linear"),
}


@pytest.mark.parametrize("strategy", ["auto", "risk"])
@pytest.mark.parametrize("name", WITH_A_LAYER | SCORES_ONLY)
def test_scikit_learn_models_recover_from_drift(name, strategy):
    base = (WITH_A_LAYER | SCORES_ONLY)[name]().fit(X_OLD, Y_OLD)
    saved = pickle.dumps(base)
    tuned = PostTunedClassifier(FrozenEstimator(base), p0=0.5, strategy=strategy).fit(X_NEW)
    assert tuned.score(X_NEW, Y_NEW) > base.score(X_NEW, Y_NEW) + 0.05
    assert_array_equal(base.predict(X_NEW), pickle.loads(saved).predict(X_NEW))
    assert_array_equal(
        pickle.loads(pickle.dumps(tuned.estimator_)).predict(X_NEW), tuned.predict(X_NEW)
    )


@pytest.mark.parametrize("name", [*WITH_A_LAYER, *SCORES_ONLY, "module"])
def test_every_kind_of_model_with_three_classes(name):
    (X, y), (new, truth) = many_blobs(300, distance=4), many_blobs(distance=4, seed=1)
    new[:, 0] += 2.5
    if name == "module":
        base = nn.Linear(6, 3, bias=False)
        base.weight.data = 2.8 * torch.eye(3, 6)
    else:
        base = FrozenEstimator((WITH_A_LAYER | SCORES_ONLY)[name]().fit(X, y))
    tuned = PostTunedClassifier(base, p0=[0.5, 0.3, 0.2], tune="last", random_state=0).fit(new)
    assert np.mean(tuned.base_decision_function(new).argmax(1) == truth) < 0.88
    # A forest keeps its shape here, since the shares alone are little evidence of drift.
    assert tuned.score(new, truth) > (0.91 if name == "forest" else 0.92)
    assert (b"sklearn_unsuprisk" in pickle.dumps(tuned.estimator_)) == (name in SCORES_ONLY)
    if name == "module":
        alone = tuned.estimator_(torch.tensor(new, dtype=torch.float32)).argmax(1).numpy()
    else:
        alone = tuned.estimator_.predict(new)
    assert_array_equal(alone, tuned.decision_function(new).argmax(1))


class Rescaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(5, 1)
        self.head.load_state_dict({"weight": torch.full((1, 5), 3.0), "bias": torch.zeros(1)})

    def forward(self, rows):
        return torch.sigmoid(0.5 * self.head(rows) - 6)


@pytest.mark.parametrize("name", [None, "head"])
@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_module_that_rescales_or_prunes_its_last_layer(name, is_pruned):
    module = Rescaled()
    if is_pruned:
        prune.l1_unstructured(module.head, "weight", 1)
    tuned = PostTunedClassifier(module, p0=0.5, last_layer=name, random_state=0).fit(X_NEW)
    assert tuned.score(X_NEW, Y_NEW) > 0.93
    for _ in range(2):
        alone = tuned.estimator_(torch.tensor(X_NEW, dtype=torch.float32))[:, 0].detach()
        assert_allclose(alone, tuned.predict_proba(X_NEW)[:, 1], atol=1e-4)


@pytest.mark.filterwarnings("ignore:The data can't tell")
def test_a_model_that_reads_text_itself():
    class Keywords(ClassifierMixin, BaseEstimator):
        def fit(self, texts, y):
            self.classes_ = np.unique(y)
            return self

        def predict_proba(self, texts):
            high = np.array(
                [1 / (2 + 3 * sum(map(text.count, WORDS["oil"]))) - 0.1 for text in texts]
            ).clip(0.01)
            return np.c_[1 - high, high]

        def predict(self, texts):
            return self.classes_[self.predict_proba(texts).argmax(1)]

    texts, truth = documents("oil", 60) + documents("sport", 40), np.repeat([0, 1], [60, 40])
    tuner = PostTunedClassifier(FrozenEstimator(Keywords().fit(texts, truth)), unlabeled_label=-1)
    assert tuner.fit(texts, few_labels(truth)).score(texts, truth) > 0.97


class HeadFirst(nn.Module):
    """Declares its last layer first, and calls an unrelated one after it."""

    def __init__(self, n_outputs):
        super().__init__()
        self.head = nn.Linear(8, n_outputs, bias=False)
        self.body = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2))
        self.auxiliary = nn.Linear(8, n_outputs)
        self.n_rows_seen = 0

    def forward(self, rows):
        self.n_rows_seen += len(rows)
        hidden = self.body(rows)
        logits = self.head(hidden)
        self.auxiliary(hidden)
        return logits.squeeze(1)


@pytest.mark.parametrize("tune", ["last", "all"])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_torch_module_is_tuned_and_can_be_deployed(n_outputs, tune):
    torch.manual_seed(0)
    module = trained(HeadFirst(n_outputs), X_OLD, Y_OLD)
    module.n_rows_seen, weights = 0, copy.deepcopy(module.state_dict())
    tuned = PostTunedClassifier(module, p0=0.5, strategy="risk", tune=tune, random_state=0)
    deployed = tuned.fit(X_NEW).estimator_

    assert tuned.last_layer_ == "head"
    assert tune == "all" or deployed.n_rows_seen < len(X_NEW) + 10
    assert torch.equal(deployed.body[0].weight, weights["body.0.weight"]) == (tune == "last")
    assert torch.equal(deployed.body[1].running_mean, weights["body.1.running_mean"])
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    base_accuracy = np.mean((tuned.base_decision_function(X_NEW) > 0) == Y_NEW)
    assert tuned.score(X_NEW, Y_NEW) > base_accuracy + 0.05

    assert b"sklearn_unsuprisk" not in pickle.dumps(deployed)
    logits = deployed(torch.tensor(X_NEW, dtype=torch.float32)).detach()
    scores = logits if n_outputs == 1 else logits[:, 1] - logits[:, 0]
    assert_allclose(scores, tuned.decision_function(X_NEW), atol=1e-3)


@pytest.mark.parametrize(
    "ending", [nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid(), nn.Tanhshrink()], ids=repr
)
def test_modules_that_end_in_an_activation(ending):
    module = nn.Sequential(trained(small_net(n_outputs=2), X_OLD, Y_OLD), ending)
    tuned = PostTunedClassifier(module, p0=0.5).fit(X_NEW)
    predicted = tuned.estimator_(torch.tensor(X_NEW, dtype=torch.float32)).argmax(1).numpy()
    assert np.mean(predicted == Y_NEW) > 0.93


def test_the_last_layer_can_be_named():
    module = trained(small_net(), X_OLD, Y_OLD)
    assert PostTunedClassifier(module, p0=0.5, last_layer="2").fit(X_NEW).score(X_NEW, Y_NEW) > 0.93
    with pytest.raises(ValueError, match=r"linear layers \['0', '2'\]"):
        PostTunedClassifier(module, last_layer="head").fit(X_NEW)


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_pipeline_that_ends_in_a_skorch_net(n_outputs, frozen):
    net = NeuralNetBinaryClassifier(small_net(), **SKORCH)
    if n_outputs == 2:
        net = NeuralNetClassifier(small_net(n_outputs=2), criterion=nn.CrossEntropyLoss, **SKORCH)
    base = make_pipeline(StandardScaler(), FunctionTransformer(np.float32), net)
    if frozen:
        base = FrozenEstimator(base.fit(X_OLD, Y_OLD.astype(np.float32 if n_outputs == 1 else int)))
    labels = None if frozen else few_labels(Y_NEW)
    tuned = PostTunedClassifier(base, p0=0.5, unlabeled_label=-1, random_state=0).fit(X_NEW, labels)
    assert tuned.score(X_NEW, Y_NEW) > 0.93
    assert_array_equal(tuned.estimator_.predict(X_NEW), tuned.predict(X_NEW))


def test_ctrl_c_in_a_base_that_would_swallow_it(monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPClassifier, "_backprop", interrupt)
    callback = type("Interrupt", (Callback,), {"on_batch_end": interrupt})()
    for base in (
        MLPClassifier(),
        NeuralNetBinaryClassifier(small_net(), callbacks=[callback], **SKORCH),
    ):
        with pytest.raises(KeyboardInterrupt):
            PostTunedClassifier(base).fit(X_OLD, Y_OLD)


def test_the_default_base_does_not_overfit_many_weak_columns():
    X, y = blobs(1000, p0=0.5, n_features=20, distance=6)
    X = np.c_[X, np.random.default_rng(1).normal(size=(1000, 200))]
    labels = few_labels(y, 20)
    tuned = PostTunedClassifier(strategy="threshold", unlabeled_label=-1, random_state=0)
    logistic = LogisticRegression().fit(X[labels != -1], y[labels != -1])
    assert tuned.fit(X, labels).score(X, y) > logistic.score(X, y) - 0.03


def test_raw_text_through_a_pipeline():
    texts = documents("oil", 160) + documents("sport", 40)
    truth = np.repeat(["oil", "sport"], [160, 40])
    labels = np.where(np.arange(200) % 160 < 4, truth, "?")
    base = make_pipeline(TfidfVectorizer(), LogisticRegression())
    tuned = PostTunedClassifier(base, p0=0.8, unlabeled_label="?", random_state=0).fit(
        texts, labels
    )
    assert tuned.score(texts, truth) > 0.98


def test_a_mixed_table_with_missing_values():
    def frame(X):
        return pd.DataFrame(X).add_prefix("x").assign(shop=["a", "b", None] * (len(X) // 3))

    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder=StandardScaler())
    base = make_pipeline(encode, LogisticRegression()).fit(frame(X_OLD), Y_OLD)
    tuned = PostTunedClassifier(FrozenEstimator(base), p0=0.5).fit(frame(X_NEW))
    assert tuned.score(frame(X_NEW), Y_NEW) > 0.95


def test_a_base_that_fails_on_a_fold_says_why_and_works_once_it_takes_unseen_levels():
    frame, labels = pd.DataFrame({"x": X_NEW.sum(1), "shop": "a"}), few_labels(Y_NEW, 20)
    frame.loc[0, "shop"] = "rare"
    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    tuned = PostTunedClassifier(make_pipeline(encode, LogisticRegression()), unlabeled_label=-1)
    with pytest.raises(ValueError, match=r"(?s)unknown categories.*without a fifth"):
        tuned.fit(frame, labels)
    encode.set_params(onehotencoder__handle_unknown="ignore")
    assert tuned.fit(frame, labels).score(frame, Y_NEW) > 0.93


def test_a_native_booster_names_its_wrapper():
    booster = type("Booster", (), {"predict": lambda self, X: X})()
    with pytest.raises(TypeError, match="LGBMClassifier or XGBClassifier"):
        PostTunedClassifier(FrozenEstimator(booster)).fit(X_NEW)


def test_a_frozen_model_behind_refitted_steps_raises():
    frame = pd.DataFrame(X_OLD, columns=list("abcde"))
    frozen = FrozenEstimator(LogisticRegression().fit(frame, Y_OLD))
    with pytest.raises(ValueError, match="Freeze the whole Pipeline"):
        PostTunedClassifier(make_pipeline(StandardScaler(), make_pipeline(frozen))).fit(
            frame, Y_OLD
        )
    with pytest.raises(ValueError, match="feature names"):
        PostTunedClassifier(frozen).fit(frame[list("edcba")])


@pytest.mark.parametrize(
    ("base", "params", "message"),
    [
        (small_net(n_outputs=3), {"p0": 0.5}, "single share"),
        (LinearRegression().fit(X_OLD, Y_OLD), {}, "must be a classifier"),
        (LogisticRegression(), {}, "not fitted"),
        (LogisticRegression().fit(X_OLD, Y_OLD), {"tune": "all"}, "needs a torch module"),
    ],
)
def test_models_that_cannot_be_tuned(base, params, message):
    base = base if isinstance(base, nn.Module) else FrozenEstimator(base)
    with pytest.raises((ValueError, TypeError), match=message):
        PostTunedClassifier(base, **params).fit(X_NEW)
