"""scikit-learn's classifiers as tunable models."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, logit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data
from skorch import NeuralNetBinaryClassifier
from torch import nn

from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._models.base import Tunable
from sklearn_unsuprisk._sklearn import positive_label
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._validation import Rows, check_numeric

# A forest's votes of 0 and 1 need finite log odds.
_SMALLEST_PROBABILITY = 1e-6
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": np.asarray,
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
}


def _checked(model: Any, X: Rows) -> Rows:
    rows = check_numeric(X, model)
    validate_data(model, X if hasattr(X, "columns") else rows, reset=False, skip_check_array=True)
    return rows


class LinearModel(Tunable):
    """A linear classifier, whose features are the rows themselves."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # With more classes, most linear models score each against the rest.
        uses_softmax = isinstance(model, LogisticRegression | LinearDiscriminantAnalysis)
        is_binary = len(model.classes_) == 2
        self.gives_log_odds = uses_softmax or (is_binary and hasattr(model, "predict_proba"))

    def inputs(self, X: Rows) -> Rows:
        return _checked(self.model, X)

    def head(self) -> Head:
        coef = self.model.coef_
        weight = np.atleast_2d(coef.toarray() if sparse.issparse(coef) else coef).T
        return Head.of_layer(weight, self.model.intercept_)

    def set_head(self, head: Head) -> None:
        shape = self.model.coef_.shape
        weight, self.model.intercept_ = head.as_layer(shape[0] if len(shape) > 1 else 1)
        self.model.coef_ = weight.T.reshape(shape)


class Perceptron(Tunable):
    """An `MLPClassifier`, whose features are its last hidden units."""

    def inputs(self, X: Rows) -> Rows:
        return _checked(self.model, X)

    def features(self, inputs: Rows) -> Rows:
        hidden = inputs
        for weight, bias in zip(self.model.coefs_[:-1], self.model.intercepts_[:-1], strict=True):
            hidden = _ACTIVATIONS[self.model.activation](hidden @ weight + bias)
        return hidden

    def head(self) -> Head:
        return Head.of_layer(self.model.coefs_[-1], self.model.intercepts_[-1])

    def set_head(self, head: Head) -> None:
        self.model.coefs_[-1], self.model.intercepts_[-1] = head.as_layer(self.model.n_outputs_)


class ScoreOnly(Tunable):
    """Any classifier with scores. It can't hold a new layer, so the caller keeps that."""

    has_layer = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        uses_margins = getattr(model, "response_method", None) == "decision_function"
        self.gives_log_odds = hasattr(model, "predict_proba") and not uses_margins
        if not self.gives_log_odds and not hasattr(model, "decision_function"):
            raise TypeError(
                f"{type(model).__name__} has neither predict_proba nor decision_function, "
                "so there are no scores to tune."
            )
        if getattr(model, "decision_function_shape", None) == "ovo":
            model.decision_function_shape = "ovr"

    def features(self, inputs: Rows) -> Rows:
        low, top = _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY
        method = self.model.predict_proba if self.gives_log_odds else self.model.decision_function
        scores = np.asarray(method(inputs), dtype=float)
        if len(self.model.classes_) > 2:
            return np.log(scores.clip(min=low)) if self.gives_log_odds else scores
        high = scores.reshape(len(scores), -1)[:, -1]
        if self.gives_log_odds:
            high = logit(high.clip(low, top)) - logit(np.clip(self._own_threshold(0.5), low, top))
        else:
            high = high - self._own_threshold(0.0)
        return np.column_stack([np.zeros_like(high), high])

    def logits(self, inputs: Rows) -> np.ndarray:
        return self.features(inputs)

    def predicted(self, inputs: Rows, logits: np.ndarray) -> np.ndarray:
        if getattr(self.model, "probability", False) is not True:
            return logits.argmax(1)
        # A support vector machine predicts by its margins, not by its probabilities.
        return np.searchsorted(self.model.classes_, self.model.predict(inputs))

    def _own_threshold(self, usual: float) -> float:
        """Return where the model predicts its second class, which a wrapper may have moved."""
        threshold = getattr(self.model, "best_threshold_", None)
        if isinstance(self.model, FixedThresholdClassifier | NeuralNetBinaryClassifier):
            threshold = self.model.threshold
        if not isinstance(threshold, Real):
            return usual
        is_mirrored = positive_label(self.model) == self.model.classes_[0]
        return 2 * usual - float(threshold) if is_mirrored else float(threshold)

    def head(self) -> Head:
        return Head(np.eye(len(self.model.classes_)), np.zeros(len(self.model.classes_)))

    def set_head(self, head: Head) -> None:
        raise TypeError(f"{type(self.model).__name__} has no last layer.")


class Piped(Tunable):
    """A Pipeline: its transformers, then a view of its last step."""

    def __init__(self, pipeline: Any, last: Tunable) -> None:
        super().__init__(pipeline)
        self.last, self.is_network = last, last.is_network
        self.has_layer, self.gives_log_odds = last.has_layer, last.gives_log_odds

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        return self.last.classes(labels)

    def inputs(self, X: Rows) -> Rows:
        return self.last.inputs(transform_for_last_step(self.model, X))

    def features(self, inputs: Rows) -> Rows:
        return self.last.features(inputs)

    def predicted(self, inputs: Rows, logits: np.ndarray) -> np.ndarray:
        return self.last.predicted(inputs, logits)

    def head(self) -> Head:
        return self.last.head()

    def set_head(self, head: Head) -> None:
        self.last.set_head(head)

    def network(self, X: Rows) -> tuple[nn.Module, Source]:
        return self.last.network(transform_for_last_step(self.model, X))


def transform_for_last_step(pipeline: Any, X: Rows) -> Rows:
    """Return X as the fitted pipeline's last step gets it."""
    for _, step in pipeline.steps[:-1]:
        if step not in (None, "passthrough"):
            X = step.transform(X)
    return X


def last_step(model: Any) -> Any:
    """Return the estimator at the end of any nested Pipelines."""
    return last_step(model[-1]) if isinstance(model, Pipeline) else model
