"""The nearest-neighbour graph of a sample: classes rarely part close neighbours."""

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._geometry.neighbors import nearest_neighbors

# The usual number in spectral clustering and label spreading.
N_NEIGHBORS = 10


class NeighborGraph:
    """Links each row to its nearest neighbours, the nearer ones more strongly."""

    def __init__(self, features: np.ndarray) -> None:
        self.features = features
        n_rows, k = len(features), min(N_NEIGHBORS, len(features) - 1)
        distances, self.neighbors = nearest_neighbors(features, k)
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
