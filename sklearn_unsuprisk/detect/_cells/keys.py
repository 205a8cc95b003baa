"""Values that disagree with the other rows of the same key, as a city may with its zip code."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.encoding import GAP_KEY, level_codes
from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._cells.counts import identities, others
from sklearn_unsuprisk.detect._cells.key_search import find_keys
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View

# The votes of a value that no other row of its key has.
_NO_VOTES = 0.1
# The share of its evidence that counts for a value which its key's rows agree on.
_VOUCHING = 0.5


@dataclass
class Dependency(Part):
    """The votes for one column's values under each value of its key.

    Codes number the values that recur; one more stands for all others.
    """

    key: int
    key_values: np.ndarray
    values: np.ndarray
    # The pairs of codes that recur, and the surprise at each.
    pairs: np.ndarray
    surprises: np.ndarray
    # By the key's code: the surprise at any other pair, and the cell that most rows have.
    conflicts: np.ndarray
    winners: np.ndarray

    @classmethod
    def fit(cls, key: int, key_cells: np.ndarray, cells: np.ndarray, concentration: float) -> Self:
        """Count the pairs of values in two columns."""
        (key_values, key_codes), (values, codes) = _recurring(key_cells), _recurring(cells)
        n_keys, n_values = len(key_values) + 1, len(values) + 1
        rows = np.flatnonzero((key_codes < n_keys - 1) & (codes < n_values - 1))
        pairs = key_codes[rows] * n_values + codes[rows]
        pairs, first, counts = np.unique(pairs, return_index=True, return_counts=True)
        pairs, examples, votes = pairs[counts > 1], rows[first[counts > 1]], counts[counts > 1] - 1
        own_key, own_value = key_codes[examples], codes[examples]

        most = np.zeros(n_keys)
        np.maximum.at(most, own_key, votes)
        # A key only speaks against a value as far as its rows agree on one.
        consensus = most / (others(np.bincount(key_codes, minlength=n_keys)) + concentration)
        conflicts = consensus * np.log1p(most / _NO_VOTES)
        against = np.log((most[own_key] + _NO_VOTES) / (votes + _NO_VOTES))
        lifts = consensus[own_key] * len(codes) / np.bincount(codes)[own_value]
        in_favour = _VOUCHING * (votes == most[own_key]) * np.log(lifts.clip(min=1))
        surprises = consensus[own_key] * (against - in_favour)

        # The last one assigned wins: any value before a gap, then the one with most votes.
        winners, order = np.full(n_keys, np.nan), np.lexsort((votes, ~np.isnan(cells[examples])))
        winners[own_key[order]] = np.nan_to_num(cells[examples[order]], nan=GAP_KEY)
        return cls(key, key_values, values, pairs, surprises, conflicts, winners)

    def __call__(self, keys: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Return the surprises, given the `identities` of both columns."""
        key_codes = level_codes(keys, self.key_values)
        pairs = key_codes * (len(self.values) + 1) + level_codes(cells, self.values)
        found = level_codes(pairs, self.pairs)
        is_known = found < len(self.pairs)
        return np.where(is_known, np.append(self.surprises, 0)[found], self.conflicts[key_codes])


@dataclass
class Keys(CellScorer):
    """Each column given the few that predict it best: approximate functional dependencies."""

    columns: np.ndarray
    dependencies: list[list[Dependency]]

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        if sample.is_vector:
            return None
        cells = view.records.measured[sample.is_representative].T
        found = find_keys(identities(cells), sample.table.is_category)
        dependencies = [
            [Dependency.fit(key, cells[key], cells[column], each) for key, each in keys.items()]
            for column, keys in found.items()
        ]
        return cls(np.array([*found], dtype=int), dependencies)

    def __call__(self, view: View) -> np.ndarray:
        used = {*self.columns.tolist(), *(each.key for own in self.dependencies for each in own)}
        cells = {column: identities(view.records.cells[:, column]) for column in used}
        by_column = zip(self.columns, self.dependencies, strict=True)
        return np.array(
            [
                sum(each(cells[each.key], cells[column]) for each in own) / len(own)
                for column, own in by_column
            ]
        )

    def expected(self, view: View, position: int) -> np.ndarray:
        winners, strengths = [], []
        for each in self.dependencies[position]:
            codes = level_codes(identities(view.records.cells[:, each.key]), each.key_values)
            winners.append(each.winners[codes])
            # A gap only wins where no key names a value.
            strengths.append(np.where(each.winners[codes] == GAP_KEY, 1e-9, each.conflicts[codes]))
        # Keys that name the same value join forces.
        named = np.array(winners)
        joint = np.sum((named[:, None] == named) * np.array(strengths), axis=1)
        return named[joint.argmax(0), np.arange(named.shape[1])]


def _recurring(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `identities` that recur, and each cell's code among them."""
    values, codes, counts = np.unique(identities(cells), return_inverse=True, return_counts=True)
    recurs = counts > 1
    return values[recurs], np.where(recurs, recurs.cumsum() - 1, recurs.sum())[codes]
