"""X, y and the markers of what is known about each row, checked once."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from sklearn_unsuprisk._sklearn import count_rows
from sklearn_unsuprisk._warn import warn

# Rows as users hold them, or checked: an array or a CSR matrix.
type Rows = Any

# The class number of a row that has no label, as in scikit-learn's semi-supervised estimators.
UNLABELED = -1


def check_numeric(
    X: Rows, estimator: BaseEstimator | None = None, min_rows: int = 1, allow_nan: bool = False
) -> Rows:
    """Return X as a finite array or CSR matrix, in its own dtype and uncopied."""
    dtype: Any = "numeric"
    if isinstance(X, pd.DataFrame):
        _reject_text_columns(X)
        if X.dtypes.nunique() > 1:
            dtype = np.float64
    rows = check_array(
        X,
        accept_sparse="csr",
        dtype=dtype,
        allow_nd=True,
        ensure_all_finite=False,
        ensure_min_samples=min_rows,
        estimator=estimator,
        input_name="X",
    )
    if rows.dtype.kind in "mM":
        raise ValueError("X holds dates or durations. Convert them to numbers first.")
    if rows.dtype in (object, np.longdouble):  # torch has neither; None becomes NaN
        with np.errstate(over="ignore"):
            rows = rows.astype(np.float64)
    _check_finite(rows, estimator, allow_nan)
    return rows


@np.errstate(over="ignore", invalid="ignore")  # the sum of float16 rows
def _check_finite(rows: Rows, estimator: BaseEstimator | None, allow_nan: bool) -> None:
    name = None if estimator is None else type(estimator).__name__
    try:
        assert_all_finite(rows, allow_nan=allow_nan, estimator_name=name, input_name="X")
    except ValueError as error:
        values = rows.data if sparse.issparse(rows) else rows
        # Without `allow_nan` a gap may be the cause, and scikit-learn has its own advice for that.
        if not allow_nan and np.isnan(values).any():
            raise
        raise ValueError(f"{error} Drop those rows or clip the values.") from None


def _reject_text_columns(X: pd.DataFrame) -> None:
    numbers = {"integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"}
    others = X.select_dtypes(exclude=["number", "bool"])
    names = [
        name
        for name, column in others.items()
        if pd.api.types.infer_dtype(column.astype(object)) not in numbers
    ]
    names += list(X.select_dtypes("timedelta"))
    if names:
        raise ValueError(
            f"X has columns that are not numeric: {names}. Drop them, or encode them "
            "first in a Pipeline, for example with a ColumnTransformer."
        )


def check_aligned(X: Rows, **others: Any) -> None:
    """Raise if some pandas values are those of X's rows in another order."""
    for name, values in others.items():
        if not all(isinstance(part, pd.Series | pd.DataFrame) for part in (X, values)):
            continue
        is_other_order = len(values) == len(X) and not values.index.equals(X.index)
        if is_other_order and values.index.isin(X.index).all():
            raise ValueError(
                f"{name} has the index of X in another order, but rows are matched by position. "
                f"Align them with {name}.loc[X.index], or pass {name}.to_numpy()."
            )


def check_mask(mask: ArrayLike | None, n_rows: int, name: str = "known_inlier") -> np.ndarray:
    """Return a mask of known rows as a boolean array; None means that nothing is known."""
    if mask is None:
        return np.zeros(n_rows, dtype=bool)
    values = np.asarray(mask)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} needs one value for each of the {n_rows} rows of X, got "
            f"shape {values.shape}. Stack known and unlabeled rows in X and pass a "
            "boolean mask, not row numbers."
        )
    values = values.ravel()
    # 0 and 1 are refused: outlier labels use 1 for the opposite meaning.
    if pd.api.types.infer_dtype(values, skipna=False) != "boolean" or pd.isna(values).any():
        raise ValueError(
            f"{name} must be a boolean mask with no missing values, got dtype "
            f"{values.dtype}. Pass a comparison such as `status == 'clean'`."
        )
    return values.astype(bool)


def split_labels(y: ArrayLike, unlabeled_label: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of labeled rows, and their labels."""
    # As objects, or NumPy would turn the -1 of ["spam", -1] into a string.
    mixed = isinstance(y, list | tuple) and len({type(label) for label in y}) > 1
    values = np.asarray(y, dtype=object if mixed else None)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    if values.ndim != 1:
        values = column_or_1d(values, warn=True)
    if len(values) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but y has {len(values)}: inconsistent numbers of "
            "samples. Give every row a value, and unlabeled ones `unlabeled_label`."
        )
    is_missing = pd.isna(values)
    if unlabeled_label is not None and pd.isna(unlabeled_label):
        is_labeled = ~is_missing
    elif is_missing.any():
        raise ValueError(
            "Input y contains NaN. If missing values mark the unlabeled rows, pass "
            "unlabeled_label=numpy.nan."
        )
    elif unlabeled_label is None:
        is_labeled = np.ones(n_rows, dtype=bool)
    else:
        markers = [unlabeled_label, str(unlabeled_label)]
        is_labeled = ~pd.Series(values, dtype=values.dtype).isin(markers).to_numpy()
    labels = values[is_labeled]
    if labels.dtype == object and len({isinstance(label, str) for label in labels}) == 1:
        labels = labels if isinstance(labels[0], str) else np.array(labels.tolist())
    return is_labeled, labels


def encode_labels(
    y: ArrayLike | None, unlabeled_label: Any, n_rows: int, classes: np.ndarray | None = None
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the classes (None with no labels), and each row's class number or UNLABELED."""
    codes = np.full(n_rows, UNLABELED, dtype=np.int16)
    if y is None:
        return classes, codes
    is_labeled, labels = split_labels(y, unlabeled_label, n_rows)
    if not is_labeled.any():
        return classes, codes
    positions, found = pd.factorize(labels)
    if classes is None:
        classes = _classes_among(found, unlabeled_label)
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    if unknown := [label for label in found.tolist() if label not in numbers]:
        raise ValueError(
            f"y holds {unknown[:6]}, but the model's classes are {classes.tolist()[:20]}. If that "
            "is a new class, the model has to be trained again to predict it; in a stream, pass "
            "`classes` with the first chunk. If it only marks rows that nobody has labeled, name "
            "it with `unlabeled_label`."
        )
    codes = codes.astype(np.promote_types(np.int16, np.min_scalar_type(-len(classes))))
    codes[is_labeled] = np.array([numbers[label] for label in found.tolist()])[positions]
    return classes, codes


def _classes_among(found: np.ndarray, unlabeled_label: Any) -> np.ndarray:
    labels = found.tolist()
    markers = [label for label in labels if label in (-1, "-1", "?")]
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError(
            f"y mixes text and numbers: {labels[:6]}. If one value marks unlabeled rows, name "
            "it with `unlabeled_label`."
        )
    if markers and len(labels) > 2 and unlabeled_label is None:
        raise ValueError(
            f"y holds {markers[0]!r} beside other classes. If it marks unlabeled rows, pass "
            f"unlabeled_label={markers[0]!r}. If it is a class, pass unlabeled_label=numpy.nan."
        )
    if found.dtype.kind == "f":
        check_array(found, ensure_2d=False, input_name="y")
        check_classification_targets(np.sort(found)[:20])
    if len(labels) < 2:
        raise ValueError(f"y holds only one class, {labels[0]!r}. Label at least one row of each.")
    return np.sort(found)


def warn_if_constant(values: np.ndarray) -> None:
    """Warn if all rows have the same scores or features, up to rounding."""
    if np.all(np.ptp(values, axis=0) <= 1e-9 * (1 + np.abs(values[0]))):
        warn(
            "All training rows look the same to the model, so it can tell nothing apart. "
            "Check that X varies, that a text encoder knows its words, and that `lr` isn't "
            "too high.",
            ConvergenceWarning,
        )


def labels_in(y: Any, unlabeled_label: Any, X: Rows) -> np.ndarray:
    """Return the labels of the labeled rows."""
    return np.empty(0) if y is None else split_labels(y, unlabeled_label, count_rows(X))[1]


def read_reference(reference: Any, classes: np.ndarray | None) -> tuple[Rows, np.ndarray]:
    """Return the reference rows with their class numbers or, without `classes`, their labels."""
    if not isinstance(reference, tuple | list) or len(reference) != 2:
        raise ValueError("reference must be a pair (X_old, y_old) of labeled rows.")
    check_aligned(reference[0], y_old=reference[1])
    X, y = indexable(*reference)
    if classes is None:
        return X, labels_in(y, None, X)
    return X, encode_labels(y, None, count_rows(X), classes)[1]
