"""The user's own columns in the old and the new rows, and what has happened to each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_unsuprisk._geometry.coordinates import Coordinates
from sklearn_unsuprisk._posterior.model_sample import ModelSample
from sklearn_unsuprisk._posterior.sample import SAMPLE_ROWS
from sklearn_unsuprisk._sklearn import take_rows
from sklearn_unsuprisk._table.columns import DATE, ONE_HOT
from sklearn_unsuprisk._table.encoding import Encoder
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.reading import (
    Column,
    Table,
    check_table,
    column_names,
    kinds_among,
    table_of,
)
from sklearn_unsuprisk._table.reservoir import stack_rows
from sklearn_unsuprisk._table.two_tables import shared_kinds
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.assess._two_sample import TwoSamples

# A column is broken if this many new rows should have shown what none of them does.
_EXPECTED_ROWS = 12
# It has new levels if they fill this much more of the rows than chance would.
_NEW_LEVELS = 0.2
# It is rescaled if its size has changed by this factor.
_RESCALED = 3.0


@dataclass
class Columns:
    """The cells of both kinds of row. The `names` are None if the rows are no table."""

    names: list[Any] | None
    old: Rows
    new: Rows
    table: Table
    coordinates: Coordinates
    samples: TwoSamples

    @classmethod
    def of(
        cls,
        old: Rows,
        new: Rows,
        model_sample: ModelSample,
        column_kinds: ColumnKinds,
        rng: np.random.Generator,
    ) -> Columns:
        """Read both as the old rows suggest where they can, since the new ones may be broken.

        All of the shuffled old rows decide the kinds, and a sample of them is compared.
        """
        compared = slice(SAMPLE_ROWS)
        table = table_of(old, column_kinds and kinds_among(column_kinds, column_names(old)))
        if table is None or (table.columns is None and len(table.row_shape) > 1):
            cells = [
                model_sample.cells(model_sample.model.inputs(X))
                for X in (take_rows(old, compared), new)
            ]
            return cls._encoded(None, cells, model_sample.table, rng)
        old, new = _shared_columns(old, new)
        kinds = shared_kinds(old, new, kinds_among(column_kinds, column_names(old)))
        table = Table.fit(old, kinds)
        cells = [table.take(old, compared), table.read(new)]
        is_date = [column.kind == DATE and len(table.kept) > 1 for column in table.kept]
        if table.columns:
            _match_precision(cells[0], cells[1], ~table.is_category)
            for part in cells:
                part[:, is_date] *= 0  # new rows are later, and that is no drift
        names = [_name(table, column) for column in table.kept] or None
        return cls._encoded(names, cells, table, rng)

    @classmethod
    def _encoded(
        cls, names: list[Any] | None, cells: list[Rows], table: Table, rng: np.random.Generator
    ) -> Columns:
        coordinates = Coordinates.ranked(stack_rows(*cells), table, rng)
        encoded = [coordinates.columns(part) for part in cells]
        samples = TwoSamples(*encoded, *map(coordinates.of_columns, encoded))
        return cls(names, cells[0], cells[1], table, coordinates, samples)

    def without(self, names: list[Any], rng: np.random.Generator) -> Columns:
        """Return the same with some columns blanked, unless there are no others."""
        is_blanked = [name in names for name in self.names or ()]
        if all(is_blanked) or not any(is_blanked):
            return self
        cells = [np.where(is_blanked, 0.0, part) for part in (self.old, self.new)]
        return self._encoded(self.names, cells, self.table, rng)

    def changes(self) -> pd.DataFrame:
        """Return how far each column has "moved", and any "finding". Findings come first."""
        encoder = self.coordinates.encoder
        if self.names is None or not isinstance(encoder, Encoder):
            return pd.DataFrame({"moved": np.empty(0), "finding": np.empty(0, object)})
        moved = pd.Series(self.samples.movements()).groupby(encoder.sources).max()
        findings = map(_finding, self.old.T, self.new.T, self.table.is_category, strict=True)
        table = pd.DataFrame({"moved": moved.to_numpy(), "finding": list(findings)}, self.names)
        return table.iloc[np.lexsort([-table["moved"], table["finding"].isna()])]


def _match_precision(old: np.ndarray, new: np.ndarray, is_number: np.ndarray) -> None:
    """Round a column to float32, in place, where either side has been, since that is no drift."""
    rounded = [part.clip(-1e38, 1e38).astype(np.float32) for part in (old, new)]
    is_float32 = [
        np.all((part == own) | np.isnan(part), axis=0)
        for part, own in zip((old, new), rounded, strict=True)
    ]
    columns = is_number & (is_float32[0] | is_float32[1])
    old[:, columns], new[:, columns] = (own[:, columns] for own in rounded)


def _finding(old: np.ndarray, new: np.ndarray, is_category: bool) -> str | None:
    """Name a plain fault in a column, if it has one."""
    n_rows = min(len(old), len(new))
    old_values, new_values = old[~np.isnan(old)], new[~np.isnan(new)]
    if not len(new_values):
        return "empty" if n_rows * len(old_values) / len(old) >= _EXPECTED_ROWS else None
    if not len(old_values):
        return "newly filled" if n_rows * len(new_values) / len(new) >= _EXPECTED_ROWS else None
    n_values = min(len(old_values), len(new_values))
    if n_values < _EXPECTED_ROWS:
        return None
    if len(new_values) / len(new) < len(old_values) / len(old) - 0.5:
        return "mostly empty"
    if (
        np.ptp(new_values) == 0
        and n_values * np.mean(old_values != new_values[0]) >= _EXPECTED_ROWS
    ):
        return "stuck"
    if is_category:
        # Levels seen once tell how many rows would have unseen ones anyway (Good, 1953).
        by_chance = np.sum(np.unique(old_values, return_counts=True)[1] == 1) / len(old_values)
        is_new = ~np.isin(new_values, old_values)
        return "new levels" if is_new.mean() > by_chance + _NEW_LEVELS else None
    old_values, new_values = old_values[old_values != 0], new_values[new_values != 0]
    if min(len(old_values), len(new_values)) < 2 * _EXPECTED_ROWS:
        return None
    if abs(np.mean(old_values > 0) - np.mean(new_values > 0)) == 1:
        return "opposite sign"
    # A new unit moves small and large values by one factor.
    old_sizes, new_sizes = (np.quantile(np.abs(v), [0.25, 0.75]) for v in (old_values, new_values))
    factors = new_sizes / old_sizes
    return "rescaled" if factors.min() > _RESCALED or factors.max() < 1 / _RESCALED else None


def _shared_columns(*tables: Rows) -> list[Rows]:
    """Return checked tables; frames with the columns that all have, in the first one's order."""
    checked = [check_table(X) for X in tables]
    if not all(isinstance(X, pd.DataFrame) and X.columns.is_unique for X in checked):
        return checked
    names = [name for name in checked[0] if all(name in X for X in checked)]
    return [X[names] for X in checked]


def _name(table: Table, column: Column) -> Any:
    first, last = (table.name_of(column.sources[end]) for end in (0, -1))
    return f"{first} to {last}" if column.kind == ONE_HOT else first
