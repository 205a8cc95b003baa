"""A model of which only the logged probabilities are at hand."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from sklearn_unsuprisk._models.scikit import last_step
from sklearn_unsuprisk._table.reading import check_table
from sklearn_unsuprisk._threads import process_safe
from sklearn_unsuprisk._validation import Rows

# Logs round their probabilities, so a row's sum may be off by this much.
_ROUNDING = 0.05


class LoggedScores(ClassifierMixin, BaseEstimator):
    """A trained classifier whose probabilities are columns of X.

    It stands for a model that you can't call, such as a remote service, an LLM or a native
    Booster. Pass it to :func:`assess_shift`, :func:`suggest_labels` or
    :class:`PostTunedClassifier`, which use the other columns as features.

    Parameters
    ----------
    columns : name, position or a list of them
        One column for each class. A single one is the probability of the second of two.

    classes : array-like, default=None
        The labels, in the order of `columns`. None is 0, 1 and so on.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_unsuprisk import LoggedScores
    >>> log = pd.DataFrame({"amount": [12, 950], "p_fraud": [0.02, 0.7]})
    >>> LoggedScores("p_fraud", classes=["ok", "fraud"]).predict(log).tolist()
    ['ok', 'fraud']
    """

    def __init__(
        self, columns: Hashable | Sequence[Hashable], classes: ArrayLike | None = None
    ) -> None:
        self.columns = columns
        self.classes = classes

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted as in any classifier."""
        return np.sort(self._labels())

    def _labels(self) -> np.ndarray:
        n_classes = max(np.size(self.columns), 2)  # type: ignore[arg-type]
        labels = np.arange(n_classes) if self.classes is None else np.asarray(self.classes)
        if labels.shape != (n_classes,) or len(set(labels)) < n_classes:
            raise ValueError(
                f"These columns need {n_classes} distinct classes, got {labels.tolist()}."
            )
        return labels

    def fit(self, X: Rows, y: Any = None) -> Self:
        """Do nothing: it is trained.

        Parameters
        ----------
        X, y : ignored
            For scikit-learn's conventions.

        Returns
        -------
        self : object
            The same classifier.
        """
        return self

    @process_safe()
    def predict_proba(self, X: Rows) -> np.ndarray:
        """Read the probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows that hold `columns`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        logged = self._logged(X)
        names = list(logged)
        values = logged.to_numpy(float, na_value=np.nan)
        values = np.c_[1 - values, values] if len(names) == 1 else values
        is_valid = np.all(values >= 0, axis=1) & (np.abs(values.sum(1) - 1) <= _ROUNDING)
        if not is_valid.all():
            example = logged.iloc[is_valid.argmin()].tolist()
            raise ValueError(
                f"{names} must hold probabilities, which sum to 1 over the classes, but "
                f"{np.sum(~is_valid)} rows don't, such as {example}."
            )
        return (values / values.sum(1, keepdims=True))[:, np.argsort(self._labels())]

    def _logged(self, X: Rows) -> pd.DataFrame:
        table, names = pd.DataFrame(check_table(X)), pd.Series(self.columns).tolist()
        if all(name in table for name in names):
            return table[names]
        if all(isinstance(name, int) for name in names):
            return table.iloc[:, names]
        raise ValueError(f"X lacks the columns {[n for n in names if n not in table]}.")

    def predict(self, X: Rows) -> np.ndarray:
        """Return the likeliest class of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows that hold `columns`.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Values from `classes_`.
        """
        return self.classes_[self.predict_proba(X).argmax(1)]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def logged_names(model: Any, inputs: Rows) -> list[Hashable]:
    """Return the columns of a model's inputs that are its logged scores, if there are any."""
    step = last_step(model)
    return list(step._logged(inputs)) if isinstance(step, LoggedScores) else []
