"""How much each encoded column counts in a distance."""

import numpy as np

from sklearn_unsuprisk._table.encoding import Encoder

# A smaller share of the rows, far from the rest, is outliers rather than a mode.
_SMALLEST_MODE = 0.1
# Regressing each column on all others takes the cube of their number.
_MAX_REGRESSED = 2000


def clustering_weights(encoded: np.ndarray, encoder: Encoder, is_date: np.ndarray) -> np.ndarray:
    """Stress the columns that show classes, where those must be found without labels."""
    weights = _shared_with_others(encoded, encoder.sources, is_date)
    n_numbers = len(encoder.numbers)
    # A join leaves several columns missing at once, and their flags would predict each other.
    weights[n_numbers : n_numbers + len(encoder.gapped)] = 0
    weights[:n_numbers] *= _bimodality(encoded[:, :n_numbers])
    return weights


def _bimodality(numbers: np.ndarray) -> np.ndarray:
    """Weigh each measurement by its spread over that within its two modes (Otsu, 1979).

    Scaling to unit variance squeezes a column with two clear modes, which then drowns among many.
    """
    ordered, n_rows = np.sort(numbers - numbers.mean(0), axis=0), len(numbers)
    n_below = np.arange(1, n_rows)[:, None]
    between = ordered.cumsum(0)[:-1] ** 2 / (n_below * (n_rows - n_below))
    is_allowed = np.minimum(n_below, n_rows - n_below) >= _SMALLEST_MODE * n_rows
    explained = between.max(0, where=is_allowed, initial=0) / (ordered.var(0) + 1e-12)
    # Repeated values make modes of their own, which are no sign of classes.
    is_measurement = np.mean(np.diff(ordered, axis=0) > 0, axis=0) > 0.5
    # One cut leaves a quarter of a uniform column's variance, and more of a peaked one's.
    return np.where(is_measurement, 0.25 / (1 - explained).clip(0.05, 0.25), 1) ** 0.5


def _shared_with_others(
    encoded: np.ndarray, sources: np.ndarray, is_date: np.ndarray
) -> np.ndarray:
    """Weigh each date and two-valued column by how well the other typed columns predict it.

    Any category or day splits the rows cleanly, so alone it is no sign of classes.
    """
    is_flag = np.all((encoded == encoded.min(0)) | (encoded == encoded.max(0)), axis=0)
    is_flag |= is_date[sources]
    weights = np.ones(encoded.shape[1])
    if not is_flag.any() or np.ptp(sources) == 0 or encoded.shape[1] > _MAX_REGRESSED:
        return weights
    centred = encoded - encoded.mean(0)
    inverse = np.linalg.inv(centred.T @ centred + 0.01 * len(centred) * np.eye(len(weights)))
    products = centred @ inverse
    # Dividing a residual by one less its row's leverage leaves that row out.
    kept = 1 - np.sum(products * centred, axis=1, keepdims=True).clip(max=0.9)
    for source in np.unique(sources[is_flag]):
        own = np.flatnonzero(sources == source)
        # A block of the inverse gives the regression of these columns on all others.
        errors = np.linalg.solve(inverse[np.ix_(own, own)], products[:, own].T).T / kept
        explained = 1 - np.sum(errors**2) / (np.sum(centred[:, own] ** 2) + 1e-12)
        weights[own[is_flag[own]]] = np.sqrt(np.clip(explained, 0.01, 1))
    return weights
