"""Share out a row's score among its cells, by sampled Shapley values."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._table.encoding import robust_scale
from sklearn_unsuprisk._table.vectors import LARGEST, flatten
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.ratio._base import in_batches

# Random orders of the cells, each with its reverse. More cost time in proportion.
_N_ORDERS = 4
# Wider rows change several cells per step, which bounds the cost.
_MAX_STEPS = 64


def contributions(
    score: Callable[[Rows], np.ndarray], cells: Rows, typical: Rows, nearest: np.ndarray
) -> np.ndarray:
    """Return values (n, n_values) that sum to ``score(cells) - score(typical[nearest])``.

    Each typical row turns into its row one cell at a time, in several orders and their
    reverses, and each cell is credited with the change in score.
    """
    rows, baselines = flatten(cells), flatten(typical[nearest])
    n_rows, n_values = rows.shape
    n_steps = min(n_values, _MAX_STEPS)
    # Cells that change in one step share its gain by how far they move.
    scale = 1.0 if sparse.issparse(typical) else robust_scale(flatten(typical))[1]
    with np.errstate(over="ignore"):
        size = np.nan_to_num(np.abs(rows - baselines) / scale).clip(max=LARGEST)
    size[np.isnan(rows) != np.isnan(baselines)] = 1
    total = np.zeros(rows.shape)
    rng = np.random.default_rng(0)
    for _ in range(_N_ORDERS):
        order = rng.permutation(n_values) % n_steps
        for step_of in (order, n_steps - 1 - order):
            is_changed = step_of < np.arange(n_steps + 1)[:, None]
            path = np.where(is_changed, rows[:, None], baselines[:, None])
            gains = np.diff(
                score_flat(score, path.reshape(-1, n_values), typical).reshape(n_rows, -1)
            )
            step_size = size @ np.diff(is_changed, axis=0).T
            total += gains[:, step_of] * (size / np.where(step_size > 0, step_size, 1)[:, step_of])
    return total / (2 * _N_ORDERS)


def score_flat(score: Callable[[Rows], np.ndarray], flat: np.ndarray, like: Rows) -> np.ndarray:
    """Score flattened rows in batches, in the shape and the format of `like`."""
    rows = sparse.csr_array(flat) if sparse.issparse(like) else flat.reshape(-1, *like.shape[1:])
    return in_batches(score, rows)


def rows_per_call(n_values: int) -> int:
    """Return how many rows `contributions` can take in bounded memory."""
    return max(2**22 // (n_values * (min(n_values, _MAX_STEPS) + 1)), 1)
