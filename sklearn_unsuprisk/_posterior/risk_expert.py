"""A linear head that minimises the unsupervised risk, held near the base model."""

import numpy as np

from sklearn_unsuprisk._logits import clip_logits, spread_of
from sklearn_unsuprisk._posterior.problem import Problem
from sklearn_unsuprisk._risk.linear import minimise_linear
from sklearn_unsuprisk._risk.objective import RiskProblem
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

# The weights of a ridge and of a pull towards the model, without which the risk drifts away.
_RIDGE = 0.02
_PULL = 0.25
# From this participation ratio of the components on, their sums are about Gaussian.
_MIN_DIRECTIONS = 30


def propose(problem: Problem) -> np.ndarray:
    """Return the new head's probabilities, as confident as the model's."""
    rows = problem.sample.features / problem.sample.features[:, 0].std().clip(min=1e-9)
    anchor = clip_logits(problem.base) / spread_of(problem.base)
    anchor -= anchor.mean(0)
    # What the components can't express of the model enters as one more weak component.
    rest = anchor - rows @ (rows.T @ anchor / np.square(rows).sum(0).clip(min=1e-9)[:, None])
    rest *= rows[:, -1].std() / (rest.std() + 1e-3)
    features = np.c_[rows, rest]
    own, n_uniform = problem.own_probabilities, problem.sample.n_uniform
    shares = own[:n_uniform].mean(0) if problem.shares is None else problem.shares
    objective = RiskProblem(
        UnsupervisedRiskLoss(shares.clip(1e-6, 1 - 1e-6), problem.loss),
        np.arange(n_uniform),
        np.full(len(rows), UNLABELED),
        anchor,
        _PULL,
    )
    penalty = _RIDGE * np.eye(features.shape[1])
    solution = minimise_linear(features, anchor[None], penalty, objective, problem.trainer)
    problem.history[:] = solution.history
    logits = solution.heads[0](features)
    logits *= spread_of(np.log(own + 1e-6)) / spread_of(logits)
    return problem.probabilities(logits, shares)


def applies(problem: Problem) -> bool:
    """The risk takes scores to be Gaussian, as they are when many features add up to them.

    With fewer, or with more than two classes, it adds nothing to the other experts.
    """
    variances = problem.sample.features.var(0)
    is_wide = variances.sum() ** 2 >= _MIN_DIRECTIONS * np.sum(variances**2) > 0
    return problem.sample.n_classes == 2 and bool(is_wide)
