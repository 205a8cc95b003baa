"""Every private scikit-learn name that the package uses."""

from typing import Any

from sklearn.linear_model._base import LinearClassifierMixin
from sklearn.neural_network._base import ACTIVATIONS
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import HasMethods, Interval, Options, RealNotInt, StrOptions
from sklearn.utils.validation import _check_method_params as check_method_params
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import _is_fitted as is_fitted
from sklearn.utils.validation import _num_samples as count_rows

__all__ = [
    "ACTIVATIONS",
    "HasMethods",
    "Interval",
    "LinearClassifierMixin",
    "Options",
    "RealNotInt",
    "StrOptions",
    "check_method_params",
    "check_sample_weight",
    "count_rows",
    "is_fitted",
    "positive_label",
    "take_rows",
]


def positive_label(model: Any) -> Any:
    """Return the class whose score a model's threshold applies to, if it names one."""
    scorer = getattr(model, "_curve_scorer", None)
    return getattr(model, "pos_label", None) if scorer is None else scorer._get_pos_label()
