"""Say what is wrong with rows, in the user's own columns and values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from sklearn_unsuprisk._sklearn import count_rows
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.vectors import flatten
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._explain import rows_per_call, score_flat
from sklearn_unsuprisk.detect._score import Score

_N_CANDIDATES, _SHARPNESS = 100, 3


@dataclass
class Explainer:
    """Explains the rows of a checked `X`, which may be none."""

    X: Rows
    table: Table
    # Gives the cells of some rows of X.
    read: Callable[[Rows, np.ndarray], Rows]
    score: Score
    # Training cells, whose values are the candidates for an expected one.
    seen: Rows

    def contributions(self) -> pd.DataFrame:
        """Return each of the user's columns' contribution to each row's score."""
        parts = [np.empty((0, len(self._names)))]
        for _, cells, values in self._batches(np.arange(count_rows(self.X))):
            parts.append(_by_users_column(values, cells, self.table))
        return pd.DataFrame(np.vstack(parts), columns=self._names)

    def blame(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the worst column of some rows, its value, and the expected value."""
        found = []
        for batch, cells, values in self._batches(rows):
            worst = values.argmin(1)
            is_worst = np.arange(values.shape[1]) == worst[:, None]
            sources = _by_users_column(is_worst, cells, self.table).argmax(1)
            for row, own, column, source in zip(batch, flatten(cells), worst, sources, strict=True):
                is_frame = isinstance(self.X, pd.DataFrame)
                value = self.X.iat[row, source] if is_frame else flatten(self.X[[row]])[0, source]
                found.append([self._names[source], value, self._expected(own, column)])
        return pd.DataFrame(found, rows, ["column", "value", "expected"], dtype=object)

    @property
    def _names(self) -> pd.Index:
        if isinstance(self.X, pd.DataFrame):
            return self.X.columns
        return pd.Index(self.table.names or range(math.prod(self.table.row_shape)))

    def _batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Rows, np.ndarray]]:
        """Yield some of the row numbers, with their cells and those cells' contributions."""
        size = rows_per_call(len(self._names))
        for start in range(0, len(rows), size):
            cells = self.read(self.X, rows[start : start + size])
            yield rows[start : start + size], cells, self.score.explain(cells)

    def _expected(self, cells: np.ndarray, column: int) -> Any:
        """Return, among the values seen in a column, the one that suits a row best."""
        seen, table = self.seen, self.table
        values = (seen if seen.ndim == 2 else seen.reshape(len(seen), -1))[:, [column]]
        is_category = bool(table.columns and table.is_category[column])
        candidates = _candidates(flatten(values).ravel(), is_category)
        trials = np.tile(cells, (len(candidates), 1))
        trials[:, column] = candidates
        scores = score_flat(self.score, trials, seen)
        best = candidates[scores.argmax()]
        if not is_category:
            # Where many numbers suit about equally, the middle one is steadier than the best.
            best = candidates[np.searchsorted(softmax(_SHARPNESS * scores).cumsum(), 0.5)]
        if table.columns is None or np.isnan(best):
            return best
        return table.value_of(table.kept[column], best)


def _by_users_column(values: np.ndarray, cells: Rows, table: Table) -> np.ndarray:
    """Spread values by typed column over the user's; to the one-hot column that is on, if any."""
    if table.columns is None:
        return values
    spread = np.zeros((len(values), table.row_shape[0]))
    for position, column in enumerate(table.kept):
        shares = np.ones((len(values), len(column.sources)))
        if len(column.sources) > 1:
            keys, codes = np.unique(cells[:, position], return_inverse=True)
            names = [table.name_of(source) for source in column.sources]
            on = [table.value_of(column, key) for key in keys]
            shares = np.array([[name == own or own is None for name in names] for own in on])[codes]
        spread[:, column.sources] = values[:, [position]] * shares / shares.sum(1, keepdims=True)
    return spread


def _candidates(values: np.ndarray, is_category: bool) -> np.ndarray:
    if is_category:
        return pd.Series(values).value_counts(dropna=False).index[:_N_CANDIDATES].to_numpy()
    # Closer together in the tails, where quantiles lie far apart. Gaps sort last.
    shares = np.sin(np.linspace(0, np.pi / 2, _N_CANDIDATES)) ** 2
    return np.unique(np.sort(values)[np.rint(shares * (len(values) - 1)).astype(int)])
