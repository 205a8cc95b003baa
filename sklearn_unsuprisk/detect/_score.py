"""The detector's whole fitted score: cells in, scores out."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import pairwise_distances_argmin

from sklearn_unsuprisk._evidence.blend import Blend
from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._evidence.cross_fit import N_FOLDS, assign_folds, out_of_fold
from sklearn_unsuprisk._evidence.held_out import calibrating_rows
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.records import Records
from sklearn_unsuprisk._table.vectors import flatten
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._validation import Rows, warn_if_constant
from sklearn_unsuprisk.detect import _series
from sklearn_unsuprisk.detect._cells.model import CellModel
from sklearn_unsuprisk.detect._clock import Clock
from sklearn_unsuprisk.detect._copies import common_rows, copy_groups, one_of_each
from sklearn_unsuprisk.detect._core import core_rows
from sklearn_unsuprisk.detect._coverage import is_one_sided
from sklearn_unsuprisk.detect._explain import contributions
from sklearn_unsuprisk.detect._review_model import ReviewModel, look_reviewed, may_be_reviewed
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._scorers import SCORERS
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._scorers.distances import NearScorer
from sklearn_unsuprisk.detect._scorers.ratio import RatioScorer, RatioSettings
from sklearn_unsuprisk.detect._space import Space, View
from sklearn_unsuprisk.ratio._base import in_batches

# `explain` picks the nearest of so many typical rows, which the model must hold.
_N_BASELINES = 128
# The `floor` lies above this share of the known inliers, which is less than the usual alarm rate.
_FLOOR_SHARE = 0.01


class Origin(NamedTuple):
    """What is known of how the rows came about."""

    inlier_sampling: str
    time_ordered: bool | str
    has_running_index: bool


@dataclass
class Score(Part):
    """The blend of some scorers or, without a `blend`, the log of the ratio alone."""

    clock: Clock | None
    space: Space
    scorers: list[Scorer]
    blend: Blend | None
    # Typical inliers, which `explain` compares rows with.
    baselines: Rows
    # Where the known inliers may be one kind among several, rows below `floor` may be inliers
    # too. They stay below, but in the order that knowing nothing would give them.
    fallback: Score | None = None
    floor: float = -np.inf
    fallback_floor: float = -np.inf
    review_model: ReviewModel | None = None

    @classmethod
    def fit(
        cls, sample: TrainingRows, settings: RatioSettings, origin: Origin
    ) -> tuple[Score, np.ndarray, np.ndarray]:
        """Return the score, each row's held-out score, and which of those calibrate."""
        clock = Clock.fit(sample.cells, sample.table)
        sample = replace(sample, cells=clock(sample.cells)) if clock else sample
        groups, times = _groups(sample), _times(sample, origin)
        in_order = times is not None
        sample = replace(sample, is_representative=one_of_each(groups, sample))
        if settings.is_blended and _is_review(sample, origin.inlier_sampling):
            sample = sample.as_reviewed()
        held_together = groups
        if times is not None:
            first_copies = np.unique(groups, return_index=True)[1][groups]
            held_together = _series.blocks(sample, times)[first_copies]
        self, held_out = cls._fit(sample, clock, held_together, settings)
        if not in_order and len(common := common_rows(sample.cells, groups)):
            # New rows will equal them, and a slightly lower final score would flag every one.
            held_out[common] = in_batches(self, sample.records[common])
        is_inlier = calibrating_rows(held_out, sample.is_known, sample.is_confirmed)
        if in_order:
            _series.warn_if_drifting(held_out[is_inlier], held_together[is_inlier])
        return self, held_out, is_inlier

    @classmethod
    def _fit(
        cls, sample: TrainingRows, clock: Clock | None, groups: np.ndarray, settings: RatioSettings
    ) -> tuple[Score, np.ndarray]:
        """Fit, with the rows of each of the `groups` held out together."""
        folds = assign_folds(
            pd.factorize(groups, sort=True)[0] if np.ptp(groups) else np.arange(len(groups)),
            sample.strata,
            N_FOLDS,
        )
        if settings.is_blended:
            space, scorers, blend, held_out = _fit_blend(sample, groups, folds, settings)
        else:
            guide = _held_out_distances(sample, folds)
            ratio, term = RatioScorer.cross_fit(sample, groups, settings, guide)
            space = _fit_scorers([], sample)[0]
            scorers, blend, held_out = [ratio], None, ratio.log_ratio(term)
        typical = np.median(held_out[sample.is_known] if sample.n_known else held_out)
        baselines = sample.records.cells[np.flatnonzero(held_out >= typical)[:_N_BASELINES]]
        self = cls(clock, space, scorers, blend, baselines)
        if settings.is_blended and is_one_sided(sample, held_out, settings.table):
            self.fallback, plain_scores = cls._fit(
                sample.with_none_known(), clock, groups, settings
            )
            known = np.array([held_out, plain_scores])[:, sample.is_known]
            self.floor, self.fallback_floor = np.quantile(known, _FLOOR_SHARE, axis=1).tolist()
            held_out = self._reordered(held_out, plain_scores)
        if sample.is_dismissed.any():
            view = View(space, sample.records, sample.cells)
            self.review_model, held_out = ReviewModel.cross_fit(view, sample, folds, held_out)
        return self, held_out

    @property
    def ratio(self) -> RatioScorer | None:
        """The deep ratio, if there were rows of both kinds to fit one."""
        return self.scorers[-1] if isinstance(self.scorers[-1], RatioScorer) else None

    @property
    def has_cell_model(self) -> bool:
        """Whether single cells can be judged."""
        return self.space.cell_model is not None

    @property
    def net(self) -> Net | None:
        """The ratio's networks."""
        return self.ratio.net if self.ratio else None

    @property
    def evidence(self) -> Evidence:
        """What was weighed."""
        if self.blend is None:
            return Evidence.only(RatioScorer.name)
        return self.blend.evidence

    def view(self, records: Records) -> View:
        """Return some rows in the forms that the scorers take."""
        cells = records.measured
        return View(self.space, records, self.clock(cells) if self.clock else cells)

    def explain(self, records: Records) -> np.ndarray:
        """Return each cell's contribution to the score, with rows flattened."""
        typical = replace(records, cells=self.baselines)
        nearest = pairwise_distances_argmin(self.view(records).points, self.view(typical).points)
        return contributions(
            lambda cells: self(replace(records, cells=cells)),
            records.cells,
            self.baselines,
            nearest,
        )

    def blame(self, records: Records, seen: Records) -> tuple[np.ndarray, list[Any]]:
        """Return the cell that contributes most against each row, and its median in `seen` rows."""
        columns = self.explain(records).argmin(1)
        distinct, positions = np.unique(columns, return_inverse=True)
        cells = seen.cells if seen.cells.ndim == 2 else seen.cells.reshape(seen.shape[0], -1)
        return columns, np.median(flatten(cells[:, distinct]), axis=0)[positions].tolist()

    def __call__(self, records: Records) -> np.ndarray:
        """Return the scores of a batch, which are higher for inliers."""
        view = self.view(records)
        terms = np.array([scorer(view) for scorer in self.scorers])
        if self.blend is None:
            return cast(RatioScorer, self.ratio).log_ratio(terms[0])
        scores = self.blend(terms)
        if self.review_model:
            return self.review_model(view, scores)
        return self._reordered(scores, self.fallback(records)) if self.fallback else scores

    def _reordered(self, scores: np.ndarray, plain_scores: np.ndarray) -> np.ndarray:
        """Keep the scores of rows above both floors, and order the others by `plain_scores`."""
        # Both ramp from 0 to 1 over a unit below their floor, so that the score has no step.
        far_weight = (self.fallback_floor - plain_scores).clip(0, 1)
        below_weight = np.maximum(far_weight, (self.floor - scores).clip(0, 1))
        margin_above_floor, plain_depth = (scores - self.floor).clip(min=0), 1 - plain_scores
        return self.floor + (1 - far_weight) * margin_above_floor - below_weight * plain_depth


def _groups(sample: TrainingRows) -> np.ndarray:
    """Return a number for each row that its copies share."""
    space = Space.fit(sample.cells, sample)
    points = View(space, sample.records, sample.cells).points
    warn_if_constant(abs(points).sum(1) if sparse.issparse(points) else points)
    return copy_groups(sample, points)


def _times(sample: TrainingRows, origin: Origin) -> np.ndarray | None:
    """Return when each row came, if the rows are a series."""
    if not origin.time_ordered:
        return None
    return _series.find_times(sample, origin.has_running_index, origin.time_ordered != "auto")


def _is_review(sample: TrainingRows, inlier_sampling: str) -> bool:
    if inlier_sampling != "auto" or not may_be_reviewed(sample):
        return inlier_sampling == "reviewed"
    # These scores treat marked and other rows alike, so they needn't be held out.
    none = np.zeros_like(sample.is_known)
    plain = replace(sample.with_none_known(), is_confirmed=none, is_wrong=sample.is_wrong[:, :0])
    scorer_classes = _scorers_for(plain)
    space, scorers = _fit_scorers(scorer_classes, plain)
    view = View(space, sample.records, sample.cells)
    terms = np.array([scorer(view) for scorer in scorers])
    blend = Blend.fit(
        terms,
        [scorer_class.traits(plain) for scorer_class in scorer_classes],
        none,
        none,
        known_weight=0,
    )
    return look_reviewed(sample, blend(terms))


def _scorers_for(sample: TrainingRows) -> list[type[Scorer]]:
    return [scorer_class for scorer_class in SCORERS if scorer_class.prior(sample) > 0]


def _fit_blend(
    sample: TrainingRows, groups: np.ndarray, folds: np.ndarray, settings: RatioSettings
) -> tuple[Space, list[Scorer], Blend, np.ndarray]:
    scorer_classes = _scorers_for(sample)
    one_by_one = [
        scorer_class for scorer_class in scorer_classes if scorer_class is not RatioScorer
    ]
    terms = _held_out_terms(one_by_one, sample, folds)
    space, scorers = _fit_scorers(one_by_one, sample)
    if RatioScorer in scorer_classes:
        ratio, term = RatioScorer.cross_fit(sample, groups, settings, terms[0])
        scorers, terms = [*scorers, ratio], np.vstack([terms, term])
    traits = [scorer.traits(sample) for scorer in scorers]
    marks = sample.is_known, sample.is_confirmed
    return space, scorers, *Blend.cross_fit(terms, traits, *marks, sample.known_weight, folds)


def _fit_space(sample: TrainingRows) -> tuple[View, np.ndarray]:
    """Return the rows in a space that is fitted to them, and which are taken for inliers."""
    is_trusted = sample.is_known.copy()
    scaled_by = sample.cells[is_trusted] if sample.known_suffice else sample.cells
    space = Space.fit(scaled_by, sample)
    view = View(space, sample.records, sample.cells)
    if not sample.known_suffice:
        is_trusted[core_rows(view.points, sample)] = True
    return view, is_trusted


def _fit_scorers(
    scorer_classes: list[type[Scorer]], sample: TrainingRows
) -> tuple[Space, list[Scorer]]:
    view, is_trusted = _fit_space(sample)
    if sample.has_cells:
        view.space.cell_model = CellModel.fit(view, sample, is_trusted)
    return view.space, [
        scorer_class.fit(view, sample, is_trusted) for scorer_class in scorer_classes
    ]


def _held_out_distances(sample: TrainingRows, folds: np.ndarray) -> np.ndarray:
    """Return each row's distance from the known inliers of the other folds."""

    def fit_and_score(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        view, is_trusted = _fit_space(sample[train])
        near = NearScorer.fit(view, sample[train], is_trusted)
        return near(View(view.space, sample.records[test], sample.cells[test]))

    return out_of_fold(fit_and_score, folds)


def _held_out_terms(
    scorer_classes: list[type[Scorer]], sample: TrainingRows, folds: np.ndarray
) -> np.ndarray:
    def fit_and_score(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        if not sample.is_confirmed[train].any():
            # Every fold must have the same scorers, and outliers never calibrate anything.
            train = np.union1d(train, np.flatnonzero(sample.is_confirmed))
        space, scorers = _fit_scorers(scorer_classes, sample[train])
        view = View(space, sample.records[test], sample.cells[test])
        return np.column_stack([scorer(view) for scorer in scorers])

    return out_of_fold(fit_and_score, folds).T
