"""Put the scorers on one scale, and weigh them without labels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk.detect._held_out import (
    MIN_KNOWN_ROWS,
    likely_inliers,
    separation,
    tail_excess,
)
from sklearn_unsuprisk.detect._scorers.base import Scorer

# A scorer's log weight per standard error of evidence.
_STRENGTH = 0.3
# Standard errors of excess among the oddest rows, and the share of its prior that a ratio keeps.
_BELIEF = [2.0, 3.0], [0.15, 1.0]
# Real tails are heavier than a Gaussian's, so from here the surprise grows along its tangent.
_BEND, _TANGENT = 2.0, 2.37
# Surprise beyond this counts in part, however little weight the evidence leaves a scorer.
_FAR, _FAR_WEIGHT = 8.0, 0.5
# So does this much by the unconfirmed weights, so that other kinds of outlier are still found.
_ODD, _ODD_WEIGHT = 2.0, 2.0


@dataclass
class Blend(Part):
    """A weighted mean of surprises: minus the log of the chance that an inlier is as odd.

    A surprise is never negative, so no scorer can vouch for a row that another finds odd.
    """

    evidence: Evidence
    # The prior weights had no outlier been confirmed; zeros if none was.
    unconfirmed: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    extrapolates: np.ndarray
    is_penalty: np.ndarray

    @classmethod
    def fit(
        cls,
        terms: np.ndarray,
        priors: dict[type[Scorer], float],
        is_known: np.ndarray,
        is_confirmed: np.ndarray,
        trust: float,
    ) -> Blend:
        """Fit to the scorers' held-out `terms`, of shape (n_scorers, n_rows)."""
        is_penalty, extrapolates, uses_confirmed = np.array(
            [[kind.is_penalty, kind.extrapolates, kind.uses_confirmed] for kind in priors]
        ).T
        is_inlier = is_known
        if trust < 1 or not is_known.any():
            is_inlier = likely_inliers(-terms[0], is_known)
        is_inlier = is_inlier & ~is_confirmed if np.any(is_inlier & ~is_confirmed) else is_inlier
        center = terms[:, is_inlier].mean(1)
        # Where all inliers score alike, the other rows give a scale.
        spread = np.maximum(terms[:, is_inlier].std(1), 0.05 * terms.std(1) + 1e-3)
        spread = np.maximum(spread, [kind.min_spread for kind in priors])

        prior, figures = np.where(is_penalty, 0, [*priors.values()]), np.full(len(terms), np.nan)
        if min(is_known.sum(), (~is_known).sum()) >= MIN_KNOWN_ROWS:
            figures = separation(-terms, is_known)
            # Where the other rows hold no outliers, a ratio is noise that hides new ones.
            is_ratio = ~extrapolates & ~uses_confirmed
            oddness = (prior * is_ratio) @ _surprises(terms, center, spread)
            prior[is_ratio] *= np.interp(tail_excess(oddness, is_known), *_BELIEF)
        if np.any(is_confirmed & ~is_inlier):
            labeled = is_inlier | is_confirmed
            figures = np.nan_to_num(figures) + separation(-terms[:, labeled], is_inlier[labeled])
        evidence = Evidence.weigh([kind.name for kind in priors], figures, prior, _STRENGTH)
        unconfirmed = uses_confirmed.any() * prior * ~uses_confirmed / prior[~uses_confirmed].sum()
        return cls(evidence, unconfirmed, center, spread, extrapolates & ~is_penalty, is_penalty)

    def __call__(self, terms: np.ndarray) -> np.ndarray:
        """Return scores that are higher for inliers, and about 0 for a typical one."""
        surprises = _surprises(terms, self.center, self.spread)
        far = surprises[self.extrapolates].max(0, initial=_FAR) - _FAR
        mean, unconfirmed = np.array([self.evidence.weights, self.unconfirmed]) @ surprises
        guards = _FAR_WEIGHT * far + _ODD_WEIGHT * np.maximum(unconfirmed - _ODD, 0)
        return 1 - mean - guards - terms[self.is_penalty].sum(0)


def _surprises(terms: np.ndarray, center: np.ndarray, spread: np.ndarray) -> np.ndarray:
    deviations = (terms - center[:, None]) / spread[:, None]
    bent = np.minimum(deviations, _BEND)
    return _TANGENT * (deviations - bent) - log_ndtr(-bent)
