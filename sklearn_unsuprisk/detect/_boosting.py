"""Boosted oblivious trees: every node of a level asks the same question.

A row's leaf is then the binary number of its answers, so the trees score by a few array
operations and are saved as three arrays.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sklearn_unsuprisk._saved.parts import Part

# A fit is made for each fold, and every row is scored, so the trees are few and shallow.
_N_TREES, _DEPTH, _ROWS_PER_TREE = 30, 4, 2048
# A tree picks among two random cuts a column, within these limits.
_N_QUESTIONS = (64, 256)
# The shrinkage of a Newton step, and a leaf's ridge as a share of all rows' weight.
_RATE, _PENALTY = 0.12, 0.01


@dataclass
class BoostedTrees(Part):
    """Tree ``t`` asks whether ``by_column[columns[t, level]] > cuts[t, level]``."""

    columns: np.ndarray
    cuts: np.ndarray
    leaves: np.ndarray

    @classmethod
    def fit(
        cls, by_column: np.ndarray, is_positive: np.ndarray, rng: np.random.Generator
    ) -> BoostedTrees:
        """Fit the log odds of `is_positive`, with both classes weighted equally."""
        shape = (_N_TREES, _DEPTH)
        self = cls(np.zeros(shape, dtype=int), np.zeros(shape), np.zeros((_N_TREES, 2**_DEPTH)))
        classes = [np.flatnonzero(is_positive), np.flatnonzero(~is_positive)]
        if not all(map(len, classes)):
            return self
        log_odds = np.zeros(len(is_positive))
        sizes = [min(len(own), _ROWS_PER_TREE // 2) for own in classes]
        weights = np.repeat([0.5 / size for size in sizes], sizes)
        for tree in range(_N_TREES):
            if tree == 0 or sum(sizes) < len(log_odds):
                draws = zip(classes, sizes, strict=True)
                drawn = np.concatenate([rng.choice(*draw, replace=False) for draw in draws])
                values = by_column.take(drawn, axis=1)
            chance = expit(log_odds[drawn])
            slopes = weights * np.array([is_positive[drawn] - chance, chance * (1 - chance)])
            self._grow(tree, values, slopes, rng)
            log_odds += self._outputs(by_column, slice(tree, tree + 1))[0]
        return self

    def _grow(
        self, tree: int, by_column: np.ndarray, slopes: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Pick the best of some random questions at each level, given the loss's two slopes."""
        n_columns, n_rows = by_column.shape
        columns = np.resize(rng.permutation(n_columns), np.clip(2 * n_columns, *_N_QUESTIONS))
        # Just above a value, so that rounding it to float32 changes no answer.
        cuts = by_column[columns, rng.integers(n_rows, size=len(columns))] + 1e-5
        answers = by_column[columns] > cuts[:, None]
        is_yes, leaf = answers.astype(np.float32), np.zeros(n_rows, dtype=int)
        for level in range(self.columns.shape[1]):
            by_leaf = np.zeros((2, 2**level, n_rows), dtype=np.float32)
            by_leaf[:, leaf, np.arange(n_rows)] = slopes
            yes = (by_leaf.reshape(-1, n_rows) @ is_yes.T).reshape(2, -1, len(columns))
            no = by_leaf.sum(2, keepdims=True) - yes
            best = (
                (yes[0] ** 2 / (yes[1] + _PENALTY) + no[0] ** 2 / (no[1] + _PENALTY))
                .sum(0)
                .argmax()
            )
            self.columns[tree, level], self.cuts[tree, level] = columns[best], cuts[best]
            leaf = 2 * leaf + answers[best]
        gradient, curvature = (np.bincount(leaf, slope, self.leaves.shape[1]) for slope in slopes)
        self.leaves[tree] = _RATE * gradient / (curvature + _PENALTY)

    def __call__(self, by_column: np.ndarray) -> np.ndarray:
        """Return the log odds of each row."""
        return self._outputs(by_column, slice(None)).sum(0)

    def _outputs(self, by_column: np.ndarray, trees: slice) -> np.ndarray:
        leaves = self.leaves[trees]
        leaf = np.zeros((len(leaves), by_column.shape[1]), dtype=np.uint8)
        for columns, cuts in zip(self.columns[trees].T, self.cuts[trees].T, strict=True):
            leaf += leaf + (by_column[columns] > cuts[:, None])
        return leaves.take(leaf + leaves.shape[1] * np.arange(len(leaves))[:, None])
