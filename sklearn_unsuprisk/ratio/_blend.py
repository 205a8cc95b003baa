"""Weigh the ratio against the distances, without labels."""

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from sklearn_unsuprisk._held_out import likely_inliers, separation
from sklearn_unsuprisk._plain_module import PlainModule

TERMS = ("core", "near", "broad", "ratio")
_RATIO_SHARES = (0.0, 0.2, 0.4, 0.6, 1.0)
_SHARPNESS = 2.0
# With this many known inliers, closeness to them counts for as much as the core.
_KNOWN_WORTH_THE_CORE = 12
# With this many, the evidence counts for as much as that fixed blend.
_KNOWN_TO_TRUST = 20
_FAR_PENALTY = 5.0


class Blend(PlainModule):
    """A weighted sum of the first `n_terms` TERMS, less a penalty on far rows."""

    weight: Tensor
    bias: Tensor
    ceiling: Tensor
    edge: Tensor

    def __init__(self, n_terms: int) -> None:
        super().__init__(n_terms=n_terms)
        self.guard = TERMS.index("core" if n_terms == 1 else "near")
        for name in ("weight", "ceiling"):
            self.register_buffer(name, torch.zeros(n_terms, dtype=torch.float64))
        for name in ("bias", "edge"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    @classmethod
    def fit(cls, terms: np.ndarray, is_known: np.ndarray) -> tuple["Blend", np.ndarray]:
        """Return the blend of held-out `terms` (n, n_terms), and each term's share."""
        inliers = terms[likely_inliers(terms[:, 0], is_known)]
        center, spread = inliers.mean(0), np.maximum(inliers.std(0), 0.05 * terms.std(0) + 1e-6)
        shares, evidence = _shares((terms - center) / spread, is_known)
        self = cls(terms.shape[1])
        self.weight.copy_(torch.tensor(shares / spread))
        self.bias.fill_(-center @ (shares / spread))
        self.ceiling.copy_(torch.tensor(terms.max(0)))
        # With no sign of outliers the ratio is noise, and only distance can find new ones.
        # So the weaker the evidence, the nearer the penalty starts.
        tail, margin = (np.interp(evidence, [2, 8], ends) for ends in ([0.03, 0.01], [0.0, 0.2]))
        self.edge.fill_(np.quantile(inliers[:, self.guard], tail) - margin)
        return self, shares

    def forward(self, terms: Tensor) -> Tensor:
        """Return the scores."""
        # A network can say anything where it saw no rows. The ceiling and the penalty
        # make distance prevail there.
        blended = terms.minimum(self.ceiling) @ self.weight + self.bias
        return blended - _FAR_PENALTY * (self.edge - terms[:, self.guard]).relu()


def _shares(standardised: np.ndarray, is_known: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each term's share, and the best separation, in standard errors."""
    n_terms = standardised.shape[1]
    if n_terms == 1:
        return np.ones(1), 0.0
    core, near, broad, *ratio = np.eye(n_terms)
    mixes = np.array([near, broad])
    if ratio:
        mixes = np.array([(1 - r) * mix + r * ratio[0] for mix in mixes for r in _RATIO_SHARES])
    evidence = (
        np.zeros(len(mixes)) if is_known.all() else separation(mixes @ standardised.T, is_known)
    )
    # A few known inliers cover little of the data, and are weak evidence.
    n_known = is_known.sum()
    fixed = core + (near - core) * n_known / (n_known + _KNOWN_WORTH_THE_CORE)
    trust = 1 / (1 + (_KNOWN_TO_TRUST / n_known) ** 2)
    chosen = softmax(trust**2 * _SHARPNESS * evidence) @ mixes
    return trust * chosen + (1 - trust) * fixed, evidence.max()
