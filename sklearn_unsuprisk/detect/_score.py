"""The detector's whole fitted score: cells in, scores out."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances_argmin

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._evidence.cross_fit import assign_folds, out_of_fold
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._validation import Rows, warn_if_constant
from sklearn_unsuprisk.detect._blend import Blend
from sklearn_unsuprisk.detect._clock import Clock
from sklearn_unsuprisk.detect._copies import common_rows, copy_groups
from sklearn_unsuprisk.detect._core import core_rows
from sklearn_unsuprisk.detect._coverage import is_one_sided
from sklearn_unsuprisk.detect._explain import contributions
from sklearn_unsuprisk.detect._sample import N_FOLDS, Sample
from sklearn_unsuprisk.detect._scorers import SCORERS
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._scorers.near import NearScorer
from sklearn_unsuprisk.detect._scorers.ratio import RatioScorer, RatioSettings
from sklearn_unsuprisk.detect._space import Space, View
from sklearn_unsuprisk.ratio._base import in_batches

_N_BASELINES = 128
_FLOOR_SHARE = 0.01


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

    @classmethod
    def fit(cls, sample: Sample, settings: RatioSettings) -> tuple[Score, np.ndarray]:
        """Return the score, and each row's score from a fit that never saw that row."""
        clock = Clock.fit(sample.cells, settings.table)
        sample = replace(sample, cells=clock(sample.cells)) if clock else sample
        return cls._fit(sample, clock, settings)

    @classmethod
    def _fit(
        cls, sample: Sample, clock: Clock | None, settings: RatioSettings
    ) -> tuple[Score, np.ndarray]:
        space = Space.fit(sample.cells, sample.is_category, sample.is_vector)
        points = View(space, sample.cells).points
        warn_if_constant(abs(points).sum(1) if sparse.issparse(points) else points)
        groups = copy_groups(sample.cells, points, sample.is_known)
        strata = sample.is_known + 2 * sample.is_confirmed
        folds = assign_folds(groups if groups.any() else np.arange(len(groups)), strata, N_FOLDS)

        if settings.is_blended:
            space, scorers, blend, held_out = _fit_blend(sample, groups, folds, settings)
        else:
            guide = _held_out_terms([NearScorer], sample, folds)[0]
            ratio, term = RatioScorer.cross_fit(sample, groups, settings, guide)
            scorers, blend, held_out = [ratio], None, ratio.log_ratio(term)
        typical = np.median(held_out[sample.is_known] if sample.n_known else held_out)
        baselines = sample.cells[np.flatnonzero(held_out >= typical)[:_N_BASELINES]]
        self = cls(clock, space, scorers, blend, baselines)
        if settings.is_blended and is_one_sided(sample, held_out, settings.table):
            plain = replace(sample, is_known=np.zeros_like(sample.is_known), trust=0.0)
            self.fallback, plain_scores = cls._fit(plain, None, settings)
            known = np.array([held_out, plain_scores])[:, sample.is_known]
            self.floor, self.fallback_floor = np.quantile(known, _FLOOR_SHARE, axis=1).tolist()
            held_out = self._reordered(held_out, plain_scores)
        if len(common := common_rows(sample.cells, groups)):
            # New rows will equal them, and a slightly lower final score would flag every one.
            held_out[common] = in_batches(self._of_timeless, sample.cells[common])
        return self, held_out

    @property
    def ratio(self) -> RatioScorer | None:
        """The deep ratio, if there were rows of both kinds to fit one."""
        return self.scorers[-1] if isinstance(self.scorers[-1], RatioScorer) else None

    @property
    def net(self) -> Net | None:
        """The ratio's networks."""
        return self.ratio.net if self.ratio else None

    @property
    def evidence(self) -> Evidence:
        """What was weighed."""
        if self.blend is None:
            return Evidence([RatioScorer.name], np.full(1, np.nan), np.ones(1))
        return self.blend.evidence

    def __call__(self, cells: Rows) -> np.ndarray:
        """Return the scores of a batch, which are higher for inliers."""
        return self._of_timeless(self.clock(cells) if self.clock else cells)

    def explain(self, cells: Rows) -> np.ndarray:
        """Return each cell's contribution to the score, with rows flattened."""
        cells = self.clock(cells) if self.clock else cells
        points, typical = (View(self.space, rows).points for rows in (cells, self.baselines))
        return contributions(
            self._of_timeless, cells, self.baselines, pairwise_distances_argmin(points, typical)
        )

    def _of_timeless(self, cells: Rows) -> np.ndarray:
        view = View(self.space, cells)
        terms = np.array([scorer(view) for scorer in self.scorers])
        if self.blend is None:
            return cast(RatioScorer, self.ratio).log_ratio(terms[0])
        scores = self.blend(terms)
        return self._reordered(scores, self.fallback(cells)) if self.fallback else scores

    def _reordered(self, scores: np.ndarray, plain_scores: np.ndarray) -> np.ndarray:
        is_far = (self.fallback_floor - plain_scores).clip(0, 1)
        is_below = np.maximum(is_far, (self.floor - scores).clip(0, 1))
        above = (1 - is_far) * (scores - self.floor).clip(min=0)
        return self.floor + above - is_below * (1 - plain_scores)


def _fit_blend(
    sample: Sample, groups: np.ndarray, folds: np.ndarray, settings: RatioSettings
) -> tuple[Space, list[Scorer], Blend, np.ndarray]:
    priors = {kind: prior for kind in SCORERS if (prior := kind.prior(sample)) > 0}
    ratio_prior = priors.pop(RatioScorer, 0)
    terms = _held_out_terms(list(priors), sample, folds)
    space, scorers = _fit_scorers(list(priors), sample)
    if ratio_prior:
        ratio, term = RatioScorer.cross_fit(sample, groups, settings, terms[0])
        scorers, terms = [*scorers, ratio], np.vstack([terms, term])
        priors[RatioScorer] = ratio_prior
    return space, scorers, *_cross_fit_blend(terms, priors, sample, folds)


def _fit_scorers(kinds: list[type[Scorer]], sample: Sample) -> tuple[Space, list[Scorer]]:
    is_trusted = sample.is_known.copy()
    suffice = sample.trust == 1 and sample.n_known > 0
    scaled_by = sample.cells[is_trusted] if suffice else sample.cells
    view = View(Space.fit(scaled_by, sample.is_category, sample.is_vector), sample.cells)
    if not suffice:
        is_trusted[core_rows(view.points, sample)] = True
    return view.space, [kind.fit(view, sample, is_trusted) for kind in kinds]


def _held_out_terms(kinds: list[type[Scorer]], sample: Sample, folds: np.ndarray) -> np.ndarray:
    def fit_and_score(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        if not sample.is_confirmed[train].any():
            # Every fold must have the same scorers, and outliers never calibrate anything.
            train = np.union1d(train, np.flatnonzero(sample.is_confirmed))
        space, scorers = _fit_scorers(kinds, sample[train])
        view = View(space, sample.cells[test])
        return np.column_stack([scorer(view) for scorer in scorers])

    return out_of_fold(fit_and_score, folds).T


def _cross_fit_blend(
    terms: np.ndarray, priors: dict[type[Scorer], float], sample: Sample, folds: np.ndarray
) -> tuple[Blend, np.ndarray]:
    # Confirmed outliers that all share a fold were never held out, so they are no evidence.
    is_confirmed = sample.is_confirmed & (len(set(folds[sample.is_confirmed])) > 1)

    def fit(rows: np.ndarray | slice) -> Blend:
        return Blend.fit(
            terms[:, rows], priors, sample.is_known[rows], is_confirmed[rows], sample.trust
        )

    held_out = out_of_fold(lambda train, test: fit(train)(terms[:, test]), folds)
    return fit(slice(None)), held_out
