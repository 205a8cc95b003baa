"""A model looks too good on its own training rows, so trees that never saw them stand in."""

from typing import NamedTuple

import numpy as np

from sklearn_unsuprisk._evidence.cross_fit import assign_folds, duplicate_groups
from sklearn_unsuprisk._geometry.trees import tree_votes
from sklearn_unsuprisk.assess._two_sample import TwoSamples

_N_FOLDS, _N_TREES = 4, 12


class StandIn(NamedTuple):
    """Logits for old and new rows, each from trees that didn't train on it."""

    old: np.ndarray
    new: np.ndarray


def stand_in(
    samples: TwoSamples, codes: np.ndarray, n_classes: int, rng: np.random.Generator
) -> StandIn:
    """Train extra trees without each fold of the old rows, and ask them about a part of the new."""
    old = np.c_[samples.old, samples.old_components[:, :10]]
    new = np.c_[samples.new, samples.new_components[:, :10]]
    folds = assign_folds(duplicate_groups(old), codes, _N_FOLDS)
    folds = folds if folds.any() else np.arange(len(old)) % 2
    folds = np.r_[folds, np.arange(len(new)) % (folds.max() + 1)]
    rows, votes = np.r_[old, new], np.empty((len(folds), n_classes))
    for fold in np.unique(folds):
        fitted, asked = folds[: len(old)] != fold, folds == fold
        votes[asked] = tree_votes(
            old[fitted], codes[fitted], None, rows[asked], n_classes, _N_TREES, rng
        )
    return StandIn(*np.split(np.log(votes + 0.5), [len(old)]))
