"""Outlier detection by a deep density ratio, beside simpler scorers."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import false_discovery_control
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted
from torch import nn

from sklearn_unsuprisk._evidence.calibrated import CalibratedDetector
from sklearn_unsuprisk._evidence.held_out import (
    MIN_CALIBRATION_ROWS,
    MIN_KNOWN_ROWS,
    inlier_share,
)
from sklearn_unsuprisk._sklearn import Interval, StrOptions, count_rows
from sklearn_unsuprisk._table import reservoir
from sklearn_unsuprisk._table.columns import level_keys
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.reading import check_like_fit, start_table
from sklearn_unsuprisk._table.records import Records, Texts
from sklearn_unsuprisk._threads import one_blas_thread, process_safe
from sklearn_unsuprisk._training.estimator import all_or_nothing
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk._warn import warn
from sklearn_unsuprisk.detect._explainer import Explainer
from sklearn_unsuprisk.detect._marks import INLIER, Marks
from sklearn_unsuprisk.detect._review import (
    HeldOutScores,
    warn_if_no_finding_was_possible,
)
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._score import Origin, Score
from sklearn_unsuprisk.detect._scorers.ratio import RatioSettings
from sklearn_unsuprisk.detect._series import has_running_index
from sklearn_unsuprisk.ratio._base import RatioEstimator, dense_unless_wide, in_batches

# These bound the cells that `fit` keeps of each kind of row, and those that `review` explains.
_KEPT_VALUES = 2**20
_EXPLAINED_VALUES = 2**15
# Where no rate is given, `review` warns if it can't find anything at this one.
_USUAL_FDR = 0.1


class D3REOutlierDetector(CalibratedDetector, RatioEstimator):
    """Outlier detector that learns from known inliers and unlabeled rows together.

    Networks estimate the density ratio of the known inliers to the unlabeled rows [1]_,
    which is low for the kinds of row that only the unlabeled sample holds. The ratio says
    nothing where neither sample has rows, so **the default score is a blend**: of the
    networks, boosted trees, distances, and how well each cell fits its column and its row.
    The weights, in `evidence_`, favour whatever best tells held-out known rows from the
    others. With no known inliers, or no other rows, there is no ratio, and the other
    scorers remain. Tables may hold strings, dates and gaps, and need no scaling. A fitted
    detector keeps a sample of its training rows.

    Parameters
    ----------
    contamination : "auto" or float, default="auto"
        "auto" flags `false_alarm_rate` of fresh inliers. A float, up to 0.5, flags that
        share of the training rows, or fewer where scores tie. It can be changed
        after `fit`.

    module : torch.nn.Module instance or class, default=None
        A network with one output per row; it gets the rows of `X` unscaled. An instance
        is copied, and a class is called with no arguments. None is a small perceptron
        for tables, and a LeNet for rows shaped like images.

    loss : {"pu", "lsif", "ukl", "bkl"}, default="pu"
        The Bregman divergence.

    upper_bound : "auto" or float, default="auto"
        A bound on the ratio: at least one over the inliers' share of the unlabeled rows.
        "auto" is 1.6 times that, as estimated from held-out rows while training.

    false_alarm_rate : float, default=0.05
        Share of inliers flagged when `contamination` is "auto". It can be changed
        after `fit`.

    inlier_sampling : {"auto", "random", "reviewed"}, default="auto"
        How the known inliers were picked: at random, so that they stand for all inliers, or
        as alarms that a review dismissed. "auto" takes them for a review's if they are few,
        and are most of the oddest rows.

    time_ordered : "auto" or bool, default="auto"
        Whether the rows are a series that later rows will continue. If so, the threshold
        comes from holding out contiguous blocks. "auto" takes them for one if their numbers
        change little from row to row, or drift while their dates run.

    blend : bool, default=True
        False makes `score_samples` the logarithm of the pure ratio.

    correction : {"ascent", "clamp"} or None, default="ascent"
        See :class:`~sklearn_unsuprisk.losses.NonNegativeBregmanLoss`.

    n_folds : int, default=None
        Number of networks, each of which leaves out one fold. None is 3, or 5 for tables
        if `blend` is False. 1 trains on all rows to the last epoch, as published; nothing
        is then held out, so p-values and the "auto" threshold are too strict.

    column_kinds : dict, default=None
        How to read some columns, such as ``{"zip": "category"}``. A kind is "number",
        "category", "date" or "identifier", which is left out. A pair settles text with two
        readings: ``("number", ",")`` or ``("date", "%d/%m/%Y")``.

    max_samples : int, default=10_000
        Training uses at most this many known rows, and as many unlabeled ones.

    optimizer : callable, default=None
        A torch optimizer class, or a `functools.partial` of one. None is AdamW.

    lr : float, default=None
        A constant learning rate. None suits the default optimizer.

    max_epochs : int, default=None
        Passes over the larger sample. None takes a fixed number of steps instead. The
        epoch that is best on held-out rows is kept.

    batch_size : int, default=None
        Rows of each sample per step, or -1 for all. None is 64.

    callbacks : list of skorch callbacks, default=None
        They can monitor "train_loss", or "held_out_quality", where higher is better.

    mixed_precision : bool, default=False
        Whether to train in bfloat16, which speeds up large networks.

    device : str or torch.device, default="cpu"
        "cpu", "cuda", "cuda:N" or "auto".

    random_state : int or RandomState, default=None
        Seeds the samples, the folds and the networks.

    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    outlier_share_ : float
        Estimated share of outliers among the unlabeled rows. Outliers that look like
        inliers aren't counted.

    inlier_sampling_ : {"random", "reviewed"}
        How the known inliers were taken to be picked.

    upper_bound_ : float or None
        The bound used in training; None if there is no ratio.

    evidence_ : dict
        The scorers' "name", "weight" and "held_out" figure: by how many standard errors
        they rank known inliers above other rows. Pass it to `pandas.DataFrame`.

    blend_ : dict
        The weight of "ratio", the scorers that learn from both kinds of row. The rest is split
        by how far the others learn from the known inliers ("near") or the dense rows ("core").

    net_ : skorch.NeuralNet or None
        Holds the networks of all folds; None if there is no ratio.

    n_samples_seen_ : int
        Number of rows given so far.

    n_features_in_ : int
        Number of columns seen in `fit`.

    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Column names, if `X` had any.

    References
    ----------
    .. [1] M. Kato and T. Teshima, "Non-negative Bregman divergence minimization for deep
       direct density ratio estimation", 2021.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_unsuprisk import D3REOutlierDetector
    >>> X, is_benign = load_breast_cancer(return_X_y=True)
    >>> known = (is_benign == 1) & (np.arange(len(X)) % 3 == 0)
    >>> detector = D3REOutlierDetector(random_state=0).fit(X, known_inlier=known)
    >>> detector.score(X[~known], is_benign[~known] == 0) > 0.95
    True
    """

    __metadata_request__fit = {"known_inlier": True, "known_outlier": True}
    __metadata_request__partial_fit = {"known_inlier": True, "known_outlier": True}

    _score: Score
    _reservoir: reservoir.Reservoir

    _schema = (
        *CalibratedDetector._schema,
        *("outlier_share_", "upper_bound_", "blend_", "n_samples_seen_", "inlier_sampling_"),
        *("_score", "_held_out", "_reservoir", "_reservoir_size", "_texts"),
    )

    _parameter_constraints = {
        **CalibratedDetector._parameter_constraints,
        **RatioEstimator._parameter_constraints,
        "upper_bound": [StrOptions({"auto"}), Interval(Real, 1, None, closed="left")],
        "blend": ["boolean"],
        "time_ordered": [StrOptions({"auto"}), "boolean"],
        "inlier_sampling": [StrOptions({"auto", "random", "reviewed"})],
    }

    def __init__(
        self,
        *,
        contamination: float | str = "auto",
        module: nn.Module | Callable[[], nn.Module] | None = None,
        loss: str = "pu",
        upper_bound: float | str = "auto",
        false_alarm_rate: float = 0.05,
        inlier_sampling: str = "auto",
        time_ordered: bool | str = "auto",
        blend: bool = True,
        correction: str | None = "ascent",
        n_folds: int | None = None,
        column_kinds: ColumnKinds = None,
        max_samples: int = 10_000,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        lr: float | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
        callbacks: list[Any] | None = None,
        mixed_precision: bool = False,
        device: str | torch.device = "cpu",
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.contamination = contamination
        self.module = module
        self.loss = loss
        self.upper_bound = upper_bound
        self.false_alarm_rate = false_alarm_rate
        self.inlier_sampling = inlier_sampling
        self.time_ordered = time_ordered
        self.blend = blend
        self.correction = correction
        self.n_folds = n_folds
        self.column_kinds = column_kinds
        self.max_samples = max_samples
        self.optimizer = optimizer
        self.lr = lr
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.callbacks = callbacks
        self.mixed_precision = mixed_precision
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def net_(self) -> Net | None:  # type: ignore[override]
        """The skorch net that holds the networks of all folds; None if there is no ratio."""
        check_is_fitted(self)
        return self._score.net

    @property
    def evidence_(self) -> dict[str, Any]:
        """Each scorer's name, held-out figure and weight, as columns for a DataFrame."""
        check_is_fitted(self)
        return self._score.evidence.as_results()

    @all_or_nothing
    def fit(
        self,
        X: Rows,
        y: Any = None,
        *,
        known_inlier: ArrayLike | None = None,
        known_outlier: ArrayLike | None = None,
    ) -> Self:
        """Learn what inliers look like.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            All rows together, whatever is known about them.

        y : ignored
            Never used for training.

        known_inlier : array-like of bool of shape (n_samples,), default=None
            True for the rows known to be inliers: a random sample, or dismissed alarms.

        known_outlier : array-like of bool of shape (n_samples,) or that of X, default=None
            True for the rows confirmed to be outliers, or for their wrong cells. A row's
            other cells then count as right.

        Returns
        -------
        self : object
            The fitted detector.
        """
        self._start(X, known_inlier, known_outlier)
        # Wide rows are only kept in part, so that the model stays small.
        cells = self._reservoir["X"]
        width = cells.size // cells.shape[0] + sparse.issparse(cells)
        size = min(self.max_samples, max(_KEPT_VALUES // width, 500))
        kept = reservoir.shrink(self._reservoir, size, by_mark=True)
        if len(kept["marks"]) < len(self._reservoir["marks"]):
            self._keep(kept, size, self._kept_rows.texts)
        return self

    @all_or_nothing
    def partial_fit(
        self,
        X: Rows,
        y: Any = None,
        *,
        known_inlier: ArrayLike | None = None,
        known_outlier: ArrayLike | None = None,
    ) -> Self:
        """Learn from the next chunk of a stream.

        The detector keeps a uniform sample of each kind of row, and refits whenever a
        twentieth of any is new, so their order doesn't matter. The first chunk decides how
        the columns are read.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            The next rows.

        y : ignored
            Never used for training.

        known_inlier : array-like of bool of shape (n_samples,), default=None
            True for the rows known to be inliers: a random sample, or dismissed alarms.

        known_outlier : array-like of bool of shape (n_samples,) or that of X, default=None
            True for the rows confirmed to be outliers, or for their wrong cells. A row's
            other cells then count as right.

        Returns
        -------
        self : object
            The updated detector.
        """
        if not hasattr(self, "n_samples_seen_"):
            self._start(X, known_inlier, known_outlier)
            return self
        X = check_like_fit(self, X)
        marks = Marks.of(X, known_inlier, known_outlier)
        self._table.warn_of_filled_columns(X)
        if self._reservoir_size < self.max_samples:
            warn(
                f"`fit` kept only {self._reservoir_size} of these wide rows of each kind, and "
                "later refits use no more. Start with `partial_fit` to keep `max_samples`.",
            )
        self._learn(X, marks, self._reservoir, self._reservoir_size)
        return self

    def fit_predict(
        self,
        X: Rows,
        y: Any = None,
        *,
        known_inlier: ArrayLike | None = None,
        known_outlier: ArrayLike | None = None,
    ) -> np.ndarray:
        """Fit on X and flag its outliers.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            All rows together, whatever is known about them.

        y : ignored
            Never used for training.

        known_inlier : array-like of bool of shape (n_samples,), default=None
            True for the rows known to be inliers: a random sample, or dismissed alarms.

        known_outlier : array-like of bool of shape (n_samples,) or that of X, default=None
            True for the rows confirmed to be outliers, or for their wrong cells. A row's
            other cells then count as right.

        Returns
        -------
        flags : ndarray of shape (n_samples,)
            +1 for an inlier and -1 for an outlier.
        """
        return self.fit(X, known_inlier=known_inlier, known_outlier=known_outlier).predict(X)

    def _read(self, X: Rows, rows: np.ndarray | slice) -> Records:
        records = self._table.records(X, rows)
        return replace(records, cells=dense_unless_wide(records.cells))

    def _start(
        self, X: Rows, known_inlier: ArrayLike | None, known_outlier: ArrayLike | None
    ) -> None:
        X = start_table(self, X, as_is=self.module is not None)
        self.n_samples_seen_ = 0
        self._learn(X, Marks.of(X, known_inlier, known_outlier), None, self.max_samples)

    def _learn(self, X: Rows, marks: Marks, earlier: reservoir.Reservoir | None, size: int) -> None:
        start, rows, held_out = self.n_samples_seen_, np.arange(X.shape[0]), None
        with self._trainer(start) as trainer:
            # Only the rows that are kept need reading.
            new = reservoir.add_rows(
                None, rows, marks.of_rows, size, trainer.rng, start, by_mark=True
            )
            arrivals = self._read(X, new["X"])
            new |= {"X": arrivals.cells, "is_wrong": marks.wrong_cells(self._table, new["X"])}
            kept = reservoir.merge(earlier, new, size, by_mark=True)
            texts = arrivals.texts if earlier is None else self._kept_rows.texts | arrivals.texts
            records = replace(arrivals, cells=kept["X"], texts=texts)
            if reservoir.is_stale(kept):
                sample = TrainingRows.of(records, kept, self._table, trainer)
                origin = Origin(self.inlier_sampling, self.time_ordered, has_running_index(X))
                held_out, is_inlier = self._fit_sample(sample, origin)
        scores = self._map(self._score, X)
        if held_out is not None:
            seen = scores
            if earlier is not None:
                in_proportion = reservoir.in_proportion(kept, size, by_mark=True)
                seen = in_batches(self._score, records[in_proportion])
            self._set_inliers(held_out[is_inlier], seen)
            is_here = kept["positions"] >= start
            scores[kept["positions"][is_here] - start] = held_out[is_here]
            kept = reservoir.mark_used(kept)
        self._training_ranks = self._rank(scores)
        self._keep(kept, size, texts)
        self.n_samples_seen_ += len(rows)

    def _keep(self, kept: reservoir.Reservoir, size: int, texts: Texts) -> None:
        """Keep a sample of the rows, and only those texts that it holds."""
        self._reservoir, self._reservoir_size = kept, size
        keys = np.intersect1d([*texts], kept["X"]) if texts else np.empty(0)
        self._texts = [texts[key] for key in keys.tolist()]

    @property
    def _kept_rows(self) -> Records:
        """The sample of training rows."""
        keys = level_keys(pd.Series(self._texts, dtype=object)).tolist()
        n_identifiers = len(self._table.recorded) - len(self._table.kept)
        return Records(
            self._reservoir["X"], dict(zip(keys, self._texts, strict=True)), n_identifiers
        )

    def _fit_sample(self, sample: TrainingRows, origin: Origin) -> tuple[np.ndarray, np.ndarray]:
        """Fit the score. Return the sample's held-out scores, and which rows calibrate."""
        self._check_counts(sample)
        settings = RatioSettings(
            self._table,
            self.module,
            self.loss,
            self.upper_bound,
            self.correction,
            self.n_folds,
            self.blend,
        )
        self._score, held_out, is_inlier = Score.fit(sample, settings, origin)
        self.inlier_sampling_ = "reviewed" if self._score.review_model else "random"
        if self._score.review_model and self.module is not None and sample.can_fit_ratio:
            warn("The known inliers are a review's, which give no ratio, so `module` is unused.")
        self._held_out = HeldOutScores.of(sample.records.cells, held_out)

        ratio, is_known = self._score.ratio, sample.is_known
        self.upper_bound_ = ratio.upper_bound if ratio else None
        is_learnt = [not scorer.extrapolates for scorer in self._score.scorers]
        learnt = float(self._score.evidence.weights[is_learnt].sum())
        near = 0.0 if self._score.review_model else (1 - learnt) * sample.known_weight
        self.blend_ = {"core": 1 - learnt - near, "near": near, "ratio": learnt}
        if ratio and np.array_equal(is_inlier, is_known):
            self.outlier_share_ = 1 - inlier_share(held_out, is_known, n_standard_errors=2.5)
        else:
            is_outlier = ~is_inlier & ~is_known
            self.outlier_share_ = float(is_outlier.sum() / max(sample.n_others, 1))
        return held_out, is_inlier

    def _check_counts(self, sample: TrainingRows) -> None:
        if np.sum(~sample.is_confirmed) < 2:
            raise ValueError(
                "Inliers can't be learnt from outliers alone: pass at least 2 rows that "
                "`known_outlier` doesn't mark."
            )
        if self.inlier_sampling == "reviewed" and not self.blend:
            raise ValueError("Dismissed alarms give no density ratio. Use blend=True for a review.")
        if sample.can_fit_ratio:
            return
        message = (
            f"A ratio needs at least {MIN_KNOWN_ROWS} known inliers and as many other rows, "
            f"but `known_inlier` marks {sample.n_known} of {len(sample.is_known)}."
        )
        if not self.blend:
            raise ValueError(f"{message} Mark more, or use blend=True.")
        if self.module is not None:
            warn(f"{message} `module` is unused.")

    @process_safe()
    def score_samples(self, X: Rows) -> np.ndarray:
        """Return each row's score, which is higher for inliers.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The blend, about 0 for a typical inlier, or the log ratio if `blend` is False.
        """
        check_is_fitted(self)
        return self._map(self._score, check_like_fit(self, X))

    @process_safe()
    def explain(self, X: Rows) -> pd.DataFrame:
        """Return each column's contribution to each row's score.

        A row is compared with the most similar of some typical inliers. Its contributions
        are sampled Shapley values that sum to the difference in score, so the most
        negative ones say why it is an outlier. A row costs up to 520 scorings.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`, or none.

        Returns
        -------
        contributions : DataFrame of shape (n_samples, n_values)
            Dense, with the index and the columns of `X`. Images are flattened, and columns
            that are left out get 0.
        """
        check_is_fitted(self)
        rows = check_like_fit(self, X) if count_rows(X) else X
        with one_blas_thread(count_rows(rows)):
            return self._explainer(rows).contributions().set_axis(_index_of(X))

    @process_safe()
    def score_cells(self, X: Rows) -> pd.DataFrame:
        """Return each cell's score, which is higher for ordinary cells.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Rows of a table like the one given to `fit`, or none.

        Returns
        -------
        scores : DataFrame of shape (n_samples, n_features)
            With the index and the columns of `X`: the log of a rough chance that the cell is
            right. It is near 0 for an ordinary cell, and below -0.69 for a suspect one.
        """
        self._check_has_cells()
        rows = check_like_fit(self, X) if count_rows(X) else X
        with one_blas_thread(count_rows(rows)):
            return self._explainer(rows).cell_scores().set_axis(_index_of(X))

    def _check_has_cells(self) -> None:
        check_is_fitted(self)
        if not self._score.has_cell_model:
            raise ValueError(
                "This detector doesn't judge single cells. That takes a table, rather than images "
                "or wide sparse rows, and a fit by version 0.3 or later. `explain` shares out "
                "any row's score."
            )

    @process_safe()
    def review(
        self, X: Rows, *, by: str = "row", fdr: float | None = None, n_explained: int | None = None
    ) -> pd.DataFrame:
        """Rank rows for an analyst, and say what is wrong with the worst.

        Rows that the detector was fitted on get their held-out scores. It warns if there
        are no findings only because the known inliers are too few.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`, or none. Known inliers among them only make
            findings harder.

        by : {"row", "cell"}, default="row"
            "cell" lists every suspect cell instead, worst first, so a row may appear several
            times or not at all. Its "score" is that of `score_cells`, and the p- and q-values
            are the row's.

        fdr : float, default=None
            Return only the findings at this false discovery rate. None returns all rows.

        n_explained : int, default=None
            How many of the worst rows get their cells named. None is all of them if `by` is
            "cell", and else about 32,000 over the number of columns, and at least 10.

        Returns
        -------
        report : DataFrame
            Worst row first, on the index of `X`, with its "score", "p_value", "q_value" (the
            lowest false discovery rate at which it is a finding), the "column" most to
            blame, that column's "value", and the value "expected" there, in the column's own
            type. Those three are gaps where no single cell stands out, and the last is None
            where there is no likely correction.
        """
        check_is_fitted(self)
        if fdr is not None:
            check_scalar(fdr, "fdr", Real, min_val=0, max_val=1, include_boundaries="right")
        if by not in ("row", "cell"):
            raise ValueError(f"by must be 'row' or 'cell', got {by!r}.")
        if by == "cell":
            self._check_has_cells()
            n_explained = count_rows(X) if n_explained is None else n_explained
        elif n_explained is None:
            n_explained = max(_EXPLAINED_VALUES // math.prod(self._table.row_shape), 10)
        check_scalar(n_explained, "n_explained", Integral, min_val=0)
        rows = check_like_fit(self, X) if count_rows(X) else np.empty((0, 1))
        scores = self._map(
            lambda records: self._held_out(records.cells, self._score(records)), rows
        )
        p_values = self._p_values_at(scores)
        q_values = false_discovery_control(p_values).reshape(-1)
        if len(scores) and q_values.min() > (fdr or _USUAL_FDR):
            n_known = int(np.sum(self._reservoir["marks"] == INLIER))
            n_known *= self.inlier_sampling_ == "random"
            # A sample of wide rows holds fewer than were calibrated on.
            n_known = len(self._inlier_scores) if n_known >= MIN_CALIBRATION_ROWS else n_known
            # Without a rate, a ranking is all that is wanted of cells, or with nothing known.
            if (n_known and by == "row") or fdr:
                warn_if_no_finding_was_possible(p_values, n_known, fdr or _USUAL_FDR)

        order = np.argsort(scores, kind="stable")
        order = order[q_values[order] <= (fdr or 1)]
        report = pd.DataFrame({"score": scores, "p_value": p_values, "q_value": q_values})
        with one_blas_thread(len(scores)):
            explainer, explained = self._explainer(rows), order[:n_explained]
            if by == "row":
                report = report.iloc[order].join(explainer.worst_cells(explained))
            else:
                cells = explainer.suspect_cells(explained).sort_values("score", kind="stable")
                report = cells.join(report.drop(columns="score"))[[*report, *cells.columns[:3]]]
        return report.set_axis(_index_of(X)[report.index])

    def _explainer(self, X: Rows) -> Explainer:
        return Explainer(X, self._table, self._read, self._score, self._kept_rows)


def _index_of(X: Rows) -> pd.Index:
    return X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(count_rows(X))
