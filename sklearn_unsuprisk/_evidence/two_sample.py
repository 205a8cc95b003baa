"""Two-sample statistics. A `contrast` sums to 1 over one sample's rows, and -1 over the rest."""

import numpy as np
from scipy.stats import rankdata

# A scan over fewer of the oddest rows would rest on the normal approximation of a tiny count.
_MIN_TAIL_ROWS = 5


def contrast_of(is_first: np.ndarray) -> np.ndarray:
    """Return the contrast between some rows and the others, with equal weights within each."""
    return np.where(is_first, 1 / is_first.sum(), -1 / np.sum(~is_first))


def stacked_contrast(weights: np.ndarray, n_others: int) -> np.ndarray:
    """Return the contrast between rows with these `weights`, and `n_others` that follow them."""
    return np.r_[weights / (weights.sum() or 1), np.full(n_others, -1 / n_others)]


def z_scores(
    values: np.ndarray, contrast: np.ndarray, variance: np.ndarray | None = None
) -> np.ndarray:
    """Return each column's difference of means, in standard errors.

    `variance` is that of a single row, and by default the pooled one.
    """
    variance = values.var(0) if variance is None else variance
    return contrast @ values / np.sqrt((contrast @ contrast) * variance).clip(min=1e-9)


def ks_distances(values: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Return each column's Kolmogorov-Smirnov distance between the two samples."""
    order = values.T.argsort(axis=1)
    is_untied = np.diff(np.take_along_axis(values.T, order, axis=1), axis=1) > 0
    return np.abs(contrast[order].cumsum(1)[:, :-1] * is_untied).max(1)


def rank_z_scores(scores: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """A linear rank test: how far known inliers outrank the other rows, along the last axis.

    Like their AUROC it grows with the unseen true AUROC. The square root stresses the
    lowest ranks, where the outliers are, which makes it less noisy.
    """
    return z_scores(np.sqrt(rankdata(scores, axis=-1)).T, contrast_of(is_known))


def tail_z_score(oddness: np.ndarray, is_known: np.ndarray) -> float:
    """A hypergeometric scan: how far the oddest rows lack known ones, at the most telling cut.

    A handful of outliers shows here long before it moves `rank_z_scores`.
    """
    n_rows, share = len(is_known), is_known.mean()
    sizes = np.arange(1, n_rows // 2 + 1)
    n_known = is_known[np.argsort(-oddness, kind="stable")].cumsum()[: len(sizes)]
    variance = sizes * share * (1 - share) * (1 - (sizes - 1) / n_rows)
    deficits = (sizes * share - n_known) / np.sqrt(variance)
    return float(deficits[_MIN_TAIL_ROWS - 1 :].max(initial=0))
