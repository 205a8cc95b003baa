"""Tell which kind a trained model is, copy it, and view it as a `Tunable`."""

import copy
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted
from skorch import NeuralNet
from torch import nn

from sklearn_unsuprisk._models.base import Tunable, require_two_classes
from sklearn_unsuprisk._models.scikit import (
    LinearModel,
    Perceptron,
    Piped,
    ScoreOnly,
    transform_for_last_step,
)
from sklearn_unsuprisk._models.torch_module import TorchModel, with_last_layer
from sklearn_unsuprisk._models.transformer import (
    TransformerModel,
    is_transformer,
    tokenizer_of,
)
from sklearn_unsuprisk._sklearn import LinearClassifierMixin, count_rows, take_rows
from sklearn_unsuprisk._validation import Rows


def is_trained(estimator: Any) -> bool:
    """Whether `estimator` is to be taken as it is, rather than trained first."""
    return isinstance(estimator, FrozenEstimator | nn.Module) or is_transformer(estimator)


def unwrap(model: Any) -> Any:
    """Return the model inside a frozen estimator, a search or a transformers pipeline."""
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    if is_transformer(model):
        return model if isinstance(model, nn.Module) else model.model
    return unwrap(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def private_copy(model: Any, device: torch.device) -> Any:
    """Return a copy that can be changed, in eval mode on `device`."""
    return _placed(copy.deepcopy(unwrap(model)), device)


def _placed(model: Any, device: torch.device) -> Any:
    """Unwrap a model of our own, and put any torch part in eval mode on `device`."""
    model = unwrap(model)
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        model.steps = [*model.steps[:-1], (name, _placed(last, device))]
    elif isinstance(model, NeuralNet):
        model.check_is_fitted()
        model.device = str(device)
        model.module_.to(device).eval()
    elif isinstance(model, nn.Module):
        model.to(device).eval()
    return model


def locate_layer(model: Any, X: Rows, named: str | None, tokenizer: Any) -> tuple[Any, str | None]:
    """Return the model, extended if it has to be, and its last torch layer's name."""
    X = take_rows(X, np.arange(min(count_rows(X), 4)))
    if isinstance(model, Pipeline):
        return model, locate_layer(model[-1], transform_for_last_step(model, X), named, tokenizer)[
            1
        ]
    tunable = view(model, "", tokenizer)
    if not isinstance(tunable, TorchModel):
        if named is not None:
            raise ValueError(f"last_layer needs a torch model, got {type(model).__name__}.")
        return model, None
    found = tunable.find_last_layer(X, named)
    if found is None and isinstance(model, nn.Module):
        return with_last_layer(model, X), "2"
    return model, found


def view(
    model: Any, layer_name: str | None, tokenizer: Any = None, mixed_precision: bool = False
) -> Tunable:
    """Return the `Tunable` for a trained model."""
    if isinstance(model, Pipeline):
        return Piped(model, view(model.steps[-1][1], layer_name, tokenizer, mixed_precision))
    if is_transformer(model) and tokenizer is not None:
        return TransformerModel(model, layer_name or "", tokenizer, mixed_precision)
    if isinstance(model, nn.Module):
        return TorchModel(model, layer_name or "", mixed_precision)
    if (
        isinstance(model, NeuralNet)
        and layer_name is not None
        and getattr(model, "threshold", 0.5) == 0.5
    ):
        tunable = TorchModel(model.module_, layer_name, mixed_precision)
        classes = getattr(model, "classes_", None)
        if classes is not None:
            require_two_classes(len(classes))
            tunable.labels = np.asarray(classes)
        return tunable
    if not is_classifier(model):
        raise TypeError(f"estimator must be a classifier, got {type(model).__name__}.")
    check_is_fitted(model)
    require_two_classes(len(model.classes_))
    if isinstance(model, MLPClassifier):
        return Perceptron(model)
    # The modified Huber loss gives probabilities by another link than the logistic one.
    if isinstance(model, LinearClassifierMixin) and getattr(model, "loss", "") != "modified_huber":
        return LinearModel(model)
    return ScoreOnly(model)


def log_odds_of(model: Any, X: Rows) -> np.ndarray:
    """Return any trained model's log odds of its second class."""
    tokenizer = tokenizer_of(model) if is_transformer(model) else None
    (X,) = indexable(X)
    model, layer_name = locate_layer(private_copy(model, torch.device("cpu")), X, None, tokenizer)
    tunable = view(model, layer_name, tokenizer)
    if not tunable.gives_log_odds:
        raise TypeError(f"{type(model).__name__} gives no probabilities; calibrate it first.")
    return tunable.scores(X)
