"""The interface that post-tuning needs from a trained model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import gen_batches
from torch import nn

from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._validation import Rows

_SCORING_ROWS = 8192


class Tunable(ABC):
    """A view of a model as ``features(X) @ weight + bias``, the log odds of class 1."""

    # False where the "layer" is only the identity on the model's own score.
    has_layer = True
    # False for margins, whose scale says nothing about probability.
    gives_log_odds = True

    def __init__(self, model: Any) -> None:
        self.model = model

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        """Return the model's two classes, or None if the given `labels` are to name them."""
        return np.asarray(self.model.classes_)

    @abstractmethod
    def features(self, X: Rows) -> Rows:
        """Return what enters the last layer, of shape (n, d)."""

    @abstractmethod
    def layer(self) -> tuple[np.ndarray, float]:
        """Return the last layer as one weight vector and one bias, in float64."""

    @abstractmethod
    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        """Write the last layer into the model."""

    def network(self, X: Rows) -> tuple[nn.Module, Source]:
        """Return the whole model as a module that gives logits, and its inputs for X."""
        raise ValueError(
            f"tune='all' needs a torch module or a skorch net, got {type(self.model).__name__}."
        )

    def scores(self, X: Rows, layer: Sequence[Any] | None = None) -> np.ndarray:
        """Return the output of its own or another last layer, a batch of features at a time."""
        weight, bias = layer or self.layer()
        n_rows = count_rows(X)
        if n_rows <= _SCORING_ROWS:
            return self.features(X) @ weight + bias
        parts = (take_rows(X, part) for part in gen_batches(n_rows, _SCORING_ROWS))
        return np.concatenate([self.features(part) @ weight + bias for part in parts])


def require_two_classes(n_classes: int) -> None:
    """Raise unless the model is binary."""
    if n_classes != 2:
        raise ValueError(
            f"Only binary classification is supported, but the model has {n_classes} classes."
        )
