"""Notice rows in time order, whose neighbours would vouch for them in any random fold."""

import numpy as np
import pandas as pd

from sklearn_unsuprisk._evidence.cross_fit import N_FOLDS
from sklearn_unsuprisk._evidence.held_out import MIN_CALIBRATION_ROWS
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.vectors import LARGEST
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk._warn import warn
from sklearn_unsuprisk.detect._sample import TrainingRows

# Steps between neighbours are compared with steps over this share of the rows, within these
# limits. Longer ones would cross the borders of a table that is sorted by class.
_LAG_SHARE, _LAGS = 0.02, (3, 20)
# Dates that run leave no doubt of the order, so then even a slow drift counts.
_RUNNING_LAG_SHARE = 0.25
# A column changes along the table if the means of so many blocks hold this share of its variance.
_TREND_BLOCKS, _CHANGING = 20, 0.25
# The R squared of a line through those means. Sorted Gaussian numbers reach 0.96.
_STRAIGHT = 0.975
# With fewer rows, or steps that change anything, chance could pass for smoothness.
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


def find_times(sample: TrainingRows, has_running_index: bool, is_sure: bool) -> np.ndarray | None:
    """Return when each row came, if the rows are a series. If it `is_sure`, they are one."""
    if not sample.has_cells or len(sample.positions) < _MIN_ROWS:
        return sample.positions if is_sure else None
    order = np.argsort(sample.positions)
    cells = pd.DataFrame(sample.cells[order, :_MAX_COLUMNS])
    numbers = cells.loc[:, ~sample.table.is_category[:_MAX_COLUMNS]]
    _warn_of_trends(numbers, sample.table)
    # A log may hold several sources, such as machines: interleaved, or one after the other.
    sources = _sources(cells)
    groupings = [np.zeros(len(cells)), *sources[:_MAX_SOURCES]]

    def is_smooth(in_time: np.ndarray, is_running: bool) -> bool:
        return any(_is_smooth(numbers.iloc[in_time], by[in_time], is_running) for by in groupings)

    for dates in sample.records.measured.T[sample.table.is_date][:_MAX_DATES]:
        is_running = _one_way_share(_steps(pd.DataFrame(dates[order]).diff())).item() > _RUNNING
        if is_smooth(np.argsort(np.nan_to_num(dates[order]), kind="stable"), is_running):
            return np.nan_to_num(dates)
    if is_sure or is_smooth(np.arange(len(cells)), has_running_index):
        return _restarted(sources, len(cells))[np.argsort(order)]
    return None


def _restarted(sources: list[np.ndarray], n_rows: int) -> np.ndarray:
    """Return times from 0 to 1 that start again with each source that is stored in one piece."""
    stacked = [codes for codes in sources if np.all(np.diff(codes) >= 0)]
    by_source = pd.Series(np.arange(n_rows)).groupby(stacked or np.zeros(n_rows))
    return by_source.rank(pct=True).to_numpy()


def _warn_of_trends(numbers: pd.DataFrame, table: Table) -> None:
    """Warn of columns that change along the table in a straight line.

    Classes change in steps, and a sort key along its quantiles. But a table that is sorted by
    something uniform looks the same, and blocks would spoil its threshold, so the user must say.
    """
    numbers = numbers.clip(-LARGEST, LARGEST)
    means = numbers.groupby(np.arange(len(numbers)) * _TREND_BLOCKS // len(numbers)).mean()
    changing = means.loc[:, means.var() > _CHANGING * numbers.var()]
    # A few sorted codes, such as those of shops, make a straight line too.
    changing = changing.loc[:, numbers[changing.columns].nunique() > len(numbers) / 2]
    trending = changing.columns[changing.corrwith(means.index.to_series()) ** 2 > _STRAIGHT]
    if len(trending):
        warn(
            f"The columns {table.names_of_cells(trending[:3])} rise or fall steadily from "
            "the first row to the last. If the rows are in time order, and drift, most later ones "
            "will be flagged: replace such columns by their differences, or drop them. If the "
            "table is only sorted, pass time_ordered=False."
        )


def _sources(cells: pd.DataFrame) -> list[np.ndarray]:
    """Return the codes of those columns whose every value has rows enough to be a series."""
    columns = cells.columns[cells.nunique().between(2, len(cells) / _MIN_STEPS)]
    return [pd.factorize(cells[column])[0] for column in columns]


def _is_smooth(numbers: pd.DataFrame, sources: np.ndarray, is_running: bool) -> bool:
    """Whether numbers change less from a source's row to its next than over several.

    That doesn't hold in a table that is merely sorted or grouped: there a column stays as it is,
    or moves one way, or jumps as far between neighbours as between any rows nearby.
    """

    def lag(n_rows: float) -> int:
        if is_running:
            return int(_RUNNING_LAG_SHARE * n_rows)
        return int(np.clip(_LAG_SHARE * n_rows, *_LAGS))

    # Ranks within each source put all sources on one scale.
    ranks = numbers.groupby(sources).rank(pct=True)
    by_source = ranks.groupby(sources)
    near = _steps(by_source.diff())
    is_free = _one_way_share(near) < _SORTED
    is_free &= near.abs().sum() > _MAX_SWEEPS * by_source.ngroups
    weights = near.count() * is_free

    def length(changes: pd.DataFrame) -> float:
        return (_steps(changes).abs().median() * weights).sum()

    far = by_source.diff(lag(len(ranks) / by_source.ngroups))
    # A source's own steps span many rows, so they must also be shorter than steps along the table.
    # Sources may take turns, but then one of two successive lags leads to another source.
    table_lag = lag(len(ranks))
    across = max(length(ranks.diff(each)) for each in (table_lag - 1, table_lag))
    is_smooth = length(near) < _SMOOTH * min(length(far), across)
    return bool(weights.sum() >= _MIN_STEPS and is_smooth)


def _steps(changes: pd.DataFrame) -> pd.DataFrame:
    """Return the changes with gaps where there is none."""
    return changes.mask(changes == 0)


def _one_way_share(steps: pd.DataFrame) -> pd.Series:
    return 0.5 + np.sign(steps).mean().abs() / 2


def blocks(sample: TrainingRows, times: np.ndarray) -> np.ndarray:
    """Cut each kind of row into as many contiguous blocks as there are folds, and number them."""
    by_kind = pd.Series(times).groupby(sample.strata)
    within = (by_kind.rank(method="min") - 1) * N_FOLDS // by_kind.transform("size")
    return (N_FOLDS * by_kind.ngroup() + within).to_numpy(int)


def warn_if_drifting(held_out: np.ndarray, blocks: np.ndarray) -> None:
    """Warn if the inliers at both ends are odd to those in between, as later rows will be."""
    is_end = np.isin(blocks % N_FOLDS, [0, N_FOLDS - 1])
    if min(is_end.sum(), np.sum(~is_end)) < MIN_CALIBRATION_ROWS:
        return
    share = np.mean(held_out[is_end] < np.quantile(held_out[~is_end], 0.05))
    if share > _DRIFTING:
        warn(
            f"The rows are in time order, and drift: {share:.0%} of the first and last ones would "
            "be outliers among the rest. So no false alarm rate can be promised for later rows. "
            "Fit on a period that covers all normal states, or on differences between rows. "
            "If the table is only sorted, pass time_ordered=False.",
        )
