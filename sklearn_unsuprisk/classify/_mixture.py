"""Statistics of one-dimensional scores that come from two groups."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import norm


class TwoGaussians(NamedTuple):
    """A mixture whose first component, of weight `p0`, scores lower."""

    p0: float
    means: np.ndarray
    stds: np.ndarray

    def log_densities(self, scores: np.ndarray) -> np.ndarray:
        """Return each component's weighted log density, of shape (2, n)."""
        z = (scores - self.means[:, None]) / self.stds[:, None]
        heights = np.array([self.p0, 1 - self.p0]) / (self.stds * np.sqrt(2 * np.pi))
        return np.log(heights)[:, None] - z**2 / 2

    @property
    def slope(self) -> float:
        """Log odds per unit of score, if the two had their pooled variance."""
        return float(np.diff(self.means)[0] / np.dot([self.p0, 1 - self.p0], self.stds**2))


def fit_two_gaussians(
    scores: np.ndarray,
    p0: float,
    n_iter: int = 0,
    shared_std: bool = False,
    learn_p0: bool = False,
) -> TwoGaussians:
    """Split at the `p0` quantile, as the risk does, then refine by `n_iter` EM steps."""
    n_low = int(np.clip(round(p0 * len(scores)), 1, len(scores) - 1))
    high = np.ones(len(scores))
    high[np.argpartition(scores, n_low)[:n_low]] = 0
    floor = 1e-3 * scores.var() + 1e-24
    for _ in range(n_iter + 1):
        weights = np.stack([1 - high, high]) + 1e-12
        totals = weights.sum(axis=1)
        means = weights @ scores / totals
        variances = (weights * (scores - means[:, None]) ** 2).sum(axis=1) / totals
        if shared_std:
            variances[:] = variances @ totals / totals.sum()
        if learn_p0:
            p0 = totals[0] / totals.sum()
        mixture = TwoGaussians(p0, means, np.sqrt(variances + floor))
        high = expit(np.diff(mixture.log_densities(scores), axis=0)[0])
    return mixture


def mixture_gain(scores: np.ndarray, p0: float, sample_weight: np.ndarray | None = None) -> float:
    """Mean log-likelihood of two Gaussians of weight `p0`, above that of one Gaussian.

    Unlike the risk, it doesn't depend on the scores' scale or favour a small `p0`.
    """
    if len(scores) < 2 or np.ptp(scores) == 0:
        return 0.0
    mixture = fit_two_gaussians(scores, p0, n_iter=20, shared_std=True)
    gains = np.logaddexp(*mixture.log_densities(scores))
    gains -= norm.logpdf(scores, scores.mean(), scores.std())
    return float(np.average(gains, weights=sample_weight))


def matching_offset(log_odds: np.ndarray, p0: float) -> float:
    """Return the offset that makes the mean probability of class 0 equal `p0`.

    It beats the `p0` quantile as a threshold, because the best classifier predicts a
    rare class less often than it occurs.
    """
    center = -logit(p0)
    low, high = center - log_odds.max() - 1, center - log_odds.min() + 1
    return float(
        brentq(lambda offset: expit(-log_odds - offset).mean() - p0, low, high, maxiter=500)
    )


def splitting_offset(scores: np.ndarray, share: float) -> float:
    """Return the offset that puts `share` of the scores below zero."""
    n_low = int(np.clip(round(share * len(scores)), 1, len(scores) - 1))
    return -float(np.partition(scores, [n_low - 1, n_low])[n_low - 1 : n_low + 1].mean())
