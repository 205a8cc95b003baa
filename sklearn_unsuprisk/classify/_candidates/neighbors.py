"""What the other candidates believe of each row's neighbours."""

import numpy as np

from sklearn_unsuprisk.classify._candidates.base import LAST, Candidate
from sklearn_unsuprisk.classify._problem import Problem

# The chance that a walk goes on, and its greatest length.
_REACH, _N_STEPS = 0.7, 5


def propose(problem: Problem) -> np.ndarray:
    """Return the belief, averaged over short walks from each row."""
    walk = problem.graph.walk
    first = nearby = walk @ problem.belief
    for _ in range(_N_STEPS):
        nearby = _REACH * (walk @ nearby) + (1 - _REACH) * first
    return problem.probabilities(2 * np.log(nearby + 1e-4))


CANDIDATE = Candidate("neighbors", propose, lambda problem: 1.0, (LAST,))
