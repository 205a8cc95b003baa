"""Numbers far beyond their column's range, or of a sign that it never has."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.encoding import robust_scale
from sklearn_unsuprisk._table.vectors import LARGEST
from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._cells.counts import surprise_at
from sklearn_unsuprisk.detect._clock import PLAUSIBLE_DAYS
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View

# The share of rows that may be wrong at either end.
_TAIL = 0.01
# A fence lies beyond the tail by this many times that tail's length, or the deviation.
_TAIL_LENGTHS = 4.5
# Of wrong numbers, those with a wrong sign.
_SIGN_ERRORS = 0.1
# Rounding to float32 changes a number by less than this share.
ROUNDING = 1e-6
# Beyond a fence, right numbers thin out as Student's t does, with up to so many degrees of freedom.
MAX_DEGREES = 4
# In fences' reaches. Its fourth power still fits float32.
_FARTHEST = 1e9
# Enough rows to see whether a vector's coordinate is in use.
_USAGE_ROWS = 200


@dataclass
class Fences(Part):
    """Tukey's fences for each of some numbers, set by the lengths of their own tails."""

    middle: np.ndarray
    reach: np.ndarray
    # The surprise at a negative number, at zero and at a positive one.
    by_sign: np.ndarray
    medians: np.ndarray
    # How many numbers differ from the median, up to `MAX_DEGREES`. Only those show a scale.
    degrees: np.ndarray
    # The surprise at any change in a constant.
    first_change: np.ndarray

    @classmethod
    def fit(cls, numbers: np.ndarray) -> Fences:
        """Fit to numbers of shape (n_columns, n_rows), with gaps."""
        ordered = np.sort(numbers.astype(float).clip(-1e150, 1e150))
        n_filled = np.sum(~np.isnan(numbers), 1)
        last = np.maximum(n_filled - 1, 0)
        # Rounded up, so that even in a tiny table no cell sets its own fence.
        ranks = np.ceil(np.outer(last, [_TAIL, 0.1, 0.5])).astype(int)
        ranks = np.minimum(ranks, last[:, None] // 2)
        quantiles = np.take_along_axis(ordered, np.c_[ranks, last[:, None] - ranks[:, 1::-1]], 1).T
        low, lower, median, upper, high = np.nan_to_num(quantiles)
        n_varied = np.sum(np.abs(ordered - median[:, None]) > 0, axis=1)
        deviation = np.where(n_varied, robust_scale(numbers.T)[1], ROUNDING * np.abs(median))
        low = low - _TAIL_LENGTHS * np.maximum(lower - low, deviation)
        high = high + _TAIL_LENGTHS * np.maximum(high - upper, deviation)
        reach = np.where(n_filled, np.maximum((high - low) / 2, 1 / LARGEST), np.inf)
        # Constants change about as often as other columns did just once (Good, 1953).
        first_change = surprise_at(np.sum(n_varied == 1), last + 1, error_share=1).clip(min=0)
        return cls(
            middle=(low + high)[:, None] / 2,
            reach=reach[:, None],
            by_sign=_surprises_by_sign(ordered)[..., None],
            medians=quantiles[2],
            degrees=np.minimum(n_varied, MAX_DEGREES),
            first_change=first_change[:, None],
        )

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        """Return the surprises, which are near 0 within the fences, and 0 for gaps."""
        with np.errstate(over="ignore"):
            # Logarithms are several times faster in float32.
            distances = np.abs((numbers - self.middle) / self.reach, dtype=np.float32)
        distances = np.fmax(distances, 0).clip(max=_FARTHEST)
        squares = np.square(distances)
        # This grows as the degrees of freedom times the log of the distance.
        surprises = np.log1p(squares * squares)
        surprises *= np.divide(self.degrees, 4, dtype=np.float32)[:, None]
        constant = np.flatnonzero(self.degrees == 0)
        surprises[constant] = self._changes(distances[constant], constant)
        if len(signed := np.flatnonzero(self.by_sign.any((0, 2)))):
            own, (below, zero, above) = numbers[signed], self.by_sign[:, signed]
            surprises[signed] += below * (own < 0) + zero * (own == 0) + above * (own > 0)
        return surprises

    def _changes(self, distances: np.ndarray, constant: np.ndarray) -> np.ndarray:
        """Return the surprises in some `constant` columns, whose only scale is their own size."""
        sizes = np.abs(self.medians[constant, None])
        # An empty column has an infinite reach, and no size.
        reach_in_sizes = np.where(sizes > 0, self.reach[constant], 0) / (sizes + (sizes == 0))
        relative_changes = distances * reach_in_sizes
        return np.where(distances > 1, self.first_change[constant] + np.log1p(relative_changes), 0)


def _surprises_by_sign(ordered: np.ndarray) -> np.ndarray:
    """Return the surprise at each sign, of shape (3, n_columns), from sorted numbers."""
    n_filled = np.sum(~np.isnan(ordered), axis=1)
    n_below, n_above = np.sum(ordered < 0, axis=1), np.sum(ordered > 0, axis=1)
    # Zero is only odd as the edge of a sign that is.
    counts = np.array([n_below, n_filled - np.maximum(n_below, n_above), n_above])
    surprises = surprise_at(counts, np.maximum(n_filled, 1), _SIGN_ERRORS).clip(min=0)
    # A flag has no signs, only values that recur.
    is_flag = np.sum(np.diff(ordered) > 0, axis=1) == 1
    surprises[is_flag & (counts > 1)] = 0
    return surprises


@dataclass
class Range(CellScorer):
    """Wrong units, sentinels, wrong signs, absurd dates, and any change in a constant."""

    columns: np.ndarray
    fences: Fences

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        columns = np.flatnonzero(~sample.table.is_category)
        numbers = view.records.cells[sample.is_counted].T[columns]
        if sample.is_vector:
            # In a vector, a rarely used coordinate is no mistake, and nor is any sign.
            first = np.sort(numbers[:, :_USAGE_ROWS])
            n_values = 1 + np.count_nonzero(np.diff(first) > 0, axis=1)
            is_used = n_values > first.shape[1] / 2
            columns, numbers = columns[is_used], numbers[is_used]
        fences, is_date = Fences.fit(numbers), sample.table.is_date[columns]
        fences.by_sign[:, is_date | sample.is_vector] = 0
        # Time passes, so a date is only odd when it is absurd.
        fences.reach[is_date] = np.maximum(fences.reach[is_date], PLAUSIBLE_DAYS)
        return cls(columns, fences)

    def __call__(self, view: View) -> np.ndarray:
        return self.fences(view.records.cells.T[self.columns])

    def expected(self, view: View, position: int) -> np.ndarray:
        return np.full(view.records.shape[0], self.fences.medians[position])
