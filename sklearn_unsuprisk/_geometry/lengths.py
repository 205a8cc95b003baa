"""How far a vector's length counts beside its direction."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.stats import rankdata
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.utils.extmath import row_norms

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.vectors import LARGEST
from sklearn_unsuprisk._validation import Rows

# Lengths that vary by more than these shares are drawn together, or they would drown the
# directions: if they tell a row's size, as documents' do, and if columns vary on their own.
_SIZE_SPREAD, _UNSHARED_SPREAD = 0.02, 0.08
# A tenth of the rows may be outliers, so no trend is trusted among the shortest tenth.
_SHORT_SHARE = 0.1
# Enough rows to see a trend in their distances, and the share of them that count as near.
_TREND_ROWS, _NEAR_SHARE = 300, 0.02
# Log lengths that agree to so many decimals were normalised, and differ by rounding.
_DECIMALS = 4
# A row that is too short moves aside by this many times its stretch, in usual distances. With
# less, images at a tenth of their brightness pass.
_ASIDE = 10


@dataclass
class Lengths(Part):
    """Maps lengths to those under which neither short nor long rows pass for inliers.

    In Euclidean distance a short row is close to everything. In cosine distance a long row is,
    as its direction has the least noise.
    """

    usual: float
    # The share of the log length that is kept: 0 gives cosine distance, and 1 Euclidean.
    kept: float
    # The log length, relative to the usual one, below which a row never shrinks.
    short: float
    # The rest of the log length stretches a row by this share of it, whichever its sign.
    power: float

    @classmethod
    def fit(cls, rows: Rows, directions: Rows) -> Lengths:
        """Fit to shuffled rows, and the same rows as they are compared, of any length."""
        lengths = row_norms(rows)
        filled = np.flatnonzero(lengths)
        if len(filled) < 2:
            return cls(float(lengths.max()) or 1.0, kept=0.0, short=0.0, power=1.0)
        logs = np.log(lengths[filled])
        center = np.median(logs)
        logs -= center
        allowed = max(_SIZE_SPREAD, _UNSHARED_SPREAD * _unshared_variance(rows))
        return cls(
            usual=float(np.exp(center)),
            kept=_neutral_share(logs[:_TREND_ROWS], directions[filled[:_TREND_ROWS]]),
            short=float(np.quantile(logs, _SHORT_SHARE)),
            power=float(allowed / max(np.median(np.abs(logs)), allowed)),
        )

    def __call__(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the length that each row gets, and how far aside it moves for being short.

        They are 1 and 0 for a usual row, and for an empty one.
        """
        lengths = row_norms(rows)
        logs = np.log(lengths / self.usual + (lengths == 0))
        stretch = (1 - self.kept) * self.power * np.abs(logs)
        log_lengths = self.kept * logs.clip(min=self.short) + stretch
        shortfalls = self.kept * _ASIDE * self.power * (self.short - logs).clip(min=0)
        return np.exp(log_lengths).clip(max=LARGEST), shortfalls.clip(max=LARGEST)


def _neutral_share(logs: np.ndarray, directions: Rows) -> float:
    """Return the share of the log lengths at which long and short rows have neighbours as near."""
    # Passed as arguments, since `brentq` keeps a closure alive until the next garbage collection.
    rows = logs, cosine_similarity(directions)
    if _trend(0, *rows) >= 0:
        return 0.0
    return 1.0 if _trend(1, *rows) <= 0 else brentq(_trend, 0, 1, args=rows, xtol=0.005)


def _trend(share: float, logs: np.ndarray, cosines: np.ndarray) -> float:
    """Return the rank covariance of the rows' lengths and their distances to near neighbours."""
    lengths, n_near = np.exp(share * logs), max(int(_NEAR_SHARE * len(logs)), 1)
    squares = np.add.outer(lengths**2, lengths**2) - 2 * np.outer(lengths, lengths) * cosines
    distances = np.partition(squares, n_near, axis=1)[:, n_near]
    return np.cov(rankdata(logs.round(_DECIMALS)), rankdata(distances))[0, 1]


def _unshared_variance(rows: Rows) -> float:
    """Return the share of the lengths' variance that no common factor of the columns explains.

    A document's size is such a factor, and says nothing of its topic. The number of independent
    flags that are on is none. This is one less the split-half reliability (Rulon, 1939), on ranks.
    """
    even, odd = (rankdata(row_norms(rows[:, first::2])) for first in (0, 1))
    unshared, total = np.var(even - odd), np.var(even + odd)
    return float(unshared / total) if unshared < total else 1.0
