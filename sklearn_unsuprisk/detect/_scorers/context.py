"""Values that are ordinary in their column, but not beside the row's other values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from sklearn_unsuprisk.detect._sample import Sample
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._scorers.rarity import RarityScorer
from sklearn_unsuprisk.detect._space import Grid, View

# Fitting takes the cube of the number of slots.
_MAX_SLOTS = 384
_RIDGE, _DOUBT = 30.0, 0.2
_MAX_ROWS = 4000


@dataclass
class ContextScorer(Scorer):
    """The negative log density of each cell given the row's others, summed.

    Every column's slots are regressed on those of all the others. One inverse of their Gram
    matrix gives all these regressions.
    """

    name = "context"
    rarity: RarityScorer
    # Each column's slots are merged into this many.
    sizes: np.ndarray
    shares: np.ndarray
    # What a cell in one slot adds to the chance of each slot of the other columns.
    effects: np.ndarray

    @classmethod
    def prior(cls, sample: Sample) -> float:
        return sample.trust * (sample.is_narrow)

    @classmethod
    def fit(cls, view: View, sample: Sample, is_trusted: np.ndarray) -> Self:
        sizes = _within_budget(view.grid.sizes)
        positions = view.positions[:, np.flatnonzero(is_trusted)[:_MAX_ROWS]]
        slots, weights = _merged(positions, view.grid, sizes)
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
            RarityScorer.fit(view, sample, is_trusted),
            sizes,
            shares + np.float32(0.5 / len(slots)),
            effects,
        )

    def __call__(self, view: View) -> np.ndarray:
        slots, weights = _merged(view.positions, view.grid, self.sizes)
        index = torch.from_numpy(slots)
        changes = torch.nn.functional.embedding_bag(
            index,
            torch.from_numpy(np.require(self.effects, requirements="W")),
            per_sample_weights=torch.from_numpy(weights),
            mode="sum",
        )
        usual = self.shares[slots]
        change = np.maximum(changes.gather(1, index).numpy(), -usual)
        change, usual = (np.add(*np.hsplit(part * weights, 2)) for part in (change, usual))
        return self.rarity(view) - np.log1p((1 - _DOUBT) * change / usual, dtype=float).sum(1)


def _within_budget(sizes: np.ndarray) -> np.ndarray:
    capped = np.minimum(sizes, np.arange(2, sizes.max() + 1)[:, None])
    return capped[capped.sum(1) <= _MAX_SLOTS][-1]


def _merged(positions: np.ndarray, grid: Grid, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two merged slots of each cell, and its weight in each, as (n_rows, 2 * width)."""
    merged = positions.T.astype(np.float32, order="C")
    numbers = merged[:, : len(grid.knots)]
    squeeze = ((sizes - 2) / np.maximum(grid.sizes - 2, 1))[: len(grid.knots)]
    np.minimum(numbers, 1 + (numbers - 1) * squeeze.astype(np.float32), out=numbers)
    merged[:, len(grid.knots) :] %= sizes[len(grid.knots) :]
    lower = np.minimum(np.floor(merged), (sizes - 2).astype(np.float32))
    merged -= lower
    slots = lower.astype(int) + (sizes.cumsum() - sizes)
    return np.hstack([slots, slots + 1]), np.hstack([1 - merged, merged])
