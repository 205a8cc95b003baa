"""Distances to a few training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import row_norms
from torch import Tensor

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._validation import Rows

# Keeps a block of distances in the CPU's cache.
_BLOCK_VALUES = 2**17
# A typical row is this many rounding steps long, so its square is exact in float32's 24 bits.
_STEPS_PER_LENGTH = 1000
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
    # Dense points are rounded to multiples of it. Their products are then exact in float32,
    # so a distance doesn't depend on the batch.
    step: float = 1.0

    @classmethod
    def of(cls, points: Rows, groups: np.ndarray, device: torch.device) -> Anchors:
        """Take the `points` that `groups`, of shape (n_groups, group size), numbers."""
        rows = points[groups.ravel()]
        if sparse.issparse(rows):
            return cls(rows, len(groups))
        step = max(float(np.median(row_norms(rows))), 1.0) / _STEPS_PER_LENGTH
        rounded = torch.tensor(np.rint(rows / step), dtype=torch.float32, device=device)
        return cls(rounded, len(groups), step)

    def log_distance(self, points: Rows) -> np.ndarray:
        """Return the logarithm of each point's distance."""
        return np.log(self(points) + _FLOOR)

    def __call__(self, points: Rows) -> np.ndarray:
        """Return each point's distance."""
        return self.to_groups(points).mean(0)

    def to_groups(self, points: Rows) -> np.ndarray:
        """Return the distances to each group, of shape (n_groups, n_points)."""
        if isinstance(self.rows, Tensor):
            points = np.rint(points / self.step)
            squares = self._dense(points) + np.einsum("ij,ij->i", points, points)
        else:
            squares = self._sparse(points) + row_norms(points, squared=True)
        # Below this, the difference is rounding noise.
        return self.step * np.sqrt(squares.clip(min=1e-12))

    @cached_property
    def _extended(self) -> Tensor:
        """One product with it gives |a|^2 - 2 a.x for every anchor a."""
        return torch.column_stack([-2 * self.rows, self.rows.square().sum(1)])

    def _dense(self, points: np.ndarray) -> np.ndarray:
        anchors = self._extended
        extended = np.ones((anchors.shape[1], len(points)), dtype=np.float32)
        extended[:-1] = points.T
        size = len(points) if anchors.is_cuda else max(_BLOCK_VALUES // len(anchors), 128)
        nearest = [
            (anchors @ block).view(self.n_groups, -1, block.shape[1]).amin(1)
            for block in torch.from_numpy(extended).to(anchors.device).split(size, dim=1)
        ]
        return torch.cat(nearest, dim=1).cpu().numpy()

    @cached_property
    def _by_column(self) -> tuple[sparse.csr_array, np.ndarray]:
        return (-2 * self.rows).T.tocsr(), self.rows.power(2).sum(1)

    def _sparse(self, points: sparse.csr_array) -> np.ndarray:
        columns, lengths = self._by_column
        nearest = []
        for start in range(0, points.shape[0], 512):
            block = (points[start : start + 512] @ columns).toarray()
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
