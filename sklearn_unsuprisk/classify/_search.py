"""Find groups of the given shares with no labels: many starts, all refined, the best kept."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri
from scipy.stats import rankdata
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._geometry.components import Components
from sklearn_unsuprisk._geometry.gaussians import Gaussians
from sklearn_unsuprisk._geometry.graph import NeighborGraph
from sklearn_unsuprisk._logits import clip_logits, matching_offsets, softmax, spread_of
from sklearn_unsuprisk._posterior.sample import Sample
from sklearn_unsuprisk._risk.linear import minimise_linear
from sklearn_unsuprisk._risk.objective import RiskProblem
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

# The penalties on a head's weights, and on its steps along the neighbour graph.
_RIDGE, _SMOOTHNESS = 0.001, 0.1
# Solutions within about this cost, that agree on this share of the rows, are averaged.
_NEAR_TIE, _ALIKE = 0.03, 0.75
# Each group's Gaussian is fitted on so many components, for which the sample has rows enough.
_N_AXES = 20
# Hard splits of many groups never settle, and needn't.
_SPLIT_STEPS = 15
# Groups that differ in spread always fit better, so they have to win by this share.
_SPREAD_MARGIN = 0.25


class Groups(NamedTuple):
    """The best groups' scores, which ways of grouping were compared, and the risk's training."""

    scores: np.ndarray
    evidence: Evidence
    history: list[Any]


def find_groups(
    sample: Sample, more: np.ndarray, shares: np.ndarray, loss: str, trainer: Trainer
) -> Groups:
    """Return the linear head of least risk, unless groups that differ in spread fit far better.

    The risk is also taken over `more` rows, which the graph has no room for.
    """
    unit = sample.features[:, 0].std() or 1.0
    rows, graph = sample.features / unit, sample.graph
    axes, smooth = rows[:, :_N_AXES], graph.smoothest_scores(len(shares) + 2, trainer.rng)
    if len(shares) == 2:  # on a line, both ends are tried
        lines = np.c_[rows[:, :3], smooth].T
        starts = np.array([np.outer(line, ends) for ends in ([-1, 1], [1, -1]) for line in lines])
    else:
        starts = _clustered_starts(rows, smooth, graph, shares, trainer)
    problem = RiskProblem(
        UnsupervisedRiskLoss(shares, loss),
        np.r_[: sample.n_uniform, len(rows) : len(rows) + len(more)],
        np.full(len(rows) + len(more), UNLABELED),
    )
    penalty = _RIDGE * np.eye(rows.shape[1]) + _SMOOTHNESS * graph.roughness() / unit**2
    solutions = minimise_linear(np.r_[rows, more / unit], starts, penalty, problem, trainer)
    scores = [head(rows) for head in solutions.heads]
    splits = [_split(own, shares) for own in scores]
    costs = solutions.objectives
    # Equal shares tie each start with its mirror image; rounding must not pick between them.
    best = int(np.argmax(costs <= costs.min() + 1e-4))
    agreement = np.array([np.sum(split * splits[best]) for split in splits]) / len(rows)
    weights = (agreement >= _ALIKE * agreement[best]) * np.exp((costs[best] - costs) / _NEAR_TIE)
    linear = np.average(scores, axis=0, weights=weights)

    # A covariance for each group needs several rows for each axis.
    if shares.min() * len(rows) < 3 * axes.shape[1]:
        return Groups(linear, Evidence.only("risk"), solutions.history)
    radius = np.sum(rows**2 / (rows.var(0) + 0.01), axis=1)
    shells = np.outer(radius - radius.mean(), np.linspace(-1, 1, len(shares)))
    rivals = [_by_spread(axes, start, shares) for start in (linear, shells, -shells)]
    spread = max(rivals, key=lambda rival: round(rival[1], 3))[0]

    gain = partial(_mixture_gain, _normal_axes(sample.columns, trainer.rng))
    linear_gain, spread_gain = max(map(gain, splits)), gain(_split(spread, shares))
    is_spread = spread_gain > linear_gain + _SPREAD_MARGIN * abs(linear_gain)
    gains, chosen = np.array([linear_gain, spread_gain]), np.eye(2)[int(is_spread)]
    evidence = Evidence(["risk", "spread"], gains, chosen)
    return Groups(spread if is_spread else linear, evidence, solutions.history)


def _clustered_starts(
    rows: np.ndarray, smooth: np.ndarray, graph: NeighborGraph, shares: np.ndarray, trainer: Trainer
) -> np.ndarray:
    """Cluster the components and the graph's smoothest functions, and return the best two."""
    n_classes, smooth, starts = len(shares), smooth / (smooth.std(0) + 1e-12), []
    views = [rows, smooth[:, : n_classes - 1], normalize(smooth[:, :n_classes]), normalize(smooth)]

    def smoothed(closeness: np.ndarray) -> np.ndarray:
        members = _split(closeness, shares)
        for _ in range(3):
            members = _split(graph.diffuse(members, reach=0.9, n_steps=8), shares)
        return members

    gain = partial(_gaussian_gain, rows[:, :_N_AXES])
    for view in 2 * views:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clusters = KMeans(n_classes, random_state=trainer.seed()).fit(view)
        closeness = -np.square(clusters.transform(view))
        orders = _orders(np.bincount(clusters.labels_, minlength=n_classes), shares)
        starts.append(max((smoothed(closeness[:, order]) for order in orders), key=gain))
    return np.array(sorted(starts, key=gain, reverse=True)[:2])


def _orders(sizes: np.ndarray, shares: np.ndarray) -> Iterator[np.ndarray]:
    """Match clusters to shares by size, and again with the two of most similar size swapped."""
    by_size, ranks = np.argsort(sizes, kind="stable"), np.argsort(np.argsort(shares, kind="stable"))
    yield by_size[ranks]
    pair = np.diff(np.sqrt(sizes[by_size])).argmin() + np.arange(2)
    by_size[pair] = by_size[pair[::-1]]
    if np.ptp(np.sort(shares)[pair]):
        yield by_size[ranks]


def _split(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return nearly hard memberships of the given shares."""
    sharp = clip_logits(scores) * (20 * np.sqrt(len(shares) - 1) / spread_of(scores))
    return softmax(sharp + matching_offsets(sharp, shares, _SPLIT_STEPS))


def _by_spread(
    axes: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, float]:
    """Alternate between a Gaussian for each group, and the split by their likelihoods."""
    for _ in range(8):
        # The tied covariance counts as a few rows of each group, which small ones need.
        groups = Gaussians.full(axes, _split(scores, shares), n_prior=axes.shape[1] / 2)
        groups = groups.floored(0.01 * groups.mean_variance)
        logits = groups.log_densities(axes) + np.log(groups.counts)
        logits += matching_offsets(logits, shares)
        # Squashed, since later steps take each group's scores to be Gaussian.
        scores = np.arcsinh(logits - logits.max(1, keepdims=True))
    return scores, _gaussian_gain(axes, _split(scores, shares))


def _normal_axes(columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the main components of the columns' normal scores, as in a Gaussian copula.

    A long tail in one column looks like a group of wide spread, and this takes it away.
    """
    scores = ndtri(rankdata(columns, axis=0) / (len(columns) + 1))
    scores *= columns.std(0) / (scores.std(0) + 1e-12)
    axes = Components.fit(scores, _N_AXES, rng)(scores)
    return axes / (axes[:, 0].std() or 1.0)


def _one_and_several(axes: np.ndarray, members: np.ndarray) -> list[Gaussians]:
    everyone = np.ones((len(axes), 1))
    return [Gaussians.full(axes, own).floored(0.002) for own in (everyone, members)]


def _gaussian_gain(axes: np.ndarray, members: np.ndarray) -> float:
    """Return the log-likelihood per row that a Gaussian for each group gains over one."""
    one, several = _one_and_several(axes, members)
    return (one.mean_log_determinant - several.mean_log_determinant) / 2


def _mixture_gain(axes: np.ndarray, members: np.ndarray) -> float:
    """Return the same for their mixture, which gains nothing by cutting one Gaussian in two."""
    one, several = _one_and_several(axes, members)
    mixed = logsumexp(several.log_densities(axes), b=members.mean(0), axis=1)
    return float(np.mean(mixed - one.log_densities(axes)[:, 0]))
