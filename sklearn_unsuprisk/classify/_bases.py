"""Train the model that is to be tuned on the labeled rows."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from skorch import NeuralNet, NeuralNetBinaryClassifier
from torch import nn

from sklearn_unsuprisk._geometry.coordinates import Coordinates
from sklearn_unsuprisk._logits import one_hot
from sklearn_unsuprisk._models.built_in import LAST_LAYER, Reader
from sklearn_unsuprisk._models.dispatch import locate_layer, private_copy
from sklearn_unsuprisk._models.scikit import last_step
from sklearn_unsuprisk._models.tuned import TunedModel
from sklearn_unsuprisk._sklearn import check_method_params, take_rows
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._training.net import Net, fit_interruptibly
from sklearn_unsuprisk._training.rows import RowSource, input_dtype, sample_rows
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import (
    UNLABELED,
    Rows,
    check_numeric,
)
from sklearn_unsuprisk.classify._module_training import distil, n_outputs
from sklearn_unsuprisk.networks import MLP


@dataclass
class BaseTraining:
    """Trains the base on whichever rows of X have a label."""

    estimator: Any
    X: Rows
    # How X is read, if the base is the default one.
    table: Table | None
    classes: np.ndarray
    last_layer: str | None
    fit_params: dict[str, Any]
    max_samples: int
    # Whether the default base is to be a network that works without this library.
    stays_plain: bool
    _coordinates: tuple[Reader, Coordinates] | None = None

    def __call__(self, codes: np.ndarray, trainer: Trainer) -> tuple[TunedModel, Net | None]:
        """Return a new model, and its net if this library trained it."""
        rows = np.flatnonzero(codes != UNLABELED)
        X = take_rows(self.X, rows)
        if self.table is None:
            params = check_method_params(self.X, self.fit_params, rows)
            return _train_copy(
                self.estimator, X, codes[rows], self.classes, trainer, self.last_layer, params
            )
        if self._coordinates is None:
            sample = take_rows(self.X, sample_rows(len(codes), self.max_samples, trainer.rng))
            reader = Reader.fit(self.table, sample, self.stays_plain)
            self._coordinates = reader, Coordinates.linear(reader(sample), trainer.rng)
        return _train_perceptron(*self._coordinates, X, codes[rows], self.classes, trainer)


def _train_perceptron(
    reader: Reader,
    coordinates: Coordinates,
    X: Rows,
    codes: np.ndarray,
    classes: np.ndarray,
    trainer: Trainer,
) -> tuple[TunedModel, Net]:
    """Train the default base on labeled rows, in coordinates that all rows have set."""
    batches = [slice(start, start + 4096) for start in range(0, len(codes), 4096)]
    components = np.concatenate([coordinates(reader(take_rows(X, batch))) for batch in batches])
    unit = float(np.sqrt(np.mean(components[:, 0] ** 2))) or 1.0
    network = MLP(components.shape[1], n_outputs=n_outputs(len(classes))).to(trainer.device)
    # Soft targets keep a network that fits its few labels perfectly from being certain.
    targets = (len(codes) * one_hot(codes, len(classes)) + 2 / len(classes)) / (len(codes) + 2)
    # Adam would learn weak components as fast as strong ones, and overfit few labels.
    sgd = partial(torch.optim.SGD, momentum=0.9, weight_decay=min(1 / (3 * len(codes)), 0.005))
    recipe = Recipe(sgd, 0.3, _n_steps(len(codes)), n_epochs=4, decays=True, max_grad_norm=1.0)
    net = distil(network, RowSource(components / unit, network), targets, trainer, recipe)

    # Folding the scaling into the first layer leaves a plain network on unscaled rows.
    first: Any = network.double().layers[0]
    weight, bias = coordinates.fold(first.weight.detach().cpu().numpy().T / unit)
    first.weight = nn.Parameter(first.weight.new_tensor(weight.T).contiguous())
    first.bias = nn.Parameter(first.bias.detach() + first.bias.new_tensor(bias))
    first.in_features = network.config["n_features"] = len(weight)
    return TunedModel(network, classes, LAST_LAYER, reader=reader), net


def _train_copy(
    estimator: Any,
    X: Rows,
    codes: np.ndarray,
    classes: np.ndarray,
    trainer: Trainer,
    last_layer: str | None,
    fit_params: dict[str, Any],
) -> tuple[TunedModel, Net | None]:
    """Train a copy of the user's model on labeled rows. A module class also gives its net."""
    net = None
    if hasattr(estimator, "fit") and not isinstance(estimator, type):
        model = clone(estimator)
        unset = [
            k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
        ]
        model.set_params(**{key: trainer.seed() for key in unset})
        model = _fit(model, X, codes, classes, trainer.device, fit_params)
    else:
        X = check_numeric(X)
        model = trainer.build(estimator, X)
        recipe = Recipe(adamw(weight_decay=0.1), lr=1e-2, n_steps=_n_steps(len(codes)), decays=True)
        net = distil(model, RowSource(X, model), one_hot(codes, len(classes)), trainer, recipe)
    model, layer = locate_layer(private_copy(model, trainer.device), X, last_layer, None)
    return TunedModel(model, classes, layer), net


def _n_steps(n_rows: int) -> int:
    return int(np.clip(n_rows // 5, 80, 2000))


def _fit(
    model: Any,
    X: Rows,
    codes: np.ndarray,
    classes: np.ndarray,
    device: torch.device,
    fit_params: dict[str, Any],
) -> Any:
    if isinstance(model, Pipeline):
        if isinstance(last_step(model), FrozenEstimator):
            raise ValueError(
                "The Pipeline ends in a frozen model, but its other steps would be refitted. "
                "Freeze the whole Pipeline: FrozenEstimator(pipeline)."
            )
        if isinstance(model.steps[-1][1], NeuralNet):
            name, net = model.steps[-1]
            head = Pipeline([*model.steps[:-1], (name, "passthrough")])
            net = _fit(
                net, head.fit_transform(X, classes[codes]), codes, classes, device, fit_params
            )
            model.steps = [*head.steps[:-1], (name, net)]
            return model
    if isinstance(model, NeuralNet):
        model.set_params(device=str(device)).initialize()
        is_binary = isinstance(model, NeuralNetBinaryClassifier)
        rows = check_numeric(X)
        dtype = input_dtype(model.module_, rows)
        rows = rows.astype(torch.empty(0, dtype=dtype).numpy().dtype)
        targets = codes.astype(np.float32 if is_binary else np.int64)
        fit_interruptibly(model, rows, targets, **fit_params)
        return model
    # XGBoost takes only class numbers.
    labels = codes if type(last_step(model)).__module__.startswith("xgboost") else classes[codes]
    with warnings.catch_warnings():
        # MLPClassifier turns Ctrl-C into this warning.
        warnings.filterwarnings("error", "Training interrupted by user")
        # A few labels for each class is the use, not a sign of a regression target.
        warnings.filterwarnings("ignore", "The number of unique classes is greater than 50%")
        try:
            return model.fit(X, labels, **fit_params)
        except UserWarning as warning:
            if isinstance(warning.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
