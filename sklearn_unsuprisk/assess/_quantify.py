"""Estimate the class shares, where nothing but the shares has changed."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import expit
from scipy.stats import norm

from sklearn_unsuprisk._logits import centred, label_shift_offsets, one_hot, softmax
from sklearn_unsuprisk._shares import jeffreys_shares

# Enough to put five draws beyond each end of a 95% range.
_N_DRAWS = 200
# When shares move, their log odds move by about this much.
_USUAL_MOVE = 1.0


@dataclass
class ShareEstimate:
    """The likeliest shares, and others that are drawn as the evidence allows."""

    shares: np.ndarray
    draws: np.ndarray
    # The calibration on the old rows.
    weights: np.ndarray
    offsets: np.ndarray

    def shrunk_to_old(
        self, old_counts: np.ndarray, n_rows: int, rng: np.random.Generator
    ) -> ShareEstimate:
        """Weigh these shares against the old ones, which a weak model can't tell from them."""
        old = jeffreys_shares(old_counts)
        # Even unchanged shares differ, by both samples' luck.
        n_effective = 1 / (1 / old_counts.sum() + 1 / n_rows)
        if_same = self.draws.var(0) + old * (1 - old) / n_effective
        if_moved = if_same + (_USUAL_MOVE * old * (1 - old)) ** 2
        log_ratios = [norm.logpdf(self.shares, old, np.sqrt(v)).sum() for v in (if_same, if_moved)]
        is_same = expit((1 - 1 / len(old)) * (log_ratios[0] - log_ratios[1]))
        draws, n_same = self.draws.copy(), round(is_same * len(self.draws))
        draws[:n_same] = rng.dirichlet(n_effective * old, n_same)
        shrinkage_factor = (1 - is_same) * (1 - self.draws.var(0).sum() / if_moved.sum())
        return replace(self, shares=old + shrinkage_factor * (self.shares - old), draws=draws)

    def calibrate(self, logits: np.ndarray) -> np.ndarray:
        """Return calibrated logits, at the old shares."""
        return np.tensordot(self.weights, _calibration_features(logits), 1) + self.offsets


def _calibration_features(logits: np.ndarray) -> np.ndarray:
    """Probabilities beside the logits let the calibration bend as well as scale."""
    return np.array([centred(logits), 4 * softmax(logits)])


def quantify(
    old: np.ndarray, codes: np.ndarray, new: np.ndarray, rng: np.random.Generator
) -> ShareEstimate:
    """Estimate the new rows' shares, from logits for them and for held-out old rows."""
    n_classes = old.shape[1]
    counts = np.bincount(codes, minlength=n_classes)
    old_shares = jeffreys_shares(counts)
    # With few old rows the calibration stays near the model's own.
    old, new = _calibration_features(old), _calibration_features(new)
    weights, offsets = fit_stacking(
        old, codes, np.array([1.0, 0.0]), prior_precision=10.0, offset_sd=0.3
    )
    old, new = (np.tensordot(weights, sets, 1) + offsets for sets in (old, new))
    shift = label_shift_offsets(new, old_shares)
    likeliest = old_shares * np.exp(shift)

    # The new rows' mean probabilities are a mix of each class's, even if the calibration is off.
    shift = np.log(0.9 * np.exp(shift) + 0.1)
    old, new = softmax(old + shift), softmax(new + shift)
    members = one_hot(codes, n_classes) / counts.clip(min=1)
    means = members.T @ old + np.diag(counts == 0)
    shares = (_adjusted_count(means, new.mean(0), likeliest) + likeliest) / 2

    # A Gaussian bootstrap of both means; R has their errors' covariance in far fewer rows.
    errors = np.r_[
        (members @ shares)[:, None] * (old - means[codes]), (new - new.mean(0)) / len(new)
    ]
    root = np.linalg.qr(errors, mode="r")
    noise = rng.normal(size=(_N_DRAWS, len(root))) @ root
    # The scores of a class with few old rows are uncertain beyond what those rows show.
    noise += (rng.normal(size=noise.shape) * shares / (counts + 1)) @ (means - means.mean(0))
    inverse = np.linalg.solve(means @ means.T + 1e-6 * np.eye(n_classes), means).T
    # Shares that the scores can't tell apart may be anything.
    unresolved = np.eye(n_classes) - means @ inverse
    anything = rng.dirichlet(np.ones(n_classes), _N_DRAWS) - shares
    draws = (shares + noise @ inverse + anything @ unresolved).clip(0, 1)
    return ShareEstimate(shares / shares.sum(), draws, weights, offsets)


def fit_stacking(
    logits: np.ndarray,
    labels: np.ndarray,
    prior: np.ndarray,
    prior_precision: float,
    offset_sd: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, and the offsets, under which several logits best predict labels.

    `logits` has shape (n_sets, n, n_classes). A Gaussian prior holds the weights near
    `prior`, with precision `prior_precision`, and the offsets within about `offset_sd`.
    """
    n_sets, n_rows, n_classes = logits.shape
    flat, truth = logits.reshape(n_sets, -1), (np.arange(n_rows), labels)

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        moved, offsets = values[:n_sets] - prior, values[n_sets:]
        errors = softmax((values[:n_sets] @ flat).reshape(n_rows, n_classes) + offsets)
        loss = -np.log(errors[truth] + 1e-300).sum()
        errors[truth] -= 1
        pull = np.r_[prior_precision * moved, offsets / offset_sd**2]
        gradient = np.r_[flat @ errors.ravel(), errors.sum(0)] + pull
        return loss + pull @ np.r_[moved, offsets] / 2, gradient

    start = np.r_[prior, np.zeros(n_classes)]
    best = minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-6).x
    return best[:n_sets], best[n_sets:]


def _adjusted_count(means: np.ndarray, mixed: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Return the shares of the classes' means that give `mixed`; near `guess` if any would."""
    n_classes = len(guess)
    matrix = np.r_[means.T, 0.03 * np.eye(n_classes), np.ones((1, n_classes))]
    shares = nnls(matrix, np.r_[mixed, 0.03 * guess, 1])[0]
    return shares / shares.sum()
