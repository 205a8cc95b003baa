"""Combine a method's default schedule with the user's settings, and run it."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch.callbacks import Callback, GradientNormClipping, LRScheduler
from torch import nn
from tqdm.auto import tqdm

from sklearn_unsuprisk._training.batches import Batches
from sklearn_unsuprisk._training.net import Net, Objective
from sklearn_unsuprisk._training.rows import as_input
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk._warn import warn


def adamw(weight_decay: float) -> Callable[..., torch.optim.Optimizer]:
    """Return AdamW in its fused form, the fastest for small networks."""
    return partial(torch.optim.AdamW, weight_decay=weight_decay, fused=True)


@dataclass(frozen=True)
class Recipe:
    """How a method trains where the user leaves a setting at None."""

    optimizer: Callable[..., torch.optim.Optimizer]
    lr: float
    n_steps: int
    # Cuts the steps into this many epochs, whatever the number of rows.
    n_epochs: int | None = None
    decays: bool = False
    max_grad_norm: float | None = None


@dataclass(frozen=True)
class Trainer:
    """The training settings of one call to `fit`."""

    device: torch.device
    rng: np.random.Generator
    optimizer: Callable[..., torch.optim.Optimizer] | None = None
    lr: float | None = None
    max_epochs: int | None = None
    batch_size: int | None = None
    callbacks: Sequence[Any] | None = None
    mixed_precision: bool = False
    verbose: int = 0

    def at_defaults(self) -> Trainer:
        """Return a silent trainer for a step that the user's settings aren't for."""
        return Trainer(self.device, self.rng)

    def unobserved(self) -> Trainer:
        """Return the same settings for a trial run, with no callbacks or output."""
        return replace(self, callbacks=None, verbose=0)

    def seed(self) -> int:
        """Return a fresh seed for another library."""
        return int(self.rng.integers(2**31))

    @property
    def sets_own_rate(self) -> bool:
        """Whether the user has left the learning rate, and its schedule, to the method."""
        given = [c[1] if isinstance(c, tuple) else c for c in self.callbacks or ()]
        return self.lr is None and not any(isinstance(c, LRScheduler) for c in given)

    def rows_per_batch(self, default: int, n_rows: int) -> int:
        """Return the batch size; -1 means all rows."""
        size = default if self.batch_size is None else self.batch_size
        return n_rows if size == -1 else min(size, n_rows)

    def build(self, module: Any, X: Rows) -> nn.Module:
        """Return a private copy or a new instance of the user's module, on the device."""
        built = copy.deepcopy(module) if isinstance(module, nn.Module) else module()
        if not isinstance(built, nn.Module):
            raise TypeError(f"module must give a torch.nn.Module, got {type(built)}.")
        built.to(self.device).eval()
        if any(nn.parameter.is_lazy(p) for p in built.parameters()):
            with torch.no_grad():
                built(as_input(built, X[:2]))
        return built

    def train(
        self,
        module: nn.Module,
        objective: Objective,
        batches: Batches,
        recipe: Recipe,
        callbacks: Sequence[Callback] = (),
    ) -> Net:
        """Train `module` in place, and return the skorch net that holds it."""
        n_epochs = self.max_epochs
        if n_epochs is None:
            n_epochs = recipe.n_epochs or math.ceil(recipe.n_steps / batches.n_steps)
            batches.n_steps = math.ceil(recipe.n_steps / n_epochs)
        callbacks = [*callbacks]
        if recipe.max_grad_norm:
            callbacks.append(GradientNormClipping(recipe.max_grad_norm))
        if recipe.decays and self.sets_own_rate:
            callbacks.append(_WarmUpThenDecay(n_epochs * batches.n_steps))
        with tqdm(total=n_epochs, unit="epoch", disable=not self.verbose) as bar:
            if self.verbose:
                callbacks.append(_Progress(bar))
            net = Net.around(
                module,
                self.device,
                optimizer=self.optimizer or recipe.optimizer,
                lr=recipe.lr if self.lr is None else self.lr,
                max_epochs=n_epochs,
                callbacks=[*callbacks, *map(_detached, self.callbacks or ())],
            )
            net.objective, net.mixed_precision = objective, self.mixed_precision
            net.partial_fit(batches)
        _warn_if_loss_rose(net)
        module.zero_grad()
        # A fresh net, because the one that trained refers to the training rows.
        return fitted_net(module, self.device, net.history)


def fitted_net(module: nn.Module, device: torch.device, history: Sequence[Any]) -> Net:
    """Return a net that holds a trained module and its history, and nothing else."""
    net = Net.around(module.eval(), device)
    net.history.extend(history)
    return net


def _detached(callback: Any) -> Any:
    """Copy skorch's own callbacks, which would hold on to the optimizer or to weights."""
    if isinstance(callback, tuple):
        return callback[0], _detached(callback[1])
    return copy.copy(callback) if type(callback).__module__.startswith("skorch.") else callback


def _warn_if_loss_rose(net: Net) -> None:
    first = net.history[0]["batches"][0]["train_loss"]
    peak = max(epoch["train_loss"] for epoch in net.history)
    if peak > first + 100 * (1 + abs(first)):
        warn(
            f"The training loss rose from {first:.3g} to {peak:.3g}. Lower `lr`.",
            ConvergenceWarning,
        )


class _WarmUpThenDecay(Callback):
    def __init__(self, n_steps: int) -> None:
        self.n_steps = n_steps

    def on_train_begin(self, net: Net, **_: Any) -> None:
        self.step_ = 0

    def on_batch_begin(self, net: Net, **_: Any) -> None:
        self.step_ += 1
        progress = self.step_ / (self.n_steps + 1)
        for group in net.optimizer_.param_groups:
            group["lr"] = net.lr * min(10 * progress, (1 - progress) / 0.9)


class _Progress(Callback):
    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def on_epoch_end(self, net: Net, **_: Any) -> None:
        self.bar.set_postfix(loss=net.history[-1]["train_loss"], refresh=False)
        self.bar.update()
