"""Histograms that show whether an estimator's assumptions hold. Needs the `plot` extra."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_unsuprisk._models.scikit import transform_for_last_step
from sklearn_unsuprisk._validation import Rows, check_mask
from sklearn_unsuprisk.classify._mixture import fit_two_gaussians
from sklearn_unsuprisk.classify._post_tuned import PostTunedClassifier

__all__ = ["OutlierScoreDisplay", "ScoreDistributionDisplay"]


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'Plots need the `plot` extra. In a clone, run: pip install ".[plot]"'
        ) from error
    return pyplot


def _last_step(estimator: Any, X: Rows) -> tuple[Any, Rows]:
    check_is_fitted(estimator)
    while isinstance(estimator, Pipeline):
        estimator, X = estimator[-1], transform_for_last_step(estimator, X)
    return estimator, X


class ScoreDistributionDisplay:
    """A classifier's scores, the two Gaussians that the risk takes them for, and the threshold.

    The risk can be trusted where the curves follow the bars and the threshold lies in a
    valley. Create it with :meth:`from_estimator`.

    Parameters
    ----------
    scores : dict of str to ndarray
        Log odds of class 1, by panel title.

    p0 : float
        Share of class 0.

    classes : sequence of length 2, default=(0, 1)
        Names for the legend.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        One per panel.

    figure_ : matplotlib Figure
        The figure that holds them.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_unsuprisk import UnsupervisedRiskClassifier
    >>> from sklearn_unsuprisk.plot import ScoreDistributionDisplay
    >>> X, _ = load_breast_cancer(return_X_y=True)
    >>> classifier = UnsupervisedRiskClassifier(p0=0.37, random_state=0).fit(X)
    >>> len(ScoreDistributionDisplay.from_estimator(classifier, X).axes_)
    1
    """

    def __init__(self, scores: dict[str, np.ndarray], p0: float, classes: Any = (0, 1)) -> None:
        self.scores = scores
        self.p0 = p0
        self.classes = classes

    @classmethod
    def from_estimator(cls, estimator: Any, X: Rows, *, bins: int = 50, ax: Any = None) -> Self:
        """Plot a classifier's scores; for a post-tuned one, before and after tuning.

        Parameters
        ----------
        estimator : classifier of this library, or a Pipeline that ends in one
            Fitted.

        X : array-like of shape (n_samples, ...)
            Rows to score.

        bins : int, default=50
            Number of bars.

        ax : matplotlib Axes or sequence of Axes, default=None
            One per panel. None creates a figure.

        Returns
        -------
        display : ScoreDistributionDisplay
            The plotted display.
        """
        classifier, X = _last_step(estimator, X)
        scores = {"": classifier.decision_function(X)}
        if isinstance(classifier, PostTunedClassifier):
            scores = {
                "Before tuning": classifier.base_decision_function(X),
                f"After tuning (action: {classifier.action_})": scores[""],
            }
        return cls(scores, classifier.p0_, classifier.classes_).plot(bins=bins, ax=ax)

    def plot(self, *, bins: int = 50, ax: Any = None) -> Self:
        """Draw the panels; the arguments are those of :meth:`from_estimator`."""
        n_panels = len(self.scores)
        if ax is None:
            size = (6.4, 1.2 + 2 * n_panels)
            _, ax = _pyplot().subplots(n_panels, figsize=size, sharex=True, layout="constrained")
        self.axes_ = np.ravel(ax)
        if len(self.axes_) != n_panels:
            raise ValueError(f"ax must hold {n_panels} Axes, got {len(self.axes_)}.")
        for panel, (title, scores) in zip(self.axes_, self.scores.items(), strict=True):
            panel.hist(scores, bins=bins, density=True, color="0.8")
            grid = np.linspace(scores.min(), scores.max(), 400)
            densities = np.exp(fit_two_gaussians(scores, self.p0).log_densities(grid))
            for name, density in zip(self.classes, densities, strict=True):
                panel.plot(grid, density, label=f"class {name}")
            panel.axvline(0, color="black", linestyle="--", label="threshold")
            panel.set(title=title, ylabel="Density")
        self.axes_[0].legend()
        self.axes_[-1].set_xlabel(f"Log odds of class {self.classes[1]}")
        self.figure_ = self.axes_[0].figure
        return self


class OutlierScoreDisplay:
    """A detector's scores for known and unlabeled rows, and its threshold.

    Unlabeled rows to the left of all known ones are the outliers. Create it with
    :meth:`from_estimator`.

    Parameters
    ----------
    scores : ndarray of shape (n_samples,)
        Higher for inliers.

    known_inlier : ndarray of bool of shape (n_samples,)
        True for the known inliers.

    offset : float
        The threshold.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The histograms.

    figure_ : matplotlib Figure
        The figure that holds them.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_unsuprisk import D3REOutlierDetector
    >>> from sklearn_unsuprisk.plot import OutlierScoreDisplay
    >>> X, _ = load_wine(return_X_y=True)
    >>> detector = D3REOutlierDetector(random_state=0).fit(X)
    >>> OutlierScoreDisplay.from_estimator(detector, X).offset == detector.offset_
    True
    """

    def __init__(self, scores: np.ndarray, known_inlier: np.ndarray, offset: float) -> None:
        self.scores = scores
        self.known_inlier = known_inlier
        self.offset = offset

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Rows,
        *,
        known_inlier: ArrayLike | None = None,
        bins: int = 50,
        ax: Any = None,
    ) -> Self:
        """Plot a detector's scores.

        Parameters
        ----------
        estimator : detector of this library, or a Pipeline that ends in one
            Fitted.

        X : array-like of shape (n_samples, ...)
            Rows to score. Known rows that were trained on score higher than fresh ones.

        known_inlier : array-like of bool of shape (n_samples,), default=None
            True for the known inliers.

        bins : int, default=50
            Number of bars.

        ax : matplotlib Axes, default=None
            None creates a figure.

        Returns
        -------
        display : OutlierScoreDisplay
            The plotted display.
        """
        detector, X = _last_step(estimator, X)
        scores = detector.score_samples(X)
        return cls(scores, check_mask(known_inlier, len(scores)), detector.offset_).plot(
            bins=bins, ax=ax
        )

    def plot(self, *, bins: int = 50, ax: Any = None) -> Self:
        """Draw the histograms; the arguments are those of :meth:`from_estimator`."""
        if ax is None:
            _, ax = _pyplot().subplots(figsize=(6.4, 3.6), layout="constrained")
        # A few very low scores would squeeze the rest into one bar.
        lowest = min(np.quantile(self.scores, 0.01), self.offset)
        scores = self.scores.clip(min=lowest)
        edges = np.histogram_bin_edges(scores, bins)
        for name, rows in (("known inliers", self.known_inlier), ("unlabeled", ~self.known_inlier)):
            if rows.any():
                ax.hist(
                    scores[rows], edges, density=True, alpha=0.55, label=f"{name} ({rows.sum():,})"
                )
        ax.axvline(self.offset, color="black", linestyle="--", label="threshold")
        ax.set(
            xlabel="Score (outliers are low; the first bar holds all lower ones)", ylabel="Density"
        )
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
