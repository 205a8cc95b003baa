"""Fit a Gaussian mixture to a classifier's scores, with one mode for each class."""

import numpy as np
from scipy.special import logsumexp

from sklearn_unsuprisk._geometry.gaussians import Gaussians
from sklearn_unsuprisk._logits import clip_logits, matched, matching_offsets, softmax, spread_of

# Expectation-maximisation starts from a nearly hard split: logits with this deviation.
_START_SPREAD = 10
# The part of the scores' variance that every mode keeps, so that tied scores can't collapse one.
_MIN_VARIANCE = 1e-3
# Of expectation-maximisation, which settles quickly from a hard split.
_N_STEPS = 10


def mixture_gains(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return each row's log-likelihood ratio of modes with these shares to a single Gaussian."""
    scores = clip_logits(logits) / spread_of(logits)
    members = softmax(matched(_START_SPREAD * scores, shares, len(scores)))
    scores = scores[:, 1:] - scores[:, 1:].mean(0)

    def log_densities(members: np.ndarray) -> np.ndarray:
        modes = Gaussians.tied(scores, members).floored(_MIN_VARIANCE * scores.var())
        return modes.log_densities(scores)

    for _ in range(2 * _N_STEPS):
        log_joint = log_densities(members) + np.log(shares + 1e-12)
        members = softmax(log_joint)
    return logsumexp(log_joint, axis=1) - log_densities(np.ones((len(scores), 1)))[:, 0]


def mixture_slope(logits: np.ndarray, shares: np.ndarray) -> float:
    """Return the factor that turns scores into logits, if each class's scores are Gaussian."""
    scores = clip_logits(logits)
    scores = scores - scores.mean(0)
    if not scores.any():
        return 1.0
    slope, n_free = _START_SPREAD / spread_of(scores), len(shares) - 1
    for _ in range(_N_STEPS):
        members = softmax(slope * scores + matching_offsets(slope * scores, shares))
        modes = Gaussians.tied(scores, members)
        # A class's lead in its own score, over the variance within the classes.
        variance = modes.mean_variance * len(shares) / n_free + _MIN_VARIANCE * scores.var()
        slope = np.trace(modes.means) / n_free / variance
    return float(np.clip(slope, 1e-6, 1e6))
