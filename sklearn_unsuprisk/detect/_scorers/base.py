"""What every scorer provides."""

from typing import ClassVar, Self

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View


class Scorer(Part):
    """One opinion on how odd rows are. Subclasses are dataclasses of what they learnt.

    A scorer is fitted once per fold and once on all rows, and needs no scale of its own.
    """

    name: ClassVar[str]
    # Whether it can judge rows unlike any that it has seen.
    extrapolates: ClassVar[bool] = True
    # Whether it learns from confirmed outliers.
    uses_confirmed: ClassVar[bool] = False
    # Whether its values are 0 for nearly all inliers, and come off the score as they are.
    is_penalty: ClassVar[bool] = False
    # Differences below this mean nothing, even where all inliers score alike.
    min_spread: ClassVar[float] = 0.0

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        """Return its weight before any evidence; 0 leaves it out."""
        raise NotImplementedError

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self:
        """Learn from the sample's rows. `is_trusted` marks those taken to be inliers."""
        raise NotImplementedError

    def __call__(self, view: View) -> np.ndarray:
        """Return how odd each row is: higher for outliers."""
        raise NotImplementedError
