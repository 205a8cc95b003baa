"""A frozen model has seen far more labels than the pool, and may be as good as it ever was."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.classify._calibration import softmax
from sklearn_unsuprisk.classify._labels import LabeledScores
from sklearn_unsuprisk.classify._pool import Pooled

# The odds that it is right as it is, that new offsets make it so, and that the pool is.
_ODDS = np.array([50.0, 5.0, 1.0])
# No label counts as less likely than this, since some labels are wrong.
_FLOOR = 0.02


def with_frozen_model(pooled: Pooled) -> Pooled:
    """Average the pool with the model, by how likely each makes the held-out labels."""
    problem, scores, evidence = pooled.problem, pooled.scores, pooled.evidence
    untouched = replace(problem, codes=problem.codes.clip(max=UNLABELED)).start
    learnt, likelihoods = pooled.probabilities, np.zeros(3)
    if scores is not None:
        likelihoods = _likelihoods(pooled, scores, untouched)
    if scores is None or not scores.look_random:
        # Picked labels say nothing about the classes that they leave out.
        is_seen = problem.targets.any(0)
        among_seen = (learnt + 1e-12) / (learnt + 1e-12)[:, is_seen].sum(1, keepdims=True)
        learnt = np.where(is_seen, among_seen * untouched[:, is_seen].sum(1)[:, None], untouched)
    if scores is not None and scores.are_picked_by_score:
        learnt = np.where(_is_covered(problem.base, problem.labeled)[:, None], learnt, untouched)
    weights = Evidence.weigh(["untouched", "model", "pool"], likelihoods, _ODDS, 1.0).weights

    is_right = untouched.argmax(1) == problem.codes
    accuracy = is_right[problem.labeled if scores is None else pooled.held_out].mean()
    shares = np.r_[weights[0], weights[2] * evidence.weights]
    shares[1] += weights[1]
    return replace(
        pooled,
        probabilities=np.tensordot(weights, [untouched, problem.start, learnt], 1),
        evidence=Evidence(
            ["untouched", *evidence.names], np.r_[accuracy, evidence.held_out], shares
        ),
    )


def _is_covered(logits: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    """Return which rows score within the labeled rows' range. They can't speak for the others."""
    ordered = np.sort(logits, axis=1)
    rows = pd.DataFrame({"predicted": logits.argmax(1), "lead": ordered[:, -1] - ordered[:, -2]})
    leads = rows.iloc[labeled].groupby("predicted")["lead"]
    return (
        rows["lead"]
        .between(*(rows["predicted"].map(end) for end in (leads.min(), leads.max())))
        .to_numpy()
    )


def _likelihoods(pooled: Pooled, scores: LabeledScores, untouched: np.ndarray) -> np.ndarray:
    def of(probabilities: np.ndarray) -> float:
        found = probabilities[np.arange(len(probabilities)), scores.labels] / probabilities.sum(1)
        return float(np.log(found + _FLOOR).sum())

    own = untouched[pooled.held_out]
    as_it_is, with_offsets = of(own), of(softmax(pooled.first_held_out))
    if not scores.look_random:
        smoothed = untouched + _FLOOR / untouched.shape[1]
        by_class = smoothed[pooled.held_out] * scores.own_shares / smoothed.mean(0)
        # The model must then also be right about the population's shares, unless those are given.
        misfit = scores.misfit(scores.guess) * (pooled.problem.shares is None)
        as_it_is = max(as_it_is, of(by_class) - max(misfit / 2 - len(scores.guess), 0))
        if pooled.problem.shares is None:  # those offsets are the labels', not the population's
            with_offsets = -np.inf
    return np.array([as_it_is, with_offsets, of(scores.held_out)])
