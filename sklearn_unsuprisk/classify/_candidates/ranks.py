"""The labels alone, compared column by column on ranks, much as trees would compare them."""

import numpy as np
import torch

from sklearn_unsuprisk.classify._candidates.base import Candidate
from sklearn_unsuprisk.classify._problem import Problem


def propose(problem: Problem) -> np.ndarray:
    """Return a Gaussian process on the city-block distances between rows' ranks."""
    sample, known = problem.sample, problem.sample.rank_distances
    if new := [row for row in problem.labeled if row not in known]:
        ranks = torch.tensor(sample.ranks, dtype=torch.float32)
        known.update(zip(new, torch.cdist(ranks[new], ranks, p=1).numpy(), strict=True))
    return problem.regress(np.array([known[row] for row in problem.labeled], dtype=float).T)


CANDIDATE = Candidate("ranks", propose, lambda problem: float(problem.has_labels))
