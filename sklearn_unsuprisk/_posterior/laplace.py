"""Laplace's approximation for logits that are linear in Gaussian parameters."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from sklearn_unsuprisk._logits import softmax
from sklearn_unsuprisk._posterior.likelihood import Likelihood

_MAX_STEPS = 40


@dataclass
class Prior:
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

    prior: Prior
    weights: np.ndarray
    coefficients: np.ndarray
    log_evidence: float

    def logits(self, experts: np.ndarray) -> np.ndarray:
        """Return the mode's logits, given the experts' of shape (n_experts, n_rows, n_classes)."""
        return np.tensordot(self.weights, experts, 1) + self.prior.basis @ self.coefficients


def fit_laplace(prior: Prior, experts: np.ndarray, likelihood: Likelihood) -> LaplaceFit:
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
    picked, curvature = likelihood.information(probabilities(mode.x))
    directions = prior.weight_sd[:, None, None] * experts[:, :n_labels]
    log_det = _log_determinant(directions, basis[:n_labels], picked, curvature)
    return LaplaceFit(prior, *unpack(mode.x), -mode.fun - log_det / 2)


def _log_determinant(
    directions: np.ndarray, basis: np.ndarray, probabilities: np.ndarray, curvature: np.ndarray
) -> float:
    """Take the Hessian in blocks: one for the experts' weights, and one for each class."""
    deviations = directions - np.sum(directions * probabilities, axis=2, keepdims=True)
    scaled = (deviations * np.sqrt(probabilities)).reshape(len(directions), -1)
    on_weights = np.linalg.slogdet(np.eye(len(scaled)) + scaled @ scaled.T)[1]
    # K logits have K - 1 degrees of freedom. Allowing for that makes two classes' blocks exact.
    free = 1 - 1 / curvature.shape[1]
    blocks = (np.eye(basis.shape[1]) + (basis.T * own / free) @ basis for own in curvature.T)
    return float(on_weights + free * sum(np.linalg.slogdet(block)[1] for block in blocks))
