"""How rare a row's values are, each in its own column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._sample import Sample
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View

# Of a row, added to every slot; and in deviations, added to every slot's width.
_PSEUDO_COUNT, _MIN_WIDTH = 0.5, 0.02


@dataclass
class RarityScorer(Scorer):
    """The negative log density of a row, if its columns were independent."""

    name = "rarity"
    # Each column's negative log density at each of its slots, one column after another.
    surprises: np.ndarray

    @classmethod
    def prior(cls, sample: Sample) -> float:
        # The context scorer includes this one, and takes its place where it can.
        return sample.column_worth * (1 - sample.trust * (sample.is_narrow))

    @classmethod
    def fit(cls, view: View, sample: Sample, is_trusted: np.ndarray) -> Self:
        widths = np.where(view.grid.widths > 0, view.grid.widths + _MIN_WIDTH, 1)
        shares = (view.places.counts(is_trusted) + _PSEUDO_COUNT) / is_trusted.sum()
        return cls(np.log(widths / shares))

    def __call__(self, view: View) -> np.ndarray:
        return view.places.look_up(self.surprises).sum(0)
