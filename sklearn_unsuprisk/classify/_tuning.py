"""One run of post-tuning: sample the rows, fit the posterior, and change the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._logits import shrunk_offsets, softmax
from sklearn_unsuprisk._models.tuned import TunedModel
from sklearn_unsuprisk._posterior import risk_expert
from sklearn_unsuprisk._posterior.model_sample import ModelSample
from sklearn_unsuprisk._posterior.posterior import fit_posterior
from sklearn_unsuprisk._posterior.problem import Problem
from sklearn_unsuprisk._posterior.sample import Subsample
from sklearn_unsuprisk._risk.objective import RiskProblem
from sklearn_unsuprisk._sklearn import take_rows
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import UNLABELED, Rows, warn_if_constant
from sklearn_unsuprisk.classify._base import predicted_shares
from sklearn_unsuprisk.classify._bases import BaseTraining
from sklearn_unsuprisk.classify._changes import Change, smallest_change, threshold_change
from sklearn_unsuprisk.classify._temperature import sharpened
from sklearn_unsuprisk.classify._warnings import (
    warn_if_contradicted,
    warn_if_erased,
    warn_of_doubts,
)
from sklearn_unsuprisk.classify._whole_network import (
    train_all_weights,
    train_held_in_place,
    train_last_layer,
)
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

_FOLD_FAILED = (
    "The estimator could be trained on all labels, but failed when it was trained without a fifth "
    "of them, which is how it is weighed. Let it take fewer rows and unseen levels, for instance "
    "with OneHotEncoder(handle_unknown='ignore') or a smaller cv, or label more rows."
)


@dataclass
class Outcome:
    """What was done to the model, and why."""

    action: str
    shares: np.ndarray
    evidence: Evidence
    changed_share: float = 0.0
    history: Sequence[Any] = ()
    label_sampling: str | None = None
    still_right: float = np.nan


@dataclass
class Tuning:
    """A model to change in place, its new rows, and what is known about them."""

    base: TunedModel
    X: Rows
    codes: np.ndarray
    shares: np.ndarray | None
    reference: tuple[Rows, np.ndarray] | None
    label_sampling: str
    # None for a model that came trained.
    retrain: BaseTraining | None
    column_kinds: ColumnKinds
    loss: str
    max_samples: int
    trainer: Trainer

    def __post_init__(self) -> None:
        self.subsample = Subsample.of(self.codes, self.max_samples, self.trainer.rng)
        self.model_sample = self._run_model(self.base)
        self.logits = self.model_sample.logits[: self.subsample.n_uniform]

    def run(self, strategy: str, tune: str) -> Outcome:
        """Change the model as the estimator's settings ask."""
        warn_if_constant(self.logits)
        has_labels = len(self.subsample.labeled) > 0
        if not has_labels:
            warn_if_contradicted(self.shares, predicted_shares(self.logits))
        model = self.model_sample.model
        shares = predicted_shares(self.logits) if self.shares is None else self.shares
        if strategy == "published" and (model.has_layer or tune == "all"):
            train = train_all_weights if tune == "all" else train_last_layer
            unlabeled = self.codes.clip(max=UNLABELED)
            return self._train(train, Outcome("risk", shares, Evidence.only("risk")), unlabeled)
        if tune == "all":  # raises for a model that is no network, even if nothing is to change
            model.network(take_rows(self.X, slice(2)))
        learns = strategy == "risk" or (strategy == "auto" and has_labels)
        if self.shares is None and not learns:
            # New shares and drift look alike, so no change is safe.
            return Outcome("keep", shares, Evidence.only("model"))
        outcome = self._change(strategy, stays_plain=tune != "auto" or model.is_network)
        if tune == "all" and strategy != "threshold":
            return self._train(train_held_in_place, outcome, self.codes)
        return outcome

    def _change(self, strategy: str, stays_plain: bool) -> Outcome:
        """Change the last layer, or put a correction behind the model."""
        problem, rng = self.problem(), self.trainer.rng
        if strategy == "auto":
            posterior = fit_posterior(problem, self.make_problem, self.label_sampling)
            warn_of_doubts(posterior, self.shares)
            problem = posterior.problem
            targets = sharpened(posterior.probabilities, softmax(problem.base))
            change = smallest_change(self.model_sample, targets, stays_plain, rng)
            outcome = Outcome(change.action, posterior.shares, posterior.expert_summary)
            outcome.label_sampling = posterior.label_sampling
            outcome.still_right = posterior.still_right
        elif strategy == "risk":
            targets = risk_expert.propose(problem)
            change = smallest_change(self.model_sample, targets, stays_plain, rng)
            shares = targets[: self.subsample.n_uniform].mean(0)
            outcome = Outcome(
                "risk", shares if self.shares is None else self.shares, Evidence.only("risk")
            )
        else:
            change = threshold_change(
                self.model_sample, problem.slope, np.zeros(len(self.base.classes))
            )
            assert self.shares is not None
            outcome = Outcome(change.action, self.shares, Evidence.only("model"))
        outcome.history = problem.history
        if change.action != "keep":
            outcome.changed_share = self._meet_shares(change, problem.shares)
            if change.head is not None:
                self.model_sample.model.set_head(change.head)
            self.base.correction = change.correction
        return outcome

    def _train(self, train: Any, outcome: Outcome, codes: np.ndarray) -> Outcome:
        """Train the model's own weights on the risk."""
        subsample, model = self.subsample, self.model_sample.model
        rows = np.r_[subsample.rows, subsample.others]
        population = np.r_[: subsample.n_uniform, len(subsample.rows) : len(rows)]
        risk, X = UnsupervisedRiskLoss(outcome.shares, self.loss), take_rows(self.X, rows)
        # A labeled row may be among the others too, and its label must count once.
        labels = np.where(pd.Index(rows).duplicated(), UNLABELED, codes[rows])
        history = train(model, X, RiskProblem(risk, population, labels), self.trainer).history
        after = model.map_inputs(model.logits, take_rows(X, slice(subsample.n_uniform)))
        changed_share = float(np.mean(after.argmax(1) != self.logits.argmax(1)))
        return replace(outcome, action="risk", changed_share=changed_share, history=history)

    def _meet_shares(self, change: Change, shares: np.ndarray | None) -> float:
        """Set the offsets on all the rows drawn, and return the share whose class changes."""
        own, model, subsample = self.model_sample, self.model_sample.model, self.subsample

        def old_and_new(inputs: Rows) -> np.ndarray:
            logits = model.logits(inputs)
            return np.c_[model.predicted(inputs, logits), change.logits(own, inputs, logits)]

        before = own.predicted[: subsample.n_uniform]
        after = change.logits(own, own.inputs, own.logits)[: subsample.n_uniform]
        if shares is not None:
            if len(subsample.others):
                both = model.map_inputs(old_and_new, take_rows(self.X, subsample.others))
                before, after = np.r_[before, both[:, 0].astype(int)], np.r_[after, both[:, 1:]]
            offsets = shrunk_offsets(after, shares)
            change.shift(offsets)
            after = after + offsets
            warn_if_erased(before, after.argmax(1), shares)
        return float(np.mean(after.argmax(1) != before))

    def _run_model(self, base: TunedModel, earlier: ModelSample | None = None) -> ModelSample:
        model = base.view(self.trainer.mixed_precision)
        rows = take_rows(self.X, self.subsample.rows)
        return ModelSample.of(
            model,
            rows,
            self.subsample,
            self.reference,
            self.column_kinds,
            self.trainer.rng,
            earlier,
        )

    def problem(self) -> Problem:
        """Set the problem up with all labels."""
        return self._problem(self.model_sample, self.subsample.codes)

    def make_problem(self, visible: np.ndarray) -> Problem:
        """Set the problem up with a base that has seen only the `visible` labels."""
        if self.retrain is None:
            return self._problem(self.model_sample, visible)
        codes = self.codes.copy()
        codes[self.subsample.rows[visible != self.subsample.codes]] = UNLABELED
        try:
            base = self.retrain(codes, self.trainer.unobserved())[0]
            model_sample = self._run_model(base, self.model_sample)
        except Exception as error:
            error.add_note(_FOLD_FAILED)
            raise
        return self._problem(model_sample, visible)

    def _problem(self, model_sample: ModelSample, visible: np.ndarray) -> Problem:
        return Problem(
            sample=model_sample.sample,
            codes=visible,
            shares=self.shares,
            scores=model_sample.logits,
            gives_log_odds=model_sample.model.gives_log_odds,
            is_frozen=self.retrain is None,
            loss=self.loss,
            trainer=self.trainer,
        )
