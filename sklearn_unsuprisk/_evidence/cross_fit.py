"""Fit everything that a score depends on without the rows that it scores."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_unsuprisk._validation import Rows


def duplicate_groups(X: Rows) -> np.ndarray:
    """Return a number per row that equal rows share, counting up in order of appearance."""
    if sparse.issparse(X):
        rows = pd.Series(X @ np.random.default_rng(0).random(X.shape[1]))
    else:
        # Adding zero makes -0.0 and 0.0 the same bytes.
        rows = pd.Series([hash((row + 0).tobytes()) for row in X])
    return pd.factorize(rows)[0]


def assign_folds(groups: np.ndarray, strata: np.ndarray, n_folds: int) -> np.ndarray:
    """Deal shuffled rows into folds: each stratum evenly, and each group into one.

    Groups are numbered from zero, and belong to the highest stratum among their rows.
    """
    stratum = np.full(groups.max() + 1, np.min(strata))
    np.maximum.at(stratum, groups, strata)
    folds = np.empty(len(stratum), dtype=int)
    folds[np.argsort(stratum, kind="stable")] = np.arange(len(stratum)) % n_folds
    return folds[groups]


def out_of_fold(
    fit_and_score: Callable[[np.ndarray, np.ndarray], np.ndarray], folds: np.ndarray
) -> np.ndarray:
    """Return each row's values from ``fit_and_score(other folds' rows, its fold's rows)``."""
    held_out = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    values = [fit_and_score(np.flatnonzero(folds != folds[rows[0]]), rows) for rows in held_out]
    return np.concatenate(values)[np.argsort(np.concatenate(held_out))]
