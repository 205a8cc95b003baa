"""Say what is wrong with rows, in the user's own columns and values."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_unsuprisk._sklearn import count_rows
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.records import Records
from sklearn_unsuprisk._table.values import users_values
from sklearn_unsuprisk._table.vectors import flatten
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._cells.model import NOTABLE, SUSPECT, log_chance_right
from sklearn_unsuprisk.detect._cells.suspects import expected_cells, explained_away
from sklearn_unsuprisk.detect._explain import rows_per_call
from sklearn_unsuprisk.detect._score import Score

# This bounds the memory of judging cells.
_CELLS_PER_CALL = 2**18
_FINDING = ["column", "value", "expected"]


@dataclass
class Explainer:
    """Explains the rows of a checked `X`, which may be none."""

    X: Rows
    table: Table
    # Gives some rows of X.
    read: Callable[[Rows, np.ndarray], Records]
    score: Score
    # The sample of training rows.
    seen: Records

    def contributions(self) -> pd.DataFrame:
        """Return each of the user's columns' contribution to each row's score."""
        parts = [np.empty((0, len(self._names)))]
        for _, records in self._batches(self._all_rows, rows_per_call(len(self._names))):
            parts.append(
                self._by_users_column(self.score.explain(records), records, is_shared=True)
            )
        return pd.DataFrame(np.vstack(parts), columns=self._names)

    def cell_scores(self) -> pd.DataFrame:
        """Return the log of the chance that each cell is right."""
        parts = [np.empty((0, len(self._names)))]
        for _, records in self._batches(self._all_rows):
            surprises = explained_away(self.score, records)[0]
            parts.append(self._by_users_column(log_chance_right(surprises), records))
        return pd.DataFrame(np.vstack(parts), columns=self._names)

    def suspect_cells(self, rows: np.ndarray) -> pd.DataFrame:
        """Return, by row number, the cells of some rows that are more likely wrong than right."""
        return self._judged(rows, lambda surprises: surprises > SUSPECT)

    def worst_cells(self, rows: np.ndarray) -> pd.DataFrame:
        """Return, by row number, the cell most to blame in those of some rows that have one."""
        if self.score.has_cell_model:
            return self._judged(rows, _is_worst).drop(columns="score")
        found = []
        for batch, records in self._batches(rows, rows_per_call(len(self._names))):
            columns, expected = self.score.blame(records, self.seen)
            found.append(self._findings(batch, records, columns, expected))
        return _stacked(found, _FINDING)

    def _judged(self, rows: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> pd.DataFrame:
        found = []
        for batch, records in self._batches(rows):
            surprises, repaired = explained_away(self.score, records)
            # Each finding takes a copy of its row, and every cell of a row may be one.
            chosen = np.argwhere(choose(surprises).T)
            for start in range(0, len(chosen), self._batch_size):
                columns, own = chosen[start : start + self._batch_size].T
                held = records.cells[own, columns]
                expected = expected_cells(self.score, repaired[own], columns, held)
                values = self._as_users_values(expected, columns)
                findings = self._findings(batch[own], records[own], columns, values)
                found.append(findings.assign(score=log_chance_right(surprises[own, columns])))
        return _stacked(found, [*_FINDING, "score"])

    def _findings(
        self, rows: np.ndarray, records: Records, columns: np.ndarray, expected: Sequence[Any]
    ) -> pd.DataFrame:
        """Describe one cell of each row."""
        is_meant = np.arange(math.prod(records.shape[1:])) == columns[:, None]
        sources = self._by_users_column(is_meant, records).argmax(1)
        found = np.empty((len(rows), len(_FINDING)), dtype=object)
        for source in np.unique(sources):
            own = sources == source
            if isinstance(self.X, pd.DataFrame):
                values = self.X.iloc[rows[own], source].tolist()
            else:
                values = flatten(self.X[rows[own]])[:, source].tolist()
            found[own, 0], found[own, 1] = _objects([self._names[source]]), _objects(values)
        found[:, 2] = _objects(expected)
        return pd.DataFrame(found, rows, _FINDING, dtype=object)

    def _as_users_values(self, cells: np.ndarray, positions: np.ndarray) -> list[Any]:
        if self.table.columns is None:
            return cells.tolist()
        values = np.empty(len(cells), dtype=object)
        for position in np.unique(positions):
            own, column = positions == position, self.table.recorded[position]
            written = users_values(cells[own], column, self.table, self.X, self.seen.texts)
            values[own] = _objects(written)
        return values.tolist()

    @property
    def _names(self) -> pd.Index:
        if isinstance(self.X, pd.DataFrame):
            return self.X.columns
        return pd.Index(self.table.names or range(math.prod(self.table.row_shape)))

    @property
    def _all_rows(self) -> np.ndarray:
        return np.arange(count_rows(self.X))

    @property
    def _batch_size(self) -> int:
        return max(_CELLS_PER_CALL // len(self._names), 1)

    def _batches(self, rows: np.ndarray, size: int = 0) -> Iterator[tuple[np.ndarray, Records]]:
        size = size or self._batch_size
        for start in range(0, len(rows), size):
            yield rows[start : start + size], self.read(self.X, rows[start : start + size])

    def _by_users_column(
        self, values: np.ndarray, records: Records, is_shared: bool = False
    ) -> np.ndarray:
        """Spread values by typed column over the user's; to the one-hot column that is on."""
        table = self.table
        if table.columns is None:
            return values
        spread = np.zeros((len(values), table.row_shape[0]))
        for position, column in enumerate(table.recorded):
            shares = np.ones((len(values), len(column.sources)))
            if len(column.sources) > 1:
                keys, codes = np.unique(records.cells[:, position], return_inverse=True)
                names = [table.name_of(source) for source in column.sources]
                on = [table.name_of_hot(column, key) for key in keys]
                is_on = [[name == own or own is None for name in names] for own in on]
                shares = np.array(is_on)[codes]
                shares = shares / shares.sum(1, keepdims=True) if is_shared else shares
            spread[:, column.sources] = values[:, [position]] * shares
        return spread


def _is_worst(surprises: np.ndarray) -> np.ndarray:
    is_first_largest = np.arange(surprises.shape[1]) == surprises.argmax(1)[:, None]
    return is_first_largest & (surprises > NOTABLE)


def _objects(values: Sequence[Any]) -> np.ndarray:
    """Return a flat array, even of tuples."""
    return np.fromiter(values, dtype=object, count=len(values))


def _stacked(parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    if not parts:
        return pd.DataFrame(columns=columns, index=np.empty(0, dtype=int))
    return pd.concat(parts)
