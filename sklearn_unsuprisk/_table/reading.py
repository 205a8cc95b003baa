"""Read any table into cells: one float64 for each row and typed column."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._sklearn import take_rows
from sklearn_unsuprisk._table import columns, one_hot
from sklearn_unsuprisk._table.columns import CATEGORY, DATE, EMPTY, IDENTIFIER, NUMBER, ONE_HOT
from sklearn_unsuprisk._training.rows import MAX_DENSE_COLUMNS
from sklearn_unsuprisk._validation import Rows, check_numeric

_SAMPLE_VALUES, _SAMPLE_ROWS = 2**18, (2000, 20_000)
_NAMED_LEVELS = 100


@dataclass
class Column(Part):
    """A typed column, and the positions of the user's columns that it is read from."""

    kind: str
    sources: list[int]
    # The format of dates, or the decimal mark of numbers, that are held as text.
    text_format: str | None = None
    # The commonest levels of a category, only to name them in reports.
    levels: list[str] | None = None
    # The two values of each one-hot column.
    off: np.ndarray | None = None
    on: np.ndarray | None = None


@dataclass
class Table(Part):
    """The decisions on how to read rows.

    A cell is a number, a date in days, or a key that only identifies a level; a gap is NaN.
    Images, wide sparse rows and the input of a user's module have no `columns`: they are
    taken as they are.
    """

    row_shape: list[int]
    names: list[Any] | None = None
    columns: list[Column] | None = None

    @classmethod
    def fit(cls, X: Rows) -> "Table":
        """Decide each column's kind, from evenly spaced rows of a checked X."""
        names = list(X.columns) if isinstance(X, pd.DataFrame) else None
        if X.ndim > 2 or (sparse.issparse(X) and X.shape[1] > MAX_DENSE_COLUMNS):
            return cls(list(X.shape[1:]))
        n_rows = min(int(np.clip(_SAMPLE_VALUES // X.shape[1], *_SAMPLE_ROWS)), X.shape[0])
        sample = take_rows(X, np.linspace(0, X.shape[0] - 1, n_rows).astype(int))
        found = [Column(NUMBER, [position]) for position in range(X.shape[1])]
        if isinstance(sample, pd.DataFrame):
            sample = sample.reset_index(drop=True)
            for position in np.flatnonzero([dtype.kind not in "biuf" for dtype in sample.dtypes]):
                values, column = sample.iloc[:, position], found[position]
                column.kind, column.text_format = columns.decide_kind(values)
                if column.kind == CATEGORY:
                    column.levels = columns.common_levels(values, _NAMED_LEVELS)
        _refine(found, _parse(sample, found))
        return cls([X.shape[1]], names, _with_runs(found, _parse(sample, found)))

    @cached_property
    def kept(self) -> list[Column]:
        """The typed columns that `read` gives, in order."""
        return [c for c in self.columns or () if c.kind not in (IDENTIFIER, EMPTY)]

    @cached_property
    def is_category(self) -> np.ndarray:
        """Whether each kept column holds keys of levels."""
        return np.array([c.kind in (CATEGORY, ONE_HOT) for c in self.kept], dtype=bool)

    def read(self, X: Rows) -> Rows:
        """Return the cells of some checked rows. They are a dense copy, so pass a batch."""
        if self.columns is None:
            return X
        cells = _parse(X, self.columns)
        if len(self.kept) == cells.shape[1]:
            return cells
        read = cells[:, [column.sources[0] for column in self.kept]]
        for position, column in enumerate(self.kept):
            if column.off is not None and column.on is not None:
                run = cells[:, column.sources[0] : column.sources[-1] + 1]
                read[:, position] = one_hot.run_keys(run, column.off, column.on)
        return read

    def take(self, X: Rows, rows: np.ndarray | slice) -> Rows:
        """Return the cells of some rows of a checked X."""
        return self.read(X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows])

    def warn_of_filled_columns(self, X: Rows) -> None:
        """Warn if a stream's chunk has values in a column that was left out as empty."""
        for column in self.columns or ():
            if column.kind == EMPTY and not sparse.issparse(X):
                values = pd.DataFrame(X).iloc[:, column.sources[0]].reset_index(drop=True)
                if columns.decide_kind(values)[0] != EMPTY and values.notna().any():
                    warnings.warn(
                        f"Column {self.name_of(column.sources[0])!r} was empty in the first rows, "
                        "so it is left out. Start the stream with rows that fill every column.",
                        stacklevel=4,
                    )

    def name_of(self, position: int) -> Any:
        """Return the name of one of the user's columns, or its position."""
        return position if self.names is None else self.names[position]

    def kinds_by_name(self) -> dict[Any, str]:
        """Return the kind of each of the user's columns."""
        return {self.name_of(i): c.kind for c in self.columns or () for i in c.sources}

    def value_of(self, column: Column, cell: float) -> Any:
        """Return a cell as users write it; for one-hot columns, the name of the one that is on."""
        if column.kind == DATE:
            return pd.to_datetime(cell, unit="D").round("s")
        if column.off is not None and column.on is not None:
            patterns = np.where(np.eye(len(column.on), dtype=bool), column.on, column.off)
            keys = one_hot.run_keys(patterns, column.off, column.on)
            labels = [self.name_of(position) for position in column.sources]
        elif column.levels is not None:
            keys, labels = columns.level_keys(pd.Series(column.levels, dtype=object)), column.levels
        else:
            return cell
        return dict(zip(keys, labels, strict=True)).get(cell)


def check_table(X: Rows, estimator: Any = None, min_rows: int = 1) -> Rows:
    """Return X as a pandas frame, a numeric array or a CSR matrix, with no copy of an array."""
    names = getattr(X, "column_names", getattr(X, "columns", None))
    if names is not None and not isinstance(X, pd.DataFrame):
        X = pd.DataFrame({name: X[name].to_numpy() for name in names}, copy=False)
    elif isinstance(X, list | tuple) or getattr(X, "dtype", np.dtype(float)).kind in "OUSM":
        rows = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
        X = pd.DataFrame(rows).infer_objects() if rows.ndim == 2 else X
    if not isinstance(X, pd.DataFrame):
        is_table = len(np.shape(X) if isinstance(X, list) else getattr(X, "shape", "..")) == 2
        is_wide = sparse.issparse(X) and X.shape[-1] > MAX_DENSE_COLUMNS
        return check_numeric(X, estimator, min_rows, allow_nan=is_table and not is_wide)
    # The usual errors for too few rows or columns, without converting anything.
    check_array(np.broadcast_to(0, X.shape), ensure_min_samples=min_rows, estimator=estimator)
    if any(dtype.kind == "c" for dtype in X.dtypes):
        raise ValueError("Complex data not supported.")
    return X


def start_table(estimator: Any, X: Rows, as_is: bool = False, min_rows: int = 2) -> Rows:
    """Check the rows given to `fit`, and record how to read them as the estimator's `_table`.

    `as_is` is for a user's module, which gets finite numbers unchanged.
    """
    rows = (check_numeric if as_is else check_table)(X, estimator, min_rows)
    validate_data(estimator, X if _has_names(X) else rows, skip_check_array=True)
    estimator._table = Table(list(rows.shape[1:])) if as_is else Table.fit(rows)
    return rows


def check_like_fit(estimator: Any, X: Rows) -> Rows:
    """Check rows against those given to `fit`, and return them for `Table.read`."""
    table: Table = estimator._table
    if _has_names(X):
        # Before the values, so that a wrong column is reported as such.
        validate_data(estimator, X, reset=False, skip_check_array=True)
    rows = (check_numeric if table.columns is None else check_table)(X, estimator)
    if not _has_names(X):
        validate_data(estimator, rows, reset=False, skip_check_array=True)
    if list(rows.shape[1:]) != table.row_shape:
        raise ValueError(
            f"X has rows of shape {rows.shape[1:]}, but {type(estimator).__name__} "
            f"was fitted on rows of shape {tuple(table.row_shape)}."
        )
    return rows


def _has_names(X: Rows) -> bool:
    return hasattr(X, "columns") or hasattr(X, "column_names")


def _parse(X: Rows, typed: list[Column]) -> np.ndarray:
    """Return a cell for each of the user's columns."""
    is_frame = isinstance(X, pd.DataFrame)
    to_parse = [c for c in typed if c.kind == CATEGORY]
    if is_frame:
        is_plain = [isinstance(t, np.dtype) and t.kind in "biuf" for t in X.dtypes]
        cells = np.full(X.shape, np.nan)
        cells[:, is_plain] = X.loc[:, is_plain].to_numpy(float)
        to_parse = [
            Column(c.kind, [position], c.text_format)
            for c in typed
            for position in c.sources
            if c.kind == CATEGORY or not (is_plain[position] or c.kind in (IDENTIFIER, EMPTY))
        ]
    else:
        cells = np.array(X.toarray() if sparse.issparse(X) else X, dtype=float)
    for column in to_parse:
        position = column.sources[0]
        values = X.iloc[:, position] if is_frame else pd.Series(cells[:, position])
        kind = NUMBER if column.kind == ONE_HOT else column.kind
        cells[:, position] = columns.parse(values, kind, column.text_format)
    if is_frame and np.isinf(cells).any():
        names = list(X.columns[np.isinf(cells).any(0)])
        raise ValueError(f"X contains infinity, in {names}. Drop those rows or clip the values.")
    return cells


def _refine(found: list[Column], cells: np.ndarray) -> None:
    """Mark the empty columns and the identifiers, unless nothing else would be left."""
    is_empty = np.isnan(cells).all(0)
    if is_empty.all():
        raise ValueError(
            "X has no column to learn from: each is empty, or text that differs in every row. "
            "Turn documents into vectors first."
        )
    # A cheap first look spares most columns the full test.
    might_count = (np.diff(np.sort(cells[:: len(cells) // 30 or 1], axis=0), axis=0) > 0).sum(
        0
    ) > 15
    counting = []
    for position, column in enumerate(found):
        if is_empty[position] and column.kind != IDENTIFIER:
            column.kind = EMPTY
        elif column.kind in (NUMBER, DATE) and might_count[position]:
            counting += [column] * columns.is_identifier(cells[:, position], column.kind)
    # The time from a running date to another date is a measurement.
    dates = [column for column in found if column.kind == DATE]
    if len(dates) > sum(column.kind == DATE for column in counting):
        counting = [column for column in counting if column.kind != DATE]
    if len(counting) < np.sum(~is_empty):
        for column in counting:
            column.kind = IDENTIFIER


def _with_runs(found: list[Column], cells: np.ndarray) -> list[Column]:
    """Join each run of one-hot columns into one."""
    cells[:, [column.kind != NUMBER for column in found]] = np.nan
    for run, off, on in reversed(one_hot.find_runs(cells)):
        found[run] = [Column(ONE_HOT, list(range(run.start, run.stop)), off=off, on=on)]
    return found
