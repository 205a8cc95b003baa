"""Plots of scores, and of what has happened to a model's data. Needs the `plot` extra."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_unsuprisk._models.scikit import transform_for_last_step
from sklearn_unsuprisk._shares import SharesLike, read_shares
from sklearn_unsuprisk._validation import Rows, check_mask
from sklearn_unsuprisk.assess._report import TITLES, ShiftReport
from sklearn_unsuprisk.classify._base import as_logits
from sklearn_unsuprisk.classify._post_tuned import PostTunedClassifier

__all__ = ["OutlierScoreDisplay", "ScoreDistributionDisplay", "ShiftReportDisplay"]

# More classes or columns than this don't fit in a figure.
_MAX_SHOWN = 12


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
    valley. With more classes, each has a panel for its lead over the best other class; only
    the 12 largest are shown. Create it with :meth:`from_estimator`.

    Parameters
    ----------
    scores : dict of str to ndarray
        What `decision_function` gives, by title.

    p0 : float or sequence of float
        The share of class 0 of two, or of each class.

    classes : sequence, default=(0, 1)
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

    def __init__(
        self, scores: dict[str, np.ndarray], p0: SharesLike, classes: Any = (0, 1)
    ) -> None:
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
        shares = read_shares(self.p0)
        shown = [1] if len(shares) == 2 else np.sort(np.argsort(-shares)[:_MAX_SHOWN]).tolist()
        n_panels = len(self.scores) * len(shown)
        if ax is None:
            shape = (n_panels, 1) if len(shares) == 2 else (len(shown), len(self.scores))
            size = (6.4 + 2 * (shape[1] - 1), 1.2 + 2 * shape[0])
            _, ax = _pyplot().subplots(*shape, figsize=size, sharex=True, layout="constrained")
        self.axes_ = np.ravel(ax)
        if len(self.axes_) != n_panels:
            raise ValueError(f"ax must hold {n_panels} Axes, got {len(self.axes_)}.")
        panels = [(k, *titled) for k in shown for titled in self.scores.items()]
        for panel, (k, title, scores) in zip(self.axes_, panels, strict=True):
            logits = as_logits(scores)
            lead = np.sort(logits[:, k] - np.delete(logits, k, axis=1).max(1))
            rest = f"class {self.classes[0]}" if len(shares) == 2 else "the rest"
            _draw_groups(panel, lead, shares[k], [rest, f"class {self.classes[k]}"], bins)
            panel.set(title=title if k == shown[0] else "", ylabel="Density")
            if title == next(iter(self.scores)):
                panel.legend()
        which = f"class {self.classes[1]}" if len(shares) == 2 else "the class against its rival"
        self.axes_[-1].set_xlabel(f"Log odds of {which}")
        self.figure_ = self.axes_[0].figure
        return self


def _draw_groups(ax: Any, scores: np.ndarray, share: float, names: list[str], bins: int) -> None:
    """Draw sorted scores, with a Gaussian for their highest `share` and one for the others."""
    ax.hist(scores, bins=bins, density=True, color="0.8")
    grid = np.linspace(scores[0], scores[-1], 400)
    n_low = int(np.clip(round((1 - share) * len(scores)), 1, len(scores) - 1))
    for name, group in zip(names, np.split(scores, [n_low]), strict=True):
        deviation = np.sqrt(group.var() + 1e-3 * scores.var() + 1e-24)
        density = len(group) / len(scores) * norm.pdf(grid, group.mean(), deviation)
        ax.plot(grid, density, label=_as_text(name))
    ax.axvline(0, color="black", linestyle="--", label="threshold")


def _as_text(name: Any) -> str:
    return str(name).replace("$", r"\$")


class ShiftReportDisplay:
    """The columns that moved most, and the metrics and the shares before and now.

    Create it with :meth:`from_report`.

    Parameters
    ----------
    report : ShiftReport
        From :func:`~sklearn_unsuprisk.assess_shift`.

    Attributes
    ----------
    axes_ : ndarray of two matplotlib Axes
        The columns, then the estimates.

    figure_ : matplotlib Figure
        The figure that holds them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_unsuprisk import assess_shift
    >>> from sklearn_unsuprisk.plot import ShiftReportDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> report = assess_shift(GaussianNB().fit(X, y), X + 0.5, reference=(X, y))
    >>> len(ShiftReportDisplay.from_report(report).axes_)
    2
    """

    def __init__(self, report: ShiftReport) -> None:
        self.report = report

    @classmethod
    def from_report(cls, report: ShiftReport, *, ax: Any = None) -> Self:
        """Plot a report.

        Parameters
        ----------
        report : ShiftReport
            From :func:`~sklearn_unsuprisk.assess_shift`.

        ax : sequence of two matplotlib Axes, default=None
            None creates a figure.

        Returns
        -------
        display : ShiftReportDisplay
            The plotted display.
        """
        return cls(report).plot(ax=ax)

    def plot(self, *, ax: Any = None) -> Self:
        """Draw the two panels; the argument is that of :meth:`from_report`."""
        if ax is None:
            _, ax = _pyplot().subplots(1, 2, figsize=(9, 4), layout="constrained")
        self.axes_ = left, right = np.ravel(ax)
        report, moved = self.report, self.report.columns.head(_MAX_SHOWN)
        left.barh(range(len(moved)), moved, color="0.6")
        left.set_yticks(range(len(moved)), map(_as_text, moved.index))
        left.set(title="Columns that moved most", xlabel="Largest change in a share of rows")
        shares = report.shares.nlargest(_MAX_SHOWN, "estimate").sort_index()
        names = [*TITLES.values(), *(f"Share of {_as_text(label)}" for label in shares.index)]
        estimate, low, high, before = np.vstack([report.metrics, shares]).T
        rows = np.arange(len(names))
        right.errorbar(estimate, rows, xerr=[estimate - low, high - estimate], fmt="o", label="now")
        right.plot(before, rows, "k|", markersize=14, label="before")
        right.set_yticks(rows, names)
        right.set(title="Estimates and their ranges", xlim=(0, 1), ylim=(-0.5, len(names) - 0.5))
        right.legend()
        for panel in self.axes_:
            panel.invert_yaxis()
        self.figure_ = left.figure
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
