"""The labels alone, spread along the neighbour graph by Poisson learning (Calder et al., 2020)."""

import numpy as np

from sklearn_unsuprisk.classify._candidates.base import AGAIN, FIRST, Candidate
from sklearn_unsuprisk.classify._problem import Problem

_N_STEPS = 40


def propose(problem: Problem) -> np.ndarray:
    """Return probabilities from the heat that each label pours into the graph."""
    graph, sources = problem.graph, np.zeros(problem.start.shape)
    sources[problem.labeled] = problem.targets - problem.targets.mean(0)
    sources /= graph.degrees[:, None]
    heat = sources
    for _ in range(_N_STEPS):
        heat = graph.walk @ heat + sources
    heat = graph.walk @ (heat - heat.mean(0))
    unit = np.median(np.abs(heat).max(1)) + 1e-12
    return problem.probabilities(4 * heat / unit, problem.believed_shares)


CANDIDATE = Candidate(
    "spreading", propose, lambda problem: float(problem.has_labels), (FIRST, AGAIN)
)
