"""The nearest-neighbour graph of a sample: classes rarely part close neighbours."""

import numpy as np
import torch
from scipy import sparse

N_NEIGHBORS = 10
_BLOCK = 16


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the matrix of squared distances, in the dtype of the rows."""
    # One product gives |x|^2 - 2 x.y + |y|^2, with no further pass over the result.
    first = np.column_stack([rows, np.square(rows).sum(1), np.ones_like(rows[:, 0])])
    second = np.column_stack([-2 * others, np.ones_like(others[:, 0]), np.square(others).sum(1)])
    distances = first @ second.T
    return np.maximum(distances, 0, out=distances)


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


class NeighborGraph:
    """Links each row to its nearest neighbours, the nearer ones more strongly."""

    def __init__(self, features: np.ndarray) -> None:
        self.features = features
        n_rows, k = len(features), min(N_NEIGHBORS, len(features) - 1)
        rows = torch.tensor(features, dtype=torch.float32)
        lengths = rows.square().sum(1)
        nearest = torch.addmm(lengths, rows, rows.T, alpha=-2).fill_diagonal_(torch.inf)
        values, indices = _smallest(nearest, k)
        distances = (values + lengths[:, None]).clamp(min=0).double().numpy()
        self.neighbors = indices.numpy()
        strengths = np.exp(-2 * distances / (distances[:, -1:] + 1e-6))
        starts = np.arange(0, n_rows * k + 1, k)
        links = sparse.csr_array((strengths.ravel(), self.neighbors.ravel(), starts), (n_rows,) * 2)
        links = links + links.T
        self.degrees = links.sum(1)
        # Multiplying by it averages each row's neighbours.
        self.walk = sparse.diags_array(1 / self.degrees) @ links

    def diffuse(self, values: np.ndarray, reach: float, n_steps: int) -> np.ndarray:
        """Return each row's mean over walks from it, which go on with probability `reach`."""
        first = spread = self.walk @ values
        for _ in range(n_steps):
            spread = reach * (self.walk @ spread) + (1 - reach) * first
        return spread

    def roughness(self) -> np.ndarray:
        """Return M such that ``w @ M @ w`` is half the mean squared step along a link."""
        steps = self.features[self.neighbors] - self.features[:, None]
        steps = steps.reshape(-1, steps.shape[2])
        return steps.T @ steps / (2 * len(steps))

    def parted(self, groups: np.ndarray) -> np.ndarray:
        """Return the share of each row's links that lead into another group."""
        return np.mean(groups[self.neighbors] != groups[:, None], axis=1)

    def smoothest_scores(self, n_scores: int, rng: np.random.Generator) -> np.ndarray:
        """Return the columns that vary least along links, as in spectral clustering."""
        n_rows, root = len(self.degrees), np.sqrt(self.degrees)[:, None]
        symmetric = sparse.diags_array(root[:, 0]) @ self.walk @ sparse.diags_array(1 / root[:, 0])
        # Subspace iteration. Unlike a Lanczos solver it can't stall on a split graph.
        vectors = rng.normal(size=(n_rows, min(n_scores + min(n_scores + 2, 10), n_rows)))
        for _ in range(8):
            for _ in range(12):
                vectors += symmetric @ vectors
            vectors = np.linalg.qr(vectors - root @ (root.T @ vectors) / self.degrees.sum()).Q
        rotation = np.linalg.eigh(vectors.T @ (symmetric @ vectors)).eigenvectors
        return vectors @ rotation[:, ::-1][:, :n_scores] / root
