"""What the other candidates believe of each row's neighbours."""

import numpy as np

from sklearn_unsuprisk.classify._candidates.base import LAST, Candidate
from sklearn_unsuprisk.classify._problem import Problem


def propose(problem: Problem) -> np.ndarray:
    """Return the belief, averaged over short walks from each row."""
    nearby = problem.graph.diffuse(problem.belief, reach=0.7, n_steps=5)
    return problem.probabilities(2 * np.log(nearby + 1e-4))


CANDIDATE = Candidate("neighbors", propose, lambda problem: 1.0, (LAST,))
