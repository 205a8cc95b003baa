"""Turn cells into numbers on one scale, and say which typed column each came from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.vectors import LARGEST

# A Gaussian column spans about this many deviations. A column that is mostly constant,
# such as a corner pixel or a rare flag, is scaled by its span so that it isn't blown up.
_SPAN_IN_DEVIATIONS = 6.5
# This bounds the width of one-hot rows. Rarer levels share a flag.
_MAX_LEVELS = 64
# Unlike any level's key.
GAP_KEY = -np.pi


@dataclass
class Encoder(Part):
    """Gives the scaled numbers, then a flag for each gap that occurs, then one-hot levels.

    A gap in a number is at the centre. In a category it is a level like any other, and a
    last flag stands for all rare and unseen levels.
    """

    numbers: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    # Positions, among `numbers`, of the columns with gaps.
    gapped: np.ndarray
    categories: np.ndarray
    levels: list[np.ndarray]

    @classmethod
    def fit(cls, cells: np.ndarray, is_category: np.ndarray) -> Encoder:
        """Fit to the cells of some rows."""
        numbers, categories = np.flatnonzero(~is_category), np.flatnonzero(is_category)
        values = cells[:, numbers]
        center, scale = robust_scale(values)
        levels = [_common_keys(cells[:, position]) for position in categories]
        gapped = np.flatnonzero(np.isnan(values).any(0))
        return cls(numbers, center, scale, gapped, categories, levels)

    @cached_property
    def sources(self) -> np.ndarray:
        """The typed column behind each encoded one."""
        widths = np.array([len(keys) + 1 for keys in self.levels], dtype=int)
        return np.r_[self.numbers, self.numbers[self.gapped], self.categories.repeat(widths)]

    def __call__(
        self, cells: np.ndarray, limit: float = LARGEST, order: Literal["C", "F"] = "C"
    ) -> np.ndarray:
        """Return the encoded rows, with scaled numbers clipped at `limit`."""
        n_numbers = len(self.numbers)
        encoded = np.zeros((len(cells), len(self.sources)), order=order)
        scaled = encoded[:, :n_numbers]
        with np.errstate(over="ignore"):
            values = cells if n_numbers == cells.shape[1] else cells[:, self.numbers]
            np.subtract(values, self.center, out=scaled)
            scaled /= self.scale
        is_gap = np.isnan(scaled)
        np.clip(scaled, -limit, limit, out=scaled)[is_gap] = 0
        start = n_numbers + len(self.gapped)
        encoded[:, n_numbers:start] = is_gap[:, self.gapped]
        for position, keys in zip(self.categories, self.levels, strict=True):
            encoded[np.arange(len(cells)), start + level_codes(cells[:, position], keys)] = 1
            start += len(keys) + 1
        return encoded


def robust_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's centre and scale, which gaps, wild cells and sentinels don't set."""
    ordered = np.sort(values.astype(float).clip(-1e150, 1e150), axis=0)
    last = np.maximum(np.sum(~np.isnan(ordered), axis=0) - 1, 0)

    def tails(rank: np.ndarray) -> np.ndarray:
        rank = np.minimum(rank, last // 2)
        return np.nan_to_num(np.take_along_axis(ordered, np.array([rank, last - rank]), axis=0))

    ends = tails((last + 450) // 500)
    ends = np.where(ends[0] < ends[1], ends, tails(0 * last))
    low, high = tails(last // 10)
    reach = np.where(low < high, 20 * (high - low), np.inf)
    with np.errstate(invalid="ignore"):
        is_plain = (ordered >= low - reach) & (ordered <= high + reach)
    counts = np.maximum(is_plain.sum(0), 1)
    clipped = ordered.clip(*ends)
    lowest = clipped.min(0, where=is_plain, initial=np.inf)
    span = np.nan_to_num(clipped.max(0, where=is_plain, initial=-np.inf) - lowest, neginf=0)
    center = clipped.sum(0, where=is_plain) / counts
    deviation = np.sqrt(np.square(clipped - center).sum(0, where=is_plain) / counts)
    is_constant = span <= 1e-13 * np.abs(center)
    scale = np.maximum(deviation, span / _SPAN_IN_DEVIATIONS)
    return center, np.where(is_constant, np.maximum(np.abs(center), 1), scale)


def level_codes(cells: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return each cell's position among the sorted `keys`, or ``len(keys)`` if it is absent."""
    cells = np.where(np.isnan(cells), GAP_KEY, cells)
    if len(keys) <= _MAX_LEVELS:
        # Counting beats a binary search among so few keys.
        codes = (cells > keys[:, None]).view(np.uint8).sum(0, dtype=np.uint8).astype(np.intp)
    else:
        codes = keys.searchsorted(cells)
    return np.where(np.append(keys, np.nan).take(codes) == cells, codes, len(keys))


def _common_keys(cells: np.ndarray) -> np.ndarray:
    codes, keys = pd.factorize(np.nan_to_num(cells, nan=GAP_KEY))
    counts = np.bincount(codes)
    # Ties go by first appearance, which doesn't depend on how a level is written.
    common = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    return np.sort(keys[common[counts[common] > 1]])
