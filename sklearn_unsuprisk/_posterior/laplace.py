"""Laplace's approximation for logits that are linear in Gaussian parameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from sklearn_unsuprisk._logits import softmax
from sklearn_unsuprisk._posterior.likelihood import Likelihood

# Of L-BFGS. This bounds the time, since there is a fit for each hypothesis and design.
_MAX_STEPS = 40


@dataclass
class GaussianPrior:
    """Logits ``weights @ experts + basis @ coefficients``, with standard normal coefficients."""

    # The experts' weights are independent and normal.
    weight_mean: np.ndarray
    weight_sd: np.ndarray
    # Of shape (n_rows, n_functions), for all rows of the sample.
    basis: np.ndarray
    # Each row's further variance, in each logit, that the basis leaves out.
    unexplained: np.ndarray


@dataclass
class LaplaceFit:
    """The posterior's mode, and the log marginal likelihood."""

    prior: GaussianPrior
    weights: np.ndarray
    coefficients: np.ndarray
    log_evidence: float
    curvature: Curvature | None = None

    def logits(self, experts: np.ndarray, n_functions: int | None = None) -> np.ndarray:
        """Return the mode's logits, given the experts' of shape (n_experts, n_rows, n_classes)."""
        first = slice(n_functions)
        functions = self.prior.basis[:, first] @ self.coefficients[first]
        return np.tensordot(self.weights, experts, 1) + functions

    def deviations(
        self, experts: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield draws of how far the logits lie from the mode's."""
        assert self.curvature is not None
        for weights, coefficients in self.curvature.draws(n_draws, rng):
            moved = np.tensordot(self.prior.weight_sd * weights, experts, 1)
            yield moved + self.prior.basis @ coefficients


def fit_laplace(prior: GaussianPrior, experts: np.ndarray, likelihood: Likelihood) -> LaplaceFit:
    """Find the mode (Rasmussen and Williams, 2006, section 3.4), with all priors made standard."""
    # MacKay's (1992) moderation averages over the unexplained variance of two logits.
    moderation = 1 / np.sqrt(1 + np.pi / 8 * 2 * prior.unexplained[likelihood.rows, None])
    experts = moderation * experts[:, likelihood.rows]
    basis = moderation * prior.basis[likelihood.rows]
    n_experts, n_rows, n_classes = experts.shape
    flat = experts.reshape(n_experts, n_rows * n_classes)

    def unpack(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = prior.weight_mean + prior.weight_sd * values[:n_experts]
        return weights, values[n_experts:].reshape(basis.shape[1], n_classes)

    def probabilities(values: np.ndarray) -> np.ndarray:
        weights, coefficients = unpack(values)
        return softmax((weights @ flat).reshape(n_rows, n_classes) + basis @ coefficients)

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        loss, on_logits = likelihood.loss_and_gradient(probabilities(values))
        on_weights = prior.weight_sd * (flat @ on_logits.ravel())
        gradient = np.concatenate([on_weights, (basis.T @ on_logits).ravel()])
        return loss + values @ values / 2, gradient + values

    start = np.zeros(n_experts + basis.shape[1] * n_classes)
    options = {"maxiter": _MAX_STEPS, "ftol": 1e-6}
    mode = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)

    n_labels = len(likelihood.labels)
    picked, information = likelihood.information(probabilities(mode.x))
    directions = prior.weight_sd[:, None, None] * experts[:, :n_labels]
    curvature = Curvature(directions, basis[:n_labels], picked, information)
    log_evidence = -mode.fun - curvature.log_determinant() / 2
    return LaplaceFit(prior, *unpack(mode.x), log_evidence, curvature)


@dataclass
class Curvature:
    """The Hessian at the mode, in blocks: one for the experts' weights, and one for each class."""

    # What each standardised weight adds to the labeled rows' logits.
    directions: np.ndarray
    basis: np.ndarray
    probabilities: np.ndarray
    information: np.ndarray

    @property
    def _free(self) -> float:
        """K logits have K - 1 degrees of freedom. Allowing for that makes two classes exact."""
        return 1 - 1 / self.information.shape[1]

    @cached_property
    def _deviations(self) -> np.ndarray:
        means = np.sum(self.directions * self.probabilities, axis=2, keepdims=True)
        return self.directions - means

    def _of_weights(self) -> np.ndarray:
        scaled = (self._deviations * np.sqrt(self.probabilities)).reshape(len(self.directions), -1)
        return np.eye(len(scaled)) + scaled @ scaled.T

    def _of_classes(self) -> Iterator[np.ndarray]:
        for own in self.information.T:
            yield np.eye(self.basis.shape[1]) + (self.basis.T * own / self._free) @ self.basis

    def log_determinant(self) -> float:
        """Return the log determinant of the blocks."""
        of_classes = sum(np.linalg.slogdet(block)[1] for block in self._of_classes())
        return float(np.linalg.slogdet(self._of_weights())[1] + self._free * of_classes)

    def draws(
        self, n_draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield deviations of the weights, marginally, and of the coefficients given them."""
        roots = np.linalg.cholesky(np.linalg.inv(np.array(list(self._of_classes()))))
        mixed = self.basis.T @ (self._deviations * self.probabilities).transpose(2, 1, 0)
        whitened = roots.transpose(0, 2, 1) @ mixed
        schur = self._of_weights() - np.einsum("kbi,kbj->ij", whitened, whitened)
        precisions, axes = np.linalg.eigh(schur)
        for _ in range(n_draws):
            weights = axes @ (rng.normal(size=len(axes)) / np.sqrt(precisions.clip(min=1)))
            noise = rng.normal(size=whitened.shape[:2]) - whitened @ weights
            yield weights, np.einsum("kij,kj->ik", roots, noise)
