"""Take the passing of time out of a table's dates."""

from dataclasses import dataclass

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.reading import Table

# Ten years: a date within so many days of those seen may just be earlier or later.
PLAUSIBLE_DAYS = 3653


@dataclass
class Clock(Part):
    """New rows have later dates than any at `fit`, and that must not make them outliers.

    So the most recent date column only says how far it lies outside a plausible range, and
    the other dates are measured from it, as ages and delays are.
    """

    column: int
    others: np.ndarray
    earliest: float
    latest: float

    @classmethod
    def fit(cls, cells: np.ndarray, table: Table) -> Clock | None:
        """Return None for a table without dates."""
        is_date = table.is_date
        if not is_date.any() or np.isnan(cells[:, is_date]).all():
            return None
        dates = np.flatnonzero(is_date)
        # A column that is mostly gaps would blank the others.
        column = dates[np.median(np.nan_to_num(cells[:, dates], nan=-1e9), axis=0).argmax()]
        first, last = np.nanquantile(cells[:, dates if len(dates) > 1 else column], [0.01, 0.99])
        margin = max(PLAUSIBLE_DAYS, last - first)
        return cls(int(column), dates[dates != column], first - margin, last + margin)

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        """Return a copy of the cells with no absolute dates."""
        timeless, now = cells.copy(), cells[:, self.column]
        timeless[:, self.others] -= now[:, None]
        timeless[:, self.column] -= now.clip(self.earliest, self.latest)
        return timeless
