"""Two common levels that never go together, such as a city and the wrong country."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._sample import Sample
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._scorers.cell import RARE_COUNT
from sklearn_unsuprisk.detect._space import View

# A pair is suspect if chance would make it this many times as frequent.
_SHORTFALL = 16
_PENALTY = 6.0
# These bound the cost. A number with so few slots is a code.
_MAX_CODE_SLOTS, _MAX_SLOTS, _MAX_ROWS, _MAX_PAIRS = 13, 512, 4000, 32


@dataclass
class PairScorer(Scorer):
    """A penalty for a row's least likely pair of levels."""

    name = "pairs"
    is_penalty = True
    # Pairs of columns, and for each a table of how much too rare its pairs of slots are.
    columns: list[list[int]]
    suspicions: list[np.ndarray]

    @classmethod
    def prior(cls, sample: Sample) -> float:
        return float(not sample.is_vector)

    @classmethod
    def fit(cls, view: View, sample: Sample, is_trusted: np.ndarray) -> Self:
        sizes = view.grid.sizes
        is_level = (sizes <= _MAX_CODE_SLOTS) | (np.arange(len(sizes)) >= view.grid.n_numbers)
        columns = np.flatnonzero(is_level & (np.cumsum(sizes * is_level) <= _MAX_SLOTS))
        if len(columns) < 2:
            return cls([], [])
        rows = np.flatnonzero(is_trusted if sample.trust == 1 else ~sample.is_confirmed)[:_MAX_ROWS]
        starts = sizes[columns].cumsum() - sizes[columns]
        members = np.zeros((len(rows), sizes[columns].sum()), dtype=np.float32)
        for column, start in zip(columns.tolist(), starts, strict=True):
            members[np.arange(len(rows)), start + _codes(view, column)[rows]] = 1
        counts, totals = members.T @ members, members.sum(0)
        shortfall = np.outer(totals, totals) / len(rows) / (counts + 0.5) / _SHORTFALL
        suspicions = np.log(shortfall.clip(min=1)) * (counts < RARE_COUNT)
        by_pair = np.triu(np.add.reduceat(np.add.reduceat(suspicions, starts), starts, axis=1), 1)
        order = np.argsort(-by_pair, axis=None)[: min(np.count_nonzero(by_pair), _MAX_PAIRS)]
        own = np.split(np.arange(len(totals)), starts[1:])
        pairs = [divmod(int(at), len(columns)) for at in order]
        return cls(
            [columns[[a, b]].tolist() for a, b in pairs],
            [suspicions[np.ix_(own[a], own[b])] for a, b in pairs],
        )

    def __call__(self, view: View) -> np.ndarray:
        codes = {column: _codes(view, column) for column in set().union(*self.columns)}
        worst = np.zeros(len(view.cells))
        for (first, second), table in zip(self.columns, self.suspicions, strict=True):
            np.maximum(worst, table[codes[first], codes[second]], out=worst)
        return _PENALTY * worst


def _codes(view: View, column: int) -> np.ndarray:
    """Return the nearest of a column's slots."""
    places = view.places
    return places.slots[column] - view.grid.starts[column] + (places.weights[column] > 0.5)
