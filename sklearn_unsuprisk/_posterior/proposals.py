"""Run the experts with all labels, and again without each fold of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sklearn_unsuprisk._evidence.cross_fit import (
    N_FOLDS,
    assign_folds,
    duplicate_groups,
    out_of_fold,
)
from sklearn_unsuprisk._logits import centred, floored_logits
from sklearn_unsuprisk._posterior.experts import EXPERTS, SMOOTHERS, Expert, spreading
from sklearn_unsuprisk._posterior.hypotheses import OFFSET_ROOM
from sklearn_unsuprisk._posterior.laplace import GaussianPrior, fit_laplace
from sklearn_unsuprisk._posterior.likelihood import Likelihood
from sklearn_unsuprisk._posterior.problem import Problem, PseudoLabels
from sklearn_unsuprisk._validation import UNLABELED

# The fold of the labels that a base can't do without.
_NEVER_HELD_OUT = -1
# No expert may rule a class out.
MIN_PROBABILITY = 0.02
# Experts that agree are surer together than each alone.
_SHARPENING = 1.5
# Of self-training. In the second, each smoother learns from the other.
_N_ROUNDS = 2
# Self-training starts from a fit that trusts the labels more than the experts.
_START_WEIGHT, _START_WEIGHT_SD, _START_AMPLITUDE = 0.7, 0.3, 3.0

# Sets the problem up from the labels that may be seen, training the base again if it used them.
MakeProblem = Callable[[np.ndarray], Problem]


@dataclass
class Proposals:
    """The experts' logits, of shape (n_experts, n_rows, n_classes). The model comes first."""

    names: list[str]
    logits: np.ndarray
    # The same, but each labeled row's come from experts that never saw its label.
    held_out: np.ndarray
    # The labeled rows for which that was possible. The others have zeros.
    tested: np.ndarray

    def with_model(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        """Return `logits` and `held_out`, with a frozen model at this problem's shares.

        Its floor follows those shares, so that a rare class stays as rare.
        """
        if not problem.is_frozen:
            return self.logits, self.held_out
        own = problem.own_probabilities
        model = centred(np.log(own + MIN_PROBABILITY * (own.mean(0) + 1 / len(own))))
        return np.r_[[model], self.logits[1:]], np.r_[[model], self.held_out[1:]]


def propose(problem: Problem, make_problem: MakeProblem) -> Proposals:
    """Return the logits of every expert that applies."""
    experts = [expert for expert in EXPERTS if expert.applies(problem)]
    found = _run(problem, experts, {})
    fixed = {e.name: found[e.name] for e in experts if problem.is_frozen and not e.uses_labels}
    logits = np.array(list(found.values()))
    labeled, held_out = problem.labeled, logits.copy()
    if not len(labeled):
        return Proposals(list(found), logits, held_out, labeled)
    folds = _label_folds(problem)

    def fit_and_score(_: np.ndarray, test: np.ndarray) -> np.ndarray:
        rows, visible = labeled[test], problem.codes.copy()
        visible[rows] = UNLABELED
        if folds[test[0]] == _NEVER_HELD_OUT:
            return np.full((len(rows), len(found), problem.sample.n_classes), np.nan)
        trial = replace(make_problem(visible), trainer=problem.trainer.unobserved())
        return np.stack([own[rows] for own in _run(trial, experts, fixed).values()], axis=1)

    by_label = out_of_fold(fit_and_score, folds)
    held_out[:, labeled] = np.nan_to_num(by_label).swapaxes(0, 1)
    return Proposals(list(found), logits, held_out, labeled[~np.isnan(by_label[:, 0, 0])])


def _run(
    problem: Problem, experts: list[Expert], fixed: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return each expert's logits by name, and then those that self-train from them."""
    found = {
        e.name: fixed[e.name]
        if e.name in fixed
        else floored_logits(e.propose(problem), MIN_PROBABILITY)
        for e in experts
    }
    anchors = [_start(problem, np.array(list(found.values())))]
    pseudo_labels = PseudoLabels.of(problem, _SHARPENING * anchors[0])
    if not problem.is_frozen:
        found["spreading"] = floored_logits(spreading(problem, pseudo_labels), MIN_PROBABILITY)
        anchors.append(found["spreading"])
    smoothed: dict[str, np.ndarray] = {}
    for _ in range(_N_ROUNDS):
        pooled = np.mean([*anchors, *smoothed.values()], axis=0)
        pseudo_labels = PseudoLabels.of(problem, _SHARPENING * pooled, pseudo_labels.graph)
        smoothed = {
            s.name: floored_logits(s.propose(problem, pseudo_labels), MIN_PROBABILITY)
            for s in SMOOTHERS
        }
    return found | smoothed


def _start(problem: Problem, experts: np.ndarray) -> np.ndarray:
    """Return the experts' mean, corrected near the labeled rows and nowhere else."""
    if not len(problem.labeled):
        return experts.mean(0)
    n_experts, n_rows = experts.shape[:2]
    offsets = np.full(n_rows, 1.0 if problem.shares is None else OFFSET_ROOM)
    prior = GaussianPrior(
        np.full(n_experts, _START_WEIGHT / n_experts),
        np.full(n_experts, _START_WEIGHT_SD),
        np.c_[offsets, _START_AMPLITUDE * problem.sample.basis],
        np.zeros(n_rows),
    )
    logits = fit_laplace(prior, experts, Likelihood(problem.codes)).logits(experts)
    return floored_logits(problem.probabilities(logits), MIN_PROBABILITY)


def _label_folds(problem: Problem) -> np.ndarray:
    """Return each labeled row's fold. A base that is trained on them keeps every class."""
    labeled, codes = problem.labeled, problem.codes[problem.labeled]
    groups = duplicate_groups(problem.sample.features[labeled])
    if groups.max() < len(groups) / 3:  # rows that repeat this often are values, not copies
        groups = np.arange(len(groups))
    # A fold that takes from some classes only would find each of them made less likely.
    n_folds = N_FOLDS if problem.is_frozen else np.clip(np.bincount(codes).max(), 2, N_FOLDS)
    folds = assign_folds(groups, codes, int(n_folds))
    n_folds_of_class = np.bincount(np.unique(np.c_[codes, folds], axis=0)[:, 0])
    can_leave = problem.is_frozen | (n_folds_of_class[codes] > 1)
    return np.where(can_leave, folds, _NEVER_HELD_OUT)
