"""Fit the built-in model of `UnsupervisedRiskClassifier` to a sample."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import LogisticRegression

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._models.head import Head
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import UNLABELED, Rows
from sklearn_unsuprisk.classify._base import predicted_shares
from sklearn_unsuprisk.classify._calibration import matched, mixture_slope, softmax
from sklearn_unsuprisk.classify._candidates import CANDIDATES
from sklearn_unsuprisk.classify._heads import Features, simplest_head
from sklearn_unsuprisk.classify._pool import pool
from sklearn_unsuprisk.classify._problem import Problem
from sklearn_unsuprisk.classify._search import find_groups
from sklearn_unsuprisk.classify._space import RowSpace


@dataclass
class Found:
    """A head on `features`, the shares that it was fitted for, and the record of fitting it."""

    features: Features
    shares: np.ndarray
    evidence: Evidence
    head: Head = field(default_factory=lambda: Head(np.empty((0, 0)), np.empty(0)))
    history: list[Any] = field(default_factory=list)


def fit_from_scratch(
    table: Table,
    cells: Rows,
    more_cells: Rows,
    codes: np.ndarray,
    n_population: int,
    n_classes: int,
    shares: np.ndarray | None,
    loss: str,
    trainer: Trainer,
    earlier: np.ndarray | None = None,
    only_space: bool = False,
) -> Found:
    """Find groups, and pool them with what any labels say.

    `more_cells` are further unlabeled rows. `earlier` logits say which of several equal groups
    is which class.
    """
    has_labels = len(np.unique(codes[codes != UNLABELED])) > 1
    space = RowSpace.fit(table, cells, trainer.rng, is_blind=not has_labels)
    sample = space.sample(cells, n_population)

    guess = shares
    if guess is None:
        guess = np.full(n_classes, 1 / n_classes)
        if has_labels:
            guess = predicted_shares(_supervised(sample.features, codes, n_classes)[:n_population])
    if only_space:
        return Found(Features(space), guess, Evidence(["risk"], np.full(1, np.nan), np.ones(1)))

    more = space.sample(more_cells, 0).features
    search = find_groups(sample, more, guess, loss, trainer)
    groups = matched(search.scores * mixture_slope(search.scores, guess), guess, n_population)
    if has_labels:
        sample.groups = softmax(groups)

        def pose(visible: np.ndarray, given: np.ndarray | None) -> Problem:
            base = _supervised(sample.features, visible, n_classes)
            return Problem(sample, visible, given, base, True, False, loss, trainer.at_defaults())

        pooled = pool(pose, codes, shares, CANDIDATES)
        targets, shares, evidence = pooled.probabilities, pooled.problem.shares, pooled.evidence
    else:
        targets = softmax(groups[:, _names(groups, guess, earlier)])
        shares, evidence = guess, search.evidence
    fitted = simplest_head(sample.features, targets, np.zeros_like(targets), codes)
    shares = targets[:n_population].mean(0) if shares is None else shares
    return Found(Features(space, fitted.landmarks), shares, evidence, fitted.head, search.history)


def _supervised(features: np.ndarray, codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return a logistic model's logits. A class with no label is as likely as any."""
    is_labeled = codes != UNLABELED
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = LogisticRegression(tol=1e-3).fit(features[is_labeled], codes[is_labeled])
    logits = np.full((len(features), n_classes), -np.log(n_classes))
    logits[:, model.classes_] = np.log(model.predict_proba(features) + 1e-12)
    return logits


def _names(logits: np.ndarray, shares: np.ndarray, earlier: np.ndarray | None) -> np.ndarray:
    """Return the order of the groups that agrees best with the earlier one."""
    if earlier is None:
        return np.arange(len(shares))
    overlap = softmax(earlier - earlier.mean(0)).T @ softmax(logits)
    return linear_sum_assignment(np.where(np.isclose(shares[:, None], shares), -overlap, np.inf))[1]
