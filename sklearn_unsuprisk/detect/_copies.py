"""Group the rows that are copies of each other, so that none vouches for itself."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import euclidean_distances

from sklearn_unsuprisk._evidence.cross_fit import duplicate_groups, recur_by_chance
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._sample import TrainingRows

# One row more or less changes a count of this many by only a twentieth.
_COMMON = 20
# It takes about so many rows of one key to outvote a cell. Accidents make fewer copies.
_USUAL_RECURRENCES = 10
# Near copies are within this share of the distance to the tenth neighbour. All pairs are
# compared, so only so many known inliers are.
_NEARLY, _NEIGHBOUR, _MAX_COMPARED = 0.2, 10, 1280


def copy_groups(sample: TrainingRows, points: Rows) -> np.ndarray:
    """Return a number per row, counting from zero, that copies share.

    Equal rows are copies unless their values are so common that they would recur by chance,
    as they will in new rows. Known inliers are also copies if they are nearly equal.
    """
    cells, is_known = sample.cells, sample.is_known
    equal = duplicate_groups(cells)
    first, counts = np.unique(equal, return_index=True, return_counts=True)[1:]
    n_equal, is_copy = counts[equal], _is_copy(sample, equal)
    compared = np.flatnonzero(is_known & (is_copy | (n_equal == 1)))[:_MAX_COMPARED]
    compared = compared[np.unique(equal[compared], return_index=True)[1]]
    pairs = np.hstack(
        [[np.flatnonzero(is_copy), first[equal[is_copy]]], compared[_near_pairs(points[compared])]]
    )
    links = sparse.coo_array((np.ones(pairs.shape[1]), pairs), (len(equal), len(equal)))
    return connected_components(links, directed=False)[1]


def one_of_each(groups: np.ndarray, sample: TrainingRows) -> np.ndarray:
    """Return a mask of one row of each group: a known inlier if it has one, an outlier last."""
    order = np.lexsort([sample.is_confirmed, ~sample.is_known])
    # If all rows are copies, the folds part them, and each fold needs some.
    is_kept = np.full(len(groups), not groups.any())
    is_kept[order[np.unique(groups[order], return_index=True)[1]]] = True
    return is_kept


def common_rows(cells: Rows, groups: np.ndarray) -> np.ndarray:
    """Return the rows that recur by chance so often that one more or less changes no fit."""
    equal = duplicate_groups(cells)
    is_common = np.bincount(equal)[equal] >= _COMMON
    return np.flatnonzero(is_common & (np.bincount(groups)[groups] == 1))


def _is_copy(sample: TrainingRows, equal: np.ndarray) -> np.ndarray:
    """Return which rows equal another by accident, so that new rows won't equal them."""
    counts = np.bincount(equal)
    n_equal = counts[equal]
    # If every count is a multiple of some number, the whole table was repeated that often.
    # More often than accidents do, it is a balanced design.
    divisor = np.gcd.reduce(counts)
    n_repeats = divisor if divisor <= _USUAL_RECURRENCES else 1
    recurs = recur_by_chance(sample.cells, equal) & (n_repeats == 1)
    is_usual = n_equal >= _USUAL_RECURRENCES * n_repeats
    if is_usual.mean() > 0.5 and _holds_only_codes(sample):
        # A few combinations are all that there is, as with zip codes and their cities.
        recurs |= is_usual
    return (n_equal > 1) & ~recurs


def _holds_only_codes(sample: TrainingRows) -> bool:
    """Whether no column is a measurement, in which two rows would hardly ever agree."""
    return sample.has_cells and not np.any(sample.cells[:, ~sample.table.is_category] % 1 > 0)


def _near_pairs(points: Rows) -> np.ndarray:
    """Return the pairs that are far closer to each other than to their other neighbours."""
    if points.shape[0] <= _NEIGHBOUR:
        return np.empty((2, 0), dtype=int)
    squares = euclidean_distances(points, squared=True)
    reach = _NEARLY**2 * np.partition(squares, _NEIGHBOUR)[:, _NEIGHBOUR]
    return np.array(np.nonzero(squares < np.minimum(reach, np.median(reach))[:, None]))
