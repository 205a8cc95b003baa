"""Rows whose columns share one unit: embeddings, word weights and pixels."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._validation import Rows

# Far beyond any measurement, and small enough to square in float32.
LARGEST = 1e12
# Rows are vectors if they have this many columns, most of whose spans lie within this ratio.
_MIN_WIDTH = 64
_SPAN_RATIO = 10


@dataclass
class Vectors(Part):
    """Flattens rows, and shrinks only the columns that dwarf the others' unit.

    Scaling each column on its own would blow up rare words and corner pixels.
    """

    scale: np.ndarray
    # What a gap in a dense row stands for. None if the rows are sparse.
    typical: np.ndarray | None

    @classmethod
    def fit(cls, rows: Rows) -> Vectors:
        """Fit to shuffled rows."""
        if sparse.issparse(rows):
            typical, sizes = None, np.abs(rows.data.astype(float)).clip(max=1e150)
            deviation = np.sqrt(np.bincount(rows.indices, sizes**2, rows.shape[1]) / rows.shape[0])
        else:
            values = np.nan_to_num(flatten(rows[:500])).clip(-1e150, 1e150)
            # Quartiles, so that a wild cell can't pass for a column's unit.
            low, typical, high = np.sort(values, axis=0)[len(values) * np.arange(1, 4) // 4]
            sizes, deviation = np.ptp(values, axis=0), np.maximum(high, -low)
        unit = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        return cls(
            np.maximum(deviation / max(_SPAN_RATIO, 3 * np.median(deviation) / unit), unit), typical
        )

    @classmethod
    def by_deviation(cls, rows: Rows) -> Vectors:
        """Fit to sparse rows that will be centred, so that only a column's spread can be large."""
        rows = sparse.csr_array(rows, dtype=float, copy=True)
        rows.data = rows.data.clip(-1e150, 1e150)
        deviation = np.sqrt((rows.power(2).mean(0) - rows.mean(0) ** 2).clip(min=0))
        sizes = np.abs(rows.data[rows.data != 0])
        return cls(deviation.clip(min=np.median(sizes) if len(sizes) else 1.0), None)

    def __call__(self, rows: Rows) -> np.ndarray | sparse.csr_array:
        """Return the scaled rows, which are sparse if those given to `fit` were."""
        with np.errstate(over="ignore"):
            if self.typical is None:
                rows = sparse.csr_array(rows)
                values = (rows.data / self.scale[rows.indices]).clip(-LARGEST, LARGEST)
                return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)
            values = flatten(rows)
            scaled = np.where(np.isnan(values), self.typical, values) / self.scale
        return scaled.clip(-LARGEST, LARGEST, out=scaled)


def share_a_unit(cells: np.ndarray) -> bool:
    """Whether there are many columns of numbers, which are mostly zero or of about one span."""
    spans = np.fmax.reduce(cells[:500] / 2) - np.fmin.reduce(cells[:500] / 2)
    spans = spans[spans > 0]
    if len(spans) < _MIN_WIDTH:
        return False
    narrow, wide = np.quantile(spans, [0.1, 0.9])
    return bool(wide / _SPAN_RATIO < narrow or np.mean(cells[:500] == 0) > 0.5)


def flatten(rows: Rows) -> np.ndarray:
    """Return dense float64 rows of one dimension."""
    dense = rows.toarray() if sparse.issparse(rows) else rows
    return np.asarray(dense, dtype=float).reshape(len(dense), math.prod(dense.shape[1:]))
