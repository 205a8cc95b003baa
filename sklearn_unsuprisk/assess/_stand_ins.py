"""A model looks too good on its own training rows, so copies that never saw them stand in."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from sklearn_unsuprisk._evidence.cross_fit import assign_folds, duplicate_groups
from sklearn_unsuprisk._models.dispatch import view
from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.classify._calibration import softmax
from sklearn_unsuprisk.classify._trees import tree_votes

_N_FOLDS = 3


def suspect_folds(
    logits: np.ndarray, codes: np.ndarray, columns: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Return folds of the old rows, if the model does far better there than quick trees do."""
    n_classes = logits.shape[1]
    folds = assign_folds(duplicate_groups(columns), codes, _N_FOLDS)
    if any(len(np.unique(codes[folds != fold])) < n_classes for fold in range(_N_FOLDS)):
        return None
    tested = folds == 0
    votes = tree_votes(columns[~tested], codes[~tested], None, columns[tested], n_classes, 15, rng)
    is_suspect = _brier(logits, codes) < 0.7 * _brier(np.log(votes + 0.1), codes[tested])
    return folds if is_suspect else None


def stand_in_logits(
    model: Any, logits: np.ndarray, codes: np.ndarray, folds: np.ndarray, old: Rows, new: Rows
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return refitted copies' logits for old and new rows, if the model has seen the old ones.

    It has if its `logits` are about as good as the copies' are on their own training rows.
    """
    fresh, seen = np.empty_like(logits), np.empty_like(logits)
    for_new = np.empty((count_rows(new), logits.shape[1]))
    for fold in range(_N_FOLDS):
        fitted, asked = np.flatnonzero(folds != fold), np.arange(fold, len(for_new), _N_FOLDS)
        with warnings.catch_warnings(action="ignore"):
            copy = clone(model).fit(take_rows(old, fitted), model.classes_[codes[fitted]])
        own = view(copy, None).logits(old)
        fresh[folds == fold], seen[fitted] = own[folds == fold], own[fitted]
        if len(asked):
            for_new[asked] = view(copy, None).logits(take_rows(new, asked))
    error, if_seen, if_fresh = (_brier(part, codes) for part in (logits, seen, fresh))
    return (fresh, for_new) if error < if_seen + (if_fresh - if_seen) / 4 < if_fresh else None


def _brier(logits: np.ndarray, codes: np.ndarray) -> float:
    return float(np.square(softmax(logits) - np.eye(logits.shape[1])[codes]).sum(1).mean())
