"""Whether two samples differ, by a classifier two-sample test (Lopez-Paz and Oquab, 2017)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import kolmogorov
from scipy.stats import norm, rankdata

from sklearn_unsuprisk._evidence.two_sample import ks_distances, stacked_contrast, z_scores
from sklearn_unsuprisk._geometry.trees import tree_votes
from sklearn_unsuprisk._logits import softmax

# The trees get the columns and the residuals that moved most, and the leading components.
_N_COLUMNS, _N_RESIDUALS, N_COMPONENTS = 30, 5, 10
# Relations are looked for among this many columns, which bounds the time.
_MAX_RELATED = 500
# Their leaves are large, so a few trees are steady enough.
_N_TREES = 12
# The chance that `scores_differ` is wrong about equal scores.
_LEVEL = 0.03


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
        """Return each column's Kolmogorov-Smirnov distance."""
        contrast = stacked_contrast(np.ones(len(self.old)), len(self.new))
        return ks_distances(np.r_[self.old, self.new], contrast)

    def compare(self, rng: np.random.Generator, weights: np.ndarray | None = None) -> Difference:
        """Learn on each half of the rows to tell the samples apart, and test that on the other.

        `weights` has a row of weights for the old rows, and then more that vary as they might.
        """
        weights = np.ones((1, len(self.old))) if weights is None else weights
        if min(int(np.count_nonzero(weights[0])), len(self.new)) < 8:
            return Difference(1.0, 0.5)
        statistics, aurocs = [], []
        for fitted, tested in ((0, 1), (1, 0)):
            old, new = self._scores(slice(fitted, None, 2), weights[0], rng)
            z_score, auroc = _score_test(old[tested::2], new[tested::2], weights[:, tested::2])
            statistics.append(z_score)
            aurocs.append(auroc)
        # The two tests depend on each other, so Bonferroni joins them.
        return Difference(min(2 * float(norm.sf(max(statistics))), 1.0), float(np.mean(aurocs)))

    def _scores(
        self, half: slice, weights: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        sizes = [len(self.old[half]), len(self.new[half])]
        contrast = stacked_contrast(weights[half], sizes[1])

        def most_moved(old: np.ndarray, new: np.ndarray, n: int) -> np.ndarray:
            # Many idle columns must not hide the few that moved.
            distances = ks_distances(np.r_[old[half], new[half]], contrast)
            return np.r_[old, new][:, np.argsort(-distances)[:n]]

        features = np.c_[
            most_moved(self.old, self.new, _N_COLUMNS),
            most_moved(*self._residuals(half), _N_RESIDUALS),
            np.r_[self.old_components, self.new_components][:, :N_COMPONENTS],
        ]
        old, new = np.split(features, [len(self.old)])
        rows, is_new = np.r_[old[half], new[half]], np.repeat([0, 1], sizes)
        leaf = int(np.sqrt(min(sizes)))
        votes = tree_votes(rows, is_new, np.abs(contrast), features, 2, _N_TREES, rng, leaf, 0.5)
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
    contrast = stacked_contrast(weights, len(others))
    ordered = np.sort(logits, axis=1)
    leads = ordered[:, -1:] - ordered[:, -2:-1]
    figures = np.c_[rankdata(leads), softmax(logits)[:, 1:]]
    # Each side's own variance, unless the other's is larger: rare classes skew both.
    first, second = figures[: len(some)], figures[len(some) :]
    variance = np.maximum(weights @ np.square(first - weights @ first), second.var(0))
    by_means = 2 * norm.sf(np.abs(z_scores(figures, contrast, variance)))
    by_leads = kolmogorov(ks_distances(leads, contrast) / np.sqrt(contrast @ contrast))
    p_values = np.r_[by_means, by_leads]
    return bool(len(p_values) * p_values.min() < _LEVEL)  # Bonferroni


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
