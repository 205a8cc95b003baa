"""Learn from checked rows which signs matter in which column."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

# Prior deviations of a weight's change, and of an intercept's: for all columns, and for one.
_WEIGHT_SPREADS, _INTERCEPT_SPREADS = (1.0, 0.6), (2.0, 1.0)


def learnt_changes(signs: np.ndarray, is_wrong: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Return the posterior mode of a logistic regression that starts from the cells' `log_odds`.

    `signs` has shape (n_signs, n_columns, n_rows), and the last two are indicators.
    """
    spreads = np.array([_WEIGHT_SPREADS] * (len(signs) - 2) + [_INTERCEPT_SPREADS] * 2)
    shared, own = spreads.T[..., None]

    def moved(flat: np.ndarray) -> np.ndarray:
        steps = flat.reshape(len(signs), -1)
        return shared * steps[:, :1] + own * steps[:, 1:]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logits = log_odds + np.einsum("sc,scr->cr", moved(flat), signs)
        slopes = np.einsum("cr,scr->sc", expit(logits) - is_wrong, signs)
        gradient = np.hstack([shared * slopes.sum(1, keepdims=True), own * slopes]).ravel()
        value = np.sum(np.logaddexp(0, logits) - is_wrong * logits)
        return value + flat @ flat / 2, gradient + flat

    start = np.zeros(len(signs) * (signs.shape[1] + 1))
    return moved(minimize(loss, start, jac=True, method="L-BFGS-B").x)
