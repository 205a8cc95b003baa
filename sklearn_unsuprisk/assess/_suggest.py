"""Which rows to label."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.utils import check_random_state, check_scalar, indexable

from sklearn_unsuprisk._geometry.coordinates import Coordinates
from sklearn_unsuprisk._geometry.neighbors import squared_distances
from sklearn_unsuprisk._logits import softmax, spread_of
from sklearn_unsuprisk._models.dispatch import is_ready
from sklearn_unsuprisk._posterior.hypotheses import FROZEN
from sklearn_unsuprisk._posterior.label_sampling import designs
from sklearn_unsuprisk._posterior.posterior import average
from sklearn_unsuprisk._posterior.sample import SAMPLE_ROWS
from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.reading import Table, check_table
from sklearn_unsuprisk._threads import one_blas_thread
from sklearn_unsuprisk._training.rows import sample_rows
from sklearn_unsuprisk._validation import UNLABELED, Rows, check_aligned, split_labels
from sklearn_unsuprisk.assess._deployment import Deployment, frozen_proposals

# The weight of a row that the model is sure of, beside its chance of being wrong.
_BASE_WEIGHT = 0.1
# When measuring, this part of the labels is spread evenly, in case the model is sure and wrong.
_EVEN_PART = 0.4
# Of Lloyd's algorithm. The centres only pick rows, so they needn't converge.
_N_STEPS = 10


@one_blas_thread()
def suggest_labels(
    model: Any,
    X: Rows,
    n: int,
    *,
    y: ArrayLike | None = None,
    unlabeled_label: Any = None,
    reference: tuple[Rows, ArrayLike] | None = None,
    goal: str = "tune",
    column_kinds: ColumnKinds = None,
    random_state: int | np.random.RandomState | None = None,
) -> np.ndarray:
    """Return the positions of the `n` unlabeled rows that are most worth labeling next.

    Work in rounds: label them, and call it again with all labels so far. They aren't a
    random sample, so measure with :func:`assess_shift` rather than by counting.

    Parameters
    ----------
    model : classifier, torch module, transformers model or None
        Anything that :class:`PostTunedClassifier` takes; a fitted model needn't be frozen.
        With None or an untrained model, X must be a table, and only its columns count.

    X : array-like of shape (n_samples, ...)
        The rows, in any form that the model takes.

    n : int
        Number of rows to pick.

    y : array-like of shape (n_samples,), default=None
        The labels so far, with `unlabeled_label` for the other rows.

    unlabeled_label : int, float or str, default=None
        The value of `y` that marks unlabeled rows, such as -1, "?" or NaN.

    reference : tuple (X_old, y_old), default=None
        Labeled rows of the kind that the model was built for.

    goal : {"tune", "measure"}, default="tune"
        "tune" picks rows that are each typical of a part of the data, away from labeled
        rows, and more where the class is in doubt or rare. "measure" spreads them along
        the model's scores, and needs a trained model.

    column_kinds : dict, default=None
        How to read some columns, as in :class:`~sklearn_unsuprisk.D3REOutlierDetector`.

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
    if goal not in ("tune", "measure"):
        raise ValueError(f"goal must be 'tune' or 'measure', got {goal!r}.")
    if goal == "measure" and not is_ready(model):
        raise ValueError("goal='measure' needs a trained model.")
    check_aligned(X, y=y)
    (X,) = indexable(X)
    is_labeled = np.zeros(count_rows(X), dtype=bool)
    if y is not None:
        is_labeled = split_labels(y, unlabeled_label, len(is_labeled))[0]
    unlabeled = np.flatnonzero(~is_labeled)
    if not len(unlabeled):
        raise ValueError("Every row is labeled. Name what marks the others with `unlabeled_label`.")
    check_scalar(n, "n", Integral, min_val=1, max_val=len(unlabeled))
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    # One sample has room for only so many picks, so more come from separate parts of the rows.
    n_parts, picked = math.ceil(2 * n / SAMPLE_ROWS), []
    parts = np.array_split(rng.permutation(unlabeled), n_parts)
    for part, size in zip(parts, map(len, np.array_split(range(n), n_parts)), strict=True):
        rows = np.r_[part[:SAMPLE_ROWS], sample_rows(np.flatnonzero(is_labeled), SAMPLE_ROWS, rng)]
        if not is_ready(model):
            points = _coordinates(take_rows(X, rows), column_kinds, rng)
            picked.append(rows[_k_means_rows(points, 1.0, is_labeled[rows], size, rng)])
            continue
        labels, seed = None if y is None else take_rows(y, rows), rng.integers(2**31)
        deployment = Deployment(
            model, take_rows(X, rows), labels, reference, unlabeled_label, column_kinds, seed
        )
        picked.append(rows[_pick(deployment, size, goal)])
    return np.sort(np.concatenate(picked))


def _pick(deployment: Deployment, n: int, goal: str) -> np.ndarray:
    is_known, chances = deployment.subsample.codes != UNLABELED, _probabilities(deployment)
    if goal == "measure":
        return deployment.subsample.rows[_systematic_sample(deployment, chances, is_known, n)]
    rarity = chances @ (chances.mean(0) + 1e-3) ** -0.75
    weights = (1 - chances.max(1) + _BASE_WEIGHT) * rarity
    features = deployment.model_sample.sample.features
    return deployment.subsample.rows[_k_means_rows(features, weights, is_known, n, deployment.rng)]


def _coordinates(X: Rows, column_kinds: ColumnKinds, rng: np.random.Generator) -> np.ndarray:
    rows = check_table(X)
    table = Table.fit(rows, column_kinds)
    cells = table.read(rows)
    return Coordinates.ranked(cells, table, rng)(cells)


def _probabilities(deployment: Deployment) -> np.ndarray:
    """Return the posterior's probabilities or, without labels, the model's made modest."""
    problem = deployment.problem()
    if len(problem.labeled):
        proposals = frozen_proposals(problem)
        return average(problem, proposals, FROZEN, designs(problem, "auto")).probabilities
    # Drift makes a model sure of everything, so its logits get a usual spread at most.
    return softmax(problem.base * min(3 / spread_of(problem.base), 1))


def _k_means_rows(
    points: np.ndarray,
    weights: np.ndarray | float,
    is_known: np.ndarray,
    n: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the rows nearest to the centres of weighted k-means. Known rows are fixed centres."""
    free = np.flatnonzero(~is_known)
    to_known = squared_distances(points[free], points[is_known]).min(1, initial=np.inf)
    points, weights = points[free], np.broadcast_to(weights, len(points))[free]
    # k-means++ (Arthur and Vassilvitskii, 2007).
    nearest, starts = to_known.clip(max=4 * np.square(points).sum(1).max()), []
    for _ in range(n):
        chances = weights * nearest + 1e-12
        tried = rng.choice(len(points), 4, p=chances / chances.sum())
        after = np.minimum(nearest, squared_distances(points[tried], points))
        best = np.argmin(after @ weights)
        nearest = after[best]
        starts.append(tried[best])
    centers = points[starts]
    for _ in range(_N_STEPS):
        distances = squared_distances(points, centers)
        is_member = distances.argmin(1) == np.arange(n)[:, None]
        members = is_member * weights * (distances.min(1) < to_known)
        centers = (members @ points + 1e-9 * centers) / (members.sum(1, keepdims=True) + 1e-9)
    return free[linear_sum_assignment(squared_distances(centers, points))[1]]


def _systematic_sample(
    deployment: Deployment, chances: np.ndarray, is_known: np.ndarray, n: int
) -> np.ndarray:
    """Sample systematically in order of score, more densely where a label tells more."""
    free = np.flatnonzero(~is_known)
    chances, logits = chances[free], deployment.model_sample.logits[free]
    # Neyman's allocation for each class's count, relative to its size.
    worth = np.sqrt(np.sum(chances * (1 - chances) / (chances.mean(0) + 1e-3), axis=1)) + 1e-9
    density = _EVEN_PART + (1 - _EVEN_PART) * worth / worth.mean()
    order = np.lexsort([softmax(logits).max(1), logits.argmax(1)])
    places = density[order].cumsum() / density.sum()
    wanted = (np.arange(n) + deployment.rng.random()) / n
    # No row is taken twice: each pick lies after the last, and leaves room for the next.
    steps = np.maximum.accumulate(places.searchsorted(wanted) - np.arange(n))
    return free[order[steps.clip(max=len(free) - n) + np.arange(n)]]
