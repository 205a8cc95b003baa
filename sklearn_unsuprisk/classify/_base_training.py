"""Train the base model on the labeled rows."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from skorch import NeuralNet, NeuralNetBinaryClassifier
from torch import nn

from sklearn_unsuprisk._models.scikit import last_step
from sklearn_unsuprisk._sklearn import take_rows
from sklearn_unsuprisk._table.projection import WILD_LIMIT, Projection
from sklearn_unsuprisk._training.net import Net, fit_interruptibly
from sklearn_unsuprisk._training.rows import apply_module, input_dtype, sample_rows
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import Rows, check_numeric
from sklearn_unsuprisk.classify._module_training import imitate
from sklearn_unsuprisk.networks import MLP

_N_COMPONENTS = 256


def train_base(
    estimator: Any,
    X: Rows,
    rows: np.ndarray,
    codes: np.ndarray,
    classes: np.ndarray,
    trainer: Trainer,
) -> tuple[Any, Net | None]:
    """Return a new model trained on `rows` of X, and its net if this library trained it."""
    if estimator is None:
        return _train_perceptron(check_numeric(X), rows, codes[rows], trainer)
    X = take_rows(X, rows)
    if hasattr(estimator, "fit") and not isinstance(estimator, type):
        model = clone(estimator)
        seeds = [
            k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
        ]
        model.set_params(**{key: int(trainer.rng.integers(2**31)) for key in seeds})
        return _fit(model, X, codes[rows], classes, trainer.device), None
    X = check_numeric(X)
    module = trainer.build(estimator, X)
    recipe = Recipe(adamw(weight_decay=0.1), lr=1e-2, n_steps=_n_steps(len(rows)), decays=True)
    return module, imitate(module, X, codes[rows], trainer, recipe)


def _n_steps(n_rows: int) -> int:
    return int(np.clip(n_rows // 5, 80, 2000))


def _train_perceptron(
    X: Rows, rows: np.ndarray, targets: np.ndarray, trainer: Trainer
) -> tuple[MLP, Net]:
    sample = sample_rows(X.shape[0], 20_000, trainer.rng)
    projection = Projection.fit(X, sample, trainer.device, _N_COMPONENTS, limit=WILD_LIMIT)
    components = apply_module(projection, X, rows)
    unit = float(np.sqrt(np.mean(components[:, 0] ** 2))) or 1.0
    network = MLP(components.shape[1]).to(trainer.device)
    # Soft targets keep a network that fits its few labels perfectly from being certain.
    doubt = 1 / (len(rows) + 2)
    # Adam would learn weak components as fast as strong ones, and overfit few labels.
    sgd = partial(torch.optim.SGD, momentum=0.9, weight_decay=min(1 / (3 * len(rows)), 0.005))
    recipe = Recipe(sgd, lr=0.3, n_steps=_n_steps(len(rows)), decays=True, max_grad_norm=1.0)
    net = imitate(network, components / unit, doubt + (1 - 2 * doubt) * targets, trainer, recipe)

    # Folding the scaling into the first layer leaves a plain network on raw rows.
    first: Any = network.double().layers[0]
    with torch.no_grad():
        weight, bias = projection.to_columns(first.weight / unit)
        first.weight, first.bias = nn.Parameter(weight), nn.Parameter(first.bias + bias)
    first.in_features = network.config["n_features"] = weight.shape[1]
    return network, net


def _fit(model: Any, X: Rows, codes: np.ndarray, classes: np.ndarray, device: torch.device) -> Any:
    if isinstance(model, Pipeline):
        if isinstance(last_step(model), FrozenEstimator):
            raise ValueError(
                "The Pipeline ends in a frozen model, but its other steps would be refitted. "
                "Freeze the whole Pipeline: FrozenEstimator(pipeline)."
            )
        if isinstance(model.steps[-1][1], NeuralNet):
            head = Pipeline([*model.steps[:-1], ("last", "passthrough")])
            last = _fit(
                model.steps[-1][1], head.fit_transform(X, classes[codes]), codes, classes, device
            )
            model.steps = [*head.steps[:-1], (model.steps[-1][0], last)]
            return model
    if isinstance(model, NeuralNet):
        model.set_params(device=str(device)).initialize()
        is_binary = isinstance(model, NeuralNetBinaryClassifier)
        rows = check_numeric(X)
        dtype = input_dtype(model.module_, rows)
        rows = rows.astype(torch.empty(0, dtype=dtype).numpy().dtype)
        fit_interruptibly(model, rows, codes.astype(np.float32 if is_binary else np.int64))
        return model
    with warnings.catch_warnings():
        # MLPClassifier turns Ctrl-C into this warning.
        warnings.filterwarnings("error", "Training interrupted by user")
        try:
            return model.fit(X, classes[codes])
        except UserWarning as warning:
            if "interrupted by user" in str(warning):
                raise KeyboardInterrupt from None
            raise
