"""Read models of format 2. Nothing imports this module; it is loaded when such a model is."""

from typing import Any

import numpy as np

State = dict[str, Any]

# What format 3 adds to each class, at the values that mean "as before" or "not known".
_PARAMETERS: State = {
    "RiskClassifier": {"label_sampling": "auto", "column_kinds": None},
    "RatioEstimator": {"column_kinds": None},
}
_FITTED: State = {
    "RiskClassifier": {"label_sampling_": None},
    "PostTunedClassifier": {"still_right_": np.nan, "_base_correction": None},
}


def migrate(estimator: Any, saved: State) -> State:
    """Return a format-2 state in format 3."""
    parameters, fitted = dict(saved["parameters"]), dict(saved["fitted"])
    for base in type(estimator).__mro__:
        parameters |= _PARAMETERS.get(base.__name__, {})
        if saved["fitted"]:
            fitted |= _FITTED.get(base.__name__, {})
    return saved | {"parameters": parameters, "fitted": fitted}
