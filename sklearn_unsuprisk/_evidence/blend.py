"""Put the scorers on one scale, and weigh them without labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._evidence.cross_fit import out_of_fold
from sklearn_unsuprisk._evidence.held_out import MIN_KNOWN_ROWS, likely_inliers
from sklearn_unsuprisk._evidence.two_sample import rank_z_scores, tail_z_score
from sklearn_unsuprisk._saved.parts import Part

# A scorer's log weight per standard error of evidence.
_STRENGTH = 0.3
# A learnt scorer's prior ramps up, between these shares of it, as its tail's z score does.
_TAIL_Z_SCORES, _PRIOR_SHARES = [2.0, 3.0], [0.15, 1.0]
# Real tails are heavier than a Gaussian's, so from here the tail loss grows along its tangent.
_BEND, _TANGENT = 2.0, 2.37
# A tail loss beyond this counts in part, however little weight the evidence leaves a scorer.
_FAR, _FAR_WEIGHT = 8.0, 0.5
# The mean tail loss without the scorers that use confirmed outliers is penalised beyond the first,
# by the second's weight, so that other kinds of outlier are still found.
_ODD, _ODD_WEIGHT = 2.0, 2.0


class Traits(NamedTuple):
    """What a blend must know of a scorer."""

    name: str
    # Its weight before any evidence.
    prior: float
    # Whether it can judge rows unlike any that it has seen.
    extrapolates: bool = True
    # Whether it learns from confirmed outliers.
    uses_confirmed: bool = False
    # Whether its values are 0 for nearly all inliers, and come off the score as they are.
    is_penalty: bool = False
    # Differences below this mean nothing, even where all inliers score alike.
    min_spread: float = 0.0


@dataclass
class Blend(Part):
    """A weighted form of Fisher's method: the mean of minus the log of each scorer's p-value.

    That tail loss is never negative, so no scorer can vouch for a row that another finds odd.
    """

    evidence: Evidence
    # The prior weights had no outlier been confirmed; zeros if none was.
    unconfirmed: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    extrapolates: np.ndarray
    is_penalty: np.ndarray

    @classmethod
    def cross_fit(
        cls,
        terms: np.ndarray,
        scorers: Sequence[Traits],
        is_known: np.ndarray,
        is_confirmed: np.ndarray,
        known_weight: float,
        folds: np.ndarray,
    ) -> tuple[Blend, np.ndarray]:
        """Return the blend, and each row's score under one that was fitted without its fold."""
        # Confirmed outliers that all share a fold were never held out, so they are no evidence.
        is_confirmed = is_confirmed & (len(set(folds[is_confirmed])) > 1)

        def fit(rows: np.ndarray | slice) -> Blend:
            return cls.fit(
                terms[:, rows], scorers, is_known[rows], is_confirmed[rows], known_weight
            )

        return fit(slice(None)), out_of_fold(lambda train, test: fit(train)(terms[:, test]), folds)

    @classmethod
    def fit(
        cls,
        terms: np.ndarray,
        scorers: Sequence[Traits],
        is_known: np.ndarray,
        is_confirmed: np.ndarray,
        known_weight: float,
    ) -> Blend:
        """Fit to the scorers' held-out `terms`, of shape (n_scorers, n_rows).

        Unless the known inliers have full weight, the first scorer picks the inliers that set the
        scales.
        """
        names, prior, extrapolates, uses_confirmed, is_penalty, min_spread = map(
            np.array, zip(*scorers, strict=True)
        )
        is_inlier = is_known
        if known_weight < 1 or not is_known.any():
            is_inlier = likely_inliers(-terms[0], is_known)
        is_inlier = is_inlier & ~is_confirmed if np.any(is_inlier & ~is_confirmed) else is_inlier
        center = terms[:, is_inlier].mean(1)
        # Where all inliers score alike, the other rows give a scale.
        spread = np.maximum(terms[:, is_inlier].std(1), 0.05 * terms.std(1) + 1e-3)
        spread = np.maximum(spread, min_spread)

        prior, figures = np.where(is_penalty, 0, prior), np.full(len(terms), np.nan)
        if min(is_known.sum(), (~is_known).sum()) >= MIN_KNOWN_ROWS:
            figures = rank_z_scores(-terms, is_known)
            # Where the other rows hold no outliers, a ratio is noise that hides new ones.
            is_ratio = ~extrapolates & ~uses_confirmed
            oddness = (prior * is_ratio) @ _tail_losses(terms, center, spread)
            prior[is_ratio] *= np.interp(
                tail_z_score(oddness, is_known), _TAIL_Z_SCORES, _PRIOR_SHARES
            )
        if np.any(is_confirmed & ~is_inlier):
            labeled = is_inlier | is_confirmed
            figures = np.nan_to_num(figures) + rank_z_scores(-terms[:, labeled], is_inlier[labeled])
        evidence = Evidence.weigh(names.tolist(), figures, prior, _STRENGTH)
        unconfirmed = np.zeros(len(prior))
        if uses_confirmed.any():
            unconfirmed = np.where(uses_confirmed, 0, prior) / prior[~uses_confirmed].sum()
        return cls(evidence, unconfirmed, center, spread, extrapolates & ~is_penalty, is_penalty)

    def __call__(self, terms: np.ndarray) -> np.ndarray:
        """Return scores that are higher for inliers, and about 0 for a typical one."""
        tail_losses = _tail_losses(terms, self.center, self.spread)
        far = tail_losses[self.extrapolates].max(0, initial=_FAR) - _FAR
        mean, unconfirmed = np.array([self.evidence.weights, self.unconfirmed]) @ tail_losses
        guards = _FAR_WEIGHT * far + _ODD_WEIGHT * np.maximum(unconfirmed - _ODD, 0)
        return 1 - mean - guards - terms[self.is_penalty].sum(0)


def _tail_losses(terms: np.ndarray, center: np.ndarray, spread: np.ndarray) -> np.ndarray:
    deviations = (terms - center[:, None]) / spread[:, None]
    bent = np.minimum(deviations, _BEND)
    return _TANGENT * (deviations - bent) - log_ndtr(-bent)
