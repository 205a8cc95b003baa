"""Tell what has happened to a model's data, and what to do about it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import norm

from sklearn_unsuprisk._posterior.label_sampling import LABEL_SAMPLINGS
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._threads import one_blas_thread
from sklearn_unsuprisk._validation import UNLABELED, Rows, check_aligned, read_reference
from sklearn_unsuprisk.assess._comparison import Comparison
from sklearn_unsuprisk.assess._deployment import Deployment
from sklearn_unsuprisk.assess._estimates import Estimates, MetricEstimator
from sklearn_unsuprisk.assess._metrics import METRICS
from sklearn_unsuprisk.assess._report import ShiftReport

# The chance that any figure counts as having moved, if none has.
_FALSE_ALARMS = 0.03
# Labels that leave room for this loss of accuracy are no reason to leave the model alone.
_SERIOUS_DROP = 0.2


@one_blas_thread()
def assess_shift(
    model: Any,
    X: Rows,
    y: ArrayLike | None = None,
    *,
    reference: tuple[Rows, ArrayLike],
    reference_is_held_out: bool = False,
    unlabeled_label: Any = None,
    label_sampling: str = "auto",
    pos_label: Any = None,
    column_kinds: ColumnKinds = None,
    random_state: int | np.random.RandomState | None = None,
) -> ShiftReport:
    """Report whether a model's data has changed, and its metrics and class shares now.

    It scores up to 20,000 rows of each kind, or all new ones if all are labeled, and tests for
    drift on 2,500. Without labels it can't see a change in how the classes follow from rows that
    look as they did.

    Parameters
    ----------
    model : trained classifier
        Any model that :class:`PostTunedClassifier` takes; it needn't be frozen.

    X : array-like of shape (n_samples, ...)
        The new rows, in any form that the model takes.

    y : array-like of shape (n_samples,), default=None
        Any labels for them, with `unlabeled_label` for the other rows. They count
        however they were picked.

    reference : tuple (X_old, y_old)
        Labeled rows of the kind that the model was built for. Its training rows will do.

    reference_is_held_out : bool, default=False
        Say True if the model was neither trained nor tuned on the reference. The data can't
        always show that, so the ranges otherwise allow for its looking too good there.

    unlabeled_label : int, float or str, default=None
        The value of `y` that marks unlabeled rows, such as -1, "?" or NaN.

    label_sampling : {"auto", "random", "by_row", "by_class"}, default="auto"
        How the labeled rows were picked, as in :class:`PostTunedClassifier`.

    pos_label : label, default=None
        The class whose precision, recall, F1, AUROC and average precision are given. None is
        the reference's rarer class of two, and gives macro averages of more.

    column_kinds : dict, default=None
        How to read some columns, as in :class:`~sklearn_unsuprisk.D3REOutlierDetector`.

    random_state : int or RandomState, default=None
        Seeds the samples and the folds.

    Returns
    -------
    report : ShiftReport
        It prints as a short summary.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_unsuprisk import assess_shift
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model, X_new = GaussianNB().fit(X[::2], y[::2]), X[1::2].eval("ash = ash + 1")
    >>> report = assess_shift(model, X_new, reference=(X[::2], y[::2]), random_state=0)
    >>> report.p_value < 0.01, report.columns.index[0], report.action
    (True, 'ash', 'label')
    """
    if label_sampling not in LABEL_SAMPLINGS:
        raise ValueError(
            f"label_sampling must be one of {sorted(LABEL_SAMPLINGS)}, got {label_sampling!r}."
        )
    read_reference(reference, None)
    check_aligned(X, y=y)
    deployment = Deployment(model, X, y, reference, unlabeled_label, column_kinds, random_state)
    comparison, classes = Comparison(deployment, reference_is_held_out), deployment.classes
    positive = _positive_class(pos_label, classes, comparison.old_shares)
    estimator, is_labeled = MetricEstimator(comparison, positive), deployment.codes != UNLABELED
    if is_labeled.all():
        now, basis = estimator.counted(), "all labels"
    elif is_labeled.any():
        now, posterior = estimator.with_labels(label_sampling)
        basis = "random labels" if posterior.label_sampling == "random" else "picked labels"
    else:
        now, basis = estimator.without_labels()
    before = estimator.before()
    figures = pd.DataFrame(
        {"estimate": now.estimate, "low": now.low, "high": now.high, "before": before.estimate}
    )
    has_moved = _has_moved(before, now)
    action, advice = _advice(
        comparison, has_moved, bool(is_labeled.any()), _may_be_broken(before, now)
    )
    return ShiftReport(
        p_value=comparison.difference.p_value,
        shares_explain=comparison.shares_explain,
        columns=comparison.changes["moved"],
        findings=comparison.changes["finding"].dropna(),
        shares=figures[len(METRICS) :].set_axis(classes),
        metrics=figures[: len(METRICS)].set_axis(METRICS),
        pos_label=None if positive is None else classes.tolist()[positive],
        basis=basis,
        labels_to_halve=estimator.labels_to_halve(now, METRICS.index("f1")),
        action=action,
        advice=advice,
    )


def _positive_class(pos_label: Any, classes: np.ndarray, shares: np.ndarray) -> int | None:
    if pos_label is None:
        return int(shares[1] <= shares[0]) if len(classes) == 2 else None
    if pos_label not in classes.tolist():
        raise ValueError(
            f"pos_label={pos_label!r} isn't among the classes {classes.tolist()[:20]}."
        )
    return classes.tolist().index(pos_label)


def _has_moved(before: Estimates, now: Estimates) -> np.ndarray:
    """Return whether each figure differs by more than its two deviations allow, by Bonferroni."""
    z_score = norm.isf(_FALSE_ALARMS / (2 * len(now.estimate)))
    return np.abs(now.estimate - before.estimate) > z_score * np.hypot(now.sd, before.sd) + 1e-9


def _may_be_broken(before: Estimates, now: Estimates) -> bool:
    """Whether the accuracy's range reaches far below what it was."""
    accuracy = METRICS.index("accuracy")
    return bool(now.low[accuracy] < before.low[accuracy] - _SERIOUS_DROP)


def _advice(
    comparison: Comparison, has_moved: np.ndarray, has_labels: bool, may_be_broken: bool
) -> tuple[str, str]:
    findings = comparison.changes["finding"].dropna()
    mend = f"check how {findings.index[0]} is made. If it is right, " if len(findings) else ""
    if has_labels and (has_moved.any() or not comparison.shares_explain):
        return "tune", f"{mend}tune it on these labels and the reference, with PostTunedClassifier."
    if not comparison.shares_explain:
        n_rows = max(50, 5 * len(comparison.old_shares))
        return "label", f"{mend}label about {n_rows} rows from suggest_labels."
    if has_moved.any():
        return "tune", "tune it with p0=report.shares['estimate'] in PostTunedClassifier."
    if has_labels and may_be_broken:
        return "label", "label some random rows, or say with label_sampling how these were picked."
    return "leave", "leave the model as it is."
