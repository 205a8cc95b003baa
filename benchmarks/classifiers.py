"""The two classifiers beside their peers. Figures are accuracies unless they say otherwise."""

import warnings
from collections.abc import Iterator
from itertools import product

import data
import numpy as np
import pandas as pd
from ablation import with_experts
from report import show
from scipy.optimize import linear_sum_assignment
from scipy.special import logit
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import scale
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from sklearn_unsuprisk import PostTunedClassifier, UnsupervisedRiskClassifier

Records = Iterator[dict]
MISSES = (0.05, 0.1)


def logistic() -> LogisticRegression:
    return LogisticRegression(max_iter=1000)


def tuner(base: object, p0: object, strategy: str = "auto") -> PostTunedClassifier:
    return PostTunedClassifier(
        base,
        p0=p0,
        unlabeled_label=-1,
        strategy=strategy,
        device=options.device,
        random_state=options.seed,
    )


def unsupervised(p0: object = None, strategy: str = "auto") -> UnsupervisedRiskClassifier:
    return UnsupervisedRiskClassifier(
        p0, strategy=strategy, device=options.device, random_state=options.seed
    )


def off_by(p0: float, miss: float) -> list[float]:
    return [float(np.clip(p0 + sign * miss, 0.01, 0.99)) for sign in (-1, 1)]


def compare(
    base: LogisticRegression, given: object, p0: object, tuning: tuple, test: tuple
) -> dict:
    """Score the base, and each way of tuning it."""
    ours = tuner(given, p0).fit(*tuning)
    return {
        "base": base.score(*test),
        "threshold": tuner(given, p0, "threshold").fit(*tuning).score(*test),
        "published": tuner(given, p0, "published").fit(*tuning).score(*test),
        "ours": ours.score(*test),
        "log loss, base": log_loss(test[1], base.predict_proba(test[0])),
        "log loss, ours": log_loss(test[1], ours.predict_proba(test[0])),
    }


def unlabeled() -> Records:
    """Accuracy up to swapping the two groups."""
    for name, X, y in data.binary_tasks(options):
        p0, seed = np.mean(y == 0), options.seed
        groups = {
            "k-means": KMeans(2, n_init=10, random_state=seed).fit_predict(X),
            "mixture": GaussianMixture(
                2, covariance_type="full" if X.shape[1] <= 100 else "diag", random_state=seed
            ).fit_predict(X),
            "spectral": SpectralClustering(
                2, affinity="nearest_neighbors", random_state=seed
            ).fit_predict(X),
            "published": unsupervised(p0, "published").fit(X).predict(X),
            "ours": unsupervised(p0).fit(X).predict(X),
        }
        for miss in MISSES:
            groups[f"off by {miss}"] = [unsupervised(p).fit(X).predict(X) for p in off_by(p0, miss)]
        agreement = {key: np.mean(found == y, axis=-1) for key, found in groups.items()}
        yield {"setting": "all", "task": name} | {
            k: np.maximum(a, 1 - a).mean() for k, a in agreement.items()
        }


def few_labels() -> Records:
    """Splits with 20 or 100 stratified labels, and one with ten of each class and no p0."""
    for name, X_all, y_all in data.binary_tasks(options):
        for n_labels, repeat in np.ndindex(2, options.splits):
            n_labels, seed = (20, 100)[n_labels], 5 * options.seed + repeat
            X, X_test, y, y_test = train_test_split(
                X_all, y_all, test_size=0.3, stratify=y_all, random_state=seed
            )
            known = train_test_split(
                np.arange(len(y)), train_size=n_labels, stratify=y, random_state=seed
            )[0]
            partial = np.where(np.isin(np.arange(len(y)), known), y, -1)
            peers = {
                "self-training": SelfTrainingClassifier(logistic()),
                "spreading": LabelSpreading("knn", n_neighbors=10, alpha=0.8),
            }
            yield (
                {"setting": f"{n_labels} labels", "task": name}
                | {key: peer.fit(X, partial).score(X_test, y_test) for key, peer in peers.items()}
                | compare(
                    logistic().fit(X[known], y[known]),
                    logistic(),
                    np.mean(y == 0),
                    (X, partial),
                    (X_test, y_test),
                )
            )
        X, y, test = X_all[::2], y_all[::2], (X_all[1::2], y_all[1::2])
        is_known = pd.Series(y).groupby(y).cumcount().to_numpy() < 10
        base, partial = logistic().fit(X[is_known], y[is_known]), np.where(is_known, y, -1)
        yield {"setting": "10 + 10 labels, no p0", "task": name} | compare(
            base, logistic(), None, (X, partial), test
        )


def shifted_data() -> Iterator[tuple[str, str, LogisticRegression, np.ndarray, np.ndarray]]:
    """Yield a base trained on balanced classes, and the new rows that it meets."""
    rng = np.random.default_rng(options.seed)
    for name, X, y in data.binary_tasks(options):
        position = pd.Series(y).groupby(y).cumcount().to_numpy() - min(
            np.bincount(y).min() // 3, 250
        )
        base, (n_zeros, n_ones) = (
            logistic().fit(X[position < 0], y[position < 0]),
            np.bincount(y[position >= 0]),
        )
        for setting, odds in (("no shift", 1), ("new prior", 4)):
            quota = min(n_zeros // odds, n_ones) * np.where(y == 0, odds, 1)
            rows = rng.permutation(np.flatnonzero((position >= 0) & (position < quota)))
            yield setting, name, base, X[rows], y[rows]
        rows = rng.permutation(np.flatnonzero(position >= 0))
        stretch, move = rng.normal(size=(2, X.shape[1]))
        yield "drift", name, base, X[rows] * np.exp(0.3 * stretch) + move * X.std(axis=0), y[rows]
    for path in sorted((options.data / "embeddings").glob("sst2-*.npz")):
        with np.load(path) as stored:
            X, y, head = stored["X"].astype(float), stored["y"].astype(int), logistic()
            head.coef_, head.intercept_ = stored["weight"].reshape(1, -1), stored["bias"].reshape(1)
        head.classes_, rows = np.array([0, 1]), rng.permutation(len(y))
        yield "new domain", path.stem, head, X[rows], y[rows]


def shift() -> Records:
    """A frozen model is tuned on half of the new rows, unlabeled, and tested on the others."""
    for setting, name, base, X, y in shifted_data():
        p0, frozen, seen, test = np.mean(y == 0), FrozenEstimator(base), X[::2], (X[1::2], y[1::2])
        scores = base.decision_function(test[0])
        record = {
            "setting": setting,
            "task": name,
            "prior's offset": np.mean((scores > logit(p0)) == test[1]),
            "quantile": np.mean(
                (scores > np.quantile(base.decision_function(seen), p0)) == test[1]
            ),
        } | compare(base, frozen, p0, (seen,), test)
        with with_experts(without=["risk"]):
            record["without risk"] = tuner(frozen, p0).fit(seen).score(*test)
        for miss in MISSES:
            record[f"off by {miss}"] = np.mean(
                [tuner(frozen, p).fit(seen).score(*test) for p in off_by(p0, miss)]
            )
        yield record


def many_class_tasks() -> Iterator[data.Task]:
    X, y = load_digits(return_X_y=True)
    yield "digits", X / 16, y
    _, _, images, y = data.fashion_mnist(options.fashion)
    rows = np.random.default_rng(options.seed).permutation(len(y))[:3000]
    pixels = images[rows].reshape(len(rows), -1) / 255
    yield "fashion", PCA(80, random_state=0).fit_transform(pixels), y[rows].astype(int)
    for path in sorted((options.data / "tables" / "classes").glob("*.parquet")):
        table = pd.read_parquet(path).sample(frac=1, random_state=options.seed)
        yield path.stem, scale(table.drop(columns="y").to_numpy(float)), table.y.to_numpy()


def many_classes() -> Records:
    """Two or ten labels of each class."""
    for name, X_all, y_all in many_class_tasks():
        shares = np.bincount(y_all) / len(y_all)
        for repeat, per_class in product(range(options.splits), (2, 10)):
            X, X_test, y, y_test = train_test_split(
                X_all, y_all, test_size=0.3, stratify=y_all, random_state=3 * options.seed + repeat
            )
            partial = np.where(pd.Series(y).groupby(y).cumcount() < per_class, y, -1)
            models = {
                "self-training": SelfTrainingClassifier(logistic()),
                "spreading": LabelSpreading("knn", n_neighbors=10, alpha=0.8),
                "far spreading": LabelSpreading("knn", n_neighbors=10, alpha=0.99, max_iter=200),
                "ours": tuner(logistic(), shares),
                "ours, no p0": tuner(logistic(), None),
                "ours, no base": unsupervised(shares).set_params(unlabeled_label=-1),
            }
            models = {key: model.fit(X, partial) for key, model in models.items()}
            models["base"] = logistic().fit(X[partial >= 0], y[partial >= 0])
            yield (
                {"setting": f"{per_class} a class", "task": name}
                | {key: model.score(X_test, y_test) for key, model in models.items()}
                | {
                    f"log loss, {key}": log_loss(y_test, models[key].predict_proba(X_test))
                    for key in ("base", "ours")
                }
            )


def many_groups() -> Records:
    """No labels. Accuracy under the best matching of groups to classes."""
    for name, X, y in many_class_tasks():
        k, seed = y.max() + 1, options.seed
        models = {
            "k-means": KMeans(k, n_init=10, random_state=seed),
            "mixture": GaussianMixture(k, reg_covar=1e-2, random_state=seed),
            "spectral": SpectralClustering(k, affinity="nearest_neighbors", random_state=seed),
        }
        groups = {key: model.fit_predict(X) for key, model in models.items()}
        for key, strategy in (("published", "published"), ("ours", "auto")):
            groups[key] = unsupervised(np.bincount(y) / len(y), strategy).fit(X).predict(X)
        counts = {key: pd.crosstab(found, y).to_numpy() for key, found in groups.items()}
        yield {"setting": "all", "task": name} | {
            key: table[linear_sum_assignment(-table)].sum() / len(y)
            for key, table in counts.items()
        }


def ablation() -> Records:
    """Ten labels of each class and the true shares, without each expert in turn."""
    for name, X, y in [*many_class_tasks(), *data.binary_tasks(options)]:
        X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=options.seed)
        partial = np.where(pd.Series(y).groupby(y).cumcount() < 10, y, -1)
        model = tuner(logistic(), np.bincount(y) / len(y))
        record = {"setting": "many classes" if y.max() > 1 else "two classes", "task": name}
        for idle in (None, "risk", "ranks", "neighbors", "mixture"):
            with with_experts(without=[idle]):
                record[f"without {idle}"] = model.fit(X, partial).score(X_test, y_test)
        with with_experts(always=["risk"]):
            yield record | {"risk always": model.fit(X, partial).score(X_test, y_test)}


def prior_search() -> Records:
    """The distance from the p0 that a search finds without labels to the true one."""
    rng, labels = np.random.default_rng(options.seed), np.arange(2000) % 2
    tasks = [("blobs", rng.normal(1.6 * labels[:, None], size=(2000, 10)), labels)]
    tasks += [
        t for t in data.binary_tasks(options) if t[0].startswith(("breast", "digits", "fashion"))
    ]
    for name, X, y in tasks:
        for p0 in (0.1, 0.3, 0.5):
            shares = np.array([p0, 1 - p0])
            quota = (shares * min(*(np.bincount(y) / shares), 1000)).astype(int)
            rows = rng.permutation(np.flatnonzero(pd.Series(y).groupby(y).cumcount() < quota[y]))
            search = GridSearchCV(
                unsupervised(), {"p0": [0.1, 0.2, 0.3, 0.4, 0.5]}, cv=3, refit=False
            )
            miss = abs(search.fit(X[rows]).best_params_["p0"] - p0)
            yield {
                "setting": "blobs" if name == "blobs" else "real",
                "task": name,
                "always 0.3": abs(0.3 - p0),
                "ours": miss,
            }


SUITES = {
    suite.__name__.replace("_", "-"): suite
    for suite in (unlabeled, many_groups, few_labels, many_classes, shift, ablation, prior_search)
}
parser = data.parser(__doc__)
parser.add_argument("suites", nargs="+", choices=SUITES)
parser.add_argument("--splits", type=int, default=2, help="for the suites with labels")
options = parser.parse_args()
warnings.simplefilter("ignore")  # wrong priors are passed on purpose, and the peers are noisy

for suite in options.suites:
    by_task = pd.DataFrame(SUITES[suite]()).groupby(["setting", "task"]).mean()
    show(f"{suite}, by task", by_task)
    show("Mean", by_task.groupby("setting").mean().T)
    if "base" in by_task:
        show("Worst loss against the base", (by_task.base - by_task.ours).groupby("setting").max())
