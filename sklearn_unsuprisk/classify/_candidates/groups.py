"""The groups that were found without labels, each named by the labels that fall in it."""

import numpy as np

from sklearn_unsuprisk.classify._candidates.base import Candidate
from sklearn_unsuprisk.classify._problem import Problem


def propose(problem: Problem) -> np.ndarray:
    """Return each row's groups' mix of labels."""
    members = problem.sample.groups
    assert members is not None
    counts = members[problem.labeled].T @ problem.targets + 0.2 / members.shape[1]
    return problem.probabilities(np.log(members @ (counts / counts.sum(1, keepdims=True))))


CANDIDATE = Candidate("groups", propose, lambda problem: float(problem.sample.groups is not None))
