"""Torch modules and skorch nets as tunable models."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.stats import linregress
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune

from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._models.base import Tunable
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._training.net import autocast
from sklearn_unsuprisk._training.rows import (
    RowSource,
    as_input,
    batch_rows,
    class_logits,
    logits_of,
    placement,
)
from sklearn_unsuprisk._validation import Rows, check_numeric


@dataclass
class LastLayer(Part):
    """A linear layer, whose output times `scale` plus `offset` is the module's logits."""

    name: str
    scale: float = 1.0
    offset: float = 0.0


class LayerCall(NamedTuple):
    """What went into a linear layer, and what came out."""

    name: str
    input: Tensor
    output: Tensor


def _as_matrix(output: Any, n_rows: int) -> Tensor:
    return logits_of(output).reshape(n_rows, -1).float()


def _relation(own: Tensor, output: Tensor) -> tuple[float, float] | None:
    """Return the scale and offset under which a layer gives the logits behind `output`."""
    if own.shape != output.shape:
        return None
    links = [lambda z: z, torch.sigmoid, nn.functional.logsigmoid]
    if own.shape[1] > 1:
        links += [lambda z: z.softmax(1), lambda z: z.log_softmax(1)]
    guesses = [(1.0, 0.0)]
    for logits, is_relative in ((output, 0), (output.logit(), 0), (output, 1), (output.log(), 1)):
        x, y = (
            (part - is_relative * part.mean(1, keepdim=True)).cpu().numpy()
            for part in (own, logits)
        )
        is_exact = np.isfinite(y) & (np.abs(y) < 8 + 1e9 * (logits is output))
        if len(np.unique(x[is_exact])) > 2:
            line = linregress(x[is_exact].astype(float), y[is_exact].astype(float))
            guesses.append((float(line.slope), float(line.intercept)))
    for scale, offset in guesses:
        if scale > 0 and any(
            torch.allclose(f(scale * own + offset), output, 1e-4, 1e-4) for f in links
        ):
            return scale, offset
    return None


class _Logits(nn.Module):
    """Gives the last layer's output, with dropout and batch statistics left off."""

    def __init__(self, view: TorchModel) -> None:
        super().__init__()
        self.module, self.view = view.model, view

    def train(self, mode: bool = True) -> _Logits:
        return self

    def forward(self, inputs: Any) -> Tensor:
        with ExitStack() as restore:
            # cuDNN computes a recurrent layer's gradients only in training mode.
            for part in self.module.modules():
                if isinstance(part, nn.RNNBase):
                    restore.callback(vars(part).update, training=False, dropout=part.dropout)
                    part.training, part.dropout = True, 0.0
            return self.view.run_to_logits(inputs)


class TorchModel(Tunable):
    """A module whose last linear layer gives a logit for each class, or one for two."""

    is_network = True
    gets_checked_rows = False

    def __init__(self, module: nn.Module, layer: LastLayer, mixed_precision: bool = False) -> None:
        super().__init__(module)
        self.layer, self.mixed_precision = layer, mixed_precision
        self.labels: np.ndarray | None = None
        # The module's logit behind each class, where that isn't their own order.
        self.order: list[int] | None = None

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        numbers = np.arange(self._n_classes)
        if self.labels is None and set(labels) <= set(numbers):
            return numbers
        return self.labels

    @property
    def _n_classes(self) -> int:
        return max(self._layers[self.layer.name].out_features, 2)

    @property
    def _order(self) -> list[int]:
        return self.order or list(range(self._n_classes))

    @property
    def _layers(self) -> dict[str, nn.Linear]:
        return {self.layer.name: self.model.get_submodule(self.layer.name)}

    def _batches(self, X: Rows) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield row numbers, and the module's input for them."""
        X = X if self.gets_checked_rows else check_numeric(X)
        size = min(batch_rows(X, getattr(self.model, "accepts_sparse", False)), 2048)
        for start in range(0, X.shape[0], size):
            rows = np.arange(start, min(start + size, X.shape[0]))
            yield rows, as_input(self.model, X[start : start + size])

    def _source(self, X: Rows) -> Source:
        return RowSource(check_numeric(X), self.model)

    def run(self, inputs: Any, layers: dict[str, nn.Linear]) -> tuple[Any, list[LayerCall]]:
        """Return the module's output, and the calls that it made to `layers`."""
        calls, thread = [], threading.get_ident()
        names = {layer: name for name, layer in layers.items()}

        def record(layer: Any, args: tuple[Tensor, ...], output: Tensor) -> None:
            if threading.get_ident() == thread:  # others may be scoring with the same module
                calls.append(LayerCall(names[layer], args[0], output.clone()))

        with ExitStack() as hooks:
            for layer in names:
                hooks.enter_context(layer.register_forward_hook(record))
            return self.model(**inputs) if isinstance(inputs, dict) else self.model(inputs), calls

    def run_to_logits(self, inputs: Any) -> Tensor:
        """Return a batch's logits, one for each class."""
        own = self.run(inputs, self._layers)[1][-1].output
        return class_logits(self.layer.scale * own + self.layer.offset)[:, self._order]

    def find_last_layer(self, X: Rows, named: str | None) -> LastLayer | None:
        """Run a few rows, and return the linear layer that gives the output."""
        linear = {n: m for n, m in self.model.named_modules() if isinstance(m, nn.Linear)}
        if named is not None and named not in linear:
            raise ValueError(f"last_layer={named!r} is not among the linear layers {list(linear)}.")
        rows, inputs = next(self._batches(X))
        with torch.no_grad():
            output, calls = self.run(inputs, linear)
        output = _as_matrix(output, len(rows))
        calls = [call for call in calls if named in (None, call.name)]
        for call in reversed(calls):
            fits = call.output.numel() == output.numel()
            if fits and (relation := _relation(_as_matrix(call.output, len(rows)), output)):
                return LastLayer(call.name, *relation)
        if named is None:
            return None
        if not calls:
            raise ValueError(f"last_layer={named!r} is never called by the module.")
        return LastLayer(named)

    def inputs(self, X: Rows) -> Rows:
        order, parts = [], []
        with torch.no_grad(), autocast(placement(self.model)[1], self.mixed_precision):
            for rows, inputs in self._batches(X):
                part = self.run(inputs, self._layers)[1][-1].input.reshape(len(rows), -1)
                order.append(rows)
                parts.append(part.to(torch.promote_types(part.dtype, torch.float32)).cpu().numpy())
        features = np.concatenate(parts)[np.argsort(np.concatenate(order))]
        if not np.isfinite(features).all():
            raise ValueError("The model gives NaN or infinite values for some rows of X.")
        return features

    def head(self) -> Head:
        layer = self._layers[self.layer.name]
        bias = np.zeros(1) if layer.bias is None else layer.bias.detach().cpu().double().numpy()
        weight = layer.weight.detach().cpu().double().numpy().T
        own = Head.of_layer(self.layer.scale * weight, self.layer.scale * bias + self.layer.offset)
        return Head(own.weight[:, self._order], own.bias[self._order])

    @torch.no_grad()
    def set_head(self, head: Head) -> None:
        layer, old, back = self._layers[self.layer.name], self.head(), np.argsort(self._order)
        # Otherwise a hook would compute the old weights again at the next call.
        for name in ("weight", "bias"):
            if hasattr(layer, f"{name}_mask"):
                prune.remove(layer, name)
            if parametrize.is_parametrized(layer, name):
                parametrize.remove_parametrizations(layer, name)
        if layer.bias is None:
            layer.bias = nn.Parameter(torch.zeros_like(layer.weight[:, 0]))
        change = Head((head.weight - old.weight)[:, back], (head.bias - old.bias)[back])
        weight, bias = (part / self.layer.scale for part in change.as_layer(layer.out_features))
        # New parameters, since the old ones may be tied to another layer's.
        layer.weight = nn.Parameter(layer.weight + layer.weight.new_tensor(weight.T))
        layer.bias = nn.Parameter(layer.bias + layer.bias.new_tensor(bias))

    def network(self, X: Rows) -> tuple[nn.Module, Source]:
        if not any(p.requires_grad for p in self.model.parameters()):
            self.model.requires_grad_()
        # Small steps are lost to rounding in half-precision weights.
        self.model.to(torch.promote_types(placement(self.model)[0], torch.float32))
        return _Logits(self), self._source(X)


def with_last_layer(module: nn.Module, X: Rows) -> nn.Sequential:
    """Append an identity layer to a module whose logits come from no linear layer."""
    with torch.no_grad():
        output = module(as_input(module, check_numeric(X)))
    if not isinstance(output, Tensor) or bool(((output >= 0) & (output <= 1)).all()):
        raise ValueError(
            "No linear layer gives this module's output. Name the layer that gives the "
            "logits with `last_layer`, or make the module return a tensor of logits."
        )
    layer = nn.Linear(output[0].numel(), output[0].numel()).to(output)
    nn.init.eye_(layer.weight)
    nn.init.zeros_(layer.bias)
    to_matrix = nn.Unflatten(0, (-1, 1)) if output.ndim == 1 else nn.Flatten()
    return nn.Sequential(module, to_matrix, layer).eval()
