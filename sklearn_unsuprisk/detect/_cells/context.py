"""Values that are ordinary in their column, but not beside the row's other values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View

# These bound the cost: fitting takes the cube of the number of slots.
_MAX_SLOTS, _MAX_ROWS = 256, 4000
# The regression's ridge, in rows, and the part of a cell's chance that stays its column's own.
_RIDGE, _DOUBT = 30.0, 0.2
# Added to each slot, so that the regression's noise can't vouch for a value that hardly occurs.
_PRIOR_ROWS = 3


@dataclass
class Context(CellScorer):
    """How much less likely the row's other cells make each cell.

    Every column's slots are regressed on those of all the others. One inverse of their Gram
    matrix gives all these regressions.
    """

    columns: np.ndarray
    # Each column's slots are merged into this many.
    sizes: np.ndarray
    shares: np.ndarray
    # What a cell in one slot adds to the chance of each slot of the other columns.
    effects: np.ndarray

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        # The core lacks the rare pairs that are right, so this takes known inliers.
        if sample.known_weight <= 0.5 or not sample.is_narrow:
            return None
        sizes = _within_budget(view.grid.sizes)
        rows = np.flatnonzero(sample.is_known if sample.n_known else is_trusted)[:_MAX_ROWS]
        slots, weights = (part[rows] for part in _merged(view, sizes))
        members = np.zeros((len(slots), sizes.sum()), dtype=np.float32)
        for half in np.split(np.arange(slots.shape[1]), 2):
            members[np.arange(len(slots))[:, None], slots[:, half]] += weights[:, half]
        shares = members.mean(0)
        members -= shares
        gram = torch.from_numpy(members.T @ members).double() + _RIDGE * torch.eye(len(shares))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).numpy()
        effects = np.empty(inverse.shape, dtype=np.float32)
        for stop, size in zip(sizes.cumsum(), sizes, strict=True):
            own = slice(stop - size, stop)
            effects[:, own] = -inverse[:, own] @ np.linalg.inv(inverse[own, own])
            effects[own, own] = 0
        # A row's weights sum to the number of columns, so the intercept can be spread over them.
        effects -= shares @ effects / len(sizes)
        return cls(
            np.r_[view.grid.encoder.numbers, view.grid.encoder.categories],
            sizes,
            shares + np.float32(_PRIOR_ROWS / len(slots)),
            effects,
        )

    def __call__(self, view: View) -> np.ndarray:
        slots, weights = _merged(view, self.sizes)
        # The sum of a few rows of `effects`, at the same precision in any batch.
        index = torch.from_numpy(slots)
        changes = torch.nn.functional.embedding_bag(
            index,
            torch.from_numpy(np.require(self.effects, requirements="W")),
            per_sample_weights=torch.from_numpy(weights),
            mode="sum",
        )
        usual = self.shares[slots]
        change = np.maximum(changes.gather(1, index).numpy(), -usual)
        change, usual = (
            (part * weights).reshape(len(slots), 2, -1).sum(1) for part in (change, usual)
        )
        return -np.log1p((1 - _DOUBT) * change / usual, dtype=float).T


def _within_budget(sizes: np.ndarray) -> np.ndarray:
    capped = np.minimum(sizes, np.arange(2, sizes.max() + 1)[:, None])
    return capped[capped.sum(1) <= _MAX_SLOTS][-1]


def _merged(view: View, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two merged slots of each cell, and its weight in each, as (n_rows, 2 * width)."""
    grid, n_numbers, sizes = view.grid, view.grid.n_numbers, sizes[:, None]
    merged = view.places.slots - grid.starts[:, None] + view.places.weights
    # A gap keeps its slot, and the range is squeezed into the rest. Levels share slots.
    numbers, levels = merged[:n_numbers], merged[n_numbers:]
    squeeze = (sizes[:n_numbers] - 2) / (grid.sizes[:n_numbers, None] - 2)
    np.minimum(numbers, 1 + (numbers - 1) * squeeze, out=numbers)
    levels[:] = levels.astype(np.uint8) % sizes[n_numbers:].astype(np.uint8)
    lower = np.minimum(merged.astype(int), sizes - 2)
    shape = (merged.shape[1], 2, len(sizes))
    slots, weights = np.empty(shape, dtype=int), np.empty(shape, dtype=np.float32)
    slots[:, 0], weights[:, 1] = (lower + sizes.cumsum()[:, None] - sizes).T, (merged - lower).T
    slots[:, 1], weights[:, 0] = slots[:, 0] + 1, 1 - weights[:, 1]
    return slots.reshape(len(slots), -1), weights.reshape(len(slots), -1)
