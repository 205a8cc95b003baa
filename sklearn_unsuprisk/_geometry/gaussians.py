"""A Gaussian for each class, fitted to rows that belong to the classes by degrees."""

import numpy as np

from sklearn_unsuprisk._models.head import Head


def class_moments(rows: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's mean, and the covariance within the classes."""
    counts = members.sum(0) + 1e-9
    means = members.T @ rows / counts[:, None]
    return means, (rows.T @ rows - (means.T * counts) @ means) / len(rows)


def ridged(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """Add `ridge` times the mean variance to every variance."""
    return covariance + (ridge * np.diag(covariance).mean() + 1e-9) * np.eye(len(covariance))


def shared_head(rows: np.ndarray, members: np.ndarray, ridge: float) -> Head:
    """Fit Gaussians that share their covariance, and return the head that gives their logits."""
    means, within = class_moments(rows, members)
    weight = np.linalg.solve(ridged(within, ridge), means.T)
    return Head(weight, np.log(members.sum(0) + 1e-9) - np.sum(means * weight.T, axis=1) / 2)


def own_logits(rows: np.ndarray, members: np.ndarray, ridge: float) -> np.ndarray:
    """Return the logits of Gaussians with their own covariances."""
    means, within = class_moments(rows, members)
    # The shared covariance counts as a few rows of each class, which small ones need.
    n_shared, floor = rows.shape[1] / 2, ridged(within, ridge) - within
    logits = np.empty(members.shape)
    for k, (mean, weights) in enumerate(zip(means, members.T, strict=True)):
        centred, count = rows - mean, weights.sum() + 1e-9
        scatter = (centred.T * weights) @ centred + n_shared * within
        root = np.linalg.cholesky(scatter / (count + n_shared) + floor)
        whitened = centred @ np.linalg.inv(root).T
        logits[:, k] = np.log(count) - np.log(np.diag(root)).sum()
        logits[:, k] -= np.einsum("ij,ij->i", whitened, whitened) / 2
    return logits


def whitening(rows: np.ndarray, members: np.ndarray, ridge: float) -> np.ndarray:
    """Return the map that shrinks the directions along which rows of one class differ."""
    values, axes = np.linalg.eigh(ridged(class_moments(rows, members)[1], ridge))
    return axes / np.sqrt(values)
