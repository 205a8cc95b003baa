"""A trained model with its new rows, their labels and any reference rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state, indexable

from sklearn_unsuprisk._models.trained import copy_trained, known_labels
from sklearn_unsuprisk._posterior.model_sample import ModelSample
from sklearn_unsuprisk._posterior.problem import Problem
from sklearn_unsuprisk._posterior.proposals import Proposals, propose
from sklearn_unsuprisk._posterior.sample import Subsample
from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import Rows, encode_labels, read_reference

# Unless all are labeled, the model is run on so many rows, which give a share to within a point.
MAX_ROWS = 20_000


@dataclass
class Predictions:
    """A model's class numbers and logits for some rows."""

    predicted: np.ndarray
    logits: np.ndarray


class Deployment:
    """Checks the arguments, samples the new rows, and runs the model on them."""

    def __init__(
        self,
        model: Any,
        X: Rows,
        y: Any,
        reference: Any,
        unlabeled_label: Any,
        column_kinds: ColumnKinds,
        random_state: Any,
    ) -> None:
        (self.X,) = indexable(X)
        self.rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
        copy = copy_trained(model, self.X, known_labels(self.X, y, unlabeled_label, reference))
        self.model, self.classes = copy.view(), copy.classes
        self.codes = encode_labels(y, unlabeled_label, count_rows(self.X), self.classes)[1]
        self.subsample = Subsample.of(self.codes, MAX_ROWS, self.rng)
        self.reference = None if reference is None else read_reference(reference, self.classes)
        self.column_kinds, rows = column_kinds, take_rows(self.X, self.subsample.rows)
        self.model_sample = ModelSample.of(
            self.model, rows, self.subsample, self.reference, column_kinds, self.rng
        )

    def predictions(self, X: Rows) -> Predictions:
        """Run the model on some rows."""

        def both(inputs: Rows) -> np.ndarray:
            logits = self.model.logits(inputs)
            return np.c_[self.model.predicted(inputs, logits), logits]

        found = self.model.map_inputs(both, X)
        return Predictions(found[:, 0].astype(int), found[:, 1:])

    def problem(self) -> Problem:
        """Set the problem up for the posterior, with the model as it is."""
        return Problem(
            sample=self.model_sample.sample,
            codes=self.subsample.codes,
            shares=None,
            scores=self.model_sample.logits,
            gives_log_odds=self.model.gives_log_odds,
            is_frozen=True,
            loss="hinge",
            trainer=Trainer(torch.device("cpu"), self.rng),
        )


def frozen_proposals(problem: Problem) -> Proposals:
    """Run the experts for a model that has seen none of the labels."""
    return propose(problem, lambda visible: replace(problem, codes=visible))
