"""Soft quantile bins for numbers, and levels for categories, as slots of one kind."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.encoding import Encoder, level_codes
from sklearn_unsuprisk._table.vectors import LARGEST

# Few enough that a table of some hundred rows fills each bin.
N_BINS = 32
# A change in a constant column counts as about as many deviations as a rare flag does.
_FLAG_DEVIATIONS = 6


class Places(NamedTuple):
    """Each cell's slot, and how far it lies towards the next, of shape (n_columns, n_rows)."""

    slots: np.ndarray
    weights: np.ndarray
    n_slots: int

    def look_up(self, by_slot: np.ndarray, n_columns: int | None = None) -> np.ndarray:
        """Return each cell's value, interpolated from one value per slot."""
        slots, steps = self.slots[:n_columns], by_slot[1:] - by_slot[:-1]
        values = steps.take(slots, mode="clip")
        values *= self.weights[:n_columns]
        values += by_slot.take(slots)
        return values

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """Return how many of the given rows lie in each slot."""
        slots, weights = self.slots[:, rows].ravel(), self.weights[:, rows].ravel()
        passed_on = np.bincount(slots, weights, self.n_slots)
        return np.bincount(slots, minlength=self.n_slots) - np.diff(passed_on, prepend=0)


@dataclass
class Grid(Part):
    """The slots of all columns, laid end to end: the numbers' first, then the categories'.

    A number's slots are a gap, below the range, the quantiles, and above the range; a value
    between two belongs to both. A category's slots are its levels, then all others.
    """

    encoder: Encoder
    # Each number's scaled value at its slots after the gap, padded with infinity.
    knots: np.ndarray
    # At each of the numbers' slots, the share of lower values, with mean 0 and deviation 1.
    ranks: np.ndarray

    @classmethod
    def fit(cls, cells: np.ndarray, is_category: np.ndarray, n_bins: int = N_BINS) -> Grid:
        """Fit to the cells of some rows."""
        encoder = Encoder.fit(cells, is_category)
        ordered = np.sort(cells[:, encoder.numbers].T)
        is_constant = ~(np.fmax.reduce(ordered, axis=1) > ordered[:, 0])
        # Any change in such a column counts, except for rounding to float32.
        encoder.scale[is_constant] = np.maximum(1e-6 * np.abs(encoder.center[is_constant]), 1e-12)
        with np.errstate(over="ignore"):
            scaled = (ordered - encoder.center[:, None]) / encoder.scale[:, None]
        scaled[is_constant, 0] = 0
        counts = np.where(is_constant, 1, np.sum(~np.isnan(scaled), axis=1))
        shares = np.linspace(0, 1, n_bins + 1)
        knots, ranks = np.full((len(scaled), n_bins + 3), np.inf), [np.empty(0)]
        for own, values, count in zip(knots, scaled.clip(-LARGEST, LARGEST), counts, strict=True):
            values = values[:count]
            inner = np.unique(values[np.rint(shares * (count - 1)).astype(int)])
            found = np.concatenate([inner[:1] - 1, inner, inner[-1:] + 1])
            own[: len(found)] = found
            below = (values.searchsorted(found) + values.searchsorted(found, "right")) / (2 * count)
            ranks += [np.zeros(1), 12**0.5 * (below - 0.5)]
        return cls(encoder, knots, np.concatenate(ranks))

    @property
    def n_numbers(self) -> int:
        """How many columns are numbers."""
        return len(self.knots)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of slots of each column."""
        n_levels = np.array([len(keys) for keys in self.encoder.levels], dtype=int)
        return 1 + np.concatenate([np.isfinite(self.knots).sum(1), n_levels])

    @cached_property
    def starts(self) -> np.ndarray:
        """Each column's first slot."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def widths(self) -> np.ndarray:
        """The scaled length of each slot; 0 for levels and gaps."""
        steps = np.where(np.isfinite(self._steps), self._steps, 1)
        widths = np.where(np.isnan(self._values), 0, (steps + np.roll(steps, 1)) / 2)
        return np.pad(widths, (0, self.sizes[self.n_numbers :].sum()))

    @cached_property
    def limits(self) -> np.ndarray:
        """Each number's lowest and highest scaled value, of shape (2, n_numbers, 1)."""
        starts, sizes = self.starts[: self.n_numbers], self.sizes[: self.n_numbers]
        return self._values[np.array([starts + 2, starts + sizes - 2])][..., None]

    def encode(self, cells: np.ndarray) -> np.ndarray:
        """Return the scaled numbers, then flags for gaps and levels."""
        encoded, constant = self.encoder(cells, order="F"), self._constant
        if len(constant):
            changes = encoded[:, constant].clip(-_FLAG_DEVIATIONS, _FLAG_DEVIATIONS)
            encoded[:, constant] = np.trunc(changes)
        return encoded

    def locate(self, cells: np.ndarray, numbers: np.ndarray) -> Places:
        """Return the places of some cells, given their scaled `numbers` by column."""
        slots = np.empty((len(self.sizes), len(cells)), dtype=np.intp)
        weights, n_numbers = np.zeros(slots.shape), self.n_numbers
        # Counting beats a binary search among so few knots.
        n_below = (numbers.astype(np.float32) >= self._inner).view(np.uint8).sum(0, dtype=np.uint8)
        own = np.add(n_below, self.starts[:n_numbers, None] + 1, out=slots[:n_numbers])
        beyond = (numbers - self._values.take(own)) / self._steps.take(own)
        beyond.clip(0, 1, out=weights[:n_numbers])
        if np.isnan(cells).any():
            columns, rows = np.nonzero(np.isnan(cells).T[self.encoder.numbers])
            slots[columns, rows], weights[columns, rows] = self.starts[columns], 0
        categories = zip(self.encoder.categories, self.encoder.levels, strict=True)
        for row, (column, keys) in enumerate(categories, n_numbers):
            slots[row] = self.starts[row] + level_codes(cells[:, column], keys)
        return Places(slots, weights, self.starts[-1] + self.sizes[-1])

    def towards_ranks(self, numbers: np.ndarray, places: Places, weight: float) -> np.ndarray:
        """Return the scaled `numbers`, moved this share of the way to their ranks."""
        moved = places.look_up(weight * self.ranks, self.n_numbers)
        moved += (1 - weight) * numbers
        return moved

    @cached_property
    def _constant(self) -> np.ndarray:
        return np.flatnonzero(np.isinf(self.knots[:, 3]))

    @cached_property
    def _inner(self) -> np.ndarray:
        """The knots that have another on both sides, of shape (n_knots, n_numbers, 1)."""
        inner = np.where(np.isfinite(self.knots[:, 2:]), self.knots[:, 1:-1], np.inf)
        return np.ascontiguousarray(inner.T[..., None], dtype=np.float32)

    @cached_property
    def _values(self) -> np.ndarray:
        """The scaled value at each of the numbers' slots; NaN for a gap."""
        values = np.pad(self.knots, ((0, 0), (1, 0)), constant_values=np.nan)
        return values[~np.isinf(values)]

    @cached_property
    def _steps(self) -> np.ndarray:
        return np.diff(self._values, append=np.nan)
