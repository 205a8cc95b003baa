"""Distances between rows, and each row's nearest neighbours."""

import numpy as np
import torch

# A block of float32 values that one vector instruction or two can take the minimum of.
_BLOCK = 16


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the matrix of squared distances, in the dtype of the rows."""
    # One product gives |x|^2 - 2 x.y + |y|^2, with no further pass over the result.
    first = np.column_stack([rows, np.square(rows).sum(1), np.ones_like(rows[:, 0])])
    second = np.column_stack([-2 * others, np.ones_like(others[:, 0]), np.square(others).sum(1)])
    distances = first @ second.T
    return np.maximum(distances, 0, out=distances)


def nearest_neighbors(points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared distances to each row's `k` nearest others, and their numbers."""
    rows = torch.tensor(points, dtype=torch.float32)
    lengths = rows.square().sum(1)
    # A row's own length doesn't change the order, so it is added to the nearest alone.
    partial = torch.addmm(lengths, rows, rows.T, alpha=-2).fill_diagonal_(torch.inf)
    values, indices = _smallest(partial, k)
    return (values + lengths[:, None]).clamp(min=0).double().numpy(), indices.numpy()


def _smallest(values: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the k smallest values of each row, in order, and their places.

    They lie in the k blocks with the smallest minima, and minima cost far less than a selection.
    """
    n_rows, n_blocks = len(values), values.shape[1] // _BLOCK
    if n_blocks <= k:
        return values.topk(k, largest=False)
    minima = values[:, : _BLOCK * n_blocks].unflatten(1, (_BLOCK, n_blocks)).amin(1)
    blocks = minima.topk(k, largest=False, sorted=False).indices
    members = (blocks[..., None] + n_blocks * torch.arange(_BLOCK)).flatten(1)
    rest = torch.arange(_BLOCK * n_blocks, values.shape[1]).expand(n_rows, -1)
    candidates = torch.cat([members, rest], dim=1)
    smallest, order = values.gather(1, candidates).topk(k, largest=False)
    return smallest, candidates.gather(1, order)
