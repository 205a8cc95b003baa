"""The two bases of everything that is saved by name, and so is free to move between files."""

import importlib
import re
from typing import Any, ClassVar

from torch import nn

_BY_NAME: dict[str, type] = {}


class Saved:
    """Registers the package's own subclasses under their class names."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("sklearn_unsuprisk."):
            first = _BY_NAME.setdefault(cls.__name__, cls)
            if first.__module__ != cls.__module__:
                raise TypeError(f"{cls.__name__} is already saved for {first.__module__}.")


class Part(Saved):
    """A fitted piece of an estimator: a dataclass whose fields are its schema.

    Fields hold numbers, strings, arrays, tensors, sparse matrices, other parts, modules,
    and lists or dictionaries of those. The class's name and its fields' are the format.
    """


class PlainModule(Saved, nn.Module):
    """A module that its class name, `config` and state dict describe in full."""

    # Whether `forward` takes a sparse tensor.
    accepts_sparse: ClassVar[bool] = False
    # Whether all of its state lies in modules that `config` lists.
    is_container: ClassVar[bool] = False

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config


def class_named(name: str) -> type:
    """Return a saved class. `Format1Score` is in the module of format 1, loaded on demand."""
    if old := re.match(r"Format(\d+)", name):
        importlib.import_module(f"{__package__}.format_{old[1]}")
    return _BY_NAME[name]


def is_registered(value: Any) -> bool:
    """Whether its class is one of the package's own, rather than a user's subclass."""
    return _BY_NAME.get(type(value).__name__) is type(value)
