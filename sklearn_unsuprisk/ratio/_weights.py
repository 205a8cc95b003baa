"""Importance weights for covariate shift."""

from typing import Any

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from sklearn_unsuprisk._evidence.cross_fit import duplicate_groups
from sklearn_unsuprisk._table.columns import IDENTIFIER
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.reading import Table, check_table
from sklearn_unsuprisk._table.two_tables import later_dates, shared_kinds, stack_tables
from sklearn_unsuprisk._threads import process_safe
from sklearn_unsuprisk._training.rows import sample_rows
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk._warn import warn
from sklearn_unsuprisk.ratio._estimator import DensityRatioEstimator

# The forest sees so many pixels of each image, which bounds its time.
_N_PIXELS = 64


@process_safe()
def importance_weights(
    X_source: Rows,
    X_target: Rows,
    *,
    column_kinds: ColumnKinds = None,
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

    column_kinds : dict, default=None
        How to read some columns, as in :class:`~sklearn_unsuprisk.D3REOutlierDetector`.
        Dates that only tell which sample is later are left out, unless they are named here.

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
    _check_same_columns(source, target)
    X = stack_tables(source, target)
    kinds = _kinds(X, source, target, column_kinds)
    is_target = np.arange(X.shape[0]) >= source.shape[0]
    ratio = DensityRatioEstimator(
        numerator=True,
        column_kinds=kinds,
        device=device,
        random_state=random_state,
        verbose=verbose,
        **params,
    ).fit(X, is_target)
    weights = ratio.predict(X[: source.shape[0]])
    # The gain is at most log(2), which it reaches for samples that don't overlap at all.
    if (
        ratio.effective_sample_size_ < 0.02 * len(weights)
        or ratio.held_out_score_ > 0.6
        or _forest_tells_apart(ratio, X, is_target)
    ):
        warn(
            "The samples barely overlap, so weighting can't make the source resemble the target. "
            "Drop columns, such as dates or ids, that give the sample away.",
        )
    return (weights, ratio.effective_sample_size_) if return_effective_size else weights


def _check_same_columns(source: Rows, target: Rows) -> None:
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


def _kinds(X: Rows, source: Rows, target: Rows, column_kinds: ColumnKinds) -> ColumnKinds:
    kinds = shared_kinds(source, target, column_kinds)
    table = Table.fit(X, kinds)
    later = later_dates(table, source, target) if table.columns else []
    return kinds if len(later) == len(table.kept) else dict.fromkeys(later, IDENTIFIER) | kinds


def _forest_tells_apart(ratio: DensityRatioEstimator, X: Rows, is_target: np.ndarray) -> bool:
    """Whether the samples differ in a way too sharp for a smooth ratio, such as in their codes."""
    rng = np.random.default_rng(0)
    samples = [sample_rows(np.flatnonzero(own), 2000, rng) for own in (is_target, ~is_target)]
    if min(map(len, samples)) < 20:
        return False
    rows = np.concatenate(samples)
    cells, labels = ratio._read(X, rows), is_target[rows]
    features = _features(ratio._input(cells), rng)
    # Copies stay on one side, or the forest would recognise them.
    is_test = duplicate_groups(cells) % 2 == 1
    if len(set(zip(is_test, labels, strict=True))) < 4:
        return False
    forest = RandomForestClassifier(50, random_state=0).fit(features[~is_test], labels[~is_test])
    chances = forest.predict_proba(features[is_test])[:, 1]
    return bool(roc_auc_score(labels[is_test], chances) > 0.98)


def _features(rows: Rows, rng: np.random.Generator) -> Rows:
    """Return a table as it is. Of images, return some pixels, and how much neighbours differ."""
    if rows.ndim == 2:
        return rows
    pixels = sample_rows(rows[0].size, _N_PIXELS, rng)
    return np.array([np.r_[image.ravel()[pixels], _roughness(image)] for image in rows])


def _roughness(image: np.ndarray) -> np.ndarray:
    """Return the deciles of the steps between neighbours, along each of the last two axes."""
    axes = [axis for axis in (-2, -1) if image.shape[axis] > 1]
    steps = (np.abs(np.diff(image.astype(np.float32), axis=axis)) for axis in axes)
    return np.ravel([np.quantile(each, np.linspace(0.1, 1, 10)) for each in steps])
