"""The Gaussian process by which labels correct the logits of similar rows."""

import numpy as np
import torch
from scipy.stats import rankdata

from sklearn_unsuprisk._geometry.graph import NeighborGraph

# Each class has a weight for each basis function. These bound a fit's time.
_MAX_LANDMARKS, _MAX_WEIGHTS = 300, 6000
# A calibration curve is smooth, so fewer landmarks span it.
_SCORE_LANDMARKS = 50
# A walk's longest length, and the discount of each step.
_N_STEPS, _ONWARD = 30, 0.95


def kernel_basis(
    columns: np.ndarray, graph: NeighborGraph, labeled: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return Nyström features of the mean of three kernels, with labeled rows as landmarks."""
    landmarks = labeled[:_MAX_LANDMARKS]
    if not len(landmarks):
        return np.empty((len(columns), 0))
    kernels = [
        rank_kernel(columns, landmarks, gamma=1.5),
        _graph_kernel(graph, landmarks),
        _linear_kernel(graph.features, landmarks),
    ]
    return _nystroem(np.mean(kernels, axis=0), landmarks, n_classes)


def score_basis(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return Nyström features of a Laplacian kernel on a model's probabilities and their ranks."""
    n_rows, n_classes = probabilities.shape
    ranks = rankdata(probabilities, axis=0) / (n_rows * n_classes)
    places = torch.tensor(np.c_[probabilities / 2, ranks], dtype=torch.float32)
    # Rare scores need landmarks too.
    chances = np.mean(probabilities / probabilities.sum(0).clip(min=1e-300), axis=1) + 1 / n_rows
    landmarks = rng.choice(n_rows, min(_SCORE_LANDMARKS, n_rows), False, chances / chances.sum())
    kernel = np.exp(-2 * torch.cdist(places, places[landmarks.tolist()], p=1).double().numpy())
    return _nystroem(kernel, landmarks, n_classes)


def _nystroem(kernel: np.ndarray, landmarks: np.ndarray, n_classes: int) -> np.ndarray:
    values, vectors = np.linalg.eigh(kernel[landmarks])
    leading = np.flatnonzero(values > 1e-3)[-max(_MAX_WEIGHTS // n_classes, 1) :]
    return kernel @ (vectors[:, leading] / np.sqrt(values[leading]))


def rank_kernel(columns: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """A Laplacian kernel on each column's ranks, which compares rows much as trees do."""
    ranks = torch.tensor(rankdata(columns, axis=0), dtype=torch.float32)
    distances = torch.cdist(ranks, ranks[landmarks], p=1).double().numpy()
    return np.exp(-gamma * distances / (distances.mean() + 1e-12))


def _graph_kernel(graph: NeighborGraph, landmarks: np.ndarray) -> np.ndarray:
    """Rows are alike if random walks from them visit the same landmarks, as labels spread."""
    walk = graph.walk.astype(np.float32)
    chances = walk[:, landmarks].toarray()
    visits = np.zeros(chances.shape)
    for step in range(_N_STEPS):
        chances = walk @ chances
        visits += _ONWARD**step * chances
    visits -= visits.mean(0)
    # Rows near a landmark would otherwise count for far more than the others.
    lengths = np.linalg.norm(visits, axis=1, keepdims=True)
    return _inner_products(visits / (lengths + lengths.mean() / 3 + 1e-12), landmarks)


def _linear_kernel(features: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Inner products of the components, whitened halfway so that weak ones count too."""
    variances = features.var(0)
    return _inner_products(features / (variances + variances.mean() + 1e-12) ** 0.25, landmarks)


def _inner_products(rows: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return rows @ rows[landmarks].T / (np.square(rows[landmarks]).sum(1).mean() + 1e-12)
