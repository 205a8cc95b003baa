"""The model, corrected near each labeled row by how wrong it was there."""

import numpy as np

from sklearn_unsuprisk.classify._candidates.base import AGAIN, FIRST, Candidate
from sklearn_unsuprisk.classify._graph import squared_distances
from sklearn_unsuprisk.classify._problem import Problem


def propose(problem: Problem) -> np.ndarray:
    """Return the model's probabilities plus a Gaussian process on its residuals."""
    distances = np.sqrt(squared_distances(problem.features, problem.features[problem.labeled]))
    return problem.regress(distances, problem.start if problem.is_frozen else None)


CANDIDATE = Candidate(
    "residual", propose, lambda problem: float(problem.has_labels), (FIRST, AGAIN)
)
