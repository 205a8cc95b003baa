"""The one skorch net that does all gradient training."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, EpochTimer
from torch import Tensor, nn

# Maps a module's output, and the numbers of the rows behind it, to the loss.
Objective = Callable[[Tensor, Tensor], Tensor]


def fit_interruptibly(net: NeuralNet, X: Any, y: Any = None, **fit_params: Any) -> None:
    """Train any initialised skorch net, without swallowing Ctrl-C as its `fit` does."""
    net.notify("on_train_begin", X=X, y=y)
    try:
        net.fit_loop(X, y, **fit_params)
    except KeyboardInterrupt:
        # skorch's EarlyStopping ends training with the same exception.
        stoppers = [cb for _, cb in net.callbacks_ if isinstance(cb, EarlyStopping)]
        if not any(stopper.misses_ == stopper.patience for stopper in stoppers):
            raise
    net.notify("on_train_end", X=X, y=y)


def autocast(device: torch.device, enabled: bool) -> torch.autocast:
    """Compute in bfloat16 where that is safe; it needs no loss scaling."""
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=enabled)


class Net(NeuralNet):
    """Trains on `Batches` and reads the losses from the device once per epoch."""

    objective: Objective
    mixed_precision = False

    @classmethod
    def around(cls, module: nn.Module, device: torch.device, **settings: Any) -> Net:
        """Return an initialised net that trains `module` in place."""
        net = cls(
            module,
            criterion=nn.Identity,
            iterator_train=_already_batched,
            train_split=None,
            predict_nonlinearity=None,
            device=device,
            verbose=0,
            **settings,
        )
        return net.initialize()

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        """Leave out skorch's loss scoring and printing, which read the device every step."""
        return [("epoch_timer", EpochTimer())]

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **_: Any) -> Net:
        """Train on the batches `X`."""
        fit_interruptibly(self, X, y)
        return self

    def train_step_single(self, batch: tuple[Any, Tensor], **_: Any) -> dict[str, Tensor]:
        """Compute one batch's loss and gradients."""
        inputs, index = batch
        if self.mixed_precision:
            with autocast(self.device, enabled=True):
                output = self.module_(inputs).float()
        else:
            output = self.module_(inputs)
        loss = self.objective(output, index)
        loss.backward()
        return {"loss": loss, "y_pred": output}

    def run_single_epoch(
        self, iterator: Any, training: bool, prefix: str, step_fn: Any, **_: Any
    ) -> None:
        """Take one step per batch, then record the losses."""
        if iterator is None:
            return
        self.module_.train()
        losses = []
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            losses.append(step["loss"].detach())
            self.notify("on_batch_end", batch=batch, training=training, **step)
        self.module_.eval()
        self._record(torch.stack(losses).tolist(), iterator.batch_size)

    def _record(self, losses: list[float], batch_size: int) -> None:
        epoch = self.history[-1]
        for entry, loss in zip(epoch["batches"], losses, strict=True):
            entry.update(train_loss=loss, train_batch_size=batch_size)
        mean = sum(losses) / len(losses)
        if not np.isfinite(mean):
            raise ValueError(
                f"Training diverged: the loss is {mean} in epoch {epoch['epoch']}. "
                "Lower `lr`, or scale the inputs of a custom module."
            )
        is_best = len(self.history) == 1 or mean < self.lowest_loss_
        if is_best:
            self.lowest_loss_: float = mean
        epoch.update(train_loss=mean, train_loss_best=is_best, train_batch_count=len(losses))


def _already_batched(batches: Any, batch_size: int) -> Any:
    return batches
