"""Learn from checked rows which signs matter in which column."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

# Prior deviations of a weight's change, and of an intercept's: for all columns, and for one.
_WEIGHT_SPREADS, _INTERCEPT_SPREADS = (1.0, 0.6), (2.0, 1.0)
# Beyond this a sign is certain, and more of it says nothing of its weight.
_LARGEST_SIGN = 15


def learnt_weights(
    signs: np.ndarray, is_wrong: np.ndarray, weights: np.ndarray, log_odds: float
) -> np.ndarray:
    """Return the posterior mode of a logistic regression whose prior is centred on `weights`.

    `signs` has shape (n_signs, n_columns, n_rows), and the last two are indicators.
    """
    signs = signs.clip(-_LARGEST_SIGN, _LARGEST_SIGN)
    spreads = np.array([_WEIGHT_SPREADS] * (len(signs) - 2) + [_INTERCEPT_SPREADS] * 2)
    shared, own = spreads.T[..., None]

    def moved(flat: np.ndarray) -> np.ndarray:
        steps = flat.reshape(len(signs), -1)
        return weights + shared * steps[:, :1] + own * steps[:, 1:]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logits = log_odds + np.einsum("sc,scr->cr", moved(flat), signs)
        slopes = np.einsum("cr,scr->sc", expit(logits) - is_wrong, signs)
        gradient = np.hstack([shared * slopes.sum(1, keepdims=True), own * slopes]).ravel()
        value = np.sum(np.logaddexp(0, logits) - is_wrong * logits)
        return value + flat @ flat / 2, gradient + flat

    start = np.zeros(weights.size + len(signs))
    return moved(minimize(loss, start, jac=True, method="L-BFGS-B").x)
