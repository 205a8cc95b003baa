"""Gaussians, fitted to the classes that the other candidates believe in."""

import numpy as np

from sklearn_unsuprisk.classify._candidates.base import LAST, Candidate
from sklearn_unsuprisk.classify._gaussians import shared_logits
from sklearn_unsuprisk.classify._problem import Problem

_RIDGE = 0.3
_N_STEPS = 3
_CLEANER = 0.75


def propose(problem: Problem) -> np.ndarray:
    """Return the posterior after a few steps of expectation-maximisation."""
    members = problem.belief
    for _ in range(_N_STEPS):
        logits = shared_logits(problem.sample.features, members, _RIDGE)
        proposed = problem.probabilities(logits, problem.believed_shares)
        members = proposed.copy()
        members[problem.labeled] = problem.targets
    return proposed


def finds_model_astray(problem: Problem) -> bool:
    """Whether the Gaussians part clearly fewer neighbours than the model's classes do.

    They are cruder than most models, so they harm one whose boundaries are still right.
    """
    own, models = (
        problem.graph.parted(p.argmax(1)).mean() for p in (propose(problem), problem.start)
    )
    return bool(own < _CLEANER * models)


CANDIDATE = Candidate("mixture", propose, lambda problem: 1.0, (LAST,))
