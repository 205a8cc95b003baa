"""Decide how far to move a model: by held-out labels, and by label-free evidence."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
from scipy.stats import binomtest
from sklearn.model_selection import StratifiedKFold

from sklearn_unsuprisk._validation import UNLABELED, Rows
from sklearn_unsuprisk.classify._base import predicted_share
from sklearn_unsuprisk.classify._moves import Layer, Moves

_N_FOLDS = 5
_MIN_LABELS_PER_CLASS = 8
_ENOUGH_HELD_OUT = 300
_ROWS_PER_TRIAL = 2000
# In standard errors: labels veto a move that looks helpful more easily than they
# justify one that doesn't.
_VETO, _PROOF = -1.5, 2.0


def held_out_results(
    moves: Moves,
    actions: Collection[str],
    retrain: Callable[[np.ndarray, np.ndarray], tuple[Rows, Layer]] | None = None,
) -> dict[str, np.ndarray]:
    """Return, for "keep" and each action, the credit that it earns on each held-out label.

    Each fold repeats the tuning without its labels. Given the fold's rows and codes,
    `retrain` gives the features and layer of a base that hasn't seen them either.
    """
    credits: dict[str, list[float]] = {action: [] for action in ("keep", *actions)}
    labeled = np.flatnonzero(moves.codes != UNLABELED)
    if _labels_could_tell(moves, actions):
        n_population = min(moves.n_population, _ROWS_PER_TRIAL)
        worth = np.ones(2)
        if moves.p0 is not None and _look_picked_by_class(moves.labels):
            worth = np.array([moves.p0, 1 - moves.p0]) / np.bincount(moves.labels)
        rows = np.union1d(np.arange(n_population), labeled)
        folds = StratifiedKFold(
            _N_FOLDS, shuffle=True, random_state=moves.trainer.rng.integers(2**31)
        )
        for _, fold in folds.split(labeled, moves.codes[labeled]):
            held_out, codes = np.searchsorted(rows, labeled[fold]), moves.codes[rows]
            truth, codes[held_out] = codes[held_out], UNLABELED
            try:
                features, base = (
                    retrain(rows, codes) if retrain else (moves.features[rows], moves.base)
                )
            except ValueError:  # such as a category that only the held-out rows have
                continue
            trial = replace(
                moves,
                features=features,
                codes=codes,
                n_population=n_population,
                base=base,
                trainer=moves.trainer.unobserved(),
            )
            for action, results in credits.items():
                is_right = (_layer(trial, action)(features[held_out]) > 0) == truth
                results.extend(is_right * worth[truth])
            if len(credits["keep"]) >= _ENOUGH_HELD_OUT:
                break
    return {action: np.array(results) for action, results in credits.items()}


def _labels_could_tell(moves: Moves, actions: Collection[str]) -> bool:
    """Whether the actions change enough labeled rows' predictions for a test to matter."""
    if np.bincount(moves.labels, minlength=2).min() < _MIN_LABELS_PER_CLASS:
        return False
    before = moves.base(moves.features) > 0
    changed = [np.mean((_layer(moves, a)(moves.features) > 0) != before) for a in actions]
    return bool(max(changed, default=0) * len(moves.labels) >= _VETO**2)


def _layer(moves: Moves, action: str) -> Layer:
    if action == "risk":
        return moves.placed(moves.risk, moves.target_share)
    if action == "threshold" and moves.target_share is not None:
        return moves.placed(moves.base, moves.target_share)
    return moves.base


def choose(expected: dict[str, bool], credits: dict[str, np.ndarray]) -> str:
    """Climb from "keep" to the furthest action that the evidence allows.

    `expected` says whether each looks helpful without labels. A sign test on the held-out
    `credits` compares it with the best action so far.
    """
    best = "keep"
    for action, looks_helpful in expected.items():
        gains = credits[action] - credits[best]
        if gains.sum() / (np.linalg.norm(gains) or 1.0) > (_VETO if looks_helpful else _PROOF):
            best = action
    return best


def _look_picked_by_class(labels: np.ndarray) -> bool:
    """People often label equally many rows of each class, which says nothing about p0."""
    return bool(abs(np.mean(labels == 0) - 0.5) <= 0.1)


def warn_if_contradicted(p0: float, scores: np.ndarray, labels: np.ndarray) -> None:
    """Warn if the model's predictions, or the labels, are far from `p0`."""
    shares = {}
    if abs(predicted_share(scores) - p0) > 0.4:
        shares["the model predicts it for {:.2f} of the rows"] = predicted_share(scores)
    if len(labels):
        share, n_zeros = np.mean(labels == 0), int(np.sum(labels == 0))
        is_odd = abs(share - p0) > 0.3 and not _look_picked_by_class(labels)
        if is_odd and binomtest(n_zeros, len(labels), p0).pvalue < 1e-3:
            shares["it is {:.2f} of the labels"] = share
    if shares:
        evidence = " and ".join(text.format(share) for text, share in shares.items())
        warnings.warn(
            f"p0={p0:.2f} is the share of classes_[0], but {evidence}. Check that p0 isn't "
            "the other class's share.",
            stacklevel=4,
        )
