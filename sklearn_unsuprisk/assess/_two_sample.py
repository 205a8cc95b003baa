"""Whether two samples differ, and in which columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import kolmogorov
from scipy.stats import norm, rankdata

from sklearn_unsuprisk._geometry.trees import tree_votes
from sklearn_unsuprisk._logits import softmax

_N_COLUMNS, _N_RESIDUALS = 30, 5
# Relations are looked for among this many columns, which bounds the time.
_MAX_RELATED = 500
_N_TREES = 12


class Difference(NamedTuple):
    """How surely, and how well, held-out rows of two samples were told apart."""

    p_value: float
    auroc: float


@dataclass
class TwoSamples:
    """The encoded columns of shuffled old and new rows, and their main components."""

    old: np.ndarray
    new: np.ndarray
    old_components: np.ndarray
    new_components: np.ndarray

    def movements(self) -> np.ndarray:
        """Return each column's largest gap between the two distribution functions."""
        return _largest_gaps(self.old, self.new, np.ones(len(self.old)))

    def compare(self, rng: np.random.Generator, weights: np.ndarray | None = None) -> Difference:
        """Learn on each half of the rows to tell the samples apart, and test that on the other.

        `weights` has a row of weights for the old rows, and then more that vary as they might.
        """
        weights = np.ones((1, len(self.old))) if weights is None else weights
        if min(int(np.count_nonzero(weights[0])), len(self.new)) < 8:
            return Difference(1.0, 0.5)
        z_scores, aurocs = [], []
        for fitted, tested in ((0, 1), (1, 0)):
            old, new = self._scores(slice(fitted, None, 2), weights[0], rng)
            z_score, auroc = _score_test(old[tested::2], new[tested::2], weights[:, tested::2])
            z_scores.append(z_score)
            aurocs.append(auroc)
        # The two tests depend on each other, so Bonferroni joins them.
        return Difference(min(2 * float(norm.sf(max(z_scores))), 1.0), float(np.mean(aurocs)))

    def _scores(
        self, half: slice, weights: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        # Many idle columns must not hide the few that moved.
        gaps = _largest_gaps(self.old[half], self.new[half], weights[half])
        chosen = np.argsort(-gaps)[:_N_COLUMNS]
        old_residuals, new_residuals = self._residuals(half)
        gaps = _largest_gaps(old_residuals[half], new_residuals[half], weights[half])
        loosest = np.argsort(-gaps)[:_N_RESIDUALS]
        old = np.c_[self.old[:, chosen], old_residuals[:, loosest], self.old_components[:, :10]]
        new = np.c_[self.new[:, chosen], new_residuals[:, loosest], self.new_components[:, :10]]
        sizes = [len(old[half]), len(new[half])]
        balanced = np.r_[
            weights[half] / (weights[half].sum() or 1), np.full(sizes[1], 1 / sizes[1])
        ]
        rows, is_new = np.r_[old[half], new[half]], np.repeat([0, 1], sizes)
        leaf = int(np.sqrt(min(sizes)))
        votes = tree_votes(rows, is_new, balanced, np.r_[old, new], 2, _N_TREES, rng, leaf, 0.5)
        return votes[: len(old), 1], votes[len(old) :, 1]

    def _residuals(self, half: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each column lies from what the others predict, which a bad join raises."""
        old, new = self.old[:, :_MAX_RELATED], self.new[:, :_MAX_RELATED]
        fitted = np.r_[old[half], new[half]]
        center, ridge = old[half].mean(0), 0.05 * fitted.var(0).mean() + 1e-12
        covariance = np.atleast_2d(np.cov(fitted, rowvar=False))
        precision = np.linalg.inv(covariance + ridge * np.eye(len(center)))
        return np.abs((old - center) @ precision), np.abs((new - center) @ precision)


def scores_differ(some: np.ndarray, others: np.ndarray, weights: np.ndarray) -> bool:
    """Whether a model scores some weighted rows unlike others, given its logits for both.

    It compares the mean probabilities, and the ranks and distribution of how sure it is.
    """
    logits, weights = np.r_[some, others], weights / weights.sum()
    contrast = np.r_[weights, np.full(len(others), -1 / len(others))]
    ordered = np.sort(logits, axis=1)
    leads = ordered[:, -1:] - ordered[:, -2:-1]
    figures = np.c_[rankdata(leads), softmax(logits)[:, 1:]]
    # Each side's own variance, unless the other's is larger: rare classes skew both.
    first, second = figures[: len(some)], figures[len(some) :]
    variance = np.maximum(weights @ np.square(first - weights @ first), second.var(0))
    z_scores = contrast @ figures / np.sqrt((contrast @ contrast) * variance + 1e-12)
    gap = _largest_gaps(leads[: len(some)], leads[len(some) :], weights)[0]
    chances = [*2 * norm.sf(np.abs(z_scores)), kolmogorov(gap / np.sqrt(contrast @ contrast))]
    return bool(len(chances) * min(chances) < 0.03)


def _score_test(old: np.ndarray, new: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return by how many standard errors the new rows outscore the old, and their AUROC.

    Means notice a few rows of a new kind, which ranks would miss.
    """
    weights = weights / weights.sum(1, keepdims=True).clip(min=1e-300)
    scores, old_means = np.r_[old, new], weights @ old
    variance = scores.var() * (1 / len(new) + weights[0] @ weights[0]) + old_means.var()
    ranks = rankdata(scores) / len(scores)
    auroc = 0.5 + ranks[len(old) :].mean() - weights[0] @ ranks[: len(old)]
    return (new.mean() - old_means[0]) / np.sqrt(variance + 1e-12), auroc


def _largest_gaps(old: np.ndarray, new: np.ndarray, weights: np.ndarray) -> np.ndarray:
    values = np.r_[old, new].T
    steps = np.r_[weights / (weights.sum() or 1), np.full(len(new), -1 / len(new))]
    order = values.argsort(axis=1)
    rises = np.diff(np.take_along_axis(values, order, axis=1), axis=1) > 0
    return np.abs(steps[order].cumsum(1)[:, :-1] * rises).max(1)
