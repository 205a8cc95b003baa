"""Notice rows in time order, whose neighbours would vouch for them in any random fold."""

import warnings

import numpy as np
import pandas as pd

from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._held_out import MIN_CALIBRATION_ROWS
from sklearn_unsuprisk.detect._sample import N_FOLDS, Sample

# Steps between neighbours are compared with steps over this share of the rows, within these
# limits. Longer ones would cross the borders of a table that is sorted by class.
_LAG_SHARE, _LAGS = 0.02, (3, 20)
# Dates that run leave no doubt of the order, so then even a slow drift counts.
_DATED_LAG_SHARE = 0.25
_MIN_ROWS, _MAX_COLUMNS = 100, 256
# In a series the steps are this much shorter, at most. Independent rows give 1.
_SMOOTH = 0.7
# A column that moves one way in this share of its steps is a sort key, if only a second one.
# Dates run if they do so in that share.
_SORTED, _RUNNING = 0.65, 0.9
# A function of the sort key is smooth too, but only sweeps through its ranks so often.
_MAX_SWEEPS = 3
# A series drifts if this share of its first and last block is below the 5% point of the others.
_DRIFTING = 1 / 3


def has_running_index(X: Rows) -> bool:
    """Whether X is a frame whose index is in time order."""
    index = getattr(X, "index", None)
    is_time = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
    return is_time and (index.is_monotonic_increasing or index.is_monotonic_decreasing)


def is_series(sample: Sample, has_running_index: bool) -> bool:
    """Whether numbers change less from one row to the next than over several rows.

    That doesn't hold in a table that is merely sorted or grouped: there a column stays as it is,
    or moves one way, or jumps as far between neighbours as between any rows nearby.
    """
    if not sample.has_cells or len(sample.positions) < _MIN_ROWS:
        return False
    order = np.argsort(sample.positions)
    dates = pd.DataFrame(sample.records.measured[:, sample.is_date][order])
    lag = np.clip(_LAG_SHARE * len(order), *_LAGS)
    if has_running_index or (_one_way_share(_steps(dates, 1)) > _RUNNING).any():
        lag = _DATED_LAG_SHARE * len(order)
    columns = np.flatnonzero(~sample.has_levels)[:_MAX_COLUMNS]
    ranks = pd.DataFrame(sample.cells[:, columns][order]).rank(pct=True)
    near, far = _steps(ranks, 1), _steps(ranks, int(lag))
    is_free = (_one_way_share(near) < _SORTED) & (near.abs().sum() > _MAX_SWEEPS)
    weights = near.count() * is_free
    lengths = [(steps.abs().median() * weights).sum() for steps in (near, far)]
    return bool(weights.sum() >= _MIN_ROWS / 2 and lengths[0] < _SMOOTH * lengths[1])


def _steps(columns: pd.DataFrame, lag: int) -> pd.DataFrame:
    """Return the changes over `lag` rows, with gaps where there is none."""
    return columns.diff(lag).replace(0, np.nan)


def _one_way_share(steps: pd.DataFrame) -> pd.Series:
    return 0.5 + np.sign(steps).mean().abs() / 2


def blocks(sample: Sample) -> np.ndarray:
    """Cut each kind of row into as many contiguous blocks as there are folds, and number them."""
    by_kind = pd.Series(sample.positions).groupby(sample.kinds)
    within = (by_kind.rank() - 1) * N_FOLDS // by_kind.transform("size")
    return (N_FOLDS * by_kind.ngroup() + within).to_numpy(int)


def warn_if_drifting(held_out: np.ndarray, blocks: np.ndarray) -> None:
    """Warn if the inliers at both ends are odd to those in between, as later rows will be."""
    is_end = np.isin(blocks % N_FOLDS, [0, N_FOLDS - 1])
    if min(is_end.sum(), np.sum(~is_end)) < MIN_CALIBRATION_ROWS:
        return
    share = np.mean(held_out[is_end] < np.quantile(held_out[~is_end], 0.05))
    if share > _DRIFTING:
        warnings.warn(
            f"The rows are in time order, and drift: {share:.0%} of the first and last ones would "
            "be outliers among the rest. So no false alarm rate can be promised for later rows. "
            "Fit on a period that covers all normal states, or on differences between rows.",
            stacklevel=2,
        )
