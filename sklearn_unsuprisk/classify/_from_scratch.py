"""Fit the built-in model of `UnsupervisedRiskClassifier` to a sample."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import LogisticRegression

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._geometry.coordinates import Coordinates
from sklearn_unsuprisk._geometry.features import Features
from sklearn_unsuprisk._geometry.modes import mixture_slope
from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._logits import matched, softmax
from sklearn_unsuprisk._posterior.posterior import fit_posterior
from sklearn_unsuprisk._posterior.problem import Problem
from sklearn_unsuprisk._posterior.sample import SAMPLE_ROWS, Sample, Subsample
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import UNLABELED, Rows
from sklearn_unsuprisk.classify._base import predicted_shares
from sklearn_unsuprisk.classify._heads import simplest_head
from sklearn_unsuprisk.classify._many_groups import find_many_groups
from sklearn_unsuprisk.classify._search import find_groups
from sklearn_unsuprisk.classify._warnings import warn_of_doubts

# The search's graph needs fifty rows of each group in its sample.
_MAX_SEARCHED = SAMPLE_ROWS // 50
# Many groups are found among at most this many rows, and need a few each.
GROUPED_ROWS = 4 * SAMPLE_ROWS
_MAX_GROUPS = GROUPED_ROWS // 5


@dataclass
class ScratchModel:
    """A head on `features`, the shares that it was fitted for, and the record of fitting it."""

    features: Features
    shares: np.ndarray
    evidence: Evidence
    head: Head = field(default_factory=lambda: Head(np.empty((0, 0)), np.empty(0)))
    history: list[Any] = field(default_factory=list)
    label_sampling: str | None = None


def fit_from_scratch(
    table: Table,
    cells: Rows,
    more_cells: Rows,
    subsample: Subsample,
    n_classes: int,
    shares: np.ndarray | None,
    label_sampling: str,
    loss: str,
    trainer: Trainer,
    earlier: np.ndarray | None = None,
    only_coordinates: bool = False,
) -> ScratchModel:
    """Find groups, and let the posterior weigh them with what any labels say.

    `more_cells` are further rows. `earlier` logits say which of several equal groups is
    which class.
    """
    codes, n_uniform = subsample.codes, subsample.n_uniform
    n_labeled_classes = len(np.unique(codes[subsample.labeled]))
    n_findable = min(_MAX_GROUPS, max(n_uniform, _MAX_SEARCHED))
    if n_classes > n_findable and n_labeled_classes < n_classes and not only_coordinates:
        raise ValueError(
            f"Without labels, at most {n_findable} classes can be found in these rows, but there "
            f"are {n_classes}. Label a row of each class, or cluster the rows with KMeans."
        )
    fit = Coordinates.for_clustering if n_labeled_classes < 2 else Coordinates.ranked
    coordinates = fit(cells, table, trainer.rng)
    columns = coordinates.columns(cells)
    sample = Sample(subsample, columns, coordinates.of_columns(columns), n_classes)

    def make_problem(visible: np.ndarray) -> Problem:
        base = _supervised(sample.features, visible, n_classes)
        return Problem(
            sample,
            visible,
            shares,
            base,
            gives_log_odds=True,
            is_frozen=False,
            loss=loss,
            trainer=trainer.at_defaults(),
        )

    problem, guess = make_problem(codes), shares
    if guess is None:
        guess = np.full(n_classes, 1 / n_classes)
        if n_labeled_classes > 1:
            guess = predicted_shares(problem.scores[:n_uniform])
    found = ScratchModel(Features(table, coordinates), guess, Evidence.only("risk"))
    if only_coordinates:
        return found

    more = coordinates(more_cells)
    if n_classes <= _MAX_SEARCHED:
        search = find_groups(sample, more, guess, loss, trainer)
        groups = matched(search.scores * mixture_slope(search.scores, guess), guess, n_uniform)
        found.evidence, found.history = search.evidence, search.history
        sample.groups = softmax(groups)
    elif n_classes <= n_findable:
        head = find_many_groups(np.r_[sample.features[:n_uniform], more], guess, trainer.seed())
        groups = head(sample.features)
        found.evidence = Evidence.only("mixture")
        sample.groups = softmax(groups)
        if not n_labeled_classes:
            names = _names(groups, guess, earlier)
            found.head = Head(head.weight[:, names], head.bias[names])
            return found
    if n_labeled_classes:
        posterior = fit_posterior(problem, make_problem, label_sampling)
        warn_of_doubts(posterior, shares)
        targets, found.shares = posterior.probabilities, posterior.shares
        found.evidence, found.label_sampling = posterior.expert_summary, posterior.label_sampling
    else:
        targets = softmax(groups[:, _names(groups, guess, earlier)])
    fitted = simplest_head(sample.features, targets, np.zeros_like(targets), codes)
    found.features.landmarks, found.head = fitted.landmarks, fitted.head
    return found


def _supervised(features: np.ndarray, codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return a logistic model's logits. A class with no label is as likely as any."""
    is_labeled = codes != UNLABELED
    logits = np.full((len(features), n_classes), -np.log(n_classes))
    if len(np.unique(codes[is_labeled])) > 1:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model = LogisticRegression(tol=1e-3).fit(features[is_labeled], codes[is_labeled])
        logits[:, model.classes_] = np.log(model.predict_proba(features) + 1e-12)
    return logits


def _names(logits: np.ndarray, shares: np.ndarray, earlier: np.ndarray | None) -> np.ndarray:
    """Return the order of the groups that agrees best with the earlier one."""
    if earlier is None:
        return np.arange(len(shares))
    overlap = softmax(earlier - earlier.mean(0)).T @ softmax(logits)
    return linear_sum_assignment(np.where(np.isclose(shares[:, None], shares), -overlap, np.inf))[1]
