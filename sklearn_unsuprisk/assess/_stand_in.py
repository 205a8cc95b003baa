"""A model looks too good on its own training rows, so one that never saw them stands in."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklearn_unsuprisk._evidence.cross_fit import assign_folds, duplicate_groups
from sklearn_unsuprisk._geometry.gaussians import shared_head
from sklearn_unsuprisk._geometry.trees import tree_votes
from sklearn_unsuprisk._logits import floored_logits, softmax
from sklearn_unsuprisk._table.reservoir import stack_rows
from sklearn_unsuprisk.assess._columns import Columns
from sklearn_unsuprisk.assess._quantify import stack

_N_FOLDS, _N_TREES, _RIDGE = 4, 12, 0.05


class StandIn(NamedTuple):
    """Logits for old and new rows, each from a fit that didn't train on it."""

    old: np.ndarray
    new: np.ndarray


def stand_in(
    columns: Columns, codes: np.ndarray, n_classes: int, rng: np.random.Generator
) -> StandIn:
    """Pool extra trees and a linear discriminant, both trained without each fold of the old rows.

    Each fold's fit is also asked about a part of the new rows.
    """
    samples = columns.samples
    old = np.c_[samples.old, samples.old_components[:, :10]]
    new = np.c_[samples.new, samples.new_components[:, :10]]
    folds = assign_folds(duplicate_groups(old), codes, _N_FOLDS)
    folds = folds if folds.any() else np.arange(len(old)) % 2
    folds = np.r_[folds, np.arange(len(new)) % (folds.max() + 1)]
    rows, components = np.r_[old, new], _linear_components(columns)
    logits = np.empty((2, len(folds), n_classes))
    for fold in np.unique(folds):
        fitted, asked = np.flatnonzero(folds[: len(old)] != fold), folds == fold
        votes = tree_votes(old[fitted], codes[fitted], None, rows[asked], n_classes, _N_TREES, rng)
        members = 1.0 * (codes[fitted, None] == np.arange(n_classes))
        linear = shared_head(components[fitted], members, _RIDGE)(components[asked])
        logits[:, asked] = np.log(votes + 0.5), floored_logits(softmax(linear), 0.01)
    weights, _ = stack(logits[:, : len(old)], codes, np.full(2, 0.5), 1.0, offset_spread=1e-3)
    return StandIn(*np.split(np.tensordot(weights, logits, 1), [len(old)]))


def _linear_components(columns: Columns) -> np.ndarray:
    """Evening the columns out would hide a class that stands far out in one of them."""
    space = replace(columns.space, knots=None)
    return space.coordinates(space.columns(stack_rows(columns.old, columns.new)))
