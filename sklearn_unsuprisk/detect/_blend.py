"""Weigh the ratio against the distances, without labels."""

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_unsuprisk._saved.parts import PlainModule
from sklearn_unsuprisk.detect._held_out import (
    MIN_CALIBRATION_ROWS,
    inlier_share,
    likely_inliers,
    separation,
)

TERMS = ("core", "near", "ratio")
_CORE, _NEAR, _RATIO = range(len(TERMS))
# With this many known inliers, closeness to them counts for as much as the core.
_KNOWN_WORTH_THE_CORE = 20
# The ratio's log odds against distance: at equal evidence, and per standard error of lead.
_RATIO_PRIOR, _RATIO_SLOPE = 0.35, 0.3
# With this many known inliers those odds are halved.
_KNOWN_TO_TRUST = 40
# Standard errors of evidence from which, and up to which, belief in the ratio grows.
_EVIDENCE_RANGE = (2, 8)
_FAR_PENALTY = 1.5
# With fewer unlabeled rows like the known ones, those may cover only a part of the inliers.
_COVERED_SHARE = 0.7


class Blend(PlainModule):
    """A weighted sum of the first `n_terms` TERMS, each in deviations of the inliers.

    It `is_wary` where the known inliers may be of one kind among several.
    """

    shares: Tensor
    center: Tensor
    spread: Tensor
    ceiling: Tensor
    edge: Tensor
    floor: Tensor
    fence: Tensor

    def __init__(self, n_terms: int, is_wary: bool) -> None:
        super().__init__(n_terms=n_terms, is_wary=is_wary)
        self.guard, self.is_wary = min(_NEAR, n_terms - 1), is_wary
        for name in ("shares", "center", "spread"):
            self.register_buffer(name, torch.zeros(n_terms, dtype=torch.float64))
        for name in ("ceiling", "edge", "floor", "fence"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    @classmethod
    def fit(cls, terms: np.ndarray, is_known: np.ndarray) -> "Blend":
        """Return the blend of held-out `terms`, of shape (n, n_terms)."""
        n_terms, n_known = terms.shape[1], int(is_known.sum())
        has_ratio = n_terms > _RATIO
        is_wary = (
            has_ratio
            and n_known >= MIN_CALIBRATION_ROWS
            and inlier_share(terms[:, _RATIO], is_known, caution=2.5) < _COVERED_SHARE
        )
        self = cls(n_terms, is_wary)
        evidence = separation(terms.T, is_known) if has_ratio else np.zeros(len(TERMS))
        inliers = terms[likely_inliers(terms[:, _CORE], is_known)]
        self.shares = torch.tensor(_shares(n_terms, n_known, evidence))
        self.center = torch.tensor(inliers.mean(0))
        self.spread = torch.tensor(np.maximum(inliers.std(0), 0.05 * terms.std(0) + 1e-6))

        # With no sign of outliers the ratio is noise, and only distance can find new ones.
        # So the weaker the evidence, the less the ratio may vouch for a row, and the nearer
        # the penalty on far rows starts.
        self.ceiling.fill_(np.interp(evidence[_RATIO], _EVIDENCE_RANGE, [0, 5]))
        tail, margin = (
            np.interp(evidence.max(), _EVIDENCE_RANGE, ends) for ends in ([0.03, 0.01], [0, 0.2])
        )
        self.edge.fill_(np.quantile(inliers[:, self.guard], tail) - margin)

        # At most one known inlier in a hundred lies below these.
        scores, distances = self._blended(torch.tensor(inliers))
        rank = min(1 + n_known // 100, 3)
        self.floor, self.fence = (
            part.kthvalue(rank).values for part in (scores, distances.amax(1))
        )
        return self

    def _blended(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weighted sum, and its standardised distance terms."""
        scaled = (terms - self.center) / self.spread
        scaled[:, _RATIO:] = self.ceiling - softplus(self.ceiling - scaled[:, _RATIO:], beta=2)
        # A network can say anything where it saw no rows, so distance must prevail there.
        beyond = (self.edge - terms[:, self.guard]).relu()
        return scaled @ self.shares - beyond * (_FAR_PENALTY + beyond), scaled[:, :_RATIO]

    def forward(self, terms: Tensor) -> Tensor:
        """Return the scores."""
        scores, distances = self._blended(terms)
        if not self.is_wary:
            return scores
        # Rows below the known inliers may be inliers of a kind that nobody marked. They stay
        # below, but the sparsest rank lowest, along with any that lie far from all rows.
        is_low = torch.tanh(5 * (self.floor - scores).relu())
        is_far = torch.tanh(5 * (self.fence - distances.amax(1)).relu())
        depth = is_low.maximum(is_far) * (0.1 + softplus(1 - distances[:, _CORE]))
        return scores.maximum(self.floor).lerp(self.floor, is_far) - depth


def _shares(n_terms: int, n_known: int, evidence: np.ndarray) -> np.ndarray:
    if n_terms == 1:
        return np.ones(1)
    # A few known inliers cover little of the data.
    distances = np.array([_KNOWN_WORTH_THE_CORE, n_known]) / (_KNOWN_WORTH_THE_CORE + n_known)
    if n_terms == 2:
        return distances
    lead = evidence[_RATIO] - evidence[_NEAR]
    ratio = expit(_RATIO_PRIOR + _RATIO_SLOPE * lead - np.log1p(_KNOWN_TO_TRUST / n_known))
    return np.r_[(1 - ratio) * distances, ratio]
