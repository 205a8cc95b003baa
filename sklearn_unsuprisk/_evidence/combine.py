"""Weigh experts or scorers by their held-out evidence, and keep the record of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from sklearn_unsuprisk._saved.parts import Part


@dataclass
class Evidence(Part):
    """What was weighed: a name, a held-out figure (higher is better) and a weight each."""

    names: list[str]
    held_out: np.ndarray
    weights: np.ndarray

    @classmethod
    def weigh(
        cls, names: list[str], held_out: np.ndarray, prior: np.ndarray, strength: float
    ) -> Evidence:
        """Move the `prior` weights, which favour the safe choice, by the held-out figures.

        `strength` is the log odds per unit of a figure. Figures are NaN where nothing could
        be held out, and the prior then stands.
        """
        with np.errstate(divide="ignore"):
            log_odds = np.log(prior) + strength * np.nan_to_num(held_out)
        return cls(list(names), np.asarray(held_out, dtype=float), softmax(log_odds))

    @classmethod
    def only(cls, name: str) -> Evidence:
        """Return the record of having had no alternative."""
        return cls([name], np.full(1, np.nan), np.ones(1))

    def as_results(self) -> dict[str, Any]:
        """Return columns that `pandas.DataFrame` takes, as a search's `cv_results_` are."""
        return {"name": list(self.names), "held_out": self.held_out, "weight": self.weights}
