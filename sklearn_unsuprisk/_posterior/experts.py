"""Ways of classifying a sample. The posterior weighs their logits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sklearn_unsuprisk._geometry.gaussians import Gaussians
from sklearn_unsuprisk._geometry.trees import tree_votes
from sklearn_unsuprisk._posterior import risk_expert
from sklearn_unsuprisk._posterior.problem import Problem, PseudoLabels

# A fold only has to show how good the trees are, for which fewer do.
_N_TREES, _N_TREES_IN_A_FOLD = 15, 5
# A strong ridge and few steps keep the mixture near the pseudo-labels that it starts from.
_MIXTURE_RIDGE, _MIXTURE_STEPS = 0.3, 3
# Kernel ridge regression gives values from about 0 to 1, which this turns into logits.
_RANKS_GAIN, _RANKS_RIDGE = 6.0, 0.1


@dataclass
class Expert:
    """Gives every row its probabilities, from no labels but the problem's."""

    name: str
    propose: Callable[[Problem], np.ndarray]
    applies: Callable[[Problem], bool]
    # If not, it needs no folds, unless the base was trained on the labels.
    uses_labels: bool = True


@dataclass
class Smoother:
    """An expert that self-trains: it refines the others' pseudo-labels."""

    name: str
    propose: Callable[[Problem, PseudoLabels], np.ndarray]


def model(problem: Problem) -> np.ndarray:
    """The base model."""
    return problem.own_probabilities


def aligned(problem: Problem) -> np.ndarray:
    """The model, on columns that are moved and stretched back to what it was built for."""
    return problem.probabilities(problem.slope * problem.aligned[0])


def trees(problem: Problem) -> np.ndarray:
    """Extra trees on the reference rows and the new labels, as they are and aligned."""
    reference, labeled = problem.sample.reference, problem.labeled
    assert reference is not None
    codes = np.r_[reference.codes, problem.codes[labeled]]
    # The new labels, however few, weigh half as much as all the old ones.
    worth = max(len(reference.codes) / max(2 * len(labeled), 1), 1)
    weights = np.r_[np.ones(len(reference.codes)), np.full(len(labeled), worth)]
    n_classes = problem.sample.n_classes
    n_trees = (
        _N_TREES_IN_A_FOLD if len(labeled) < len(problem.sample.subsample.labeled) else _N_TREES
    )
    votes = np.zeros((len(problem.codes), n_classes))
    for columns in (problem.sample.columns, problem.aligned[1]):
        rows = np.r_[reference.columns, columns[labeled]]
        votes += tree_votes(rows, codes, weights, columns, n_classes, n_trees, problem.trainer.rng)
    return problem.probabilities(2 * np.log(votes / n_trees + 1 / _N_TREES))


def groups(problem: Problem) -> np.ndarray:
    """The groups that were found without labels, each named by the labels that fall in it."""
    members = problem.sample.groups
    assert members is not None
    counts = members[problem.labeled].T @ problem.targets + 0.2 / members.shape[1]
    return problem.probabilities(np.log(members @ (counts / counts.sum(1, keepdims=True))))


def ranks(problem: Problem) -> np.ndarray:
    """Kernel ridge regression on the labels alone, which compares rows much as trees do."""
    kernel = problem.sample.rank_kernel[
        :, np.isin(problem.sample.subsample.labeled, problem.labeled)
    ]
    gram = kernel[problem.labeled] + _RANKS_RIDGE * np.eye(kernel.shape[1])
    return problem.probabilities(_RANKS_GAIN * kernel @ np.linalg.solve(gram, problem.targets))


def spreading(problem: Problem, pseudo_labels: PseudoLabels) -> np.ndarray:
    """The labels alone, spread along the graph by Poisson learning (Calder and others, 2020)."""
    graph, sources = pseudo_labels.graph, np.zeros(problem.scores.shape)
    sources[problem.labeled] = problem.targets - problem.targets.mean(0)
    sources /= graph.degrees[:, None]
    heat = sources
    for _ in range(40):
        heat = graph.walk @ heat + sources
    heat = graph.walk @ (heat - heat.mean(0))
    unit = np.median(np.abs(heat).max(1)) + 1e-12
    return problem.probabilities(4 * heat / unit, pseudo_labels.shares)


def neighbors(problem: Problem, pseudo_labels: PseudoLabels) -> np.ndarray:
    """The pseudo-labels, averaged over short walks from each row."""
    nearby = pseudo_labels.graph.diffuse(pseudo_labels.probabilities, reach=0.7, n_steps=5)
    return problem.probabilities(2 * np.log(nearby + 1e-4))


def mixture(problem: Problem, pseudo_labels: PseudoLabels) -> np.ndarray:
    """Gaussians with one covariance, after a few steps of expectation-maximisation."""
    members, rows = pseudo_labels.probabilities, problem.sample.features
    for _ in range(_MIXTURE_STEPS):
        logits = Gaussians.tied(rows, members, _MIXTURE_RIDGE).head()(rows)
        proposed = problem.probabilities(logits)
        members = proposed.copy()
        members[problem.labeled] = problem.targets
    return proposed


def _has_reference(problem: Problem) -> bool:
    return problem.sample.reference is not None


# The base comes first.
EXPERTS = [
    Expert("model", model, lambda problem: True, uses_labels=False),
    Expert("aligned", aligned, _has_reference, uses_labels=False),
    Expert("trees", trees, _has_reference),
    Expert("groups", groups, lambda problem: problem.sample.groups is not None),
    Expert("risk", risk_expert.propose, risk_expert.applies, uses_labels=False),
    # A frozen model's labels may all be alerts, from which it would extrapolate wildly.
    Expert("ranks", ranks, lambda problem: not problem.is_frozen),
]
SMOOTHERS = [Smoother("neighbors", neighbors), Smoother("mixture", mixture)]
