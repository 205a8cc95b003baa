"""Seconds to fit, score and search, beside the peers in the same run. Use a quiet machine.

targets  the headline comparisons
grid     every estimator by number of rows, width and container
serving  a tuned boosted model beside the untouched one
small    each kind of fit on 500 rows
growth   ten times the rows, levels or classes, beside the smaller job
one-row  `predict` on a single row
text     the text detector beside its encoder's own forward pass
"""

import argparse
import copy
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from timeit import timeit
from typing import Any

import numpy as np
import pandas as pd
import torch
from report import show
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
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


def many_groups(n_rows: int, width: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    y = rng.integers(n_classes, size=n_rows)
    X = rng.standard_normal((n_rows, width), dtype=np.float32)
    return X + rng.normal(0, 0.5, (n_classes, width)).astype(np.float32)[y], y


def targets() -> Iterator[tuple[str, float, float]]:
    X = many_groups(1_000_000, 50, 10)[0]
    yield (
        "fit, 1,000,000 x 50, ten classes / GaussianMixture",
        seconds(ours("UnsupervisedRiskClassifier", np.full(10, 0.1)).fit, X),
        seconds(GaussianMixture(10, random_state=0).fit, X),
    )

    for n_classes in (100, 1000):
        X = many_groups(10_000, 50, n_classes)[0]
        yield (
            f"fit, 10,000 x 50, {n_classes} classes / KMeans(n_init=10)",
            seconds(ours("UnsupervisedRiskClassifier", np.full(n_classes, 1 / n_classes)).fit, X),
            seconds(KMeans(n_classes, n_init=10, random_state=0).fit, X),
        )

    X, y = many_groups(200_000, 30, 2)
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=rng.choice(list("abcdefgh"), len(X)))
    old, new = (frame[:100_000], y[:100_000]), frame[100_000:].eval("x0 = x0 + 1")
    encoder = make_column_transformer((OneHotEncoder(), ["shop"]), remainder=StandardScaler())
    model = make_pipeline(encoder, HistGradientBoostingClassifier(random_state=0))
    retraining, labels = (
        seconds(model.fit, *old),
        np.where(np.arange(100_000) < 50, y[100_000:], -1),
    )
    tuner = ours("PostTunedClassifier", FrozenEstimator(model), unlabeled_label=-1)
    assess = partial(unsuprisk.assess_shift, model, new, reference=old, unlabeled_label=-1)
    for work, call in {
        "post-tuning, 50 labels": partial(tuner.fit, new, labels),
        "the same with reference rows": partial(tuner.fit, new, labels, reference=old),
        "assess_shift, no labels": assess,
        "assess_shift, 50 labels": partial(assess, labels),
        "suggest_labels, 25 more": partial(
            unsuprisk.suggest_labels, model, new, 25, y=labels, unlabeled_label=-1
        ),
    }.items():
        yield f"{work} / retraining boosted trees on 100,000 rows", seconds(call), retraining

    network, images = WideResNet(3, 16, 2), torch.rand(4000, 3, 32, 32)
    network.layers[-1] = torch.nn.Linear(128, 1000)
    network.to(options.device).eval()
    forward = torch.no_grad()(
        lambda: [network(batch.to(options.device)).cpu() for batch in images.split(128)]
    )
    # Shares this uneven make it change the network, which takes a pass over all the images.
    tuner = ours("PostTunedClassifier", network, p0=rng.dirichlet(np.ones(1000)))
    yield (
        "post-tuning a wide ResNet, 1,000 classes / forward pass",
        seconds(tuner.fit, images.numpy()),
        seconds(forward),
    )
    yield from epoch_times()


def serving() -> Iterator[tuple[str, float, float]]:
    X, y = many_groups(220_000, 30, 2)
    levels = {f"c{i}": pd.Categorical(rng.choice(list("abcdefgh"), len(X))) for i in range(5)}
    frame = pd.DataFrame(X).add_prefix("x").assign(**levels)
    old, new = (frame[:20_000], y[:20_000]), frame[20_000:].copy()
    # Drift that takes the costliest correction, a curved one.
    new.iloc[:, :8] *= -1
    model = HistGradientBoostingClassifier(random_state=0).fit(*old)
    tuned = ours("PostTunedClassifier", FrozenEstimator(model), unlabeled_label=-1)
    tuned.fit(new, np.where(np.arange(len(new)) < 50, y[20_000:], -1), reference=old)
    one = [timeit(partial(m.predict_proba, new[:1]), number=200) / 200 for m in (tuned, model)]
    yield "predict_proba, one row / the untouched model", one[0], one[1]
    yield "200,000 rows", seconds(tuned.predict_proba, new), seconds(model.predict_proba, new)

    detector = ours("D3REOutlierDetector").fit(new[:5000], known_inlier=np.arange(5000) % 2 == 0)
    scoring = seconds(detector.score_samples, rows := new[5000:105_000])
    yield "score_cells, 100,000 rows / score_samples", seconds(detector.score_cells, rows), scoring
    yield "review", seconds(detector.review, rows), scoring
    yield "review by cell", seconds(detector.review, rows, by="cell"), scoring


def small() -> Iterator[tuple[str, float, float]]:
    for width in (20, 200):
        X, y = many_groups(500, width, 2)
        labels, known = np.where(np.arange(500) < 50, y, -1), np.arange(500) % 3 == 0
        tuner = partial(ours, "PostTunedClassifier", unlabeled_label=-1)
        frozen = FrozenEstimator(LogisticRegression().fit(X + 1, y))
        peer = seconds(HistGradientBoostingClassifier().fit, X, y)
        for work, fit in {
            "no labels": partial(ours("UnsupervisedRiskClassifier", 0.5).fit, X),
            "five classes": partial(ours("UnsupervisedRiskClassifier", [0.2] * 5).fit, X),
            "50 labels, a frozen model": partial(tuner(frozen).fit, X, labels),
            "50 labels, a logistic base": partial(tuner(LogisticRegression()).fit, X, labels),
            "50 labels, the default base": partial(tuner().fit, X, labels),
            "detector": partial(ours("D3REOutlierDetector").fit, X),
            "with known rows": partial(ours("D3REOutlierDetector").fit, X, known_inlier=known),
            "density ratio": partial(ours("DensityRatioEstimator").fit, X, known),
        }.items():
            yield f"{width} columns, {work} / boosted trees", seconds(fit), peer


def growth() -> Iterator[tuple[str, float, float]]:
    def with_levels(n_levels: int, name: str) -> float:
        """Half of the rows share ten levels, so that the column is no identifier."""
        codes = rng.permutation(np.r_[np.arange(n_levels), np.arange(n_levels) % 10])
        frame = pd.DataFrame(two_groups(len(codes), 5)[0]).add_prefix("x")
        frame["user"] = pd.Categorical.from_codes(codes, [f"u{i}" for i in range(n_levels)])
        return seconds(lambda: ours(name).fit(frame).predict(frame))

    def with_classes(n_classes: int, n_labels: int) -> float:
        X, y = many_groups(20_000, 64, n_classes)
        model = FrozenEstimator(LinearDiscriminantAnalysis().fit(X[:10_000], y[:10_000]))
        p0 = None if n_labels else np.bincount(y) / len(y)
        tuner = ours("PostTunedClassifier", model, p0=p0, unlabeled_label=-1)
        labels = np.where(np.arange(10_000) < n_labels, y[10_000:], -1)
        return seconds(tuner.fit, X[10_000:] + 1, labels)

    for name in ("UnsupervisedRiskClassifier", "D3REOutlierDetector"):
        times = with_levels(1_000_000, name), with_levels(100_000, name)
        yield f"{name}, fit and predict: 1,000,000 levels in twice the rows / 100,000", *times
    for n_labels in (0, 200):
        times = with_classes(1000, n_labels), with_classes(100, n_labels)
        yield f"post-tuning with {n_labels} labels: 1,000 classes / 100", *times


def one_row() -> Iterator[tuple[str, float, float]]:
    X, y, _ = two_groups(500, 20)
    known = np.arange(len(y)) % 3 == 0
    peer = HistGradientBoostingClassifier().fit(X, y)
    for name, model, fit, _ in contenders(X, y, known):
        if not name.startswith(" "):
            own, other = (
                timeit(partial(m.predict, X[:1]), number=200) * 5 for m in (fit(model), peer)
            )
            yield f"{name} / boosted trees, in milliseconds", own, other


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


SUITES = {
    suite.__name__.replace("_", "-"): suite
    for suite in (targets, serving, small, growth, one_row, text)
}
LAYOUTS = ["narrow", "frame", "wide", "sparse"]
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("suites", nargs="+", choices=["grid", *SUITES])
parser.add_argument("--rows", type=int, nargs="+", default=[500, 50_000, 1_000_000])
parser.add_argument("--layouts", nargs="+", default=LAYOUTS, choices=LAYOUTS)
parser.add_argument("--search-up-to", type=int, default=1_000_000, help="rows")
parser.add_argument("--repeat-below", type=float, default=3.0, help="seconds")
parser.add_argument("--device", default="cpu")
options = parser.parse_args()
warnings.simplefilter("ignore")
ours("UnsupervisedRiskClassifier").fit(rng.normal(size=(20, 2)))  # torch's lazy imports

for suite in options.suites:
    if suite == "grid":
        show("Seconds", pd.DataFrame(grid()).set_index(["rows", "layout", "estimator"]))
    else:
        table = pd.DataFrame(
            SUITES[suite](),
            columns=["work", "ours", "peer"],
        )
        show("Seconds", table.set_index("work").eval("ratio = ours / peer"))
