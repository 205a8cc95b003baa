"""Find the columns that predict another, as a zip code does a city.

Under each value of a key, a column's values follow a Dirichlet process that is centred on the
column's own shares. A key's gain is its leave-one-out log likelihood over that of the shares.
"""

import numpy as np
import pandas as pd
from scipy import sparse

# Those that are tried: how many rows' worth a column's own shares count under each key.
_CONCENTRATIONS = np.array([0.01, 0.1, 1, 10, 100])
# A key must gain this many nats, which chance doesn't, and this share of the column's entropy.
_MIN_GAIN, _MIN_ENTROPY_SHARE = 10, 0.15
# A key may be wrong itself, so a column takes several: those with this share of the best one's
# gain. A looser one, such as a city's state, would dilute their vote.
_N_KEYS, _NEARLY_BEST = 3, 0.75
# The search counts pairs of cells. These bound its cost.
_MAX_COLUMNS, _MAX_PAIRS, _MIN_ROWS = 128, 2**22, 500
# A column with more distinct values for each row has too few that recur.
_MAX_DISTINCT = 0.9


def find_keys(cells: np.ndarray, is_category: np.ndarray) -> dict[int, dict[int, float]]:
    """Return, for each column that has keys, the concentration of each key.

    `cells` are identities of shape (n_columns, n_rows). Columns with levels are searched first.
    """
    recurs = np.array([1 < len(pd.unique(own)) < _MAX_DISTINCT * len(own) for own in cells])
    order = np.argsort(~is_category, kind="stable")
    searched = order[recurs[order]][:_MAX_COLUMNS].tolist()
    if len(searched) < 2:
        return {}
    n_rows, found = max(_MAX_PAIRS // len(searched) ** 2, _MIN_ROWS), {}
    for column, gains in zip(searched, _gains(cells[searched, :n_rows]), strict=True):
        best = gains.max(1)
        keys = [key for key in np.argsort(-best)[:_N_KEYS] if best[key] > _NEARLY_BEST * best.max()]
        if keys:
            found[column] = {searched[key]: _CONCENTRATIONS[gains[key].argmax()] for key in keys}
    return found


def _gains(cells: np.ndarray) -> np.ndarray:
    """Return gains of shape (n_columns, n_keys, n_concentrations), or 0 where they are too small.

    Values that don't recur are left out, or typos would pass for a loose key.
    """
    n_columns, n_rows = cells.shape
    # The values of all columns get one numbering.
    codes = np.array([pd.factorize(own)[0] for own in cells])
    sizes = codes.max(1) + 1
    codes = (codes.T + sizes.cumsum() - sizes).ravel()
    column_of, totals = np.arange(n_columns).repeat(sizes), np.bincount(codes)
    recurring = totals * (totals > 1)
    row_starts = np.arange(0, codes.size + 1, n_columns)
    members = sparse.csr_array((1.0 * (totals[codes] > 1), codes, row_starts))
    members.eliminate_zeros()
    together = (members.T @ members).tocoo()
    values, keys, counts = together.row, together.col, together.data
    columns = column_of[values]

    # For each pair of a value and a key: the other rows with both, and with the key.
    n_with_key = np.zeros((n_columns, len(totals)))
    np.add.at(n_with_key, (columns, keys), counts)
    shares = (totals[values] - 1) / np.bincount(column_of, recurring)[columns]
    lifts, n_others = (counts - 1) / shares, n_with_key[columns, keys] - 1
    by_pair = columns * n_columns + column_of[keys]
    gains = np.column_stack(
        [
            np.bincount(by_pair, counts * np.log((lifts + each) / (n_others + each)), n_columns**2)
            for each in _CONCENTRATIONS
        ]
    ).reshape(n_columns, n_columns, -1)
    gains[np.diag_indices(n_columns)] = 0
    entropy = np.bincount(column_of, -recurring * np.log(totals / n_rows))
    return gains * (gains > _MIN_GAIN + _MIN_ENTROPY_SHARE * entropy[:, None, None])
