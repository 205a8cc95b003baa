"""Read models of format 1. Nothing imports this module; it is loaded when such a model is."""

from typing import Any


def migrate(estimator: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Return a format-1 state in the current format."""
    names = estimator._get_param_names()
    return {
        "parameters": {name: value for name, value in state.items() if name in names},
        "fitted": {},
        "others": {name: value for name, value in state.items() if name not in names},
    }
