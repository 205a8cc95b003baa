"""Gaussians, fitted to the classes that the other candidates believe in."""

import numpy as np

from sklearn_unsuprisk.classify._candidates.base import LAST, Candidate, sharpening_prior
from sklearn_unsuprisk.classify._gaussians import shared_logits
from sklearn_unsuprisk.classify._problem import Problem

_RIDGE = 0.3
_N_STEPS = 3


def propose(problem: Problem) -> np.ndarray:
    """Return the posterior after a few steps of expectation-maximisation."""
    members = problem.belief
    for _ in range(_N_STEPS):
        logits = shared_logits(problem.sample.features, members, _RIDGE)
        proposed = problem.probabilities(logits, problem.believed_shares)
        members = proposed.copy()
        members[problem.labeled] = problem.targets
    return proposed


CANDIDATE = Candidate("mixture", propose, sharpening_prior, (LAST,))
