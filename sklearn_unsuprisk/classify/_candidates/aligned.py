"""The model on columns that are moved and stretched back to what it was built for."""

import numpy as np

from sklearn_unsuprisk.classify._candidates.base import Candidate
from sklearn_unsuprisk.classify._problem import Problem


def propose(problem: Problem) -> np.ndarray:
    """Return the model's probabilities for the aligned rows."""
    return problem.calibrate(problem.aligned[0])


CANDIDATE = Candidate("aligned", propose, lambda problem: float(bool(problem.sample.reference)))
