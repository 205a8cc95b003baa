"""Read any table into cells: one float64 for each row and typed column."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._sklearn import take_rows
from sklearn_unsuprisk._table import changes, columns, kinds, one_hot
from sklearn_unsuprisk._table.columns import (
    CATEGORY,
    DATE,
    DURATION,
    EMPTY,
    IDENTIFIER,
    NUMBER,
    ONE_HOT,
    TEXT,
)
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.records import Records, Texts
from sklearn_unsuprisk._training.rows import MAX_DENSE_COLUMNS, sample_rows
from sklearn_unsuprisk._validation import Rows, check_numeric
from sklearn_unsuprisk._warn import warn

# Kinds are decided on about so many cells, within these numbers of rows, which bounds the cost.
_SAMPLE_VALUES, _SAMPLE_ROWS = 2**18, (2000, 20_000)
# Identifiers show in how rarely they repeat, which takes more rows to see.
_CLOSER_ROWS = 100_000
# A column keeps the names of so many levels. So many new rows show whether it changed as a whole.
_NAMED_LEVELS, _CHECKED_ROWS = 100, 200


class NothingToRead(ValueError):
    """The rows have no finite columns, although a model may take them."""


@dataclass
class Column(Part):
    """A typed column, and the positions of the user's columns that it is read from."""

    kind: str
    sources: list[int]
    # The format of dates, or the decimal mark of numbers, that are held as text.
    text_format: str | None = None
    # The commonest levels of a category, to name them and to know them in another type.
    levels: list[str] | None = None
    # The two values of each one-hot column.
    off: np.ndarray | None = None
    on: np.ndarray | None = None

    def parse(self, values: pd.Series, texts: Texts | None = None) -> np.ndarray:
        """Return the cells of one of the user's columns, and add its levels to `texts`."""
        return columns.parse(values, self.kind, self.text_format, self.levels, texts)

    def change(self, values: pd.Series) -> str | None:
        """Say what the column held and now has, if nearly none of these values can be read."""
        if self.levels is None:
            return changes.of_values(values, self.kind, self.text_format)
        return changes.of_levels(values, self.levels, len(self.levels) < _NAMED_LEVELS)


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
    def fit(cls, X: Rows, column_kinds: ColumnKinds = None) -> Table:
        """Decide the kind of each column of a checked X that the user hasn't declared."""
        if X.ndim > 2 or (sparse.issparse(X) and X.shape[1] > MAX_DENSE_COLUMNS):
            return cls.as_is(X, column_kinds)
        declared = kinds.read_column_kinds(column_kinds, column_names(X))
        rows = sample_rows(X.shape[0], _CLOSER_ROWS, np.random.default_rng(0))
        sample = take_rows(X, rows[: np.clip(_SAMPLE_VALUES // X.shape[1], *_SAMPLE_ROWS)])
        found = [Column(NUMBER, [position]) for position in range(X.shape[1])]
        for position in {*declared, *np.flatnonzero(~_is_plain(X)).tolist()}:
            values = column_of(sample, position)
            values = values if values.notna().any() else column_of(X, position).dropna()
            found[position] = _typed(values, position, *declared.get(position, (None, None)))
        is_open = np.array([c.kind == NUMBER and c.sources[0] not in declared for c in found])
        cells = _parse(sample, found)
        _refine_numbers(found, is_open, cells, X, rows)
        is_open &= [column.kind == NUMBER for column in found]
        found = _with_runs(found, np.where(is_open, cells, np.nan))
        return cls([X.shape[1]], list(X.columns) if isinstance(X, pd.DataFrame) else None, found)

    @classmethod
    def as_is(cls, X: Rows, column_kinds: ColumnKinds = None) -> Table:
        """Return the table of rows that have no typed columns."""
        if column_kinds:
            raise ValueError(
                "column_kinds doesn't apply to images, to sparse rows of over "
                f"{MAX_DENSE_COLUMNS:,} columns or to the input of a module: they are taken as "
                "they are."
            )
        return cls(list(X.shape[1:]))

    @cached_property
    def kept(self) -> list[Column]:
        """The typed columns that `read` gives, in order."""
        return [c for c in self.columns or () if c.kind not in (IDENTIFIER, EMPTY)]

    @cached_property
    def is_category(self) -> np.ndarray:
        """Whether each cell of a flattened row holds the key of a level."""
        return self._is_of_kind(CATEGORY, ONE_HOT)

    @cached_property
    def is_date(self) -> np.ndarray:
        """Whether each cell of a flattened row holds a date."""
        return self._is_of_kind(DATE)

    def _is_of_kind(self, *wanted: str) -> np.ndarray:
        if self.columns is None:
            return np.zeros(math.prod(self.row_shape), dtype=bool)
        return np.array([column.kind in wanted for column in self.kept], dtype=bool)

    @cached_property
    def recorded(self) -> list[Column]:
        """The typed columns that `records` gives: the kept ones, then identifiers that are text."""
        return self.kept + [c for c in self.columns or () if c.text_format == TEXT]

    def read(self, X: Rows, texts: Texts | None = None) -> Rows:
        """Return the cells of some checked rows. They are a dense copy, so pass a batch."""
        if self.columns is None:
            return X
        cells = _parse(X, self.columns, texts)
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

    def records(self, X: Rows, rows: np.ndarray | slice) -> Records:
        """Return the cells of some rows of a checked X, with all that its text says."""
        X = X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]
        texts: Texts = {}
        cells = self.read(X, texts)
        keys = [c.parse(column_of(X, c.sources[0]), texts) for c in self.recorded[len(self.kept) :]]
        return Records(np.column_stack([cells, *keys]) if keys else cells, texts, len(keys))

    def warn_of_filled_columns(self, X: Rows) -> None:
        """Warn if a stream's chunk has values in a column that was left out as empty."""
        for column in self.columns or ():
            if column.kind == EMPTY and len(changes.filled_texts(column_of(X, column.sources[0]))):
                warn(
                    f"Column {self.name_of(column.sources[0])!r} was empty in the first rows, "
                    "so it is left out. Start the stream with rows that fill every column.",
                )

    def warn_of_changed_columns(self, X: Rows) -> None:
        """Warn if whole columns have come back in a form that can't be read."""
        found, step = [], X.shape[0] // _CHECKED_ROWS + 1
        for column in _to_parse(X, self.kept):
            if column.kind == CATEGORY and X.shape[0] < kinds.MIN_ROWS:
                continue  # in a few rows, an unknown level is nothing special
            values = column_of(X, column.sources[0], slice(None, None, step))
            if change := column.change(values):
                found.append(f"Column {values.name!r} held {change}.")
        if found:
            warn(f"{' '.join(found)} Pass the form given to `fit`.")

    def name_of(self, position: int) -> Any:
        """Return the name of one of the user's columns, or its position."""
        return position if self.names is None else self.names[position]

    def kinds_by_name(self) -> dict[Any, str]:
        """Return the kind of each of the user's columns."""
        return {self.name_of(i): c.kind for c in self.columns or () for i in c.sources}

    def names_of_cells(self, positions: Iterable[int]) -> list[Any]:
        """Return the user's name for each of these columns of cells."""
        return [self.name_of(self.kept[i].sources[0]) if self.columns else i for i in positions]

    def name_of_hot(self, column: Column, cell: float) -> Any:
        """Return the name of the one-hot column that a cell says is on, or None."""
        assert column.on is not None and column.off is not None
        patterns = np.where(np.eye(len(column.on), dtype=bool), column.on, column.off)
        keys = one_hot.run_keys(patterns, column.off, column.on)
        return dict(zip(keys, map(self.name_of, column.sources), strict=True)).get(cell)


def check_table(X: Rows, estimator: Any = None, min_rows: int = 1) -> Rows:
    """Return X as a pandas frame, a numeric array or a CSR matrix, with no copy of an array."""
    names = getattr(X, "column_names", getattr(X, "columns", None))
    if names is not None and not isinstance(X, pd.DataFrame):
        X = pd.DataFrame({name: _from_arrow(X[name]) for name in names}, copy=False)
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


def table_of(X: Rows, column_kinds: ColumnKinds = None) -> Table | None:
    """Return how to read a model's rows, or None if they are no table, as texts aren't."""
    try:
        rows = check_table(X)
    except ValueError:
        return None
    try:
        return Table.fit(rows, column_kinds)
    except NothingToRead:
        return None


def start_table(estimator: Any, X: Rows, as_is: bool = False, min_rows: int = 2) -> Rows:
    """Check the rows given to `fit`, and record how to read them as the estimator's `_table`.

    `as_is` is for a user's module, which gets finite numbers unchanged.
    """
    rows = (check_numeric if as_is else check_table)(X, estimator, min_rows)
    validate_data(estimator, X if _has_names(X) else rows, skip_check_array=True)
    estimator._table = (Table.as_is if as_is else Table.fit)(rows, estimator.column_kinds)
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
    table.warn_of_changed_columns(rows)
    return rows


def _has_names(X: Rows) -> bool:
    return hasattr(X, "columns") or hasattr(X, "column_names")


def _from_arrow(column: Any) -> Any:
    """Return a column of polars or pyarrow as pandas holds it."""
    if not hasattr(column, "dtype"):
        return column.to_pandas()
    values = column.to_numpy()  # polars' own conversion needs pyarrow
    if str(column.dtype).startswith(("Categorical", "Enum")):
        return pd.Categorical(values)
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone).array
    return values if values.ndim == 1 else list(values)


def column_names(X: Rows) -> list[Any]:
    """Return the names of a table's columns, or their positions."""
    names = getattr(X, "column_names", getattr(X, "columns", None))
    return list(range(np.shape(take_rows(X, [0]))[-1]) if names is None else names)


def kinds_of_inputs(column_kinds: ColumnKinds, X: Rows, inputs: Rows) -> ColumnKinds:
    """Return the kinds of those columns of X that a model's own first steps pass on."""
    if not column_kinds:
        return None
    passed = column_names(inputs) if _has_names(inputs) or inputs is X else []
    kinds.read_column_kinds(column_kinds, column_names(X) + passed)
    return kinds_among(column_kinds, passed)


def kinds_among(column_kinds: ColumnKinds, names: list[Any]) -> ColumnKinds:
    """Return the kinds of the named columns."""
    return {name: kind for name, kind in (column_kinds or {}).items() if name in names}


def column_of(X: Rows, position: int, rows: np.ndarray | slice = slice(None)) -> pd.Series:
    """Return one of the user's columns."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[rows, position]
    values = X[rows][:, [position]].toarray().ravel() if sparse.issparse(X) else X[rows, position]
    return pd.Series(values, name=position, dtype=float)


def _is_plain(X: Rows) -> np.ndarray:
    """Return which columns NumPy holds as numbers."""
    if not isinstance(X, pd.DataFrame):
        return np.ones(X.shape[1], dtype=bool)
    return np.array([isinstance(t, np.dtype) and t.kind in "biuf" for t in X.dtypes])


def _to_parse(X: Rows, typed: list[Column]) -> list[Column]:
    """Return the user's columns whose cells aren't simply their numbers."""
    is_plain = _is_plain(X)
    return [
        Column(NUMBER, [position]) if column.kind == ONE_HOT else column
        for column in typed
        if column.kind not in (IDENTIFIER, EMPTY)
        for position in column.sources
        if column.kind in (CATEGORY, DATE)
        or column.text_format == DURATION
        or not is_plain[position]
    ]


def _parse(X: Rows, typed: list[Column], texts: Texts | None = None) -> np.ndarray:
    """Return a cell for each of the user's columns."""
    is_frame = isinstance(X, pd.DataFrame)
    if is_frame:
        cells, is_plain = np.full(X.shape, np.nan), _is_plain(X)
        cells[:, is_plain] = X.loc[:, is_plain].to_numpy(float)
    else:
        cells = np.array(X.toarray() if sparse.issparse(X) else X, dtype=float)
    for column in _to_parse(X, typed):
        cells[:, column.sources[0]] = column.parse(column_of(X, column.sources[0]), texts)
    if is_frame and np.isinf(cells).any():
        names = list(X.columns[np.isinf(cells).any(0)])
        raise NothingToRead(f"X contains infinity, in {names}. Drop those rows or clip the values.")
    return cells


def _typed(values: pd.Series, position: int, kind: str | None, text_format: str | None) -> Column:
    """Decide whatever of a column's kind and format the user has left open."""
    is_declared = kind is not None
    if text_format is None or kind is None:
        kind, text_format = kinds.decide_kind(values, kind)
    levels = columns.common_levels(values, _NAMED_LEVELS) if kind == CATEGORY else None
    column = Column(kind, [position], text_format, levels)
    if is_declared and kind in (NUMBER, DATE) and (change := column.change(values)):
        raise ValueError(f"column_kinds says that {values.name!r} holds {change}.")
    return column


def _refine_numbers(
    found: list[Column], is_open: np.ndarray, cells: np.ndarray, X: Rows, rows: np.ndarray
) -> None:
    """Find the empty columns, the identifiers and the dates among those that are open."""
    for position in np.flatnonzero(is_open & np.isnan(cells).all(0)).tolist():
        found[position].kind = NUMBER if column_of(X, position).notna().any() else EMPTY
    n_kept = sum(column.kind not in (IDENTIFIER, EMPTY) for column in found)
    if not n_kept:
        raise NothingToRead(
            "X has no column to learn from: each is empty, or text that differs in every row. "
            "Turn documents into vectors first."
        )
    for position in np.flatnonzero(is_open & ~np.any(cells % 1 > 0, axis=0)).tolist():
        found[position].text_format = found[position].text_format or columns.WHOLE
    others: dict[int, kinds.Kind] = {}
    may_count = is_open & kinds.may_count_rows(cells[: 10 * kinds.MIN_ROWS])
    for position in np.flatnonzero(may_count).tolist():
        if kinds.counts_rows(found[position].parse(column_of(X, position, rows))):
            others[position] = IDENTIFIER, None
    for position, text_format in enumerate(kinds.date_formats(cells)):
        if text_format and is_open[position]:
            others[position] = DATE, text_format
    if len(others) < n_kept:  # or nothing would be left to measure
        for position, kind in others.items():
            found[position].kind, found[position].text_format = kind


def _with_runs(found: list[Column], numbers: np.ndarray) -> list[Column]:
    """Join each run of one-hot columns into one."""
    for run, off, on in reversed(one_hot.find_runs(numbers)):
        found[run] = [Column(ONE_HOT, list(range(run.start, run.stop)), off=off, on=on)]
    return found
