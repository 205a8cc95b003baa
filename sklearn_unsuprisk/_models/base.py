"""The interface that post-tuning needs from a trained model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.utils import gen_batches
from torch import nn

from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._validation import Rows


class Tunable(ABC):
    """A view of a model as ``head()(features(inputs(X)))``, one logit for each class."""

    # False where the head is only the identity on the model's own scores.
    has_layer = True
    # False for margins, whose scale says nothing about probability.
    gives_log_odds = True
    # Whether it is a torch network, which users deploy without any wrapper.
    is_network = False
    # Pipelines and ensembles cost much for each call, so their batches are large.
    batch_rows = 8192

    def __init__(self, model: Any) -> None:
        self.model = model

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        """Return the model's classes, or None if the given `labels` are to name them."""
        return np.asarray(self.model.classes_)

    def name_classes(self, classes: np.ndarray) -> None:
        """Give logits in the order of `classes`, from now on."""
        return

    def inputs(self, X: Rows) -> Rows:
        """Return the rows as the model's last part gets them, where they can be compared."""
        return X

    def features(self, inputs: Rows) -> Rows:
        """Return what enters the last layer, of shape (n, d)."""
        return inputs

    @abstractmethod
    def head(self) -> Head:
        """Return the last layer."""

    @abstractmethod
    def set_head(self, head: Head) -> None:
        """Write the last layer into the model."""

    def network(self, X: Rows) -> tuple[nn.Module, Source]:
        """Return the whole model as a module that gives logits, and its inputs for X."""
        raise ValueError(
            f"tune='all' needs a torch module or a skorch net, got {type(self.model).__name__}."
        )

    def logits(self, inputs: Rows) -> np.ndarray:
        """Return the logits, of shape (n, n_classes), for what `inputs` gave."""
        return self.head()(self.features(inputs))

    def uncorrected(self, inputs: Rows, logits: np.ndarray) -> np.ndarray:
        """Return what these `logits` were before any correction from an earlier tuning."""
        return logits

    def predicted(self, inputs: Rows, logits: np.ndarray) -> np.ndarray:
        """Return the class number that the model gives each row, whose `logits` these are."""
        return logits.argmax(1)

    def map_inputs(self, function: Callable[[Rows], np.ndarray], X: Rows) -> np.ndarray:
        """Apply `function` to the `inputs` of X, a batch at a time."""
        n_rows = count_rows(X)
        if n_rows <= self.batch_rows:
            return function(self.inputs(X))
        parts = (take_rows(X, part) for part in gen_batches(n_rows, self.batch_rows))
        return np.concatenate([function(self.inputs(part)) for part in parts])
