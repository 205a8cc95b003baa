"""Tell what has happened to a model's data, and what to do about it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklearn_unsuprisk._logits import matched
from sklearn_unsuprisk._posterior.posterior import Posterior, fit_posterior
from sklearn_unsuprisk._threads import one_blas_thread
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.assess._comparison import Comparison
from sklearn_unsuprisk.assess._estimates import Estimates, with_labels, without_labels
from sklearn_unsuprisk.assess._report import Estimate, ShiftReport


@one_blas_thread()
def assess_shift(
    model: Any,
    X: Rows,
    y: ArrayLike | None = None,
    *,
    reference: tuple[Rows, ArrayLike],
    unlabeled_label: Any = None,
    random_state: int | np.random.RandomState | None = None,
) -> ShiftReport:
    """Report whether a model's data has changed, and its class shares and accuracy now.

    It samples up to 20,000 rows of each kind. Without labels it can't see a change in how
    the classes follow from rows that look as they did.

    Parameters
    ----------
    model : trained classifier
        Any model that :class:`PostTunedClassifier` takes; it needn't be frozen.

    X : array-like of shape (n_samples, ...)
        The new rows, in any form that the model takes.

    y : array-like of shape (n_samples,), default=None
        Any labels for them, with `unlabeled_label` for the other rows. Those of a random
        sample give the tightest ranges.

    reference : tuple (X_old, y_old)
        Labeled rows of the kind that the model was built for. Its training rows will do,
        but others give a narrower range for the accuracy.

    unlabeled_label : int, float or str, default=None
        The value of `y` that marks unlabeled rows, such as -1, "?" or NaN.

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
    comparison = Comparison(model, X, y, reference, unlabeled_label, random_state)
    difference, tuning = comparison.difference, comparison.tuning
    if len(tuning.drawn.labeled):
        posterior = fit_posterior(tuning.problem(), tuning.pose, "auto")
        found = with_labels(comparison, posterior)
    else:
        posterior, found = None, without_labels(comparison)
    shares = pd.DataFrame(found.values[1:], tuning.base.classes, ["estimate", "low", "high"])
    return ShiftReport(
        difference.p_value,
        comparison.shares_explain,
        comparison.moved_columns(),
        shares.assign(before=comparison.old_shares),
        Estimate(*found.values[0].tolist()),
        comparison.accuracy_before,
        found.basis,
        *_advice(comparison, found, posterior),
    )


def _advice(
    comparison: Comparison, found: Estimates, posterior: Posterior | None
) -> tuple[str, str]:
    shares, low, high = found.values[1:].T
    old, logits = comparison.old_shares, comparison.tuning.logits
    if posterior is not None and (posterior.still_right < 0.5 or not comparison.shares_explain):
        return "tune", "tune it on these labels and the reference, with PostTunedClassifier."
    if not comparison.shares_explain:
        n_rows = max(50, 5 * len(shares))
        return (
            "label",
            f"label about {n_rows} rows: random ones to measure, suggested ones to tune.",
        )
    has_moved = comparison.difference.p_value <= 0.05 and np.any((old < low) | (old > high))
    after = matched(logits, shares, len(logits)).argmax(1)
    if has_moved and np.mean(after != logits.argmax(1)) > 0.005:
        return "tune", "tune it with p0=report.shares['estimate'] in PostTunedClassifier."
    return "leave", "leave the model as it is."
