"""What the detectors share: the threshold, p-values and `score`."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.metrics import roc_auc_score
from sklearn.utils.validation import check_is_fitted

from sklearn_unsuprisk._evidence.held_out import is_extrapolated, threshold
from sklearn_unsuprisk._sklearn import Interval, StrOptions, check_sample_weight
from sklearn_unsuprisk._threads import process_safe
from sklearn_unsuprisk._training.estimator import TorchEstimator
from sklearn_unsuprisk._validation import Rows, check_aligned, split_labels
from sklearn_unsuprisk._warn import warn

# This bounds a model's size, and lets a rank fit in 16 bits.
_MAX_KEPT_SCORES = 20_000
# Scores that differ by less than this share tie: float32 rounds differently on each machine.
_TIE = 1e-6


class CalibratedDetector(OutlierMixin, TorchEstimator):
    """An outlier detector whose threshold comes from the scores of held-out inliers."""

    contamination: float | str
    false_alarm_rate: float

    _schema = (
        *TorchEstimator._schema,
        *("_inlier_scores", "_training_scores", "_training_ranks", "_chosen_offset"),
    )

    _parameter_constraints = {
        **TorchEstimator._parameter_constraints,
        "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
        "false_alarm_rate": [Interval(Real, 0, 1, closed="neither")],
    }

    def _set_inliers(self, held_out: np.ndarray, seen: np.ndarray) -> None:
        """Keep the inliers' `held_out` scores, and those that training rows now get."""
        self._inlier_scores = _summary(held_out)
        self._training_scores = _summary(seen)
        self._chosen_offset: list[Any] | None = None

    def _rank(self, scores: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._inlier_scores, scores, side="right").astype(np.uint16)

    def _p_values_of(self, ranks: np.ndarray) -> np.ndarray:
        return (ranks + 1.0) / (len(self._inlier_scores) + 1)

    def _p_values_at(self, scores: np.ndarray) -> np.ndarray:
        return self._p_values_of(self._rank(scores + _TIE * np.abs(scores)))

    @property
    def p_values_(self) -> np.ndarray:
        """Out-of-fold p-values of the rows given to the last `fit` or `partial_fit`."""
        check_is_fitted(self)
        return self._p_values_of(self._training_ranks)

    @property
    def offset_(self) -> float:
        """The threshold on `score_samples`.

        It follows `contamination` and `false_alarm_rate`, also after `fit`. A value
        assigned to it holds until one of those changes.
        """
        check_is_fitted(self)
        settings = [self.contamination, self.false_alarm_rate]
        # Checking all parameters takes a fifth of one row's `predict`.
        if settings != ["auto", 0.05]:
            self._validate_params()
        if self._chosen_offset is not None and self._chosen_offset[1:] == settings:
            return self._chosen_offset[0]
        if self.contamination != "auto":
            return float(np.quantile(self._training_scores, float(self.contamination)))
        n_inliers = len(self._inlier_scores)
        if is_extrapolated(n_inliers, self.false_alarm_rate):
            warn(
                f"false_alarm_rate={self.false_alarm_rate} can't be met for sure with {n_inliers} "
                "inliers to calibrate on, so the threshold is extrapolated. It may miss "
                f"outliers, or flag up to {1 / (n_inliers + 1):.2g} of the inliers.",
            )
        score = threshold(self._inlier_scores, self.false_alarm_rate)
        # Duplicates of that inlier must pass, however their batch rounds.
        return float(score - _TIE * abs(score))

    @offset_.setter
    def offset_(self, offset: float) -> None:
        self._chosen_offset = [float(offset), self.contamination, self.false_alarm_rate]

    def decision_function(self, X: Rows) -> np.ndarray:
        """Return ``score_samples(X) - offset_``, which is negative for outliers.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        margins : ndarray of shape (n_samples,)
            Higher for inliers.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Rows) -> np.ndarray:
        """Flag the outliers.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        flags : ndarray of shape (n_samples,)
            +1 for an inlier and -1 for an outlier.
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def fit_predict(
        self, X: Rows, y: Any = None, *, known_inlier: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit on X and flag its outliers.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Known inliers and unlabeled rows together.

        y : ignored
            Never used for training.

        known_inlier : array-like of bool of shape (n_samples,), default=None
            True for the rows known to be inliers.

        Returns
        -------
        flags : ndarray of shape (n_samples,)
            +1 for an inlier and -1 for an outlier.
        """
        return self.fit(X, known_inlier=known_inlier).predict(X)

    def p_values(self, X: Rows) -> np.ndarray:
        """Return the chance that an inlier scores as low as each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            New rows. For the training rows, use `p_values_`.

        Returns
        -------
        p_values : ndarray of shape (n_samples,)
            Close to uniform on inliers, and small for outliers.
        """
        return self._p_values_at(self.score_samples(X))

    @process_safe()
    def score(
        self, X: Rows, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the AUROC: of inliers against outliers or, without `y`, against X.

        Without labels it compares the held-out inliers kept at `fit` with X. That is 0.5
        on clean rows, and grows with the true AUROC where X holds outliers.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        y : array-like of shape (n_samples,), default=None
            Either 0 for inliers and 1 (or True, or more) for outliers, or -1 for outliers and +1
            for inliers. Missing values are skipped. With only one kind of row it is
            ignored.

        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.

        Returns
        -------
        auroc : float
            Higher is better.
        """
        check_aligned(X, y=y, sample_weight=sample_weight)
        scores = self.score_samples(X)
        weights = check_sample_weight(sample_weight, scores)
        if y is not None:
            is_labeled, labels = split_labels(y, np.nan, len(scores))
            if len(np.unique(labels)) > 1:
                is_inlier = _read_inliers(labels)
                return float(
                    roc_auc_score(is_inlier, scores[is_labeled], sample_weight=weights[is_labeled])
                )
        below = sum(
            np.searchsorted(self._inlier_scores, scores, side) for side in ("left", "right")
        )
        return float(1 - np.average(below, weights=weights) / (2 * len(self._inlier_scores)))


def _read_inliers(labels: np.ndarray) -> np.ndarray:
    found = set(np.unique(labels).tolist())
    if labels.dtype.kind in "biuf" and min(found) == 0:
        return labels == 0
    if found == {-1, 1}:
        return labels == 1
    raise ValueError(
        f"y must mark outliers by 1 among 0s, or by -1 among 1s; it holds {sorted(found)[:6]}."
    )


def _summary(scores: np.ndarray) -> np.ndarray:
    """Sort the scores, and thin them evenly so that a model's size is bounded."""
    ordered = np.sort(scores)
    if len(ordered) <= _MAX_KEPT_SCORES:
        return ordered
    return ordered[np.linspace(0, len(ordered) - 1, _MAX_KEPT_SCORES).round().astype(int)]
