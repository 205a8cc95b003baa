"""The outlier detector and the importance weights beside their peers."""

import warnings
from collections.abc import Iterator
from time import perf_counter

import data
import numpy as np
import pandas as pd
from report import show
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import StandardScaler

from sklearn_unsuprisk import D3REOutlierDetector, importance_weights

Records = Iterator[dict]


def ours(**params: object) -> D3REOutlierDetector:
    return D3REOutlierDetector(device=options.device, random_state=options.seed, **params)


def one_sample_peers(train: np.ndarray, test: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each peer's scores, higher for inliers, computing them on demand."""
    yield (
        "isolation forest",
        IsolationForest(random_state=options.seed).fit(train).score_samples(test),
    )
    yield "5-NN", -NearestNeighbors().fit(train).kneighbors(test)[0][:, -1]
    yield "LOF", LocalOutlierFactor(novelty=True).fit(train).score_samples(test)
    if options.pyod:
        from pyod.models.auto_encoder import AutoEncoder
        from pyod.models.deep_svdd import DeepSVDD
        from pyod.models.lunar import LUNAR

        yield "LUNAR", -LUNAR().fit(train).decision_function(test)
        encoder = AutoEncoder(batch_size=min(32, len(train)), verbose=0)
        yield "AutoEncoder", -encoder.fit(train).decision_function(test)
        yield "DeepSVDD", -DeepSVDD(train.shape[1], verbose=0).fit(train).decision_function(test)


def known_inliers() -> Records:
    """A third of the inliers is known; the other rows are half unlabeled and half fresh."""
    rng = np.random.default_rng(options.seed)
    for name, X, is_outlier in data.outlier_tables(options.data):
        known, hidden, fresh = np.array_split(rng.permutation(np.flatnonzero(~is_outlier)), 3)
        seen_outliers, new_outliers = np.array_split(rng.permutation(np.flatnonzero(is_outlier)), 2)
        train, test = (
            rng.permutation(np.r_[known, hidden, seen_outliers]),
            np.r_[fresh, new_outliers],
        )
        is_known, detector = np.isin(train, known), ours()
        start = perf_counter()
        for method, scores in methods_with_known(X, train, is_known, test, detector):
            seconds = perf_counter() - start
            yield {
                "task": name,
                "method": method,
                "auroc": roc_auc_score(~is_outlier[test], scores),
                "seconds": seconds,
            }
            start = perf_counter()
        is_clean = ~is_outlier[train]
        clean = ours().fit(X[train[is_clean]], known_inlier=is_known[is_clean])
        yield {
            "task": name,
            "method": "ours, no outliers in training",
            "auroc": clean.score(X[test], is_outlier[test]),
        }
        far = X.mean(0) + 50 * X.std(0) * rng.choice([-1, 1], (200, X.shape[1]))
        flagged = {"fresh inliers": X[fresh], "training inliers": X[hidden], "far rows": far}
        yield (
            {"task": name, "method": "ours"}
            | {
                f"flagged, {kind}": np.mean(detector.predict(rows) == -1)
                for kind, rows in flagged.items()
            }
            | {
                "outlier_share_'s miss": abs(
                    detector.outlier_share_ - is_outlier[train][~is_known].mean()
                )
            }
        )


def methods_with_known(
    X: np.ndarray,
    train: np.ndarray,
    is_known: np.ndarray,
    test: np.ndarray,
    detector: D3REOutlierDetector,
) -> Iterator[tuple[str, np.ndarray]]:
    """The peers get scaled columns, and ours get the table as it is."""
    Z = StandardScaler().fit(X[train]).transform(X)
    yield from one_sample_peers(Z[train[is_known]], Z[test])
    forest = RandomForestClassifier(min_samples_leaf=5, random_state=options.seed)
    yield (
        "known-against-unlabeled forest",
        forest.fit(Z[train], is_known).predict_proba(Z[test])[:, 1],
    )
    yield (
        "ours, pure ratio",
        ours(blend=False).fit(X[train], known_inlier=is_known).score_samples(X[test]),
    )
    yield "ours", detector.fit(X[train], known_inlier=is_known).score_samples(X[test])


def few_known() -> Records:
    """Train on half of a table with none, few or only one-sided known inliers."""
    rng = np.random.default_rng(options.seed)
    for name, X, is_outlier in data.outlier_tables(options.data):
        order = np.lexsort((rng.random(len(X)), is_outlier))
        train, test = rng.permutation(order[::2]), order[1::2]
        Z, is_inlier = StandardScaler().fit(X[train]).transform(X), ~is_outlier[train]
        masks = {f"ours, {n} known": is_inlier & (is_inlier.cumsum() <= n) for n in (0, 10, 30)}
        side = Z[train] @ np.random.default_rng(options.seed).normal(size=X.shape[1])
        masks["ours, known from one side"] = (
            is_inlier & (side > np.median(side)) & (np.arange(len(train)) % 2 == 0)
        )
        scores = dict(one_sample_peers(Z[train], Z[test])) | {
            method: ours().fit(X[train], known_inlier=mask).score_samples(X[test])
            for method, mask in masks.items()
        }
        for method, values in scores.items():
            yield {
                "task": name,
                "method": method,
                "auroc": roc_auc_score(~is_outlier[test], values),
            }


def weights() -> Records:
    """Total variation distance from the true weights, for 2,000 Gaussian rows a side."""
    rng, n_rows = np.random.default_rng(options.seed), 2000
    tilts = {
        "same": lambda a, b: np.ones_like(a),
        "moved": lambda a, b: np.exp(0.7 * a),
        "narrower": lambda a, b: np.exp(-0.6 * (a**2 + b**2)),
        "correlated": lambda a, b: norm.cdf(2 * a * b),
        "two modes": lambda a, b: norm.pdf(np.abs(a), 1.2, 0.5),
    }
    peers = {
        "logistic": LogisticRegression(),
        "boosting": HistGradientBoostingClassifier(early_stopping=True, random_state=0),
    }
    for name, tilt in tilts.items():
        for width in (2, 10, 50):
            source, pool = (rng.normal(size=(n, width)) for n in (n_rows, 50 * n_rows))
            truth, chance = (tilt(*rows.T[:2]) for rows in (source, pool))
            target = pool[rng.choice(len(pool), n_rows, p=chance / chance.sum())]
            found = {
                "ours": importance_weights(
                    source, target, device=options.device, random_state=options.seed
                )
            }
            for method, peer in peers.items():
                peer.fit(np.r_[source, target], np.arange(2 * n_rows) >= n_rows)
                found[method] = np.exp(peer.decision_function(source))
            for method, w in found.items():
                distance = np.abs(w / w.sum() - truth / truth.sum()).sum() / 2
                yield {"task": f"{name}, {width} columns", "method": method, "distance": distance}


SUITES = {suite.__name__.replace("_", "-"): suite for suite in (known_inliers, few_known, weights)}
parser = data.parser(__doc__)
parser.add_argument("suite", choices=SUITES)
parser.add_argument("--pyod", action="store_true", help="add PyOD's deep detectors")
options = parser.parse_args()
warnings.simplefilter("ignore")  # the peers are noisy

results = pd.DataFrame(SUITES[options.suite]()).groupby(["task", "method"]).mean()
show("By task", results.iloc[:, 0].unstack())
show("Mean", results.groupby("method").mean())
