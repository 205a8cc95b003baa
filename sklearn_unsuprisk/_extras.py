"""Import the optional dependencies, or say how to install them."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Return `module`, which the package's `extra` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'{module} comes with the `{extra}` extra. In a clone, run: pip install ".[{extra}]"'
        ) from error
