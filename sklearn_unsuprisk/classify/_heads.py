"""Fit a head that gives, for any row, the probabilities that were found for the sample."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.optimize import minimize

from sklearn_unsuprisk._geometry.features import Landmarks
from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._logits import centred, clip_logits, softmax
from sklearn_unsuprisk._validation import UNLABELED

# This bounds the cost of predicting, and the rows that a model holds.
_N_LANDMARKS = 300
# The targets are soft and many, so a light ridge will do. So will few steps, once whitened.
_RIDGE = 0.02
_N_STEPS = 30
# A simpler head is kept unless it gives up this much.
NEGLIGIBLE = 0.002


@dataclass
class HeadFit:
    """A head on top of the base's logits times `slope`, and what it gives for the sample."""

    slope: float
    head: Head
    logits: np.ndarray
    # The effective number of weights for each class: the trace of the hat matrix.
    degrees_of_freedom: float
    landmarks: Landmarks | None = None


def regret(logits: np.ndarray, targets: np.ndarray, degrees_of_freedom: float = 0.0) -> float:
    """Return what `logits` give up, if `targets` are the true probabilities.

    That is the accuracy lost, plus each class's squared Hellinger distance. Both are relative to
    the classes' sizes, so that a rare class counts as much as a common one. A head
    does better on the rows that it was fitted to than on new ones, which generalised
    cross-validation (Craven and Wahba, 1979) allows for by its `degrees_of_freedom`.
    """
    shares = targets.mean(0) + 1 / len(targets)
    lost = np.mean(targets.max(1) - targets[np.arange(len(targets)), logits.argmax(1)])
    distances = np.square(np.sqrt(softmax(logits)) - np.sqrt(targets)).mean(0) / 2
    in_sample = lost / (shares.sum() - shares.max()) + np.mean(distances / shares)
    return float(in_sample / (1 - degrees_of_freedom / (len(targets) + 1)) ** 2)


def simplest_head(
    features: np.ndarray, targets: np.ndarray, base: np.ndarray, codes: np.ndarray
) -> HeadFit:
    """Return a linear head or, where that loses accuracy, one on landmarks as well."""
    linear = linear_head(features, targets, base)
    if regret(linear.logits, targets) <= NEGLIGIBLE:
        return linear
    rows = np.argsort(codes == UNLABELED, kind="stable")[:_N_LANDMARKS]  # labeled ones first
    unit = float(np.sqrt(2 * features.var(0).sum())) or 1.0
    landmarks = Landmarks(unit, features[rows] / unit)
    extended = landmarks(features)
    among_landmarks = extended[rows, features.shape[1] :]
    among_landmarks = among_landmarks + 1e-3 * np.eye(len(among_landmarks))
    curved = _distil(extended, targets, base, block_diag(_ridge(features), among_landmarks))
    curved.landmarks = landmarks
    gain = regret(linear.logits, targets) - regret(curved.logits, targets)
    return curved if gain > NEGLIGIBLE else linear


def linear_head(features: np.ndarray, targets: np.ndarray, base: np.ndarray) -> HeadFit:
    """Return the linear head, on top of the `base` logits, that is closest to the targets."""
    return _distil(features, targets, base, _ridge(features))


def _ridge(features: np.ndarray) -> np.ndarray:
    return (features.var(0).sum() / 10 + 1e-12) * np.eye(features.shape[1])


def _distil(
    features: np.ndarray, targets: np.ndarray, base: np.ndarray, penalty: np.ndarray
) -> HeadFit:
    """Minimise the cross-entropy, in coordinates where a few dozen steps are enough."""
    center, n_classes = features.mean(0), targets.shape[1]
    rows = np.c_[features - center, np.ones(len(features))]
    penalty = block_diag(_RIDGE * penalty, 0)
    root = np.linalg.cholesky(rows.T @ rows / (4 * n_classes) + penalty)
    basis = solve_triangular(root, np.eye(len(root)), lower=True).T
    rows, penalty = (rows @ basis).astype(np.float32), basis.T @ penalty @ basis
    # The base enters by what the features can't express, so that its slope is independent.
    known = clip_logits(base)
    explained = rows.T @ known / (4 * n_classes)
    rest = known - rows @ explained
    unit = np.sqrt(np.sum(rest**2) / (4 * n_classes)) + 1.0
    rest, explained = (rest / unit).astype(np.float32), explained / unit

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        weight = values[1:].reshape(-1, n_classes)
        found = softmax(rows @ weight.astype(np.float32) + np.float32(values[0]) * rest)
        errors, own = found - soft, weight - values[0] * explained
        pull = penalty @ own
        loss = np.sum(own * pull) / 2 - np.sum(soft * np.log(found + 1e-30), dtype=float)
        on_slope = np.sum(errors * rest) - np.sum(pull * explained)
        return loss, np.r_[on_slope, (rows.T @ errors + pull).ravel()]

    soft = targets.astype(np.float32)
    regression = np.r_[0.0, (rows.T @ centred(np.log(targets + 1e-3)) / (4 * n_classes)).ravel()]
    # Starting at the base keeps what the sample says nothing of, such as a class that it lacks.
    unchanged = unit * np.r_[1.0, explained.ravel()]
    start = min(regression, unchanged, key=lambda values: objective(values)[0])
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": _N_STEPS}).x
    weight = basis @ (best[1:].reshape(-1, n_classes) - best[0] * explained)
    slope, head = float(best[0] / unit), Head(weight[:-1], weight[-1] - center @ weight[:-1])
    degrees_of_freedom = float(np.sum(np.square(rows), dtype=float) / (4 * n_classes))
    return HeadFit(slope, head, slope * base + head(features), degrees_of_freedom)
