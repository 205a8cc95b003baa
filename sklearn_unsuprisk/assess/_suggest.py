"""Which rows to label."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, check_scalar, indexable

from sklearn_unsuprisk._geometry.graph import squared_distances
from sklearn_unsuprisk._geometry.space import RowSpace
from sklearn_unsuprisk._logits import softmax, spread_of
from sklearn_unsuprisk._models.dispatch import is_ready
from sklearn_unsuprisk._posterior.model_sample import ModelSample
from sklearn_unsuprisk._posterior.sample import SAMPLE_ROWS, Drawn
from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._table.reading import Table, check_table
from sklearn_unsuprisk._threads import one_blas_thread
from sklearn_unsuprisk._training.rows import sample_rows
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.classify._bases import copy_trained

# The weight of a row that the model is sure of, beside its chance of being wrong.
_BASE_WEIGHT = 0.1


@one_blas_thread()
def suggest_labels(
    model: Any, X: Rows, n: int, *, random_state: int | np.random.RandomState | None = None
) -> np.ndarray:
    """Return the positions of the `n` rows that are most worth labeling.

    Each is typical of a different part of the data, and parts where the model is unsure
    get more. They are for :class:`PostTunedClassifier` to learn from. They aren't a random
    sample, so don't measure accuracy on them.

    Parameters
    ----------
    model : classifier, torch module, transformers model or None
        Anything that :class:`PostTunedClassifier` takes; a fitted model needn't be frozen.
        With None or an untrained model, X must be a table, and only its columns count.

    X : array-like of shape (n_samples, ...)
        Unlabeled rows, in any form that the model takes.

    n : int
        Number of rows to pick.

    random_state : int or RandomState, default=None
        Seeds the choice.

    Returns
    -------
    positions : ndarray of shape (n,)
        Distinct row numbers, in increasing order. For a frame, use them with `iloc`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_unsuprisk import suggest_labels
    >>> X, y = load_iris(return_X_y=True)
    >>> sorted(set(y[suggest_labels(None, X, 6, random_state=0)].tolist()))
    [0, 1, 2]
    """
    (X,) = indexable(X)
    check_scalar(n, "n", Integral, min_val=1, max_val=count_rows(X))
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    rows = sample_rows(count_rows(X), max(SAMPLE_ROWS, 4 * n), rng)
    if n == len(rows):
        return np.arange(n)
    points, weights = _place(model, take_rows(X, rows), rng)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeated rows
        clusters = KMeans(n, random_state=int(rng.integers(2**31))).fit(points, None, weights)
    nearest = linear_sum_assignment(squared_distances(clusters.cluster_centers_, points))[1]
    return np.sort(rows[nearest])


def _place(model: Any, X: Rows, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each row's coordinates, and its weight."""
    if not is_ready(model):
        rows = check_table(X)
        table = Table.fit(rows)
        cells = table.read(rows)
        space = RowSpace.fit(table, cells, rng)
        return space.coordinates(space.columns(cells)), None
    tunable = copy_trained(model, X, np.empty(0)).view()
    seen = ModelSample.of(tunable, tunable.inputs(X), Drawn.whole(count_rows(X)), rng)
    # Drift makes a model sure of everything, so its scores only count against each other.
    probabilities = softmax(3 * (seen.logits - seen.logits.mean(0)) / spread_of(seen.logits))
    return seen.sample.features, 1 - probabilities.max(1) + _BASE_WEIGHT
