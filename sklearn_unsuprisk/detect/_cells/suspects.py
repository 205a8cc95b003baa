"""Tell a wrong cell from those that only look wrong beside it."""

from dataclasses import replace

import numpy as np

from sklearn_unsuprisk._table.encoding import GAP_KEY
from sklearn_unsuprisk._table.records import Records
from sklearn_unsuprisk.detect._cells.counts import identities
from sklearn_unsuprisk.detect._cells.model import NOTABLE, SUSPECT
from sklearn_unsuprisk.detect._score import Score

# Each repair scores the suspect rows again, so this bounds the cost.
_MAX_REPAIRS = 3


def explained_away(
    score: Score, records: Records, n_repairs: int = _MAX_REPAIRS
) -> tuple[np.ndarray, Records]:
    """Return surprises of shape (n_rows, n_columns), and the rows with their worst cells repaired.

    A wrong price makes its tax look wrong too. So the worst cell gets its expected value, and the
    others are judged again. One that the repair clears keeps its odds against the worst.
    """
    # A module's rows come in their own type, which may hold no gap.
    records = replace(records, cells=records.cells.astype(float, copy=False))
    surprises = score.view(records).surprises.T
    rows = np.flatnonzero(surprises.max(1) > SUSPECT)
    if not n_repairs or not len(rows):
        return surprises, records
    before, suspects = surprises[rows], records[rows]
    worst, places = before.argmax(1), np.arange(len(rows))
    held = suspects.cells[places, worst]
    suspects.cells[places, worst] = expected_cells(score, suspects, worst, held)
    after, suspects = explained_away(score, suspects, n_repairs - 1)
    surprises[rows] = after.clip(before - before.max(1, keepdims=True) + SUSPECT, before)
    surprises[rows, worst] = before.max(1)
    repaired = records.cells.copy()
    repaired[rows] = suspects.cells
    return surprises, replace(records, cells=repaired)


def expected_cells(
    score: Score, records: Records, columns: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """Return what one cell of each row should hold instead of what it `held`, or NaN."""
    expected = np.full(len(columns), np.nan)
    for column in np.unique(columns):
        rows = np.flatnonzero(columns == column)
        own = records[rows]
        own.cells[:, column] = held[rows]
        expected[rows] = _first_fitting(score, own, column)
    is_news = (expected != GAP_KEY) & (identities(expected) != identities(held))
    return np.where(is_news, expected, np.nan)


def _first_fitting(score: Score, records: Records, column: int) -> np.ndarray:
    """Return the first opinion that leaves a cell ordinary, or else the one that comes closest."""
    view, n_rows = score.view(records), records.shape[0]
    best, lowest = np.full(n_rows, np.nan), np.full(n_rows, np.inf)
    for opinion in view.cell_model.opinions(view, column):
        rows = np.flatnonzero(~np.isnan(opinion) & (lowest > NOTABLE))
        if len(rows):
            trials = records[rows]
            trials.cells[:, column] = np.where(opinion == GAP_KEY, np.nan, opinion)[rows]
            surprises = score.view(trials).surprises[column]
            is_better = surprises < lowest[rows]
            best[rows[is_better]] = opinion[rows[is_better]]
            lowest[rows[is_better]] = surprises[is_better]
    return best
