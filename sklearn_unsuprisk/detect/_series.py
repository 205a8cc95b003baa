"""Notice rows in time order, whose neighbours would vouch for them in any random fold."""

import warnings

import numpy as np
import pandas as pd

from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._held_out import MIN_CALIBRATION_ROWS
from sklearn_unsuprisk.detect._sample import N_FOLDS, TrainingRows

# Steps between neighbours are compared with steps over this share of the rows, within these
# limits. Longer ones would cross the borders of a table that is sorted by class.
_LAG_SHARE, _LAGS = 0.02, (3, 20)
# Dates that run leave no doubt of the order, so then even a slow drift counts.
_DATED_LAG_SHARE = 0.25
_MIN_ROWS, _MIN_STEPS = 100, 50
# These bound the cost.
_MAX_COLUMNS, _MAX_DATES, _MAX_SOURCES = 256, 3, 4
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
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return False
    return index.is_monotonic_increasing or index.is_monotonic_decreasing


def find_times(sample: TrainingRows, has_running_index: bool) -> np.ndarray | None:
    """Return the dates or the positions in whose order the rows are a series, if they are one."""
    if not sample.has_cells or len(sample.positions) < _MIN_ROWS:
        return None
    order = np.argsort(sample.positions)
    cells = pd.DataFrame(sample.cells[order, :_MAX_COLUMNS])
    ranks = cells.loc[:, ~sample.has_levels[:_MAX_COLUMNS]].rank(pct=True)
    clocks = [(sample.positions, has_running_index, has_running_index)]
    for dates in sample.records.measured.T[sample.is_date][:_MAX_DATES]:
        is_running = _one_way_share(_steps(pd.DataFrame(dates[order]).diff())).item() > _RUNNING
        clocks.insert(0, (np.nan_to_num(dates), is_running, True))
    for times, is_running, is_dated in clocks:
        in_time = np.argsort(times[order], kind="stable")
        # A dated log may interleave several sources, such as machines.
        for sources in [np.zeros(len(cells)), *(_sources(cells) if is_dated else [])]:
            if _is_smooth(ranks.iloc[in_time], sources[in_time], is_running):
                return times
    return None


def _sources(cells: pd.DataFrame) -> list[np.ndarray]:
    """Return the codes of those columns whose every value has rows enough to be a series."""
    columns = cells.columns[cells.nunique().between(2, len(cells) / _MIN_STEPS)]
    return [pd.factorize(cells[column])[0] for column in columns[:_MAX_SOURCES]]


def _is_smooth(ranks: pd.DataFrame, sources: np.ndarray, is_running: bool) -> bool:
    """Whether numbers change less from a source's row to its next than over several.

    That doesn't hold in a table that is merely sorted or grouped: there a column stays as it is,
    or moves one way, or jumps as far between neighbours as between any rows nearby.
    """
    by_source = ranks.groupby(sources)
    length = len(ranks) / by_source.ngroups
    lag = _DATED_LAG_SHARE * length if is_running else np.clip(_LAG_SHARE * length, *_LAGS)
    near, far = _steps(by_source.diff()), _steps(by_source.diff(int(lag)))
    is_free = _one_way_share(near) < _SORTED
    is_free &= near.abs().sum() > _MAX_SWEEPS * by_source.ngroups
    weights = near.count() * is_free
    lengths = [(steps.abs().median() * weights).sum() for steps in (near, far)]
    return bool(weights.sum() >= _MIN_STEPS and lengths[0] < _SMOOTH * lengths[1])


def _steps(changes: pd.DataFrame) -> pd.DataFrame:
    """Return the changes with gaps where there is none."""
    return changes.mask(changes == 0)


def _one_way_share(steps: pd.DataFrame) -> pd.Series:
    return 0.5 + np.sign(steps).mean().abs() / 2


def blocks(sample: TrainingRows, times: np.ndarray) -> np.ndarray:
    """Cut each kind of row into as many contiguous blocks as there are folds, and number them."""
    by_kind = pd.Series(times).groupby(sample.kinds)
    within = (by_kind.rank(method="min") - 1) * N_FOLDS // by_kind.transform("size")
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
