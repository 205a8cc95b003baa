"""Notice known inliers that come from one corner of the data."""

import numpy as np
import pandas as pd

from sklearn_unsuprisk._evidence.held_out import MIN_CALIBRATION_ROWS, inlier_share
from sklearn_unsuprisk._evidence.two_sample import (
    contrast_of,
    ks_distances,
    rank_z_scores,
)
from sklearn_unsuprisk._geometry.anchors import Anchors
from sklearn_unsuprisk._geometry.grid import Grid
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._warn import warn
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import Space, View

# Of the unlabeled rows that are unlike the known ones, and how much of that share must remain
# in their more central half.
_IMPLAUSIBLE_SHARE, _AS_CENTRAL = 1 / 3, 0.85
# In standard errors.
_BEYOND_CHANCE = 4


def is_one_sided(sample: TrainingRows, held_out: np.ndarray, table: Table) -> bool:
    """Whether many rows, even central ones, are unlike the known inliers. If so, it warns."""
    if sample.is_vector or min(sample.n_known, sample.n_others) < MIN_CALIBRATION_ROWS:
        return False
    share = 1 - inlier_share(held_out, sample.is_known, n_standard_errors=2.5)
    if share < _IMPLAUSIBLE_SHARE or rank_z_scores(held_out, sample.is_known) < _BEYOND_CHANCE:
        return False
    space = Space(Grid.fit(sample.cells, sample.table.is_category), directions=None)
    view = View(space, sample.records, sample.cells)
    is_known = sample.is_known
    anyone = np.arange(min(len(is_known), 200))[:, None]
    distances = Anchors.of(view.points, anyone, sample.trainer.device)(view.points)
    rows = is_known | (distances <= np.median(distances[~is_known]))
    # Outliers thin out towards the centre, and inliers of another kind don't.
    if (
        1 - inlier_share(held_out[rows], is_known[rows], n_standard_errors=2.5)
        < _AS_CENTRAL * share
    ):
        return False
    by_encoded = pd.Series(ks_distances(view.encoded, contrast_of(is_known)))
    differences = by_encoded.groupby(view.grid.encoder.sources).max().nlargest(3)
    telling = differences.index[differences > differences.max() / 2]
    names = table.names_of_cells(telling)
    warn(
        f"About {share:.0%} of the other rows are unlike the known inliers, most of all in the "
        f"columns {names}, and they will be flagged. If the known inliers come from one corner "
        "of the data, mark a random sample instead, drop those columns, or fit without "
        "`known_inlier`.",
    )
    return True
