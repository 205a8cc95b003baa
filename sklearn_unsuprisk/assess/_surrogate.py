"""A model looks too good on its own training rows, so one that never saw them stands in."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklearn_unsuprisk._evidence.cross_fit import assign_folds, duplicate_groups, out_of_fold
from sklearn_unsuprisk._geometry.gaussians import Gaussians
from sklearn_unsuprisk._geometry.trees import tree_votes
from sklearn_unsuprisk._logits import floored_logits, one_hot, softmax
from sklearn_unsuprisk._table.reservoir import stack_rows
from sklearn_unsuprisk.assess._columns import Columns
from sklearn_unsuprisk.assess._quantify import fit_stacking
from sklearn_unsuprisk.assess._two_sample import N_COMPONENTS

# It need only be about as good as a usual model, so it is kept cheap.
_N_FOLDS, _N_TREES, _RIDGE = 4, 12, 0.05


class Surrogate(NamedTuple):
    """Logits for old and new rows, each from a fit that didn't train on it."""

    old: np.ndarray
    new: np.ndarray


def fit_surrogate(
    columns: Columns, codes: np.ndarray, n_classes: int, rng: np.random.Generator
) -> Surrogate:
    """Pool extra trees and a linear discriminant, both trained without each fold of the old rows.

    Each fold's fit is also asked about a part of the new rows.
    """
    samples = columns.samples
    old = np.c_[samples.old, samples.old_components[:, :N_COMPONENTS]]
    new = np.c_[samples.new, samples.new_components[:, :N_COMPONENTS]]
    folds = assign_folds(duplicate_groups(old), codes, _N_FOLDS)
    folds = folds if folds.any() else np.arange(len(old)) % 2
    folds = np.r_[folds, np.arange(len(new)) % (folds.max() + 1)]
    rows, components = np.r_[old, new], _linear_components(columns)

    def fit_and_score(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        train = train[train < len(old)]
        votes = tree_votes(old[train], codes[train], None, rows[test], n_classes, _N_TREES, rng)
        members = one_hot(codes[train], n_classes)
        linear = Gaussians.tied(components[train], members, _RIDGE).head()(components[test])
        return np.stack([np.log(votes + 0.5), floored_logits(softmax(linear), 0.01)], axis=1)

    logits = out_of_fold(fit_and_score, folds).swapaxes(0, 1)
    weights, _ = fit_stacking(logits[:, : len(old)], codes, np.full(2, 0.5), 1.0, offset_sd=1e-3)
    return Surrogate(*np.split(np.tensordot(weights, logits, 1), [len(old)]))


def _linear_components(columns: Columns) -> np.ndarray:
    """The quantile transform would hide a class that stands far out in one of them."""
    return replace(columns.coordinates, grid=None)(stack_rows(columns.old, columns.new))
