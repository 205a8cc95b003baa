"""Frozen Pipelines that meet another site, batch or period.

shares    post-tuning with the true class shares
labels    post-tuning with 50 new labels
savings   post-tuning with suggested labels, beside retraining with more random ones
picking   post-tuning with 10 to 200 labels, picked as people come by them
ablation  shares and labels, with reference rows, without each expert in turn
assess    assess_shift's misses, with no labels and with 50 random ones
metrics   its misses for the rarer of two classes, beside counting and CBPE
quantify  estimate_prior's miss beside QuaPy's, where only the shares have changed
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import data
import numpy as np
import pandas as pd
from ablation import with_experts
from report import show
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_unsuprisk import PostTunedClassifier, assess_shift, suggest_labels
from sklearn_unsuprisk.metrics import estimate_prior

N_LABELS = 50
Part = tuple[pd.DataFrame, np.ndarray]


@dataclass
class Shift:
    """A model, the old domain's rows that it did and didn't see, and two halves of the new."""

    model: Pipeline
    trained_on: Part
    reference: Part
    new: Part
    test: Part

    def shares(self, y: np.ndarray) -> np.ndarray:
        counts = np.bincount(y, minlength=len(self.model.classes_)) + 0.5
        return counts / counts.sum()

    def labels(self, rows: np.ndarray) -> np.ndarray:
        partial = np.full(len(self.new[1]), -1)
        partial[rows] = self.new[1][rows]
        return partial

    def tuned(self, p0: object = None, rows: object = None, reference: object = None) -> float:
        tuner = PostTunedClassifier(
            FrozenEstimator(self.model), p0=p0, unlabeled_label=-1, random_state=options.seed
        )
        y = None if rows is None else self.labels(rows)
        return tuner.fit(self.new[0], y, reference=reference).score(*self.test)


def models(width: int) -> Iterator[tuple[str, Pipeline]]:
    is_wide, seed = width > 100, options.seed
    for kind, last in {
        "logistic": LogisticRegression(alpha=10 if is_wide else 1, max_iter=300),
        "boosting": HistGradientBoostingClassifier(
            max_iter=40, max_depth=4, max_bins=63, max_features=0.1 if is_wide else 1.0
        ),
        "perceptron": MLPClassifier((64,), alpha=0.1, learning_rate_init=3e-3, max_iter=60),
    }.items():
        fill = SimpleImputer(add_indicator=True, keep_empty_features=True)
        levels = OneHotEncoder(handle_unknown="ignore", max_categories=20, sparse_output=False)
        encoder = make_column_transformer(
            (make_pipeline(fill, StandardScaler()), make_column_selector(dtype_include="number")),
            (levels, make_column_selector(dtype_exclude=["number", "datetime"])),
        )
        yield kind, make_pipeline(encoder, last.set_params(random_state=seed))


def shifts() -> Iterator[tuple[tuple[str, str, str], Shift]]:
    folder = options.data / "tables" / "shift"
    for name, old, new in pd.read_csv(folder / "pairs.csv", dtype=str).itertuples(index=False):
        table = pd.read_parquet(folder / f"{name}.parquet")
        table = table.sample(frac=1, random_state=options.seed)
        is_old = table.domain == old
        table = table[table.y.map(table.y[is_old].value_counts()) >= 10]
        table["y"] = pd.factorize(table.y, sort=True)[0]
        before, after = table[table.domain == old], table[table.domain == new]
        halves = train_test_split(
            before, test_size=0.3, stratify=before.y, random_state=options.seed
        )
        parts = [
            (part.drop(columns=["y", "domain"]), part.y.to_numpy())
            for part in (*halves, after[::2], after[1::2])
        ]
        for kind, model in models(table.shape[1] - 2):
            if kind in options.models:
                yield (name, f"{old} > {new}", kind), Shift(model.fit(*parts[0]), *parts)


def shares(shift: Shift) -> dict[str, float]:
    p0, offsets = shift.shares(shift.new[1]), 0.0
    seen, test = (np.log(shift.model.predict_proba(X) + 1e-4) for X, _ in (shift.new, shift.test))
    for _ in range(300):
        offsets += np.log(p0 / softmax(seen + offsets, axis=1).mean(0))
    return {
        "untouched": shift.model.score(*shift.test),
        "matched offsets": np.mean((test + offsets).argmax(1) == shift.test[1]),
        "ours": shift.tuned(p0),
        "ours, reference": shift.tuned(p0, reference=shift.reference),
    }


def retrained(shift: Shift, model: object, n_labels: int, uses_old: bool = True) -> float:
    """Train on random new labels and any old rows. The new ones weigh half as much in all."""
    encoder, few = shift.model[0], (shift.new[0][:n_labels], shift.new[1][:n_labels])
    frames, targets = zip(*[shift.trained_on, shift.reference] * uses_old, few, strict=True)
    n_new = len(few[1])
    n_old = sum(map(len, targets)) - n_new
    weights = np.repeat([1, max(n_old / (2 * n_new), 1)], [n_old, n_new])
    X, y = encoder.transform(pd.concat(frames)), np.concatenate(targets)
    model = clone(model).fit(X, y, sample_weight=weights)
    return model.score(encoder.transform(shift.test[0]), shift.test[1])


def labels(shift: Shift) -> dict[str, float]:
    (X, y), random = shift.new, np.arange(N_LABELS)
    trees = ExtraTreesClassifier(random_state=options.seed)
    by_class = pd.Series(y).groupby(y).cumcount() < N_LABELS // len(shift.model.classes_)
    picks = {
        "random": random,
        "suggested": suggest_labels(shift.model, X, N_LABELS, random_state=options.seed),
        "by class": np.flatnonzero(by_class),
    }
    return {
        "untouched": shift.model.score(*shift.test),
        "retrained": retrained(shift, shift.model[-1], N_LABELS),
        "trees on all": retrained(shift, trees, N_LABELS),
        "trees on new": retrained(shift, trees, N_LABELS, uses_old=False),
        "ours, no reference": shift.tuned(rows=random),
    } | {f"ours, {how}": shift.tuned(None, rows, shift.reference) for how, rows in picks.items()}


def savings(shift: Shift) -> dict[str, float]:
    """Labels are suggested in rounds of 25, where there are 400 new rows to label."""
    if len(shift.new[1]) < 400:
        return {}
    record, rows = {"untouched": shift.model.score(*shift.test)}, np.empty(0, dtype=int)
    for n_labels in (50, 100, 200, 400):
        record[f"retrained, {n_labels}"] = retrained(shift, shift.model[-1], n_labels)
        trees = ExtraTreesClassifier(random_state=options.seed)
        record[f"trees, {n_labels}"] = retrained(shift, trees, n_labels)
    known = {"unlabeled_label": -1, "reference": shift.reference, "random_state": options.seed}
    while len(rows) < 100:
        more = suggest_labels(shift.model, shift.new[0], 25, y=shift.labels(rows), **known)
        rows = np.r_[rows, more]
        if len(rows) in (50, 100):
            record[f"ours, {len(rows)}"] = shift.tuned(None, rows, shift.reference)
    return record


def picking(shift: Shift) -> dict[str, float]:
    """The user says nothing of how the labels were picked, and gives no shares."""
    rng, (X, y) = np.random.default_rng([options.seed, len(shift.new[1])]), shift.new
    chances, rare = shift.model.predict_proba(X), np.bincount(shift.trained_on[1]).argmin()
    n_classes, place = chances.shape[1], pd.Series(y).groupby(y).cumcount().to_numpy()
    alerts, nuisance = np.argsort(-chances[:, rare]), np.where(chances.argmax(1) == y, 1, 5)
    picks = {
        "random": np.arange,
        "equal by class": lambda n: place < max(n // n_classes, 1),
        "unequal by class": lambda n: place < (n * rng.dirichlet([3] * n_classes))[y],
        "least sure": lambda n: np.argsort(chances.max(1))[:n],
        "alerts": lambda n: alerts[:n],
        "alerts and reports": lambda n: np.r_[alerts[:n], np.flatnonzero(y == rare)[: n // 5]],
        "complaints": lambda n: rng.choice(len(y), n, False, nuisance / nuisance.sum()),
    }
    sizes = np.minimum(rng.choice([10, 20, 50, 200], len(picks)), len(y) // 2)
    return {"untouched": shift.model.score(*shift.test)} | {
        how: shift.tuned(rows=pick(n)) for (how, pick), n in zip(picks.items(), sizes, strict=True)
    }


def ablation(shift: Shift) -> dict[str, float]:
    p0, record = shift.shares(shift.new[1]), {}
    for name in [None, "aligned", "trees", "neighbors", "mixture"]:
        with with_experts(without=[name]):
            record[f"shares, without {name}"] = shift.tuned(p0, reference=shift.reference)
            record[f"labels, without {name}"] = shift.tuned(
                None, np.arange(N_LABELS), shift.reference
            )
    return record


def assess(shift: Shift) -> dict[str, float]:
    (X, y), (X_old, y_old), model = shift.new, shift.reference, shift.model
    is_right, truth = model.predict(X) == y, shift.shares(y)
    confidence = IsotonicRegression(out_of_bounds="clip")
    confidence.fit(model.predict_proba(X_old).max(1), model.predict(X_old) == y_old)
    wilson = binomtest(int(is_right[:N_LABELS].sum()), N_LABELS).proportion_ci(method="wilson")
    settings = {"unlabeled_label": -1, "random_state": options.seed}
    calm = assess_shift(model, X_old[::2], reference=(X_old[1::2], y_old[1::2]), **settings)
    record = {
        "accuracy miss, confidence": confidence.predict(model.predict_proba(X).max(1)).mean(),
        "accuracy miss, counting": is_right[:N_LABELS].mean(),
    }
    record = {name: abs(value - is_right.mean()) for name, value in record.items()} | {
        "shares miss, old shares": distance(shift.shares(y_old), truth),
        "shares miss, counting": distance(shift.shares(y[:N_LABELS]), truth),
        "width, Wilson": wilson.high - wilson.low,
        "false drift": calm.p_value <= 0.05,
    }
    for how, partial in (("none", None), ("50", shift.labels(np.arange(N_LABELS)))):
        report = assess_shift(model, X, partial, reference=shift.reference, **settings)
        estimate, low, high = report.accuracy
        record |= {
            f"accuracy miss, {how}": abs(estimate - is_right.mean()),
            f"shares miss, {how}": distance(report.shares["estimate"], truth),
            f"covered, {how}": low <= is_right.mean() <= high,
            f"shares covered, {how}": np.mean(
                truth == truth.clip(report.shares.low, report.shares.high)
            ),
            f"width, {how}": high - low,
            "drift seen": report.p_value <= 0.05,
        }
    try:
        p0 = estimate_prior(model, X, reference=shift.reference)
    except ValueError:
        return record | {"estimate_prior answers": False}
    gain = shift.tuned(p0) - model.score(*shift.test)
    return record | {"estimate_prior answers": True, "gain from tuning to it": gain}


def figures(y: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> pd.Series:
    if np.ptp(1 * y) == 0:
        return pd.Series({"f1": 0.0, "roc_auc": 0.5, "average_precision": y.mean()})
    return pd.Series(
        {
            "f1": f1_score(y, scores > 0.5, sample_weight=weights),
            "roc_auc": roc_auc_score(y, scores, sample_weight=weights),
            "average_precision": average_precision_score(y, scores, sample_weight=weights),
        }
    )


def cbpe(old_scores: np.ndarray, old_y: np.ndarray, scores: np.ndarray) -> pd.Series:
    """NannyML's formula: each row counts in both classes, by its calibrated probability."""
    chances = IsotonicRegression(out_of_bounds="clip").fit(old_scores, old_y).predict(scores)
    both = np.repeat([True, False], len(scores))
    return figures(both, np.tile(scores, 2), np.r_[chances, 1 - chances])


def metrics(shift: Shift) -> dict[str, float]:
    """Mean misses over F1, AUROC and average precision. Calm rows are half of the reference."""
    if len(shift.model.classes_) > 2:
        return {}
    (X, y), model, rare = shift.new, shift.model, np.bincount(shift.trained_on[1]).argmin()
    old, calm = (tuple(part[start::2] for part in shift.reference) for start in (0, 1))
    scores, record = model.predict_proba(X)[:, rare], {}
    settings = {"unlabeled_label": -1, "random_state": options.seed}
    suggested = suggest_labels(model, X, 100, reference=shift.reference, goal="measure", **settings)
    for how, (rows, truth), reference, picked in (
        ("calm, no labels", calm, old, None),
        ("no labels", shift.new, shift.reference, None),
        ("random", shift.new, shift.reference, np.arange(100)),
        ("suggested", shift.new, shift.reference, suggested),
        ("alerts", shift.new, shift.reference, np.argsort(-scores)[:100]),
    ):
        labels = None if picked is None else shift.labels(picked)
        report = assess_shift(model, rows, labels, reference=reference, pos_label=rare, **settings)
        own = model.predict_proba(rows)[:, rare]
        true = figures(truth == rare, own)
        found = report.metrics.loc[true.index]
        record[f"{how}: miss"] = (found.estimate - true).abs().mean()
        record[f"{how}: covered"] = true.between(found.low, found.high).mean()
        record[f"{how}: width"] = (found.high - found.low).mean()
        if picked is None:
            peer = cbpe(model.predict_proba(reference[0])[:, rare], reference[1] == rare, own)
            record[f"{how}: miss, CBPE"] = (peer - true).abs().mean()
    counted = figures(y[:100] == rare, scores[:100]) - figures(y == rare, scores)
    return record | {"random: miss, counting": counted.abs().mean()}


def quantify(shift: Shift) -> dict[str, float]:
    """Half of the reference calibrates; five samples with random shares come from the rest."""
    from quapy.method.aggregative import EMQ, KDEyML

    rng, model, misses = np.random.default_rng(options.seed), shift.model, []
    X, X_rest, y, y_rest = train_test_split(
        *shift.reference, test_size=0.5, stratify=shift.reference[1], random_state=options.seed
    )
    settings = {"fit_classifier": False, "val_split": (model[0].transform(X), y)}
    peers = {
        "EMQ": EMQ(model[-1], fit_classifier=False),
        "EMQ, calibrated": EMQ(model[-1], calib="bcts", on_calib_error="backup", **settings),
        "KDEy": KDEyML(model[-1], **settings),
    }
    for peer in peers.values():
        peer.fit(model[0].transform(shift.trained_on[0]), shift.trained_on[1])
    counts = np.bincount(y_rest)
    for _ in range(5):
        kept = rng.dirichlet(np.ones(len(counts))) / counts
        rows = rng.random(len(y_rest)) < (kept / kept.max())[y_rest]
        if rows.sum() < 30:
            continue
        found = {
            name: peer.predict(model[0].transform(X_rest[rows])) for name, peer in peers.items()
        }
        try:
            own = estimate_prior(model, X_rest[rows], reference=(X, y))
        except ValueError:
            misses.append({"refused": 1.0})
            continue
        found["ours"] = [own, 1 - own] if len(counts) == 2 else own
        truth = np.bincount(y_rest[rows], minlength=len(counts)) / rows.sum()
        misses.append({name: distance(p, truth) for name, p in found.items()} | {"refused": 0.0})
    return pd.DataFrame(misses).mean().to_dict()


def distance(shares: np.ndarray, truth: np.ndarray) -> float:
    """Return the total variation: the share of rows that would have to change class."""
    return float(np.abs(np.asarray(shares) - truth).sum() / 2)


SUITES = {
    suite.__name__: suite
    for suite in (shares, labels, savings, picking, ablation, assess, metrics, quantify)
}
parser = data.parser(__doc__)
parser.add_argument("suites", nargs="+", choices=SUITES)
parser.add_argument("--models", nargs="+", default=["logistic", "boosting", "perceptron"])
options = parser.parse_args()
warnings.simplefilter("ignore")

cases = dict(shifts())
for suite in options.suites:
    table = pd.DataFrame({key: SUITES[suite](shift) for key, shift in cases.items()}, dtype=float).T
    table = table.dropna(how="all")
    show(f"{suite}, {len(table)} cases, by table", table.groupby(level=0).mean())
    show(f"{suite}, mean", table.mean().sort_index())
    if "untouched" in table:
        losses = table.rsub(table.untouched, axis=0)
        show(
            "Cases that lose 2 points; worst loss",
            pd.concat([(losses > 0.02).mean(), losses.max()], axis=1),
        )
