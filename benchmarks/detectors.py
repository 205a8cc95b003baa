"""The outlier detector and the importance weights beside their peers.

oddbench       80 numeric tables in four settings, with each scorer left out in turn
mixed          the same on raw frames, and then with corrupted cells
dirty          cells of really dirty tables, with nothing known and with 20 checked rows
loop           four rounds of 25 reviews on the 80 tables
known-inliers  ADBench's tables with a third of the inliers known
few-known      the same with few known inliers, or none
weights        importance weights against a known ratio
speed          CPU time over a peer's
"""

import warnings
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import data
import numpy as np
import pandas as pd
from ablation import fit_and_ablate
from report import resumable, show
from scipy import sparse
from scipy.stats import norm
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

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
    if options.kcm:
        yield "KCM", kcm(train, test)


def kcm(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    from karkcm import make_kcm_pipeline

    return -make_kcm_pipeline().fit(train).anomaly_score(test)


def usual_encoder() -> Any:
    """Return what a careful user puts before a peer that needs numbers."""
    numbers = make_pipeline(
        SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler()
    )
    levels = OneHotEncoder(handle_unknown="ignore", max_categories=20, sparse_output=False)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_exclude=["number", "datetime"])),
    )


def forest_and_neighbours(train: np.ndarray, test: np.ndarray, k: int) -> dict[str, np.ndarray]:
    forest = IsolationForest(random_state=options.seed).fit(train)
    distances = NearestNeighbors(n_neighbors=k).fit(train).kneighbors(test)[0]
    return {"isolation forest": forest.score_samples(test), "k-NN": -distances.mean(1)}


def four_settings(name: str, X: pd.DataFrame, is_outlier: np.ndarray) -> Records:
    """A third of the inliers is known, a third unlabeled and a third fresh; outliers are halved."""
    rng, Z = np.random.default_rng(options.seed), usual_encoder().fit_transform(X)
    known, hidden, fresh = np.array_split(rng.permutation(np.flatnonzero(~is_outlier)), 3)
    seen, new = np.array_split(rng.permutation(np.flatnonzero(is_outlier)), 2)
    unlabeled, test = rng.permutation(np.r_[hidden, seen]), np.r_[fresh, new]
    both, labeled = np.r_[known, unlabeled], np.r_[known, seen[:10]]
    settings = {"plain": unlabeled, "clean": known, "known": both, "confirmed": both}

    def aurocs(scores: dict[str, np.ndarray]) -> dict[str, float]:
        return {method: roc_auc_score(~is_outlier[test], s) for method, s in scores.items()}

    def peers(setting: str) -> dict[str, float]:
        if setting == "plain":
            return aurocs(
                forest_and_neighbours(Z[unlabeled], Z[test], max(len(unlabeled) // 20, 3))
            )
        scores = {} if setting == "confirmed" else forest_and_neighbours(Z[known], Z[test], 3)
        if setting != "clean":
            forest = RandomForestClassifier(min_samples_leaf=5, random_state=options.seed)
            forest.fit(Z[both], np.isin(both, known))
            scores["known-against-unlabeled forest"] = forest.predict_proba(Z[test])[:, 1]
        if setting == "confirmed":
            trees = ExtraTreesClassifier(
                200, min_samples_leaf=3, class_weight="balanced", random_state=options.seed
            ).fit(Z[labeled], is_outlier[labeled])
            scores["supervised extra trees"] = trees.predict_proba(Z[test])[:, 0]
        return aurocs(scores)

    for setting, rows in settings.items():
        path = options.results / f"peers-{name}-{setting}-seed{options.seed}.json"
        marks = {
            "known_inlier": np.isin(rows, known),
            "known_outlier": np.isin(rows, seen[:10]) & (setting == "confirmed"),
        }
        scores = fit_and_ablate(ours(), X.iloc[rows], X.iloc[test], **marks)
        if options.kcm and setting in ("plain", "clean"):
            scores["KCM"] = kcm(Z[rows], Z[test])
        for method, auroc in (resumable(path, peers, setting) | aurocs(scores)).items():
            yield {"task": name, "setting": setting, "method": method, "quality": auroc}


def corrupted_cells(name: str, X: pd.DataFrame) -> Records:
    """Average precision where 3% of the later rows hold a wrong unit, a typo or a gap."""
    rng, is_known = np.random.default_rng(options.seed), np.arange(len(X)) < len(X) // 3
    numbers = [c for c in X.select_dtypes("number") if X[c].nunique() > 20]
    numbers = [c for c in numbers if (X[c] > 0).mean() > 0.8]
    levels = [c for c in X.select_dtypes(exclude=["number", "datetime"]) if X[c].nunique() <= 20]
    complete = [c for c in numbers + levels if X[c].notna().all()]
    faults = [(numbers, lambda v, i: 100 * v)] * bool(numbers)
    faults += [(levels, lambda v, i: f"{v}x{i}"), (complete, lambda v, i: np.nan)]
    X, wrong = X.astype(dict.fromkeys(numbers, float) | dict.fromkeys(levels, object)), {}
    rows = rng.choice(np.flatnonzero(~is_known), max(len(X) // 50, 12), replace=False)
    for i, row in enumerate(rows):
        columns, spoil = faults[i % len(faults)]
        if usable := [c for c in columns if pd.notna(X.at[row, c]) and X.at[row, c] != 0]:
            wrong[row] = column = rng.choice(usable)
            X.at[row, column] = spoil(X.at[row, column], i)
    later = X[~is_known]
    for setting, train, reference, known in (
        ("cells, plain", later, later, None),
        ("cells, known", X, X[is_known], is_known),
    ):
        encoder, detector = usual_encoder().fit(reference), ours()
        scores = forest_and_neighbours(encoder.transform(reference), encoder.transform(later), 20)
        scores |= fit_and_ablate(detector, train, later, known_inlier=known)
        is_wrong = later.index.isin(wrong)
        found = {method: average_precision_score(is_wrong, -s) for method, s in scores.items()}
        blamed = detector.explain(X.loc[list(wrong)]).idxmin(axis=1)
        found["ours, share blamed rightly"] = (blamed == pd.Series(wrong)).mean()
        for method, quality in found.items():
            yield {"task": name, "setting": setting, "method": method, "quality": quality}


def oddbench_tables() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for path in sorted((options.data / "tables" / "oddbench").glob("*.npz")):
        with np.load(path) as table:
            yield path.stem, table["X"].astype(float), table["y"] == 1


def oddbench() -> Records:
    for name, X, is_outlier in oddbench_tables():
        yield from four_settings(name, pd.DataFrame(X), is_outlier)


def majority_vote(X: pd.DataFrame) -> np.ndarray:
    """Return by what share of rows a cell is outvoted, under the column that best fixes its own."""
    oddness = np.zeros(X.shape)
    keys = [key for key in X if X[key].nunique() < len(X) / 3]
    for position, column in enumerate(X):
        best = 0
        for key in set(keys) - {column}:
            votes = X.groupby([key, column], dropna=False)[column].transform("size")
            rows = X.groupby(key, dropna=False)[column].transform("size")
            agreement = ((votes - 1) / rows).mean()
            if agreement > best:
                most = votes.groupby(X[key], dropna=False).transform("max")
                best, oddness[:, position] = agreement, (most - votes) / rows
    return oddness


def best_f1(is_wrong: np.ndarray, oddness: np.ndarray) -> float:
    precision, recall, _ = precision_recall_curve(is_wrong.ravel(), oddness.ravel())
    return np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))


def dirty() -> Records:
    """Tables of text beside their corrected copies, at default settings."""
    for path in sorted((options.data / "tables" / "dirty").glob("*-dirty.parquet")):
        X, clean = (
            pd.read_parquet(str(path).replace("-dirty.", k)) for k in ("-dirty.", "-clean.")
        )
        wrong, detector = clean != X, ours().fit(X)
        is_wrong, report = wrong.to_numpy(), detector.review(X, by="cell")
        cells = report.index, X.columns.get_indexer(report.column)
        is_corrected = report.expected == clean.to_numpy()[cells]
        found = {
            "cells, majority vote": average_precision_score(
                is_wrong, majority_vote(X), average="micro"
            ),
            "cells, ours": average_precision_score(
                is_wrong, -detector.score_cells(X), average="micro"
            ),
            "rows, ours": average_precision_score(is_wrong.any(1), -detector.score_samples(X)),
            "findings' precision": is_wrong[cells].mean(),
            "findings' recall": is_wrong[cells].sum() / is_wrong.sum(),
            "expected is true": is_corrected[is_wrong[cells]].mean(),
        }
        checked = np.random.default_rng(options.seed).permutation(len(X)) < 20
        marks = {
            "known_inlier": checked & ~is_wrong.any(1),
            "known_outlier": wrong & checked[:, None],
        }
        oddness = -detector.fit(X, **marks).score_cells(X).to_numpy()
        found["best F1, 20 rows checked"] = best_f1(is_wrong[~checked], oddness[~checked])
        for method, quality in found.items():
            yield {"task": path.stem, "setting": path.stem, "method": method, "quality": quality}


def loop() -> Records:
    """Review the worst 25 rows, mark them and refit, four times. A third of the rows is fresh."""
    for name, X, is_outlier in oddbench_tables():
        order = np.random.default_rng(options.seed).permutation(len(X))
        fresh, seen = np.split(order, [len(X) // 3])
        rows, truth, detector = X[seen], is_outlier[seen], ours().fit(X[seen])
        isolation = IsolationForest(random_state=options.seed).fit(rows).score_samples(rows)
        scores = dict.fromkeys(["one ranking", "ours"], detector.score_samples(rows))
        scores["forests"] = isolation
        for method, own in scores.items():
            reviewed = np.zeros(len(rows), dtype=bool)
            for _ in range(4):
                reviewed[np.argsort(np.where(reviewed, np.inf, own), kind="stable")[:25]] = True
                if method == "ours":
                    detector.fit(
                        rows, known_inlier=reviewed & ~truth, known_outlier=reviewed & truth
                    )
                    own = detector.score_samples(rows)
                elif method == "forests" and truth[reviewed].any():
                    trees = ExtraTreesClassifier(random_state=options.seed)
                    own = trees.fit(rows[reviewed], truth[reviewed]).predict_proba(rows)[:, 0]
            yield {"task": name, "method": method, "found": truth[reviewed].sum()}
        is_flagged = pd.Series(detector.predict(X[fresh]) == -1).groupby(is_outlier[fresh]).mean()
        rates = {"false alarms": is_flagged[False], "recall": is_flagged.get(True)}
        yield {"task": name, "method": "ours"} | rates


def mixed() -> Records:
    for path in sorted((options.data / "tables" / "mixed").glob("*.parquet")):
        X = pd.read_parquet(path).sample(frac=1, random_state=options.seed, ignore_index=True)
        is_outlier = X.pop("y").to_numpy() == 1
        yield from four_settings(path.stem, X, is_outlier)
        yield from corrupted_cells(path.stem, X[~is_outlier].reset_index(drop=True))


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


def seconds(function: Any, *args: Any, repeats: int = 1, **kwargs: Any) -> float:
    times = []
    for _ in range(repeats):
        start = perf_counter()
        function(*args, **kwargs)
        times.append(perf_counter() - start)
    return min(times)


def speed() -> Records:
    rng, n_rows = np.random.default_rng(options.seed), options.rows
    X, is_known = rng.normal(size=(5000, 30)), np.arange(5000) % 2 == 0
    forest = RandomForestClassifier(min_samples_leaf=5)
    for task, rows in (("fit, 500 x 20", X[:500, :20]), ("fit, 5,000 x 30", X)):
        known, detector = is_known[: len(rows)], ours()
        times = {
            "ours, plain": seconds(detector.fit, rows, repeats=5),
            "ours": seconds(detector.fit, rows, known_inlier=known, repeats=5),
            "peer": seconds(forest.fit, rows, known),
            "ours, one row's predict": seconds(detector.predict, rows[:1], repeats=100),
        }
        yield from ({"task": task, "method": m, "seconds": t} for m, t in times.items())

    def frame() -> pd.DataFrame:
        levels = {f"c{i}": rng.choice(list("abcdefgh"), n_rows) for i in range(10)}
        return pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("n").assign(**levels)

    def words() -> sparse.csr_array:
        columns = rng.integers(5000, size=22 * n_rows, dtype=np.int32)
        starts = 22 * np.arange(n_rows + 1, dtype=np.int32)
        rows = sparse.csr_array((rng.random(len(columns)), columns, starts))
        rows.sum_duplicates()
        return rows

    for task, make in {
        "scores, 20 columns": lambda: rng.normal(size=(n_rows, 20)),
        "scores, 200 columns": lambda: rng.standard_normal((n_rows, 200), np.float32),
        "scores, sparse": words,
        "scores, raw frame": frame,
    }.items():
        X, peer = make(), IsolationForest()
        peer = make_pipeline(usual_encoder(), peer) if isinstance(X, pd.DataFrame) else peer
        models = {
            "peer": peer.fit(X[:5000]),
            "ours, plain": ours().fit(X[:5000]),
            "ours": ours().fit(X[:5000], known_inlier=is_known),
        }
        for method, model in models.items():
            yield {"task": task, "method": method, "seconds": seconds(model.score_samples, X)}


SUITES = {
    suite.__name__.replace("_", "-"): suite
    for suite in (oddbench, mixed, dirty, loop, known_inliers, few_known, weights, speed)
}
parser = data.parser(__doc__)
parser.add_argument("suite", choices=SUITES)
parser.add_argument("--n-seeds", type=int, default=3, help="to average over, from --seed on")
parser.add_argument("--kcm", action="store_true", help="add KCM, from the package kar-kcm")
parser.add_argument("--rows", type=int, default=1_000_000, help="to score in the speed suite")
options = parser.parse_args()
warnings.simplefilter("ignore")  # the peers are noisy

by_seed = []
for seed in range(options.seed, options.seed + options.n_seeds):
    options.seed = seed
    by_seed.append(pd.DataFrame(SUITES[options.suite]()))
    options.results.mkdir(parents=True, exist_ok=True)
    by_seed[-1].to_csv(options.results / f"{options.suite}-seed{seed}.csv", index=False)
records = pd.concat(by_seed)
if "setting" in records:
    show("Mean", records.pivot_table("quality", "method", "setting", sort=False))
else:
    results = records.groupby(["task", "method"]).mean()
    show("By task", results.iloc[:, 0].unstack())
    show("Mean", results.groupby("method").mean())
