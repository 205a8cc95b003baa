"""A Gaussian for each class: the E and M steps of every mixture in the package."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_unsuprisk._geometry.neighbors import squared_distances
from sklearn_unsuprisk._head import Head


@dataclass
class Gaussians:
    """Each class's count and mean, and their covariances: one if they are tied, or one each."""

    counts: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def tied(cls, rows: np.ndarray, members: np.ndarray, ridge: float = 0.0) -> Gaussians:
        """The M step for one covariance, given each row's membership of each class.

        `ridge` times the mean variance is added to every variance.
        """
        counts = members.sum(0) + 1e-9
        means = members.T @ rows / counts[:, None]
        within = (rows.T @ rows - (means.T * counts) @ means) / len(rows)
        return cls(counts, means, within[None]).floored(ridge * within.diagonal().mean() + 1e-9)

    @classmethod
    def full(cls, rows: np.ndarray, members: np.ndarray, n_prior: float = 0.0) -> Gaussians:
        """The M step for a covariance each. The tied one counts as `n_prior` rows of each class."""
        tied, covariances = cls.tied(rows, members), []
        for count, mean, weights in zip(tied.counts, tied.means, members.T, strict=True):
            centred = rows - mean
            scatter = (centred.T * weights) @ centred + n_prior * tied.covariances[0]
            covariances.append(scatter / (count + n_prior))
        return replace(tied, covariances=np.array(covariances))

    def floored(self, variance: float) -> Gaussians:
        """Return the same, with `variance` added along every axis."""
        return replace(self, covariances=self.covariances + variance * np.eye(self.means.shape[1]))

    @property
    def mean_variance(self) -> float:
        """The variance within the classes, averaged over the axes."""
        variances = self.covariances.diagonal(axis1=1, axis2=2).mean(1)
        return float(np.sum(self.counts * variances) / self.counts.sum())

    @property
    def mean_log_determinant(self) -> float:
        """Minus twice the fitted rows' mean log density in their classes, up to a constant."""
        log_determinants = np.linalg.slogdet(self.covariances).logabsdet
        return float(np.sum(self.counts * log_determinants) / self.counts.sum())

    def log_densities(self, rows: np.ndarray) -> np.ndarray:
        """The E step: each row's log density in each class, up to a constant."""
        by_covariance = np.array_split(self.means, len(self.covariances))
        densities = []
        for means, covariance in zip(by_covariance, self.covariances, strict=True):
            root = np.linalg.cholesky(covariance)
            whitening = np.linalg.inv(root).T
            squares = squared_distances(rows @ whitening, means @ whitening)
            densities.append(-squares / 2 - np.log(root.diagonal()).sum())
        return np.hstack(densities)

    def head(self) -> Head:
        """Return the linear discriminant, which gives the logits of tied Gaussians."""
        weight = np.linalg.solve(self.covariances[0], self.means.T)
        return Head(weight, np.log(self.counts) - np.sum(self.means * weight.T, axis=1) / 2)

    def whitening(self) -> np.ndarray:
        """Return the map that gives tied Gaussians unit variance along every axis."""
        values, axes = np.linalg.eigh(self.covariances[0])
        return axes / np.sqrt(values)
