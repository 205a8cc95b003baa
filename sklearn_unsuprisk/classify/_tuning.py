"""One run of post-tuning: sample the rows, pool the candidates, and change the model."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import binom

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._sklearn import take_rows
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import UNLABELED, Rows, warn_if_constant
from sklearn_unsuprisk.classify._base import draw_rows, population_rows, predicted_shares
from sklearn_unsuprisk.classify._bases import BaseTraining
from sklearn_unsuprisk.classify._calibration import lifting_offsets, matching_offsets, softmax
from sklearn_unsuprisk.classify._candidates import CANDIDATES, mixture, model, risk
from sklearn_unsuprisk.classify._candidates.base import Candidate
from sklearn_unsuprisk.classify._changes import (
    Change,
    agrees,
    smallest_change,
    threshold_change,
)
from sklearn_unsuprisk.classify._graph import N_NEIGHBORS
from sklearn_unsuprisk.classify._objective import RiskProblem
from sklearn_unsuprisk.classify._pool import Pooled, pool
from sklearn_unsuprisk.classify._problem import Problem
from sklearn_unsuprisk.classify._safe_choice import with_frozen_model
from sklearn_unsuprisk.classify._sampling import ModelSample
from sklearn_unsuprisk.classify._tuned import TunedModel
from sklearn_unsuprisk.classify._whole_network import (
    train_all_weights,
    train_held_in_place,
    train_last_layer,
)
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss


@dataclass
class Outcome:
    """What was done to the model."""

    action: str
    shares: np.ndarray
    evidence: Evidence
    changed_share: float = 0.0
    history: Sequence[Any] = ()


@dataclass
class Tuning:
    """A model to change in place, its new rows, and what is known about them."""

    base: TunedModel
    X: Rows
    codes: np.ndarray
    shares: np.ndarray | None
    reference: tuple[Rows, np.ndarray] | None
    # None for a model that came trained.
    retrain: BaseTraining | None
    loss: str
    max_samples: int
    trainer: Trainer

    def __post_init__(self) -> None:
        rng = self.trainer.rng
        self.rows, n_sample, self.n_population = draw_rows(self.codes, self.max_samples, rng)
        self.sampled, self.others = np.split(self.rows, [n_sample])
        self.seen = self._see(self.base)
        self.logits = self.seen.logits[: self.n_population]
        self.has_labels = bool(np.any(self.codes != UNLABELED))
        if self._labels_are_mistakes():
            warnings.warn(
                "The model gets nearly every labeled row wrong, so they were probably picked "
                "as its mistakes, or their classes are swapped. Learning from them would turn "
                "the model around, so they are ignored. Label random or suggested rows.",
                stacklevel=6,
            )
            self.codes = self.codes.clip(max=UNLABELED)
            self.__post_init__()

    def _labels_are_mistakes(self) -> bool:
        codes = self.codes[self.sampled]
        is_right = (self.seen.logits.argmax(1) == codes)[codes != UNLABELED]
        is_picked = self.retrain is None and np.any(self.codes == UNLABELED) and len(is_right) > 0
        # Even a model that guesses would do better.
        chance = binom.cdf(is_right.sum(), len(is_right), 1 / len(self.base.classes))
        return bool(is_picked and is_right.mean() < 0.05 and chance < 0.01)

    def run(self, strategy: str, tune: str) -> Outcome:
        """Change the model as the estimator's settings ask."""
        warn_if_constant(self.logits)
        if not self.has_labels:
            self._warn_if_contradicted()
        model = self.seen.model
        if strategy == "published" and (model.has_layer or tune == "all"):
            shares = predicted_shares(self.logits) if self.shares is None else self.shares
            outcome = Outcome("risk", shares, _only("risk"))
            train, codes = (
                train_all_weights if tune == "all" else train_last_layer,
                self.codes.clip(max=UNLABELED),
            )
        else:
            outcome = self._change(strategy, stays_plain=tune != "auto" or model.is_network)
            if tune != "all" or strategy == "threshold":
                return outcome
            train, codes = train_held_in_place, self.codes
        risk, X = UnsupervisedRiskLoss(outcome.shares, self.loss), take_rows(self.X, self.rows)
        problem = RiskProblem(risk, population_rows(self.codes[self.rows]), codes[self.rows])
        history = train(model, X, problem, self.trainer).history
        after = model.map_inputs(model.logits, take_rows(X, slice(self.n_population)))
        changed_share = float(np.mean(after.argmax(1) != self.logits.argmax(1)))
        return replace(outcome, action="risk", changed_share=changed_share, history=history)

    def pool(
        self, candidates: list[Candidate], shares: np.ndarray | None, uses_labels: bool = True
    ) -> Pooled:
        """Return the candidates' pooled probabilities for the sample."""
        codes = self.codes[self.sampled]
        visible = codes if uses_labels else codes.clip(max=UNLABELED)
        pooled = pool(self._pose, visible, shares, candidates)
        is_frozen = self.retrain is None and pooled.evidence.names[0] == "model"
        return with_frozen_model(pooled) if is_frozen and pooled.problem.has_labels else pooled

    def _change(self, strategy: str, stays_plain: bool) -> Outcome:
        candidates, shares = self._plan(strategy)
        if not candidates:
            shares = predicted_shares(self.logits) if self.shares is None else self.shares
            return Outcome("keep", shares, _only("model"))
        if candidates == [model.CANDIDATE]:
            problem = self._pose_unlabeled(shares)
            change = threshold_change(self.seen, problem.slope, problem.offsets)
            outcome = Outcome(change.action, problem.believed_shares, _only("model"))
        else:
            pooled = self.pool(candidates, shares)
            change = smallest_change(self.seen, pooled, stays_plain, self.trainer.rng)
            found, shares = pooled.probabilities[: self.n_population].mean(0), pooled.problem.shares
            action = "risk" if strategy == "risk" else change.action
            outcome = Outcome(action, found if shares is None else shares, pooled.evidence)
            outcome.history = pooled.problem.history
        outcome.changed_share = self._place(change, shares)
        if change.head is not None:
            self.seen.model.set_head(change.head)
        self.base.correction = change.correction
        return outcome

    def _plan(self, strategy: str) -> tuple[list[Candidate], np.ndarray | None]:
        """Return the candidates to weigh, and the shares that they are to have."""
        if strategy == "risk":
            return [replace(risk.CANDIDATE, prior=lambda problem: 1.0)], self.shares
        if strategy != "auto":
            return [] if self.shares is None else [model.CANDIDATE], self.shares
        if self.has_labels:
            return CANDIDATES, self.shares
        if self.shares is None:  # new shares and drift look alike, so no change is safe
            return [], None
        is_close = self.seen.model.gives_log_odds and agrees(self.logits, self.shares)
        shares = softmax(self.logits).mean(0) if is_close else self.shares
        offsets_alone = [] if is_close else [model.CANDIDATE]
        if len(shares) * N_NEIGHBORS > self.n_population:  # classes too small to have a shape
            return offsets_alone, shares
        if self.reference is not None:
            if self.seen.has_drifted(shares, self.trainer.rng):
                return CANDIDATES, shares
        elif risk.suits(self.seen.sample, len(shares)):
            return [model.CANDIDATE, risk.CANDIDATE], shares
        # Between two classes, the rows' shape misleads as often as it helps.
        may_bend = len(shares) > 2 and not is_close
        is_astray = may_bend and mixture.finds_model_astray(self._pose_unlabeled(shares))
        return CANDIDATES if is_astray else offsets_alone, shares

    def _pose_unlabeled(self, shares: np.ndarray | None) -> Problem:
        return self._pose(self.codes[self.sampled].clip(max=UNLABELED), shares)

    def _place(self, change: Change, shares: np.ndarray | None) -> float:
        """Set the offsets on all the rows drawn, and return the share whose class changes."""
        seen, before = self.seen, self.seen.predicted[: self.n_population]

        def old_and_new(inputs: Rows) -> np.ndarray:
            logits = seen.model.logits(inputs)
            return np.c_[seen.model.predicted(inputs, logits), change.logits(seen, inputs, logits)]

        after = change.logits(seen, seen.inputs, seen.logits)[: self.n_population]
        if shares is not None:
            if len(self.others):
                both = seen.model.map_inputs(old_and_new, take_rows(self.X, self.others))
                before, after = np.r_[before, both[:, 0].astype(int)], np.r_[after, both[:, 1:]]
            offsets = matching_offsets(after, shares)
            # Tied scores can leave a rare class likely nowhere, however well the model finds it.
            # It keeps a tenth of the rows that both the model and the shares expect.
            expected = np.minimum(
                np.bincount(before, minlength=len(shares)), (shares * len(after)).round()
            )
            offsets += lifting_offsets(after + offsets, np.ceil(expected / 10).astype(int))
            change.shift(offsets)
            after = after + offsets
        return float(np.mean(after.argmax(1) != before))

    def _see(self, base: TunedModel, earlier: ModelSample | None = None) -> ModelSample:
        model = base.view(self.trainer.mixed_precision)
        inputs = model.inputs(take_rows(self.X, self.sampled))
        if earlier is not None and earlier.has_inputs(inputs):
            return replace(earlier, model=model, logits=model.logits(inputs))
        seen = ModelSample.of(model, inputs, self.n_population, self.trainer.rng)
        if self.reference is not None:
            seen.refer_to(*self.reference, self.trainer.rng)
        return seen

    def _pose(self, visible: np.ndarray, shares: np.ndarray | None) -> Problem:
        seen, hidden = self.seen, self.sampled[visible != self.codes[self.sampled]]
        if self.retrain is not None and len(hidden) and np.any(visible != UNLABELED):
            codes = self.codes.copy()
            codes[hidden] = UNLABELED
            seen = self._see(self.retrain(codes, self.trainer.unobserved())[0], seen)
        return Problem(
            seen.sample,
            visible,
            shares,
            seen.logits,
            seen.model.gives_log_odds,
            self.retrain is None,
            self.loss,
            self.trainer,
        )

    def _warn_if_contradicted(self) -> None:
        predicted = predicted_shares(self.logits)
        if self.shares is not None and np.abs(predicted - self.shares).sum() / 2 > 0.4:
            k = np.argmax(self.shares - predicted)
            warnings.warn(
                f"p0={self.shares[k]:.2g} for classes_[{k}], but the model's predictions give "
                f"{predicted[k]:.2g}. Check that p0 follows the order of classes_.",
                stacklevel=5,
            )


def _only(name: str) -> Evidence:
    return Evidence([name], np.full(1, np.nan), np.ones(1))
