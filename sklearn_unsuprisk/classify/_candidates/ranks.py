"""The labels alone, compared column by column on ranks, much as trees would compare them."""

import numpy as np
import torch

from sklearn_unsuprisk.classify._candidates.base import Candidate
from sklearn_unsuprisk.classify._problem import Problem

_OFFSET_VARIANCE, _NOISE_VARIANCE, _LOGITS_PER_UNIT = 0.3, 0.1, 6.0


def propose(problem: Problem) -> np.ndarray:
    """Return a Gaussian process on the city-block distances between rows' ranks."""
    sample, known, labeled = problem.sample, problem.sample.rank_distances, problem.labeled.tolist()
    if new := [row for row in labeled if row not in known]:
        ranks = torch.tensor(sample.ranks, dtype=torch.float32)
        known.update(zip(new, torch.cdist(ranks[new], ranks, p=1).numpy(), strict=True))
    distances = np.array([known[row] for row in labeled], dtype=np.float64).T
    kernel = np.exp(-distances / (distances.mean() + 1e-12)) + _OFFSET_VARIANCE
    gram = kernel[problem.labeled] + _NOISE_VARIANCE * np.eye(len(problem.labeled))
    return problem.probabilities(_LOGITS_PER_UNIT * kernel @ np.linalg.solve(gram, problem.targets))


CANDIDATE = Candidate("ranks", propose, lambda problem: float(problem.has_labels))
