"""Fit everything that a score depends on without the rows that it scores."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_unsuprisk._validation import Rows

# The usual trade between a fit's time and how much smaller than the final one each fold's is.
N_FOLDS = 5
# A row that chance would bring up this often, or this share of the times that it occurs.
_BY_CHANCE, _CHANCE_SHARE = 3, 0.25


def duplicate_groups(X: Rows) -> np.ndarray:
    """Return a number per row that equal rows share, counting up in order of appearance."""
    if sparse.issparse(X):
        rows = pd.Series(X @ np.random.default_rng(0).random(X.shape[1]))
    else:
        # Adding zero makes -0.0 and 0.0 the same bytes.
        rows = pd.Series([hash((row + 0).tobytes()) for row in X])
    return pd.factorize(rows)[0]


def recur_by_chance(cells: Rows, equal: np.ndarray) -> np.ndarray:
    """Return which repeated rows are no copies, but so ordinary that new rows will equal them.

    `equal` holds the `duplicate_groups`. Columns are taken to be independent, except that each
    may follow from the one with the most values, as a country does from a city.
    """
    n_equal, n_rows = np.bincount(equal)[equal], len(equal)
    if cells.ndim > 2 or sparse.issparse(cells) or n_equal.max() == 1:
        return np.zeros(n_rows, dtype=bool)

    def counts(values: np.ndarray) -> np.ndarray:
        codes = pd.factorize(values)[0]
        return np.bincount(codes)[codes]

    columns = (pd.factorize(values, use_na_sentinel=False)[0] for values in cells.T.astype(float))
    key, *others = sorted(columns, key=np.max, reverse=True)
    # A row's own copies are no evidence of what goes with what.
    independent, n_alike = 1.0 * counts(key), counts(key) - n_equal
    dependent = 1.0 * n_alike
    for codes in others:
        share, n_both = counts(codes) / n_rows, counts(key * n_rows + codes) - n_equal
        independent *= share
        dependent *= np.maximum(share, n_both / (n_alike + 1))
    enough = np.minimum(_BY_CHANCE, _CHANCE_SHARE * n_equal)
    return (n_equal > 1) & ((independent >= _BY_CHANCE) | (dependent >= enough))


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
