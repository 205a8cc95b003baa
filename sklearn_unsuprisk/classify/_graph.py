"""The nearest-neighbour graph of a sample: classes rarely part close neighbours."""

import torch
from torch import Tensor

_N_NEIGHBORS = 10


class NeighborGraph:
    """Links each row to its nearest neighbours."""

    def __init__(self, features: Tensor) -> None:
        self.features = features
        n_rows = len(features)
        k = min(_N_NEIGHBORS, n_rows - 1)
        distances = torch.addmm(features.square().sum(1), features, features.T, alpha=-2)
        distances.fill_diagonal_(torch.inf)
        self.neighbors = distances.topk(k, largest=False, sorted=False).indices

    def roughness(self) -> Tensor:
        """Return M such that ``w @ M @ w`` is half the mean squared step along a link."""
        steps = (self.features[self.neighbors] - self.features[:, None]).flatten(0, 1)
        return steps.T @ steps / (2 * len(steps))

    def cut(self, is_high: Tensor) -> Tensor:
        """Return the share of each row's links that each split (n_splits, n) parts."""
        return (is_high[:, self.neighbors] != is_high[:, :, None]).float().mean(2)

    def smoothest_scores(self, n_scores: int) -> Tensor:
        """Return scores (n_scores, n) that vary least along links, as in spectral clustering."""
        n_rows, k = self.neighbors.shape
        sources = torch.arange(n_rows, device=self.neighbors.device).repeat_interleave(k)
        pairs = torch.stack([sources, self.neighbors.flatten()])
        rows, columns = torch.cat([pairs, pairs.flip(0)], dim=1)
        order = rows.argsort(stable=True)
        degree = rows.bincount()
        root = degree.to(self.features).sqrt()
        neighbors, offsets = columns[order], degree.cumsum(0) - degree
        weights = (1 / (root[rows] * root[columns]))[order]

        def spread(vectors: Tensor) -> Tensor:
            return torch.nn.functional.embedding_bag(
                neighbors, vectors.contiguous(), offsets, mode="sum", per_sample_weights=weights
            )

        # Subspace iteration. Unlike a Lanczos solver it can't stall on a split graph.
        vectors = torch.randn(n_rows, min(2 * n_scores + 2, n_rows)).to(self.features)
        constant = root[:, None] / root.norm()
        for _ in range(12):
            for _ in range(8):
                vectors = vectors + spread(vectors)
            vectors = torch.linalg.qr(vectors - constant @ (constant.T @ vectors)).Q
        rotation = torch.linalg.eigh(vectors.T @ spread(vectors)).eigenvectors
        return (vectors @ rotation[:, -n_scores:] / root[:, None]).T
