"""A linear head that minimises the unsupervised risk, held near the base model."""

import numpy as np

from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.classify._calibration import spread_of, tamed
from sklearn_unsuprisk.classify._candidates.base import Candidate
from sklearn_unsuprisk.classify._linear import minimise_linear
from sklearn_unsuprisk.classify._objective import RiskProblem
from sklearn_unsuprisk.classify._problem import Problem, Sample
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

_RIDGE = 0.02
_PULL = 0.25


def propose(problem: Problem) -> np.ndarray:
    """Return the new head's probabilities, as confident as the model's."""
    rows = problem.sample.features / problem.sample.features[:, 0].std().clip(min=1e-9)
    anchor = tamed(problem.base) / spread_of(problem.base)
    anchor -= anchor.mean(0)
    # What the components can't express of the model enters as one more weak component.
    rest = anchor - rows @ (rows.T @ anchor / np.square(rows).sum(0).clip(min=1e-9)[:, None])
    rest *= rows[:, -1].std() / (rest.std() + 1e-3)
    features = np.c_[rows, rest]
    shares, n_population = problem.believed_shares, problem.sample.n_population
    objective = RiskProblem(
        UnsupervisedRiskLoss(shares.clip(1e-6), problem.loss),
        np.arange(n_population),
        np.full(len(rows), UNLABELED),
        anchor,
        _PULL,
    )
    penalty = _RIDGE * np.eye(features.shape[1])
    solution = minimise_linear(features, anchor[None], penalty, objective, problem.trainer)
    problem.history[:] = solution.history
    logits = solution.heads[0](features)
    logits *= spread_of(np.log(problem.start + 1e-6)) / spread_of(logits)
    return problem.probabilities(logits, shares)


def suits(sample: Sample, n_classes: int) -> bool:
    """The risk takes scores to be Gaussian, as they are when many features add up to them.

    With fewer, or with more than two classes, it adds nothing to the other candidates.
    """
    variances = sample.features.var(0)
    return n_classes == 2 and bool(variances.sum() ** 2 >= 30 * np.sum(variances**2) > 0)


def prior(problem: Problem) -> float:
    """It is held near the model already, so without labels it needs no averaging with it."""
    return suits(problem.sample, problem.base.shape[1]) * (
        1.0 if problem.has_labels or problem.sample.reference else 10.0
    )


CANDIDATE = Candidate("risk", propose, prior)
