"""Class shares and accuracy, where nothing but the shares has changed."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from sklearn_unsuprisk._logits import centred, shift_offsets, softmax, stack

_N_DRAWS = 200


@dataclass
class Quantified:
    """The likeliest shares, and others that are drawn as the evidence allows."""

    shares: np.ndarray
    draws: np.ndarray
    # The new rows' calibrated probabilities.
    probabilities: np.ndarray


def quantify(
    old: np.ndarray, codes: np.ndarray, new: np.ndarray, rng: np.random.Generator
) -> Quantified:
    """Estimate the new rows' shares, from logits for them and for held-out old rows."""
    n_classes = old.shape[1]
    counts = np.bincount(codes, minlength=n_classes)
    old_shares = (counts + 0.5) / np.sum(counts + 0.5)
    # Probabilities beside the logits let the calibration bend as well as scale. With few old
    # rows it stays near the model's own.
    old, new = (np.array([centred(logits), 4 * softmax(logits)]) for logits in (old, new))
    weights, offsets = stack(old, codes, np.array([1.0, 0.0]), firmness=10.0, offset_spread=0.3)
    old, new = (np.tensordot(weights, sets, 1) + offsets for sets in (old, new))
    shift = shift_offsets(new, old_shares)
    likeliest, probabilities = old_shares * np.exp(shift), softmax(new + shift)

    # The new rows' mean probabilities are a mix of each class's, even if the calibration is off.
    shift = np.log(0.9 * np.exp(shift) + 0.1)
    old, new = softmax(old + shift), softmax(new + shift)
    members = np.eye(n_classes)[codes] / counts.clip(min=1)
    means = members.T @ old + np.diag(counts == 0)
    shares = (_unmix(means, new.mean(0), likeliest) + likeliest) / 2

    # A Gaussian bootstrap of both means; R has their errors' covariance in far fewer rows.
    errors = np.r_[
        (members @ shares)[:, None] * (old - means[codes]), (new - new.mean(0)) / len(new)
    ]
    root = np.linalg.qr(errors, mode="r")
    noise = rng.normal(size=(_N_DRAWS, len(root))) @ root
    inverse = np.linalg.solve(means @ means.T + 1e-6 * np.eye(n_classes), means).T
    draws = (shares + noise @ inverse).clip(0, 1)
    return Quantified(shares / shares.sum(), draws, probabilities)


def _unmix(means: np.ndarray, mixed: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Return the shares of the classes' means that give `mixed`; near `guess` if any would."""
    n_classes = len(guess)
    matrix = np.r_[means.T, 0.03 * np.eye(n_classes), np.ones((1, n_classes))]
    shares = nnls(matrix, np.r_[mixed, 0.03 * guess, 1])[0]
    return shares / shares.sum()
