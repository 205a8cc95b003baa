"""Run the candidates with and without each fold of the labels, and weigh them by the result."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._evidence.cross_fit import assign_folds, duplicate_groups
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.classify._calibration import (
    centred,
    lifting_offsets,
    matching_offsets,
    softmax,
    stack,
)
from sklearn_unsuprisk.classify._candidates.base import AGAIN, FIRST, LAST, Candidate
from sklearn_unsuprisk.classify._labels import LabeledScores
from sklearn_unsuprisk.classify._problem import Problem

_N_FOLDS = 5
_ENOUGH_HELD_OUT = 300
# No candidate may rule a class out.
_DOUBT = 0.02
# The prior on the weights and offsets: a precision, and a deviation.
_FIRMNESS, _OFFSET_SPREAD = 30.0, 0.5
# Candidates that agree are surer together than each alone.
_SHARPENING = 1.5
_STAGES = (FIRST, AGAIN, LAST, LAST)

Pose = Callable[[np.ndarray, np.ndarray | None], Problem]


@dataclass
class Pooled:
    """The pool's probabilities for the sample, and for `held_out` rows without their labels."""

    problem: Problem
    probabilities: np.ndarray
    evidence: Evidence
    held_out: np.ndarray
    scores: LabeledScores | None
    # The first candidate's logits for those rows.
    first_held_out: np.ndarray


def pool(
    pose: Pose, codes: np.ndarray, shares: np.ndarray | None, candidates: Sequence[Candidate]
) -> Pooled:
    """Combine the candidates. `pose` sets the problem up from the labels that may be seen."""
    problem = pose(codes, shares)
    prior = np.array([c.prior(problem) for c in candidates])
    candidates, prior = list(compress(candidates, prior)), prior[prior > 0]
    prior /= prior.sum()
    proposals = _propose(problem, candidates, prior)
    rows, tried = _cross_fit(pose, problem, candidates, prior)
    names, n_population = [c.name for c in candidates], problem.sample.n_population
    if not len(rows):
        evidence = Evidence(names, np.full(len(prior), np.nan), prior)
        probabilities = problem.probabilities(np.tensordot(prior, proposals, 1))
        return Pooled(problem, probabilities, evidence, rows, None, tried[0])

    weights, offsets = stack(tried, codes[rows], prior, _FIRMNESS, _OFFSET_SPREAD)
    logits, held_out = (np.tensordot(weights, part, 1) + offsets for part in (proposals, tried))
    counts = problem.targets.sum(0)
    own = (problem.base[rows], problem.base[:n_population]) if problem.is_frozen else None
    population, guess = softmax(logits[:n_population]), softmax(problem.base).mean(0)
    scores = LabeledScores(codes[rows], softmax(held_out), population, counts, guess, own)
    if shares is not None and scores.overrule(shares):
        k = np.argmax(np.abs(shares - counts / counts.sum()))
        warnings.warn(
            f"p0={shares[k]:.2g} for classes_[{k}], but the labels look like a random sample and "
            f"give {counts[k] / counts.sum():.2g}, so p0 is ignored. It follows the order of "
            "classes_.",
            stacklevel=5,
        )
        return pool(pose, codes, None, candidates)
    if shares is None:
        logits += scores.offsets()
        if not (problem.is_frozen or scores.look_random):
            # Labels picked by class draw the pool to even shares; the base's majority stands.
            given = np.bincount(problem.base[:n_population].argmax(1), minlength=len(counts))
            logits += lifting_offsets(logits[:n_population], given * (given > n_population / 2))
    else:
        logits += matching_offsets(logits[:n_population], shares)
    accuracy = np.mean(tried.argmax(2) == codes[rows], axis=1)
    evidence = Evidence(names, accuracy, weights / weights.sum() if weights.any() else prior)
    return Pooled(problem, softmax(logits), evidence, rows, scores, tried[0])


def _propose(problem: Problem, candidates: Sequence[Candidate], prior: np.ndarray) -> np.ndarray:
    """Return each candidate's logits. Those of a stage build on the earlier stages' belief."""
    logits = np.zeros((len(candidates), *problem.start.shape))
    is_in = np.zeros(len(candidates), dtype=bool)
    for stage in _STAGES:
        due = [position for position, c in enumerate(candidates) if stage in c.stages]
        if due and is_in.any():
            weights = prior * is_in / (prior @ is_in)
            problem.believe(problem.probabilities(_SHARPENING * np.tensordot(weights, logits, 1)))
            if stage == AGAIN:
                problem.learn_metric()
        for position in due:
            probabilities = candidates[position].propose(problem)
            logits[position] = centred(np.log(probabilities + _DOUBT / logits.shape[2]))
            is_in[position] = True
    return logits


def _cross_fit(
    pose: Pose, problem: Problem, candidates: Sequence[Candidate], prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return some labeled rows, and each candidate's logits for them with their labels hidden."""
    held_out = [np.empty(0, dtype=int)]
    tried = [np.empty((len(candidates), 0, problem.start.shape[1]))]
    for rows in _label_folds(problem):
        hidden = problem.codes.copy()
        hidden[rows] = UNLABELED
        try:
            trial = pose(hidden, problem.shares)
        except ValueError:  # such as a base that has to have seen every category
            continue
        trial.trainer = trial.trainer.unobserved()
        tried.append(_propose(trial, candidates, prior)[:, rows])
        held_out.append(rows)
        if sum(map(len, held_out)) >= _ENOUGH_HELD_OUT:
            break
    return np.concatenate(held_out), np.concatenate(tried, axis=1)


def _label_folds(problem: Problem) -> list[np.ndarray]:
    """Return folds of the labeled rows. A class's only label is never held out."""
    labeled, codes = problem.labeled, problem.codes[problem.labeled]
    if not len(labeled):
        return []
    groups = duplicate_groups(problem.sample.features[labeled])
    if groups.max() < len(groups) / 3:  # rows that repeat this often are values, not copies
        groups = np.arange(len(groups))
    # A fold that takes from some classes only would find each of them made less likely.
    folds = assign_folds(groups, codes, np.clip(np.bincount(codes).max(), 2, _N_FOLDS))
    n_folds_of_class = np.bincount(np.unique(np.c_[codes, folds], axis=0)[:, 0])
    can_leave = n_folds_of_class[codes] > 1
    return [labeled[can_leave & (folds == fold)] for fold in np.unique(folds[can_leave])]
