"""Share out a row's score among its features, by sampled Shapley values."""

from collections.abc import Callable

import numpy as np

_N_ORDERS = 4
# Wider rows change several features per step, which bounds the cost.
_MAX_STEPS = 64


def contributions(
    score: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    baselines: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    """Return values (n, n_features) that sum to ``score(rows) - score(baselines)``.

    Each baseline turns into its row one feature at a time, in several orders and their
    reverses, and each feature is credited with the change in score.
    """
    n_rows, n_features = rows.shape
    n_steps = min(n_features, _MAX_STEPS)
    size = np.abs(rows - baselines) / scale
    total = np.zeros(rows.shape)
    rng = np.random.default_rng(0)
    for _ in range(_N_ORDERS):
        order = rng.permutation(n_features) % n_steps
        for step_of in (order, n_steps - 1 - order):
            is_changed = step_of < np.arange(n_steps + 1)[:, None]
            path = np.where(is_changed, rows[:, None], baselines[:, None])
            gains = np.diff(score(path.reshape(-1, n_features)).reshape(n_rows, -1))
            step_size = size @ np.diff(is_changed, axis=0).T
            total += (gains / np.where(step_size > 0, step_size, 1))[:, step_of] * size
    return total / (2 * _N_ORDERS)


def rows_per_call(n_features: int) -> int:
    """Return how many rows `contributions` can take in bounded memory."""
    return max(2**22 // (n_features * (min(n_features, _MAX_STEPS) + 1)), 1)
