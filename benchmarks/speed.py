"""Seconds to fit, score and search, beside the peers in the same run. Use a quiet machine.

targets  the headline comparisons
grid     every estimator by number of rows, width and container
text     the text detector beside its encoder's own forward pass
"""

import argparse
import copy
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import torch
from report import show
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.semi_supervised import SelfTrainingClassifier
from skorch import NeuralNet

import sklearn_unsuprisk as unsuprisk
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss
from sklearn_unsuprisk.networks import MLP, WideResNet

rng = np.random.default_rng(0)


def seconds(work: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    """Return the best of up to three runs; slow work runs once."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < options.repeat_below:
        start = perf_counter()
        work(*args, **kwargs)
        times.append(perf_counter() - start)
    return min(times)


def ours(name: str, *args: Any, **params: Any) -> Any:
    return getattr(unsuprisk, name)(*args, device=options.device, random_state=0, **params)


def two_groups(n_rows: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows, their class (30% are 0), and a mask of a third of class 1."""
    y = (rng.random(n_rows) > 0.3).astype(int)
    X = rng.standard_normal((n_rows, width), dtype=np.float32)
    X[:, :5] += 1.6 * y[:, None]
    return X, y, (y == 1) & (rng.random(n_rows) < 1 / 3)


def epoch_times() -> Iterator[tuple[str, float, float]]:
    X, n_epochs = two_groups(50_000, 30)[0], 5
    rows, module, risk = torch.tensor(X, device=options.device), MLP(30), UnsupervisedRiskLoss(0.3)
    settings = {
        "optimizer": torch.optim.Adam,
        "lr": 1e-3,
        "batch_size": 256,
        "max_epochs": n_epochs,
    }

    def bare_loop() -> None:
        network = copy.deepcopy(module).to(options.device)
        optimizer = torch.optim.Adam(network.parameters(), 1e-3)
        for _ in range(n_epochs):
            for index in torch.randperm(len(rows)).split(256):
                optimizer.zero_grad()
                risk(network(rows[index])).backward()
                optimizer.step()

    model = ours("UnsupervisedRiskClassifier", 0.3, module=module, strategy="published", **settings)
    stock = NeuralNet(
        copy.deepcopy(module),
        risk,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
        device=options.device,
        **settings,
    )
    own = seconds(model.fit, X) / n_epochs
    yield "epoch / bare loop", own, seconds(bare_loop) / n_epochs
    yield "epoch / stock skorch", own, seconds(stock.fit, X) / n_epochs


def targets() -> Iterator[tuple[str, float, float]]:
    from pyod.models.lunar import LUNAR

    classifier, detector = ours("UnsupervisedRiskClassifier", 0.3), ours("D3REOutlierDetector")
    mixture = GaussianMixture(2, random_state=0)
    X = load_breast_cancer().data
    yield (
        "fit, Breast Cancer / GaussianMixture",
        seconds(classifier.fit, X),
        seconds(mixture.fit, X),
    )
    X = two_groups(1_000_000, 50)[0]
    yield (
        "fit, 1,000,000 x 50 / GaussianMixture",
        seconds(classifier.fit, X),
        seconds(mixture.fit, X),
    )
    X, _, known = two_groups(5000, 30)
    yield (
        "detector fit, 5,000 x 30 / LUNAR on the known",
        seconds(detector.fit, X, known_inlier=known),
        seconds(LUNAR().fit, X[known]),
    )
    X, _, known = two_groups(1_000_000, 30)
    detector.fit(X[:50_000], known_inlier=known[:50_000])
    forest = IsolationForest(random_state=0).fit(X[:50_000])
    yield (
        "detector scores, 1,000,000 x 30 / IsolationForest",
        seconds(detector.score_samples, X),
        seconds(forest.score_samples, X),
    )

    network, images = WideResNet(3, 16, 2).to(options.device).eval(), torch.rand(4000, 3, 32, 32)
    forward = torch.no_grad()(
        lambda: [network(batch.to(options.device)).cpu() for batch in images.split(128)]
    )
    tuner = ours("PostTunedClassifier", network, p0=0.3, strategy="risk")
    yield (
        "post-tuning a wide ResNet / forward pass",
        seconds(tuner.fit, images.numpy()),
        seconds(forward),
    )
    yield from epoch_times()


def contenders(
    X: Any, y: np.ndarray, known: np.ndarray
) -> Iterator[tuple[str, Any, Callable, dict]]:
    """Yield each estimator, then its peer, with how to fit it and a grid to search."""
    labels, is_dense = np.where(np.arange(len(y)) < 100, y, -1), not sparse.issparse(X)
    priors = {"p0": [0.3, 0.5]}
    yield (
        "UnsupervisedRiskClassifier",
        ours("UnsupervisedRiskClassifier", 0.3),
        lambda m: m.fit(X),
        priors,
    )
    if is_dense:
        yield (
            "  GaussianMixture",
            GaussianMixture(2, random_state=0),
            lambda m: m.fit(X),
            {"reg_covar": [1e-6, 1e-3]},
        )
    tuner = ours("PostTunedClassifier", LogisticRegression(), p0=0.3, unlabeled_label=-1)
    yield "PostTunedClassifier", tuner, lambda m: m.fit(X, labels), priors
    yield (
        "  SelfTrainingClassifier",
        SelfTrainingClassifier(LogisticRegression()),
        lambda m: m.fit(X, labels),
        {"threshold": [0.75, 0.9]},
    )
    losses = {"loss": ["pu", "bkl"]}
    yield (
        "D3REOutlierDetector",
        ours("D3REOutlierDetector"),
        lambda m: m.fit(X, known_inlier=known),
        losses,
    )
    yield "  IsolationForest", IsolationForest(random_state=0), lambda m: m.fit(X), {}
    yield "DensityRatioEstimator", ours("DensityRatioEstimator"), lambda m: m.fit(X, known), losses
    if is_dense:
        yield (
            "  HistGradientBoosting",
            HistGradientBoostingClassifier(),
            lambda m: m.fit(X, known),
            {"max_depth": [3, None]},
        )


def grid() -> Iterator[dict[str, Any]]:
    for n_rows in options.rows:
        for layout in options.layouts:
            X, y, known = two_groups(n_rows, 200 if layout == "wide" else 20)
            if layout == "frame":
                X = pd.DataFrame(X).add_prefix("x").astype({"x0": float})
            elif layout == "sparse":
                X = sparse.hstack(
                    [
                        X[:, :5].clip(min=1) - 1,
                        sparse.random_array((n_rows, 5000), density=0.004, rng=rng),
                    ],
                    format="csr",
                )
            for name, model, fit, values in contenders(X, y, known):
                record = {"rows": n_rows, "layout": layout, "estimator": name}
                record |= {"fit": seconds(fit, model), "predict": seconds(model.predict, X)}
                if values and n_rows <= options.search_up_to:
                    record["search"] = seconds(fit, GridSearchCV(model, values, cv=2, refit=False))
                print(record, flush=True)
                yield record


def text() -> Iterator[tuple[str, float, float]]:
    from transformers import AutoModel, AutoTokenizer

    words = ["oil", "prices", "rose", "as", "traders", "said", "output", "would", "fall"]
    texts = [" ".join(rng.choice(words, rng.integers(5, 60))) for _ in range(500)]
    detector = ours("CVDDOutlierDetector")
    model = AutoModel.from_pretrained(detector.encoder).to(options.device)
    tokenize = partial(
        AutoTokenizer.from_pretrained(detector.encoder), padding=True, return_tensors="pt"
    )

    @torch.no_grad()
    def forward() -> None:
        for start in range(0, len(texts), 32):
            model(**tokenize(texts[start : start + 32]).to(options.device)).last_hidden_state.cpu()

    plain = seconds(forward)
    yield "fit, 500 texts / the encoder alone", seconds(detector.fit, texts), plain
    yield "scores, 500 texts / the encoder alone", seconds(detector.score_samples, texts), plain


LAYOUTS = ["narrow", "frame", "wide", "sparse"]
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("suite", choices=["targets", "grid", "text"])
parser.add_argument("--rows", type=int, nargs="+", default=[500, 50_000, 1_000_000])
parser.add_argument("--layouts", nargs="+", default=LAYOUTS, choices=LAYOUTS)
parser.add_argument("--search-up-to", type=int, default=1_000_000, help="rows")
parser.add_argument("--repeat-below", type=float, default=3.0, help="seconds")
parser.add_argument("--device", default="cpu")
options = parser.parse_args()
warnings.simplefilter("ignore")
ours("UnsupervisedRiskClassifier").fit(rng.normal(size=(20, 2)))  # torch's lazy imports

if options.suite == "grid":
    show("Seconds", pd.DataFrame(grid()).set_index(["rows", "layout", "estimator"]))
else:
    table = pd.DataFrame(
        {"targets": targets, "text": text}[options.suite](), columns=["work", "ours", "peer"]
    )
    show("Seconds", table.set_index("work").eval("ratio = ours / peer"))
