"""Two tables that are compared, whose kinds and levels come from both."""

from typing import Any

import pandas as pd
from scipy import sparse

from sklearn_unsuprisk._table.columns import CATEGORY, DATE, EMPTY, IDENTIFIER, NUMBER
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.reading import Table, table_of
from sklearn_unsuprisk._table.reservoir import stack_rows
from sklearn_unsuprisk._validation import Rows


def shared_kinds(first: Rows, second: Rows, column_kinds: ColumnKinds) -> dict[Any, Any]:
    """Return the user's kinds, and those that neither table alone nor their stack would show."""
    tables = [table_of(X, column_kinds) for X in (first, second)]
    own, other = (table.kinds_by_name() if table else {} for table in tables)
    shared = {}
    for name in own.keys() & other.keys():
        kinds = own[name], other[name]
        # Row numbers repeat once they are stacked.
        if kinds in ((IDENTIFIER, IDENTIFIER), (IDENTIFIER, NUMBER)):
            shared[name] = IDENTIFIER
        elif kinds[0] == CATEGORY or kinds in ((IDENTIFIER, CATEGORY), (EMPTY, CATEGORY)):
            shared[name] = CATEGORY
        elif kinds in ((EMPTY, NUMBER), (EMPTY, DATE)):
            shared[name] = kinds[1]
    return shared | dict(column_kinds or {})


def later_dates(table: Table, first: Rows, second: Rows) -> list[Any]:
    """Return the date columns in which nearly all rows of one table follow those of the other."""
    dates = [column for column in table.kept if column.kind == DATE]
    only_dates = Table(table.row_shape, table.names, dates)
    (low, high), (other_low, other_high) = (
        pd.DataFrame(only_dates.read(X)).quantile([0.1, 0.9]).to_numpy() for X in (first, second)
    )
    is_apart = (high < other_low) | (other_high < low)
    return [table.name_of(c.sources[0]) for c, apart in zip(dates, is_apart, strict=True) if apart]


def stack_tables(first: Rows, second: Rows) -> Rows:
    """Return the rows of two checked tables with the same columns."""
    frames = [X for X in (first, second) if isinstance(X, pd.DataFrame)]
    if not frames:
        return stack_rows(first, second)
    both = (pd.DataFrame(X.toarray() if sparse.issparse(X) else X) for X in (first, second))
    return pd.concat([X.set_axis(frames[0].columns, axis=1) for X in both], ignore_index=True)
