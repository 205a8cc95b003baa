"""Learn from a review: rows that were picked for looking odd, and then dismissed or confirmed."""

from dataclasses import dataclass

import numpy as np

from sklearn_unsuprisk._evidence.cross_fit import out_of_fold
from sklearn_unsuprisk._evidence.two_sample import rank_z_scores
from sklearn_unsuprisk._geometry.anchors import Anchors
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk.detect._boosting import BoostedTrees
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View

# This bounds the cost of scoring.
_MAX_ANCHORS = 1024
# Log odds of an outlier for each deviation of a log distance. Those of long vectors vary little.
_DISTANCE, _MIN_DEVIATION = 0.4, 0.01
# Dismissed rows outrank this share of the others on average, by this many standard errors.
_MIN_RANK, _BEYOND_CHANCE = 0.7, 3
# A review has marked most of this many oddest rows, and at most this share of all.
_N_ODDEST, _MAX_REVIEWED = 20, 1 / 3


def may_be_reviewed(sample: TrainingRows) -> bool:
    """Whether some rows are marked as inliers, and few enough for a review."""
    return bool(sample.known_weight > 0 and sample.is_known.mean() <= _MAX_REVIEWED)


def look_reviewed(sample: TrainingRows, plain_scores: np.ndarray) -> bool:
    """Whether the known inliers were picked by scores like these, which use no marks.

    True inliers look odd too where outliers are the dense majority. But only a review leaves
    hardly any of the oddest rows unmarked.
    """
    is_marked = sample.is_known | sample.is_confirmed
    oddest = np.argsort(plain_scores)[: min(_N_ODDEST, is_marked.sum())]
    oddness, is_known = -plain_scores[~sample.is_confirmed], sample.is_known[~sample.is_confirmed]
    if is_known.all() or is_marked[oddest].mean() < 0.5:
        return False
    rank = np.sort(oddness).searchsorted(oddness[is_known]).mean() / len(oddness)
    return bool(rank > _MIN_RANK and rank_z_scores(oddness, is_known) > _BEYOND_CHANCE)


@dataclass
class ReviewModel(Part):
    """Turns a plain score into minus the log odds that an analyst would confirm the row.

    It learns from the reviewed rows alone: the others hold the outliers that are still to find.
    """

    trees: BoostedTrees | None
    dismissed: Anchors | None
    confirmed: Anchors | None
    distance_weight: float
    # What a typical row gets.
    center: float = 0.0

    @classmethod
    def cross_fit(
        cls, view: View, sample: TrainingRows, folds: np.ndarray, scores: np.ndarray
    ) -> tuple[ReviewModel, np.ndarray]:
        """Return the model, and what it makes of the held-out plain `scores`."""
        reviewed = np.flatnonzero(sample.is_dismissed | sample.is_confirmed)
        nearest = Anchors.of(view.points, reviewed[None, :_MAX_ANCHORS], sample.trainer.device)
        distances = np.delete(nearest.log_distance(view.points), reviewed)
        weight = _DISTANCE / max(distances.std() if len(distances) else 1, _MIN_DEVIATION)

        def fit_and_score(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            model = cls._fit(view[reviewed[train]], sample[reviewed[train]], weight)
            return model(view[reviewed[test]], scores[reviewed[test]])

        self = cls._fit(view[reviewed], sample[reviewed], weight)
        held_out = self(view, scores)
        if len(set(folds[reviewed])) > 1:
            held_out[reviewed] = out_of_fold(fit_and_score, folds[reviewed])
        self.center = float(np.median(held_out))
        return self, held_out - self.center

    @classmethod
    def _fit(cls, view: View, reviewed: TrainingRows, weight: float) -> ReviewModel:
        def anchors(is_own: np.ndarray) -> Anchors | None:
            rows = np.flatnonzero(is_own)[None, :_MAX_ANCHORS]
            return Anchors.of(view.points, rows, reviewed.trainer.device) if rows.size else None

        trees = None
        if reviewed.column_worth:
            trees = BoostedTrees.fit(view.by_column, reviewed.is_confirmed, reviewed.trainer.rng)
        return cls(trees, anchors(reviewed.is_dismissed), anchors(reviewed.is_confirmed), weight)

    def __call__(self, view: View, scores: np.ndarray) -> np.ndarray:
        """Return scores that are higher for inliers, given the plain ones, which are below 1."""
        log_odds = np.log1p(1 - scores)
        if self.trees:
            log_odds += self.trees(view.by_column)
        if self.dismissed:
            log_odds += self.distance_weight * self.dismissed.log_distance(view.points)
        if self.confirmed:
            log_odds -= self.distance_weight * self.confirmed.log_distance(view.points)
        return -log_odds - self.center
