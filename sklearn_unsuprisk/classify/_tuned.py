"""A tuned model as a classifier of its own. Saved models name this module."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from sklearn_unsuprisk._logits import softmax
from sklearn_unsuprisk._models.tuned import TunedModel
from sklearn_unsuprisk._saved.state import FORMAT_VERSION, from_plain, to_plain, upgraded
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.classify._base import as_decision


class CorrectedClassifier(ClassifierMixin, BaseEstimator):
    """A trained model with the correction that `PostTunedClassifier` found for it."""

    def __init__(self, tuned: TunedModel) -> None:
        self.tuned = tuned

    @property
    def classes_(self) -> np.ndarray:
        """The model's labels."""
        return self.tuned.classes

    def fit(self, X: Rows, y: Any = None) -> Self:
        """Do nothing: it is trained."""
        return self

    def decision_function(self, X: Rows) -> np.ndarray:
        """Return the logits or, for two classes, the log odds of the second."""
        return as_decision(self.tuned.logits(X))

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Return the probability of each class."""
        return softmax(self.tuned.logits(X))

    def predict(self, X: Rows) -> np.ndarray:
        """Return the class of each row."""
        return self.classes_[self.tuned.logits(X).argmax(1)]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"CorrectedClassifier({type(self.tuned.model).__name__})"

    def __getstate__(self) -> dict[str, Any]:
        return {"_format_version": FORMAT_VERSION, "tuned": to_plain(self.tuned)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 2 wrote no number here.
        self.tuned = from_plain(upgraded(self, {"_format_version": 2} | state)["tuned"], None)
