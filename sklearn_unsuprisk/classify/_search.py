"""Find groups of the given shares with no labels: many starts, all refined, the best kept."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.classify._calibration import matched, softmax, spread_of, tamed
from sklearn_unsuprisk.classify._gaussians import own_logits
from sklearn_unsuprisk.classify._linear import minimise_linear
from sklearn_unsuprisk.classify._objective import RiskProblem
from sklearn_unsuprisk.classify._problem import Sample
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

RIDGE = 0.001
SMOOTHNESS = 0.1
CUT_WEIGHT = 0.25
N_AXES = 20
# Groups that differ in spread always fit better, so they have to win by this factor.
SPREAD_MARGIN = 1.5


class Found(NamedTuple):
    """The best groups' scores, which ways of grouping were compared, and the risk's training."""

    scores: np.ndarray
    evidence: Evidence
    history: list[Any]


def find_groups(sample: Sample, shares: np.ndarray, loss: str, trainer: Trainer) -> Found:
    """Return the linear head of least risk, unless groups that differ in spread fit far better."""
    unit = sample.features[:, 0].std() or 1.0
    rows, graph = sample.features / unit, sample.graph
    starts = _starts(
        rows, graph.smoothest_scores(len(shares) + EXTRA, trainer.rng), shares, trainer
    )
    axes = rows[:, :N_AXES]
    if len(shares) > 2:
        for _ in range(N_DIFF):
            starts = np.array([_split(graph.diffuse(start, 0.9, 8), shares) for start in starts])
        gains = np.array([_gaussian_gain(axes, start) for start in starts])
        starts = starts[np.argsort(-gains)[:KEEP]]
    problem = RiskProblem(
        UnsupervisedRiskLoss(shares, loss),
        np.arange(sample.n_population),
        np.full(len(rows), UNLABELED),
    )
    penalty = RIDGE * np.eye(rows.shape[1]) + SMOOTHNESS * graph.roughness() / unit**2
    solutions = minimise_linear(rows, starts, penalty, problem, trainer)
    scores = [head(rows) for head in solutions.heads]
    splits = [_split(own, shares) for own in scores]
    cuts = np.array([graph.parted(split.argmax(1)).mean() for split in splits])
    costs = solutions.objectives + CUT_WEIGHT * 2 * cuts / (1 - shares @ shares)
    # Equal shares tie each start with its mirror image; rounding must not pick between them.
    best = int(np.argmax(costs <= costs.min() + 1e-4))

    # Starts end near each other, at about the same cost. Their mean is steadier than the best.
    is_alike = np.array([np.sum(split * splits[best]) for split in splits]) > ALIKE * len(rows)
    linear = np.average(scores, axis=0, weights=is_alike * np.exp((costs[best] - costs) / TEMP))

    found = {"risk": (linear, max(_gaussian_gain(axes, split) for split in splits))}
    # A covariance for each group needs several rows for each axis.
    if shares.min() * len(rows) >= 3 * axes.shape[1]:
        radius = np.sum(rows**2 / (rows.var(0) + 0.01), axis=1)
        shells = np.outer(radius - radius.mean(), np.linspace(-1, 1, len(shares)))
        rivals = [_by_spread(axes, start, shares) for start in (linear, shells, -shells)]
        found["spread"] = max(rivals, key=lambda rival: round(rival[1], 3))
    gains = np.array([gain for _, gain in found.values()])
    winner = int(np.argmax(gains.clip(min=1e-3) / [1, SPREAD_MARGIN][: len(gains)]))
    evidence = Evidence(list(found), gains, np.eye(len(gains))[winner])
    return Found(list(found.values())[winner][0], evidence, solutions.history)


def _starts(
    rows: np.ndarray, smooth: np.ndarray, shares: np.ndarray, trainer: Trainer
) -> np.ndarray:
    """Return logits from the main components, and from the graph's smoothest functions."""
    n_classes = len(shares)
    if n_classes == 2:  # on a line, both ends are tried
        lines = np.c_[rows[:, :3], smooth]
        return np.array([np.outer(line, ends) for ends in ([-1, 1], [1, -1]) for line in lines.T])
    smooth = smooth / (smooth.std(0) + 1e-12)
    views = [rows, smooth[:, : n_classes - 1], smooth[:, :n_classes], smooth[:, : n_classes + 2]]
    views[2:] = [view / (np.linalg.norm(view, axis=1, keepdims=True) + 1e-12) for view in views[2:]]
    starts = []
    for view in views * REP:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clusters = KMeans(n_classes, random_state=trainer.seed()).fit(view)
        by_size = np.argsort(np.bincount(clusters.labels_, minlength=n_classes), kind="stable")
        logits = -np.square(clusters.transform(view))[:, by_size[np.argsort(np.argsort(shares))]]
        starts.append(_split(logits, shares))
    return np.array(starts)


def _split(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return nearly hard memberships of the given shares."""
    sharp = tamed(scores) * (SPLIT * np.sqrt(len(shares) - 1) / spread_of(scores))
    return softmax(matched(sharp, shares, len(scores)))


SPLIT = 20
EXTRA = 2
ALIKE, TEMP = 0.75, 0.03
N_DIFF, KEEP, REP = 3, 2, 2


def _by_spread(
    axes: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, float]:
    """Alternate between a Gaussian for each group, and the split by their likelihoods."""
    for _ in range(8):
        logits = matched(own_logits(axes, _split(scores, shares), 0.01), shares, len(axes))
        # Squashed, since later steps take each group's scores to be Gaussian.
        scores = np.arcsinh(logits - logits.max(1, keepdims=True))
    return scores, _gaussian_gain(axes, _split(scores, shares))


def _gaussian_gain(axes: np.ndarray, members: np.ndarray) -> float:
    """Return the log-likelihood per row that a Gaussian for each group gains over one."""

    def log_volume(weights: np.ndarray) -> float:
        centred = axes - weights @ axes / weights.sum()
        covariance = (centred.T * weights) @ centred / weights.sum()
        return np.linalg.slogdet(covariance + 0.002 * np.eye(axes.shape[1]))[1]

    parts = [log_volume(weights + 1e-12) for weights in members.T]
    return float(log_volume(np.ones(len(axes))) - members.mean(0) @ parts) / 2
