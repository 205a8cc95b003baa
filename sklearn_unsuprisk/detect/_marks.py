"""What the user knows of some rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklearn_unsuprisk._table.reading import Table, check_table
from sklearn_unsuprisk._validation import UNLABELED, Rows, check_mask

# The marks, beside UNLABELED.
INLIER, OUTLIER = 1, 0


class Marks(NamedTuple):
    """Each row's mark, and which of the user's cells are wrong, if that was said."""

    of_rows: np.ndarray
    of_cells: np.ndarray | None

    @classmethod
    def of(cls, X: Rows, known_inlier: ArrayLike | None, known_outlier: ArrayLike | None) -> Marks:
        """Check the masks against a checked X."""
        n_rows, is_wrong = X.shape[0], None
        shape = () if known_outlier is None else np.shape(known_outlier)
        if len(shape) > 1 and shape[1:] != (1,):
            is_wrong = _wrong_cells(X, known_outlier)
            known_outlier = is_wrong.any(1)
        is_known = check_mask(known_inlier, n_rows)
        is_confirmed = check_mask(known_outlier, n_rows, "known_outlier")
        if np.any(both := is_known & is_confirmed):
            raise ValueError(
                f"{both.sum()} rows, the first at position {both.argmax()}, are marked in both "
                "known_inlier and known_outlier. Keep each in the mask that is right."
            )
        marks = np.full(n_rows, UNLABELED, dtype=np.int8)
        marks[is_known], marks[is_confirmed] = INLIER, OUTLIER
        return cls(marks, is_wrong)

    def wrong_cells(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """Return the marks of some rows' cells, as `Table.records` orders them."""
        is_wrong = np.zeros((len(rows), len(table.recorded)), dtype=bool)
        if self.of_cells is not None:
            own = self.of_cells[rows]
            for position, column in enumerate(table.recorded):
                is_wrong[:, position] = own[:, column.sources].any(1)
        return is_wrong


def _wrong_cells(X: Rows, marked: Rows) -> np.ndarray:
    if np.shape(marked) != X.shape:
        raise ValueError(
            f"known_outlier must mark the {X.shape[0]} rows of X, or its cells in the shape "
            f"{X.shape}; got {np.shape(marked)}."
        )
    if hasattr(marked, "columns") and isinstance(X, pd.DataFrame):
        names = list(check_table(marked).columns)
        if names != list(X.columns):
            raise ValueError(
                f"known_outlier has the columns {names[:10]}, but X has {list(X.columns)[:10]}. "
                "Give it the same ones in the same order."
            )
    cells = np.asarray(marked).ravel()
    return check_mask(cells, len(cells), "known_outlier").reshape(X.shape)
