"""The columns of a sparse matrix that are measurements."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.encoding import robust_scale
from sklearn_unsuprisk._table.vectors import LARGEST

# A column that this share of the rows fill is a measurement; even common words fill fewer.
_FILLED_SHARE = 0.95
# So is a column of cells this many times the usual one, unless so rare that it must stay sparse.
_LARGE, _RARE = 10, 0.05


@dataclass
class DenseColumns(Part):
    """Measurements that were stacked beside one-hot levels or words, each in a unit of its own.

    As part of a direction, an extreme one would only make its row more like those above average.
    """

    columns: np.ndarray
    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, rows: sparse.csr_array) -> DenseColumns | None:
        """Fit to some rows, or return None if they have no such column."""
        is_filled = rows != 0
        n_filled, sums = is_filled.sum(0), abs(rows).sum(0)
        usual_cell = np.median(np.abs(rows.data[rows.data != 0])) if n_filled.any() else 0
        is_large = (sums > _LARGE * usual_cell * n_filled) & (n_filled > _RARE * rows.shape[0])
        columns = np.flatnonzero(is_large | (n_filled > _FILLED_SHARE * rows.shape[0]))
        # A flag that is nearly always on is no measurement.
        values = np.ma.masked_equal(rows[:, columns].toarray(), 0)
        columns = columns[values.max(0) > values.min(0)]
        if not len(columns):
            return None
        center, deviation = robust_scale(rows[:, columns].toarray())
        # A deviation counts as much as one other filled cell does in a direction of length 1.
        n_others = np.median(is_filled.sum(1) - is_filled[:, columns].sum(1))
        return cls(columns, center, deviation * np.sqrt(max(n_others, 1)))

    def split(self, rows: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return the rows with zeros in these columns, and these columns standardised."""
        rest = sparse.csr_array(rows, copy=True)
        rest.data[np.isin(rest.indices, self.columns)] = 0
        rest.eliminate_zeros()
        with np.errstate(over="ignore"):
            numbers = (rows[:, self.columns].toarray() - self.center) / self.scale
        return rest, sparse.csr_array(numbers.clip(-LARGEST, LARGEST))
