"""Tell which kind a trained model is, copy it, and view it as a `Tunable`."""

import copy
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted
from skorch import NeuralNet
from torch import nn

from sklearn_unsuprisk._models.base import Tunable
from sklearn_unsuprisk._models.logged import LoggedScores
from sklearn_unsuprisk._models.preprocessors import is_decoder, takes_images
from sklearn_unsuprisk._models.scikit import (
    LinearModel,
    Perceptron,
    Piped,
    ScoreOnly,
    last_step,
    transform_for_last_step,
)
from sklearn_unsuprisk._models.torch_module import LastLayer, TorchModel, with_last_layer
from sklearn_unsuprisk._models.transformer import (
    DecoderModel,
    ImageModel,
    TransformerModel,
    is_transformer,
)
from sklearn_unsuprisk._sklearn import LinearClassifierMixin, count_rows, take_rows
from sklearn_unsuprisk._training.rows import placement
from sklearn_unsuprisk._validation import Rows


def is_trained(estimator: Any) -> bool:
    """Whether `estimator` is to be taken as it is, rather than trained first."""
    return isinstance(estimator, FrozenEstimator | LoggedScores | nn.Module) or is_transformer(
        estimator
    )


def is_ready(model: Any) -> bool:
    """Whether `model` can predict, frozen or not."""
    if is_trained(model):
        return True
    if not hasattr(model, "fit") or isinstance(model, type):
        return False
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return getattr(model, "initialized_", True)


def unwrap(model: Any) -> Any:
    """Return the model inside a frozen estimator, a search or a transformers pipeline."""
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    if is_transformer(model):
        return model if isinstance(model, nn.Module) else model.model
    return unwrap(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def private_copy(model: Any, device: torch.device) -> Any:
    """Return a copy that can be changed, in eval mode on `device`."""
    return _placed(deep_copy(unwrap(model)), device)


def deep_copy(model: Any) -> Any:
    """Copy a model, even one that `copy.deepcopy` alone can't."""
    # A pruned layer's weights are computed, and torch refuses to copy such tensors.
    parts = model.modules() if isinstance(model, nn.Module) else ()
    computed = [v for part in parts for v in vars(part).values() if isinstance(v, torch.Tensor)]
    copies: dict[int, Any] = {id(v): v.detach().clone() for v in computed}
    # skorch copies a net through a checkpoint, which torch 2.16 refuses to read.
    if isinstance(net := unwrap(last_step(model)), NeuralNet):
        copies[id(net)] = object.__new__(type(net))
        vars(copies[id(net)]).update(copy.deepcopy(vars(net), copies))
    return copy.deepcopy(model, copies)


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


def on_cpu(model: Any) -> Any:
    """Return the model or, if it holds a network on a GPU, a copy that loads without one."""
    last = last_step(unwrap(model))
    network = getattr(last, "module_", last) if isinstance(last, NeuralNet) else last
    if not isinstance(network, nn.Module) or placement(network)[1].type == "cpu":
        return model
    if isinstance(model, FrozenEstimator):
        return FrozenEstimator(on_cpu(model.estimator))
    moved = private_copy(model, torch.device("cpu"))
    if is_transformer(model) and not isinstance(model, nn.Module):
        pipeline = copy.copy(model)
        pipeline.model, pipeline.device = moved, moved.device
        return pipeline
    return moved


def locate_layer(
    model: Any, X: Rows, named: str | None, tokenizer: Any
) -> tuple[Any, LastLayer | None]:
    """Return the model, extended if it has to be, and its last torch layer."""
    X = take_rows(X, np.arange(min(count_rows(X), 8)))
    if isinstance(model, Pipeline):
        inputs = transform_for_last_step(model, X)
        return model, locate_layer(model[-1], inputs, named, tokenizer)[1]
    tunable = view(model, LastLayer(""), tokenizer)
    if not isinstance(tunable, TorchModel):
        if named is not None:
            raise ValueError(f"last_layer needs a torch model, got {type(model).__name__}.")
        return model, None
    found = tunable.find_last_layer(X, named)
    if found is None and isinstance(model, nn.Module):
        return with_last_layer(model, X), LastLayer("2")
    return model, found


def view(
    model: Any, layer: LastLayer | None, tokenizer: Any = None, mixed_precision: bool = False
) -> Tunable:
    """Return the `Tunable` for a trained model."""
    if isinstance(model, Pipeline):
        return Piped(model, view(model.steps[-1][1], layer, tokenizer, mixed_precision))
    if is_transformer(model) and tokenizer is not None:
        reads_text = DecoderModel if is_decoder(model) else TransformerModel
        kind = ImageModel if takes_images(model) else reads_text
        return kind(model, layer or LastLayer(""), tokenizer, mixed_precision)
    if isinstance(model, nn.Module):
        return TorchModel(model, layer or LastLayer(""), mixed_precision)
    if (
        isinstance(model, NeuralNet)
        and layer is not None
        and getattr(model, "threshold", 0.5) == 0.5
    ):
        tunable = TorchModel(model.module_, layer, mixed_precision)
        classes = getattr(model, "classes_", None)
        if classes is not None:
            tunable.labels = np.asarray(classes)
        return tunable
    if type(model).__name__ == "Booster":
        raise TypeError(
            "A native Booster has no classes or probabilities. Use its scikit-learn wrapper, "
            "LGBMClassifier or XGBClassifier, or put its probabilities in X and use LoggedScores."
        )
    if not hasattr(model, "__sklearn_tags__") or not is_classifier(model):
        raise TypeError(f"estimator must be a classifier, got {type(model).__name__}.")
    check_is_fitted(model)
    if isinstance(model, MLPClassifier):
        return Perceptron(model)
    # The modified Huber loss gives probabilities by another link than the logistic one.
    if isinstance(model, LinearClassifierMixin) and getattr(model, "loss", "") != "modified_huber":
        return LinearModel(model)
    return ScoreOnly(model)
