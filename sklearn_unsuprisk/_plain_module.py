"""The base of every built-in network."""

from typing import Any, ClassVar

from torch import nn


class PlainModule(nn.Module):
    """A module that its class name, `config` and state dict describe in full.

    Saved models hold those three instead of the object, so a subclass may move
    between files, but its name, arguments and state keys are part of the format.
    """

    by_name: ClassVar[dict[str, type["PlainModule"]]] = {}
    # Whether `forward` takes a sparse tensor.
    accepts_sparse: ClassVar[bool] = False
    # Whether all of its state lies in modules that `config` lists.
    is_container: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("sklearn_unsuprisk."):
            PlainModule.by_name[cls.__name__] = cls

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config
