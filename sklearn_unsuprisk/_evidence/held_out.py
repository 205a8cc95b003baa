"""What held-out scores, higher for inliers, tell about unlabeled rows."""

import numpy as np
from scipy.stats import hypergeom

# With fewer known inliers, no p-value could be as low as 0.05.
MIN_CALIBRATION_ROWS = 20
# With fewer, they are treated like any other row.
MIN_KNOWN_ROWS = 4
# An outlier lies this many times further below the median than the lower quartile does.
_FENCE = 6.0
# A separate group scores this far below the top, and so far outnumbers the rows just above it.
_DEEP, _MIN_CONTRAST = 6.0, 3.0
# A row this many times further out than the next is no part of a tail.
_LEAP = 3.0
# The p-value below which known inliers aren't taken for a random sample.
_BY_CHANCE = 1e-3
# So that a rate of exactly one inlier's share counts as one.
_ROUNDING = 1e-9


def likely_inliers(scores: np.ndarray, is_known: np.ndarray, fence: float = _FENCE) -> np.ndarray:
    """Return a mask of the rows that are far below neither the known ones nor the rest."""
    is_inlier = np.ones_like(is_known)
    if is_known.sum() >= MIN_KNOWN_ROWS:
        lowest, median = np.quantile(scores[is_known], [0, 0.5])
        is_inlier = scores >= lowest - 2 * (median - lowest)
    # Outliers are low, so the lower quartile alone gives the width that matters.
    lower, median = np.quantile(scores[is_inlier], [0.25, 0.5])
    is_within = scores >= median - fence * (median - lower)
    return is_inlier & is_within if median > lower else is_inlier


def exponential_reach(log_rarity: float, n_spacings: float) -> float:
    """Return how many mean spacings a new value exceeds with chance ``exp(-log_rarity)``.

    This is the exponential distribution's prediction limit (Lawless, 1971). It tends to
    `log_rarity`, and is wider where the mean was estimated from few spacings.
    """
    return n_spacings * np.expm1(log_rarity / n_spacings)


def not_surely_outliers(scores: np.ndarray) -> np.ndarray:
    """Return `likely_inliers`, with a fence as wide as the quartile's own error calls for."""
    # From the median to the quartile an exponential tail halves, over a quarter of the rows.
    fence = exponential_reach(_FENCE * np.log(2), len(scores) / 4) / np.log(2)
    return likely_inliers(scores, np.zeros(len(scores), dtype=bool), fence)


def is_extrapolated(n_inliers: int, rate: float) -> bool:
    """Whether so few inliers have no quantile as low as this rate."""
    return rate * (n_inliers + 1) + _ROUNDING < 1


def threshold(inlier_scores: np.ndarray, rate: float) -> float:
    """Return the score below which this share of new inliers fall, from sorted held-out ones.

    It is the conformal quantile. Where that lies beyond the lowest score, an exponential tail is
    fitted, which is how the log of a p-value is distributed.
    """
    n_below = rate * (len(inlier_scores) + 1) + _ROUNDING
    if not is_extrapolated(len(inlier_scores), rate):
        return float(inlier_scores[int(n_below) - 1])
    lowest, top, n_scores = inlier_scores[0], inlier_scores[-1], len(inlier_scores)
    n_spacings = max(n_scores - 1, 1)
    mean_depth = np.sum(top - inlier_scores) / n_spacings
    depth = mean_depth * exponential_reach(np.log(n_scores / n_below), n_spacings)
    return float(min(top - depth, lowest))


def calibrating_rows(
    scores: np.ndarray, is_known: np.ndarray, is_confirmed: np.ndarray
) -> np.ndarray:
    """Return a mask of the known rows or else of all but a separate group of low ones.

    A long tail is no such group: without it, ordinary rows would become findings.
    """
    is_enough = is_known.sum() >= min(MIN_CALIBRATION_ROWS, len(scores))
    if is_enough and not _crowd_the_tail(scores[~is_confirmed], is_known[~is_confirmed]):
        return is_known
    depths = np.quantile(scores[~is_confirmed], 0.99) - scores
    ordered = np.sort(depths[~is_confirmed])
    return ~is_confirmed & (depths < min(_cut_at_separate_group(ordered), _cut_at_leap(ordered)))


def _cut_at_separate_group(depths: np.ndarray) -> float:
    """Return the one of the sorted `depths` at which the rows grow much denser, on a log scale.

    However long a tail is, each doubling of the depth holds no more rows than the one before.
    """
    cuts = depths[len(depths) // 2 :]
    n_before, n_beyond = np.diff(np.searchsorted(depths, [cuts / 2, cuts, 2 * cuts]), axis=0)
    contrast = (cuts > _DEEP) * n_beyond / (n_before + 2)
    return cuts[contrast.argmax()] if contrast.max() > _MIN_CONTRAST else np.inf


def _cut_at_leap(depths: np.ndarray) -> float:
    """Return the first of the sorted `depths` that is many times the one before it."""
    cuts = depths[len(depths) // 2 :]
    is_leap = cuts[1:] > _LEAP * np.maximum(cuts[:-1], _DEEP)
    return cuts[1:][is_leap].min(initial=np.inf)


def _crowd_the_tail(scores: np.ndarray, is_known: np.ndarray) -> bool:
    """Whether more known rows are among the lowest than a random sample of all rows would have.

    Then some were picked for looking odd, and a threshold from them would flag almost nothing.
    """
    is_low = scores < np.quantile(scores, 0.05)
    n_both = np.sum(is_low & is_known)
    return hypergeom.sf(n_both - 1, len(scores), is_known.sum(), is_low.sum()) < _BY_CHANCE


def inlier_share(scores: np.ndarray, is_known: np.ndarray, n_standard_errors: float = 1.0) -> float:
    """Estimate the share of inliers among the unlabeled rows, from held-out scores.

    Above a high score nearly all rows are inliers, so the unlabeled rows' mass there, over
    the known rows', is that share. The cut with the lowest upper bound, at `n_standard_errors`
    standard errors, is used.
    """
    known, unlabeled = scores[is_known], np.sort(scores[~is_known])
    cuts = np.quantile(known, np.linspace(0, 0.9, 46), method="lower")
    known_mass = (known >= cuts[:, None]).mean(1)
    shares = (1 - np.searchsorted(unlabeled, cuts) / len(unlabeled)) / known_mass
    error = np.sqrt(1 / len(known) + 1 / len(unlabeled)) / known_mass
    return float(
        np.clip(shares[np.argmin(shares + n_standard_errors * error)], 1 / len(unlabeled), 1)
    )
