"""Every private scikit-learn name that the package uses. None has a public counterpart.

pyproject.toml bounds scikit-learn to the versions on which they are tested.
"""

from typing import Any

from sklearn.linear_model._base import LinearClassifierMixin
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import HasMethods, Interval, Options, StrOptions
from sklearn.utils.validation import _check_method_params as check_method_params
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import _num_samples as count_rows

__all__ = [
    "HasMethods",
    "Interval",
    "LinearClassifierMixin",
    "Options",
    "StrOptions",
    "check_method_params",
    "check_sample_weight",
    "count_rows",
    "positive_label",
    "take_rows",
]


def positive_label(model: Any) -> Any:
    """Return the class whose score a model's threshold applies to, if it names one."""
    scorer = getattr(model, "_curve_scorer", None)
    return getattr(model, "pos_label", None) if scorer is None else scorer._get_pos_label()
