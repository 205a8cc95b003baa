"""scikit-learn's classifiers as tunable models."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.utils.validation import validate_data
from torch import nn

from sklearn_unsuprisk._sklearn import ACTIVATIONS
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._validation import Rows, check_numeric
from sklearn_unsuprisk.risk._models.base import Tunable

# A forest's votes of 0 and 1 need finite log odds.
_SMALLEST_PROBABILITY = 1e-6


def _checked(model: Any, X: Rows) -> Rows:
    rows = check_numeric(X, model)
    validate_data(model, X if hasattr(X, "columns") else rows, reset=False, skip_check_array=True)
    return rows


class LinearModel(Tunable):
    """A linear classifier, whose features are the rows themselves."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.gives_log_odds = hasattr(model, "predict_proba")

    def features(self, X: Rows) -> Rows:
        return _checked(self.model, X)

    def layer(self) -> tuple[np.ndarray, float]:
        coef = self.model.coef_
        weight = coef.toarray() if sparse.issparse(coef) else coef
        return weight.ravel().astype(float), float(np.ravel(self.model.intercept_)[0])

    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        self.model.coef_ = weight.reshape(self.model.coef_.shape)
        self.model.intercept_ = np.array([bias])


class Perceptron(Tunable):
    """An `MLPClassifier`, whose features are its last hidden units."""

    def features(self, X: Rows) -> Rows:
        hidden = _checked(self.model, X)
        for weight, bias in zip(self.model.coefs_[:-1], self.model.intercepts_[:-1], strict=True):
            hidden = hidden @ weight + bias
            ACTIVATIONS[self.model.activation](hidden)
        return hidden

    def layer(self) -> tuple[np.ndarray, float]:
        return self.model.coefs_[-1][:, 0].astype(float), float(self.model.intercepts_[-1][0])

    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        self.model.coefs_[-1][:, 0] = weight
        self.model.intercepts_[-1][0] = bias


class ScoreOnly(Tunable):
    """Any classifier with scores. It can't hold a new layer, so the caller keeps that."""

    has_layer = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.gives_log_odds = hasattr(model, "predict_proba")
        if not self.gives_log_odds and not hasattr(model, "decision_function"):
            raise TypeError(
                f"{type(model).__name__} has neither predict_proba nor decision_function, "
                "so there are no scores to tune."
            )

    def features(self, X: Rows) -> Rows:
        if not self.gives_log_odds:
            return np.reshape(self.model.decision_function(X), (-1, 1)).astype(float)
        high = np.asarray(self.model.predict_proba(X), dtype=float)[:, 1:]
        return logit(high.clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))

    def layer(self) -> tuple[np.ndarray, float]:
        return np.ones(1), 0.0

    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        """Leave the model as it is."""


class Piped(Tunable):
    """A Pipeline: its transformers, then a view of its last step."""

    def __init__(self, pipeline: Any, last: Tunable) -> None:
        super().__init__(pipeline)
        self.last = last
        self.has_layer, self.gives_log_odds = last.has_layer, last.gives_log_odds

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        return self.last.classes(labels)

    def features(self, X: Rows) -> Rows:
        return self.last.features(transform_for_last_step(self.model, X))

    def layer(self) -> tuple[np.ndarray, float]:
        return self.last.layer()

    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        self.last.set_layer(weight, bias)

    def network(self, X: Rows) -> tuple[nn.Module, Source]:
        return self.last.network(transform_for_last_step(self.model, X))


def transform_for_last_step(pipeline: Any, X: Rows) -> Rows:
    """Return X as the fitted pipeline's last step gets it."""
    for _, step in pipeline.steps[:-1]:
        if step not in (None, "passthrough"):
            X = step.transform(X)
    return X
