"""The base class of all estimators: shared settings, safe fitting and saving."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from sklearn_unsuprisk._saved.state import FORMAT_VERSION, from_plain, to_plain, upgraded
from sklearn_unsuprisk._sklearn import Interval, Options
from sklearn_unsuprisk._threads import one_blas_thread
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import check_aligned


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the torch device, or raise if this machine doesn't have it."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if str(device).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'auto', got {device!r}.")
    resolved = torch.device(device)
    if resolved.type == "cuda" and (resolved.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={device!r} needs a CUDA GPU, but torch sees "
            f"{torch.cuda.device_count()}. Use device='cpu' or device='auto'."
        )
    return resolved


def all_or_nothing[Method: Callable[..., Any]](fit: Method) -> Method:
    """Check the parameters first, and leave the estimator as it was if `fit` raises."""

    @functools.wraps(fit)
    def guarded(self: SavedEstimator, X: Any, *args: Any, **kwargs: Any) -> Any:
        self._validate_params()
        check_aligned(X, **dict(zip(["y"], args, strict=False)), **kwargs)
        resolve_device(self.device)
        before = dict(vars(self))
        try:
            with one_blas_thread():
                return fit(self, X, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


class SavedEstimator(BaseEstimator):
    """An estimator that runs on a device, and pickles as plain state."""

    device: str | torch.device

    # The fitted attributes that the saved format holds.
    _schema: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # "others" is whatever scikit-learn, a subclass or the user has attached.
        others = to_plain(vars(self))
        return {
            "_format_version": FORMAT_VERSION,
            "parameters": {name: others.pop(name) for name in self._get_param_names()},
            "fitted": {name: others.pop(name) for name in self._schema if name in others},
            "others": others,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded(self, state)
        self.__dict__.update(from_plain(state["parameters"], None))
        try:
            device = resolve_device(self.device)
        except ValueError:  # trained on a GPU that this machine lacks
            device = torch.device("cpu")
        self.__dict__.update(from_plain(state["fitted"] | state["others"], device))


class TorchEstimator(SavedEstimator):
    """An estimator that trains through `Trainer`."""

    optimizer: Callable[..., torch.optim.Optimizer] | None
    lr: float | None
    max_epochs: int | None
    batch_size: int | None
    callbacks: list[Any] | None
    mixed_precision: bool
    random_state: int | np.random.RandomState | None
    verbose: int
    net_: Net | None

    _schema: tuple[str, ...] = ("n_features_in_", "feature_names_in_", "_table", "net_")

    _parameter_constraints: dict[str, list[Any]] = {
        "optimizer": [callable, None],
        "lr": [Interval(Real, 0, None, closed="neither"), None],
        "max_epochs": [Interval(Integral, 1, None, closed="left"), None],
        "batch_size": [
            Interval(Integral, 2, None, closed="left"),
            Options(Integral, {-1}),
            None,
        ],
        "callbacks": [list, tuple, None],
        "mixed_precision": ["boolean"],
        "device": [str, torch.device],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    @property
    def history_(self) -> History:
        """skorch's record of each training epoch; empty if no network was trained."""
        check_is_fitted(self)
        return History() if self.net_ is None else self.net_.history

    @property
    def column_kinds_(self) -> dict[Any, str]:
        """How each column was read, by name or position. Empty if they are taken as they are.

        A kind is "number", "category", "one-hot" or "date", or "identifier" or "empty" for a
        column that is left out.
        """
        check_is_fitted(self)
        table = getattr(self, "_table", None)
        return {} if table is None else table.kinds_by_name()

    @contextmanager
    def _trainer(self, n_rows_seen: int = 0) -> Iterator[Trainer]:
        """Seed torch for the block, leaving its global generators as they were."""
        device = resolve_device(self.device)
        seed = int(check_random_state(self.random_state).randint(2**31)) + n_rows_seen
        gpus = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(devices=gpus), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            yield Trainer(
                device,
                np.random.default_rng(seed),
                optimizer=self.optimizer,
                lr=self.lr,
                max_epochs=self.max_epochs,
                batch_size=self.batch_size,
                callbacks=self.callbacks,
                mixed_precision=self.mixed_precision,
                verbose=self.verbose,
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
