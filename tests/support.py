"""Data with a known answer, and a uniform way to drive each estimator."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from sklearn_unsuprisk import (
    D3REOutlierDetector,
    DensityRatioEstimator,
    PostTunedClassifier,
    UnsupervisedRiskClassifier,
)

WORDS = {
    "oil": ["oil", "barrel", "crude", "refinery", "pipeline", "petrol", "drilling", "tanker"],
    "sport": ["goal", "match", "league", "striker", "referee", "stadium", "coach", "penalty"],
    "filler": ["today", "report", "said", "week"],
}


def blobs(n=400, p0=0.3, n_features=5, distance=5.0, seed=0):
    """Two unit Gaussians whose means are `distance` apart."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) >= round(p0 * n)).astype(int)
    return rng.normal(size=(n, n_features)) + y[:, None] * distance / np.sqrt(n_features), y


def many_blobs(n=600, shares=(0.5, 0.3, 0.2), n_features=6, distance=5.0, seed=0):
    """A unit Gaussian for each share, with `distance` between any two means."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.searchsorted(np.cumsum(shares), (np.arange(n) + 0.5) / n))
    return rng.normal(size=(n, n_features)) + np.eye(n_features)[y] * distance / np.sqrt(2), y


def raw_table(X, seed=0):
    """The same rows as people hold them: with an id, text, a date, gaps and an idle category."""
    rng, n = np.random.default_rng(seed), len(X)
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(
        x0=frame.x0.round(4).astype(str).mask(rng.random(n) < 0.02, " "),
        x1=frame.x1.mask(rng.random(n) < 0.02),
        order=[f"A-{seed}-{row}" for row in range(n)],
        shop=rng.choice(["north", "south", None], n),
        day=pd.Timestamp("2024") + pd.to_timedelta(rng.integers(300, size=n), unit="D"),
        unused=np.nan,
    )


def every_third_inlier(y):
    return (y == 1) & (np.arange(len(y)) % 3 == 0)


def few_labels(y, per_class=6):
    return np.where(pd.Series(y).groupby(y).cumcount() < per_class, y, -1)


def first_labels(y, n):
    return np.where(np.arange(len(y)) < n, y, -1)


def small_net(n_features=5, n_outputs=1, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(n_features, 16), nn.ReLU(), nn.Linear(16, n_outputs))


def trained(module, X, y, n_steps=80):
    """Train a module that returns logits, with no help from the library."""
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(y, dtype=torch.float32)
    for _ in range(n_steps):
        logits = module(X).reshape(len(X), -1)
        scores = logits[:, -1] - logits[:, 0] * (logits.shape[1] - 1)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(scores, y).backward()
        optimizer.step()
    return module


@dataclass
class Case:
    """An estimator that `fit` teaches to score class 1 of `blobs` above class 0."""

    name: str
    estimator: type
    defaults: dict
    supervision: Callable

    def make(self, **params):
        return self.estimator(**{"random_state": 0, **self.defaults, **params})

    def with_module(self, module, **params):
        if self.estimator is PostTunedClassifier:
            return self.make(estimator=module, **{"tune": "all", **params})
        return self.make(module=module, **params)

    def fit(self, X, y, model=None, **params):
        model = self.make(**params) if model is None else model
        return model.fit(X, **self.supervision(y))


def auroc(model, X, y):
    return roc_auc_score(y, model.score_samples(X))


CASES = [
    Case("unsupervised", UnsupervisedRiskClassifier, {"p0": 0.3}, lambda y: {}),
    Case(
        "post-tuned",
        PostTunedClassifier,
        {"p0": 0.3, "unlabeled_label": -1},
        lambda y: {"y": few_labels(y)},
    ),
    Case("detector", D3REOutlierDetector, {}, lambda y: {"known_inlier": every_third_inlier(y)}),
    Case("ratio", DensityRatioEstimator, {}, lambda y: {"y": every_third_inlier(y)}),
]


def documents(topic, n, seed=0):
    rng = np.random.default_rng(seed)
    words = WORDS[topic] + WORDS["filler"]
    return [" ".join(rng.choice(words, rng.integers(6, 16))) for _ in range(n)]


def word_table():
    rng = np.random.default_rng(0)
    centers = {topic: rng.normal(size=12) for topic in WORDS}
    return {w: centers[t] + 0.7 * rng.normal(size=12) for t, words in WORDS.items() for w in words}


def make_tiny_bert(folder, words):
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer({word: i for i, word in enumerate(vocabulary)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=48,
        id2label={0: "sport", 1: "oil"},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        BertForSequenceClassification(config).save_pretrained(folder)
