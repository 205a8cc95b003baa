"""Whether scores fall into one mode for each class."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from sklearn_unsuprisk._geometry.gaussians import class_moments, ridged
from sklearn_unsuprisk._logits import clip_logits, matched, softmax, spread_of


class Modes(NamedTuple):
    """Each row's membership of each mode, and its log-likelihood above that under one mode."""

    members: np.ndarray
    gains: np.ndarray


def fit_modes(logits: np.ndarray, shares: np.ndarray | None) -> Modes:
    """Fit Gaussians with a shared covariance, and with these shares if there are any."""
    n_rows, n_classes = logits.shape
    scores = clip_logits(logits) / spread_of(logits)
    start = np.full(n_classes, 1 / n_classes) if shares is None else shares
    members = softmax(matched(10 * scores, start, n_rows))
    scores = scores[:, 1:] - scores[:, 1:].mean(0)
    for _ in range(20):
        weights = members.mean(0) if shares is None else shares
        densities = _log_densities(scores, members) + np.log(weights + 1e-12)
        members = softmax(densities)
    single = _log_densities(scores, np.ones((n_rows, 1)))[:, 0]
    return Modes(members, logsumexp(densities, axis=1) - single)


def _log_densities(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    means, within = class_moments(scores, members)
    values, axes = np.linalg.eigh(ridged(within, 0) + 1e-3 * scores.var() * np.eye(len(within)))
    rows, means = (part @ (axes / np.sqrt(values)) for part in (scores, means))
    squares = np.square(rows).sum(1, keepdims=True) - 2 * rows @ means.T + np.square(means).sum(1)
    return -(squares + np.log(values).sum()) / 2
