"""Find the runs of columns that encode one category, and read each back as that category."""

import numpy as np

# Rare flags seldom coincide anyway, so a run must avoid this many expected overlaps.
_MIN_OVERLAPS = 10


def find_runs(cells: np.ndarray) -> list[tuple[slice, np.ndarray, np.ndarray]]:
    """Return each run of columns that are never on together, with their off and on values."""
    off, on = cells.min(0), cells.max(0)
    is_on = cells > off
    is_flag = np.all(~is_on | (cells == on), axis=0) & np.isfinite(on) & ((on > off) | (on == 0))
    runs, start = [], 0
    while start < cells.shape[1]:
        stop, taken = start, np.zeros(len(cells), dtype=bool)
        while stop < cells.shape[1] and is_flag[stop] and not np.any(taken & is_on[:, stop]):
            taken |= is_on[:, stop]
            stop += 1
        counts = is_on[:, start:stop].sum(0)
        overlaps = (counts.sum() ** 2 - np.sum(counts**2)) / (2 * len(cells))
        if overlaps >= _MIN_OVERLAPS or (overlaps >= 2 and taken.all()):
            run = slice(start, stop)
            runs.append((run, off[run], np.where(on[run] > off[run], on[run], 1.0)))
            start = stop
        else:
            # Columns that are never on can't be why it failed, so they go with the first that is.
            start = min(start + int(np.argmax(np.r_[counts, 1] > 0)) + 1, max(stop, start + 1))
    return runs


def run_keys(cells: np.ndarray, off: np.ndarray, on: np.ndarray) -> np.ndarray:
    """Return a key for each pattern in a run, including those that no encoder gives."""
    # Whole numbers, so that the sum is exact however it is batched.
    steps = np.rint(((cells - off) / (on - off)).clip(-100, 100) * 100)
    return steps @ (np.arange(1, len(off) + 1) ** 3 * 2654435761.0 % 4294967291)
