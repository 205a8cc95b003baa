"""Importance weights for covariate shift."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from sklearn_unsuprisk._evidence.cross_fit import duplicate_groups
from sklearn_unsuprisk._table.encoding import Encoder
from sklearn_unsuprisk._table.reading import Table, check_table
from sklearn_unsuprisk._table.reservoir import stack_rows
from sklearn_unsuprisk._training.rows import sample_rows
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.ratio._estimator import DensityRatioEstimator


def importance_weights(
    X_source: Rows,
    X_target: Rows,
    *,
    return_effective_size: bool = False,
    device: str | torch.device = "cpu",
    random_state: int | np.random.RandomState | None = None,
    verbose: int = 0,
    **params: Any,
) -> Any:
    """Return weights that make the source rows resemble the target rows.

    Pass them as `sample_weight` when training on the source. It warns when the samples
    overlap too little for weighting to work.

    Parameters
    ----------
    X_source : array-like, DataFrame or sparse matrix of shape (n_source, ...)
        The rows that you have labels for.

    X_target : array-like, DataFrame or sparse matrix of shape (n_target, ...)
        Rows from where the model will be used, with the same columns.

    return_effective_size : bool, default=False
        Whether to return the effective sample size too.

    device : str or torch.device, default="cpu"
        "cpu", "cuda", "cuda:N" or "auto".

    random_state : int or RandomState, default=None
        Seeds the folds and the networks.

    verbose : int, default=0
        Whether to show a progress bar.

    **params : dict
        Further arguments of :class:`DensityRatioEstimator`, such as `loss`.

    Returns
    -------
    weights : ndarray of shape (n_source,)
        The target's density over the source's. They average 1.

    effective_size : float
        How many unweighted rows the weighted source is worth. Only returned if
        `return_effective_size` is True.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_unsuprisk import importance_weights
    >>> source, target = np.random.default_rng(0).normal(size=(2, 1000, 1))
    >>> weights = importance_weights(source, target + 1, random_state=0)
    >>> round(float(weights.mean()), 6), round(np.average(source[:, 0], weights=weights))
    (1.0, 1)
    """
    source, target = check_table(X_source), check_table(X_target)
    X = _stacked(source, target)
    is_target = np.arange(X.shape[0]) >= source.shape[0]
    ratio = DensityRatioEstimator(
        numerator=True, device=device, random_state=random_state, verbose=verbose, **params
    ).fit(X, is_target)
    weights = ratio.predict(X[: source.shape[0]])
    # The gain is at most log(2), which it reaches for samples that don't overlap at all.
    if (
        ratio.effective_sample_size_ < 0.02 * len(weights)
        or ratio.held_out_score_ > 0.6
        or _forest_tells_apart(ratio._table, X, is_target)
    ):
        warnings.warn(
            "The samples barely overlap, so weighting can't make the source resemble the target. "
            "Drop columns, such as dates or ids, that give the sample away.",
            stacklevel=2,
        )
    return (weights, ratio.effective_sample_size_) if return_effective_size else weights


def _stacked(source: Rows, target: Rows) -> Rows:
    names = [list(getattr(X, "columns", [])) for X in (source, target)]
    if all(names) and names[0] != names[1]:
        raise ValueError(
            "X_source and X_target must have the same columns in the same order, got "
            f"{names[0]} and {names[1]}."
        )
    if source.shape[1:] != target.shape[1:]:
        raise ValueError(
            f"X_source has rows of shape {source.shape[1:]}, but X_target {target.shape[1:]}."
        )
    if not any(names):
        return stack_rows(source, target)
    frames = (pd.DataFrame(X.toarray() if sparse.issparse(X) else X) for X in (source, target))
    return pd.concat([frame.set_axis(range(frame.shape[1]), axis=1) for frame in frames])


def _forest_tells_apart(table: Table, X: Rows, is_target: np.ndarray) -> bool:
    """Whether the samples differ in a way too sharp for a smooth ratio, such as in their codes."""
    rng = np.random.default_rng(0)
    samples = [sample_rows(np.flatnonzero(own), 2000, rng) for own in (is_target, ~is_target)]
    if table.columns is None or min(map(len, samples)) < 20:
        return False
    rows = np.concatenate(samples)
    cells = table.take(X, rows)
    encoded, labels = Encoder.fit(cells, table.is_category)(cells), is_target[rows]
    # Copies stay on one side, or the forest would recognise them.
    is_test = duplicate_groups(cells) % 2 == 1
    if len(set(zip(is_test, labels, strict=True))) < 4:
        return False
    forest = RandomForestClassifier(50, random_state=0).fit(encoded[~is_test], labels[~is_test])
    return bool(roc_auc_score(labels[is_test], forest.predict_proba(encoded[is_test])[:, 1]) > 0.98)
