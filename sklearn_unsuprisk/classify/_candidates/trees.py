"""Extra trees on the reference rows and the new labels, as they are and aligned."""

import numpy as np

from sklearn_unsuprisk.classify._candidates.base import Candidate
from sklearn_unsuprisk.classify._problem import Problem
from sklearn_unsuprisk.classify._trees import tree_votes

_N_TREES = 15


def propose(problem: Problem) -> np.ndarray:
    """Return the trees' mean votes."""
    reference, labeled = problem.sample.reference, problem.labeled
    assert reference is not None
    codes = np.r_[reference.codes, problem.codes[labeled]]
    # The new labels, however few, weigh half as much as all the old ones.
    worth = max(len(reference.codes) / max(2 * len(labeled), 1), 1)
    weights = np.r_[np.ones(len(reference.codes)), np.full(len(labeled), worth)]
    votes, n_classes = 1.0, problem.start.shape[1]
    for columns in (problem.sample.columns, problem.aligned[1]):
        rows = np.r_[reference.columns, columns[labeled]]
        votes += tree_votes(rows, codes, weights, columns, n_classes, _N_TREES, problem.trainer.rng)
    return problem.probabilities(2 * np.log(votes))


CANDIDATE = Candidate("trees", propose, lambda problem: 2.0 * bool(problem.sample.reference))
