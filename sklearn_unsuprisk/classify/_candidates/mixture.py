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
    """Whether the Gaussians are likely to be nearer the truth than the model is.

    They are cruder than most models, so they harm one whose boundaries are still right. They
    must part clearly fewer neighbours, and the shares must show the model to be wrong on at
    least half as many rows as they would change.
    """
    own, models = propose(problem).argmax(1), problem.start.argmax(1)
    n_classes, parted = problem.base.shape[1], problem.graph.parted
    predicted = np.bincount(problem.base.argmax(1), minlength=n_classes) / len(own)
    surely_wrong = np.abs(predicted - problem.believed_shares).sum() / 2
    is_cleaner = parted(own).mean() < _CLEANER * parted(models).mean()
    return bool(is_cleaner and surely_wrong > np.mean(own != models) / 2)


CANDIDATE = Candidate("mixture", propose, lambda problem: 1.0, (LAST,))
