"""A single cell that can hardly be right: a wrong unit, a misspelt level, a new gap."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklearn_unsuprisk._table.encoding import GAP_KEY, level_codes
from sklearn_unsuprisk.detect._grid import N_BINS
from sklearn_unsuprisk.detect._sample import Sample
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View

# A level or a gap is suspect in less than this share of the rows, within these counts.
_RARE_SHARE, _UNSEEN, RARE_COUNT = 0.005, 1.5, 4.5
# A number is suspect beyond its 1% tail by this many times that tail's length.
_TAIL_LENGTHS = 4.5
_PENALTY = 12.0


@dataclass
class CellScorer(Scorer):
    """A penalty for a row's worst cell, which a sum over the columns would bury."""

    name = "cell"
    is_penalty = True
    # How much too rare each level and gap is, in logarithms; 0 at the other slots.
    suspicions: np.ndarray
    # The middle of each number's plausible range, and half its length.
    middle: np.ndarray
    reach: np.ndarray
    # Categories whose slot for all other levels hides new ones: each with its keys, and the
    # suspicions of those and of any other.
    crowded: list[list[Any]]

    @classmethod
    def prior(cls, sample: Sample) -> float:
        return float(sample.is_category is not None)

    @classmethod
    def fit(cls, view: View, sample: Sample, is_trusted: np.ndarray) -> Self:
        rows = is_trusted if sample.trust == 1 else ~sample.is_confirmed
        # The core lacks the rare values that are in order, so all rows count, as far as needed.
        counts = (1 - sample.trust) * view.places.counts(rows)
        counts += sample.trust * view.places.counts(sample.is_known)
        rare = np.clip(_RARE_SHARE * counts[: view.grid.sizes[0]].sum(), _UNSEEN, RARE_COUNT)
        for levels in np.split(counts, view.grid.starts[1:])[len(view.numbers) :]:
            # In a column with many rare levels, none is suspect.
            levels[:] = (levels <= levels[:, None]) @ levels
        suspicions = np.log(rare / (counts + 0.5)).clip(min=0)
        suspicions[view.grid.widths > 0] = 0
        low, lower, upper, high = np.quantile(view.numbers[:, rows], [0.01, 0.1, 0.9, 0.99], axis=1)
        low -= _TAIL_LENGTHS * np.maximum(lower - low, 1)
        high += _TAIL_LENGTHS * np.maximum(high - upper, 1)
        # In a vector, a rarely used coordinate is no mistake.
        is_rarely_used = sample.is_vector & (view.grid.sizes[: len(low)] < N_BINS)
        reach = np.where(is_rarely_used, np.inf, (high - low) / 2)
        others = (view.grid.starts + view.grid.sizes - 1)[len(low) :]
        weights = (1 - sample.trust) * rows + sample.trust * sample.is_known
        crowded = [
            [int(column), *_level_suspicions(view.cells[rows, column], weights[rows], rare)]
            for column in view.grid.encoder.categories[suspicions[others] == 0]
        ]
        return cls(suspicions, (low + high)[:, None] / 2, reach[:, None], crowded)

    def __call__(self, view: View) -> np.ndarray:
        furthest = (np.abs(view.numbers - self.middle) / self.reach).max(0, initial=1)
        worst = np.maximum(view.places.look_up(self.suspicions).max(0), np.log(furthest))
        for column, keys, suspicions in self.crowded:
            np.maximum(worst, suspicions[level_codes(view.cells[:, column], keys)], out=worst)
        return _PENALTY * worst


def _level_suspicions(
    cells: np.ndarray, weights: np.ndarray, rare: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a category's keys, and the suspicion of each and of a new level."""
    keys = np.union1d(GAP_KEY, cells[~np.isnan(cells)])
    counts = np.bincount(level_codes(cells, keys), weights, len(keys) + 1)
    # New levels turn up about as often as levels that were seen only once.
    is_level = np.append(keys != GAP_KEY, True)
    is_single = is_level & (counts <= 1)
    counts[is_single] = counts[is_single].sum()
    # The grid has judged the levels that recur.
    counts[is_level & ~is_single] = rare
    return keys, np.log(rare / (counts + 0.5)).clip(min=0)
