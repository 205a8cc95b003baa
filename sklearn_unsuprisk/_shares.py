"""Class shares, in any of the forms that `p0` takes."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

type SharesLike = float | Sequence[float] | np.ndarray | Mapping[Any, float] | pd.Series

# Shares are often rounded to two digits each.
_ROUNDING = 0.005


def read_shares(p0: SharesLike, classes: np.ndarray | None = None, name: str = "p0") -> np.ndarray:
    """Return one share for each of the `classes`, or for as many classes as `p0` implies."""
    if isinstance(p0, Mapping | pd.Series):
        p0 = _in_class_order(dict(p0), classes_named_by(p0) if classes is None else classes, name)
    elif isinstance(p0, Real) or np.ndim(p0) == 0:
        share = float(p0)  # type: ignore[arg-type]
        if not 0 < share < 1:
            raise ValueError(f"{name} must be a share in the range (0, 1), got {p0!r}.")
        if classes is not None and len(classes) != 2:
            raise ValueError(
                f"{name}={p0!r} is a single share, which describes two classes, but the classes "
                f"are {_listed(classes)}. Give a sequence or a dict with a share for each."
            )
        return np.array([share, 1 - share])
    shares = np.asarray(p0, dtype=float)
    if classes is not None and shares.shape != classes.shape:
        raise ValueError(
            f"{name} has length {shares.size}, but there are {len(classes)} classes: "
            f"{_listed(classes)}. Give a share for each, in that order, or a dict by label."
        )
    if shares.ndim != 1 or not np.all((shares >= 0) & (shares < 1)):
        raise ValueError(f"{name} must hold shares in the range [0, 1), got {shares.tolist()}.")
    if abs(shares.sum() - 1) > min(_ROUNDING * len(shares), 0.05):
        raise ValueError(f"The shares in {name} must sum to 1, but sum to {shares.sum():.4g}.")
    return shares / shares.sum()


def classes_named_by(p0: SharesLike | None) -> np.ndarray:
    """Return the classes of a model that has nothing but `p0` to name them."""
    if not isinstance(p0, Mapping | pd.Series):
        return np.arange(2 if p0 is None else len(read_shares(p0)))
    labels = sorted(dict(p0))
    leaves_one_out = sum(dict(p0).values()) < 1 - _ROUNDING * len(labels)
    if not leaves_one_out:
        return np.array(labels)
    if set(labels) <= set(range(len(labels) + 1)):
        return np.arange(len(labels) + 1).astype(np.array(labels).dtype)
    raise ValueError(
        f"The shares in p0 sum to less than 1, and no label names the class besides {labels}. "
        "Give the share of every class."
    )


def as_p0(shares: np.ndarray) -> float | np.ndarray:
    """Return the first share of two, or else all."""
    return float(shares[0]) if len(shares) == 2 else shares


def _in_class_order(by_label: dict[Any, float], classes: np.ndarray, name: str) -> list[float]:
    labels = classes.tolist()
    if unknown := [label for label in by_label if label not in labels]:
        raise ValueError(
            f"{name} has the labels {unknown}, but the classes are {_listed(classes)}."
        )
    missing = [label for label in labels if label not in by_label]
    if len(missing) > 1:
        raise ValueError(f"{name} may leave out one class, but has no share for {missing[:10]}.")
    rest = max(1 - sum(by_label.values()), 0)
    return [by_label.get(label, rest) for label in labels]


def _listed(classes: np.ndarray) -> str:
    return str(classes[:10].tolist()) + (" and more" if len(classes) > 10 else "")


def jeffreys_shares(counts: np.ndarray) -> np.ndarray:
    """Return the shares that counts suggest, with half a row more in each class."""
    return (counts + 0.5) / np.sum(counts + 0.5)


def total_variation(shares: np.ndarray, others: np.ndarray) -> float:
    """Return the share of rows that would have to change class."""
    return float(np.abs(shares - others).sum() / 2)
