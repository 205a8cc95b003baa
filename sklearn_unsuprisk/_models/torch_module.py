"""Torch modules and skorch nets as tunable models."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_unsuprisk._models.base import Tunable, require_two_classes
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._training.net import autocast
from sklearn_unsuprisk._training.rows import (
    RowSource,
    as_input,
    batch_rows,
    logits_of,
    one_score,
    placement,
)
from sklearn_unsuprisk._validation import Rows, check_numeric


class _Call(NamedTuple):
    name: str
    input: Tensor
    output: Tensor


def _run(module: nn.Module, inputs: Any, layers: dict[str, nn.Linear]) -> tuple[Any, list[_Call]]:
    """Return the module's output, and the calls that it made to `layers`."""
    calls, thread = [], threading.get_ident()
    names = {layer: name for name, layer in layers.items()}

    def record(layer: Any, args: tuple[Tensor, ...], output: Tensor) -> None:
        if threading.get_ident() == thread:  # others may be scoring with the same module
            calls.append(_Call(names[layer], args[0], output.clone()))

    with ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(record))
        return module(**inputs) if isinstance(inputs, dict) else module(inputs), calls


def _as_matrix(output: Any, n_rows: int) -> Tensor:
    return logits_of(output).reshape(n_rows, -1).float()


def _is_output_of(logits: Tensor, output: Tensor) -> bool:
    """Whether the module returns these logits, or their (log) probabilities."""
    forms = [logits, logits.sigmoid(), nn.functional.logsigmoid(logits)]
    if logits.shape[1] == 2:
        forms += [logits.softmax(1), logits.log_softmax(1)]
    return logits.shape == output.shape and any(torch.allclose(f, output, atol=1e-4) for f in forms)


class _Logits(nn.Module):
    """Gives the last layer's output, with dropout and batch statistics left off."""

    def __init__(self, module: nn.Module, layers: dict[str, nn.Linear], sign: float) -> None:
        super().__init__()
        self.module, self.layers, self.sign = module, layers, sign

    def train(self, mode: bool = True) -> "_Logits":
        return self

    def forward(self, inputs: Any) -> Tensor:
        return self.sign * _run(self.module, inputs, self.layers)[1][-1].output


class TorchModel(Tunable):
    """A module whose last linear layer gives one logit or two."""

    def __init__(self, module: nn.Module, layer_name: str, mixed_precision: bool = False) -> None:
        super().__init__(module)
        self.layer_name, self.mixed_precision = layer_name, mixed_precision
        self.labels: np.ndarray | None = None
        self.sign = 1.0

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        if self.labels is None and set(labels) <= {0, 1}:
            return np.array([0, 1])
        return self.labels

    @property
    def _layers(self) -> dict[str, nn.Linear]:
        return {self.layer_name: self.model.get_submodule(self.layer_name)}

    def _batches(self, X: Rows) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield row numbers, and the module's input for them."""
        X = check_numeric(X)
        size = min(batch_rows(X, getattr(self.model, "accepts_sparse", False)), 2048)
        for start in range(0, X.shape[0], size):
            rows = np.arange(start, min(start + size, X.shape[0]))
            yield rows, as_input(self.model, X[start : start + size])

    def _source(self, X: Rows) -> Source:
        return RowSource(check_numeric(X), self.model)

    def find_last_layer(self, X: Rows, named: str | None) -> str | None:
        """Run a few rows, and return the name of the linear layer that gives the output."""
        linear = {n: m for n, m in self.model.named_modules() if isinstance(m, nn.Linear)}
        if named is not None and named not in linear:
            raise ValueError(f"last_layer={named!r} is not among the linear layers {list(linear)}.")
        rows, inputs = next(self._batches(X))
        with torch.no_grad():
            output, calls = _run(self.model, inputs, linear)
        if named is not None:
            if all(call.name != named for call in calls):
                raise ValueError(f"last_layer={named!r} is never called by the module.")
            require_two_classes(max(linear[named].out_features, 2))
            return named
        output = _as_matrix(output, len(rows))
        require_two_classes(max(output.shape[1], 2))
        for call in reversed(calls):
            fits = call.output.numel() == output.numel()
            if fits and _is_output_of(_as_matrix(call.output, len(rows)), output):
                return call.name
        return None

    def features(self, X: Rows) -> Rows:
        order, parts = [], []
        with torch.no_grad(), autocast(placement(self.model)[1], self.mixed_precision):
            for rows, inputs in self._batches(X):
                part = _run(self.model, inputs, self._layers)[1][-1].input.reshape(len(rows), -1)
                order.append(rows)
                parts.append(part.to(torch.promote_types(part.dtype, torch.float32)).cpu().numpy())
        features = np.concatenate(parts)[np.argsort(np.concatenate(order))]
        if not np.isfinite(features).all():
            raise ValueError("The model gives NaN or infinite values for some rows of X.")
        return features

    def layer(self) -> tuple[np.ndarray, float]:
        layer = self._layers[self.layer_name]
        weight = one_score(layer.weight.detach().double().T).cpu().numpy()
        bias = 0.0 if layer.bias is None else one_score(layer.bias.double()[None]).item()
        return self.sign * weight, self.sign * bias

    @torch.no_grad()
    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        layer, (old_weight, old_bias) = self._layers[self.layer_name], self.layer()
        if layer.bias is None:
            layer.bias = nn.Parameter(torch.zeros_like(layer.weight[:, 0]))
        # Two logits share the change, so that their sum stays as it was.
        parts = self.sign * torch.tensor([1.0] if layer.out_features == 1 else [-0.5, 0.5]).to(
            layer.weight
        )
        layer.weight.add_(parts[:, None] * torch.tensor(weight - old_weight).to(parts))
        layer.bias.add_(parts * (bias - old_bias))

    def network(self, X: Rows) -> tuple[nn.Module, Source]:
        if not any(p.requires_grad for p in self.model.parameters()):
            self.model.requires_grad_()
        return _Logits(self.model, self._layers, self.sign), self._source(X)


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
