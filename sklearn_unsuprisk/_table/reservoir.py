"""A bounded uniform sample of a stream of rows.

Every row draws a random key and the lowest keys stay. UNLABELED rows and the others
are sampled separately, so that the rarer kind isn't crowded out. A reservoir is a plain
dictionary of row-aligned arrays, in random order, so it can be saved as it is.
"""

from typing import Any

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._validation import UNLABELED, Rows

Reservoir = dict[str, Any]

# Refitting only after this much has changed makes the number of refits logarithmic.
_STALE_SHARE = 0.05


def add_rows(
    reservoir: Reservoir | None,
    X: Rows,
    marks: np.ndarray,
    size: int,
    rng: np.random.Generator,
    n_seen: int = 0,
    by_mark: bool = False,
) -> Reservoir:
    """Return a new reservoir with at most `size` rows of each kind, or of each mark."""
    keys = rng.random(len(marks), dtype=np.float32)
    kept = _lowest_of_each_kind(keys, marks, size, by_mark)
    arrivals = {
        "X": X[kept] if sparse.issparse(X) else np.asarray(X[kept]),
        "marks": marks[kept],
        "keys": keys[kept],
        "positions": n_seen + kept,
        "is_new": np.ones(len(kept), dtype=bool),
    }
    return merge(reservoir, arrivals, size, by_mark)


def merge(
    reservoir: Reservoir | None, arrivals: Reservoir, size: int, by_mark: bool = False
) -> Reservoir:
    """Return one reservoir for the streams of both."""
    if reservoir is None:
        return arrivals
    both = {name: stack_rows(reservoir[name], arrivals[name]) for name in arrivals}
    return shrink(both, size, by_mark)


def shrink(reservoir: Reservoir, size: int, by_mark: bool = False) -> Reservoir:
    """Return a reservoir with at most `size` rows of each kind, or of each mark."""
    kept = _lowest_of_each_kind(reservoir["keys"], reservoir["marks"], size, by_mark)
    return {name: values[kept] for name, values in reservoir.items()}


def in_proportion(reservoir: Reservoir, size: int, by_mark: bool = False) -> np.ndarray:
    """Return a mask of rows that hold the kinds in the stream's proportions."""
    keys, kinds = reservoir["keys"], _kinds(reservoir["marks"], by_mark)
    full = [keys[kind].max() for kind in kinds if kind.sum() >= size]
    return keys <= min(full, default=1.0)


def is_stale(reservoir: Reservoir) -> bool:
    """Whether enough rows with any one mark have arrived since `mark_used`."""
    marks, is_new = reservoir["marks"], reservoir["is_new"]
    return any(is_new[marks == mark].mean() >= _STALE_SHARE for mark in np.unique(marks))


def mark_used(reservoir: Reservoir) -> Reservoir:
    """Return the reservoir with no row counted as new."""
    return {**reservoir, "is_new": np.zeros_like(reservoir["is_new"])}


def stack_rows(first: Rows, second: Rows) -> Rows:
    """Return one array or CSR matrix with the rows of both."""
    if sparse.issparse(first) or sparse.issparse(second):
        return sparse.vstack([sparse.csr_array(first), sparse.csr_array(second)], format="csr")
    return np.concatenate([first, second])


def _kinds(marks: np.ndarray, by_mark: bool) -> list[np.ndarray]:
    if by_mark:
        return [marks == mark for mark in np.unique(marks)]
    return [marks == UNLABELED, marks != UNLABELED]


def _lowest_of_each_kind(
    keys: np.ndarray, marks: np.ndarray, size: int, by_mark: bool
) -> np.ndarray:
    chosen = []
    for is_kind in _kinds(marks, by_mark):
        own = keys[is_kind]
        cut = np.partition(own, size - 1)[size - 1] if len(own) > size else 1.0
        chosen.append(np.flatnonzero(is_kind & (keys <= cut))[:size])
    rows = np.concatenate(chosen)
    return rows[np.argsort(keys[rows], kind="stable")]
