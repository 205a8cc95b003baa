"""Distances to a few training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._training.rows import scoring_dtype
from sklearn_unsuprisk._validation import Rows

# Keeps a block of distances in the CPU's cache.
_BLOCK_VALUES = 2**17
# Without it, an exact duplicate would be infinitely close.
_FLOOR = 0.02


@dataclass
class Anchors(Part):
    """Rows in equal groups. A distance is the mean, over groups, of that to each one's nearest.

    That behaves like a mean over nearest neighbours, and costs only a minimum.
    """

    # A tensor, or a CSR matrix.
    rows: Rows
    n_groups: int

    @classmethod
    def of(cls, points: Rows, groups: np.ndarray, device: torch.device) -> "Anchors":
        """Take the `points` that `groups`, of shape (n_groups, group size), numbers."""
        rows = points[groups.ravel()]
        if not sparse.issparse(rows):
            rows = torch.tensor(rows, dtype=torch.float32, device=device)
        return cls(rows, len(groups))

    def log_distance(self, points: Rows) -> np.ndarray:
        """Return the logarithm of each point's distance."""
        return np.log(self(points) + _FLOOR)

    def __call__(self, points: Rows) -> np.ndarray:
        """Return each point's distance."""
        if isinstance(self.rows, Tensor):
            nearest, lengths = self._dense(points), np.einsum("ij,ij->i", points, points)
        else:
            nearest, lengths = self._sparse(points), points.power(2).sum(1)
        # Below this, the difference is rounding noise.
        return np.sqrt(np.maximum(nearest + lengths, 1e-6 * lengths + 1e-12)).mean(0)

    @cached_property
    def _extended(self) -> Tensor:
        """One product with it gives |a|^2 - 2 a.x for every anchor a."""
        rows = self.rows.to(scoring_dtype(self.rows.device))
        return torch.column_stack([-2 * rows, rows.square().sum(1)])

    def _dense(self, points: np.ndarray) -> np.ndarray:
        anchors = self._extended
        extended = anchors.new_ones(len(points), anchors.shape[1])
        extended[:, :-1] = torch.from_numpy(points).to(anchors)
        size = len(points) if anchors.is_cuda else max(_BLOCK_VALUES // len(anchors), 128)
        nearest = [
            (anchors @ block.T).unflatten(0, (self.n_groups, -1)).amin(1)
            for block in extended.split(size)
        ]
        return torch.cat(nearest, dim=1).cpu().numpy()

    def _sparse(self, points: sparse.csr_array) -> np.ndarray:
        columns, lengths = (-2 * self.rows).T.tocsr(), self.rows.power(2).sum(1)
        nearest = []
        for start in range(0, points.shape[0], 256):
            block = (points[start : start + 256] @ columns).toarray()
            block += lengths
            nearest.append(block.reshape(len(block), self.n_groups, -1).min(2))
        return np.concatenate(nearest).T


def random_groups(
    rows: np.ndarray, n_groups: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Deal row numbers into groups, each as evenly often as can be."""
    size = max(min(size, len(rows) // 2), 1)
    n_shuffles = -(-n_groups * size // len(rows))
    dealt = rng.permuted(np.tile(rows, (n_shuffles, 1)), axis=1)
    return np.resize(dealt, (n_groups, size))
