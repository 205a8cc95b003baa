"""What every scorer provides."""

from typing import ClassVar, Self

import numpy as np

from sklearn_unsuprisk._evidence.blend import Traits
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View


class Scorer(Part):
    """One opinion on how odd rows are. Subclasses are dataclasses of what they learnt.

    A scorer is fitted once per fold and once on all rows, and needs no scale of its own.
    """

    # A blend's `Traits` explain these.
    name: ClassVar[str]
    extrapolates: ClassVar[bool] = True
    uses_confirmed: ClassVar[bool] = False
    is_penalty: ClassVar[bool] = False
    min_spread: ClassVar[float] = 0.0

    @classmethod
    def traits(cls, sample: TrainingRows) -> Traits:
        """Return what a blend must know of it."""
        flags = cls.extrapolates, cls.uses_confirmed, cls.is_penalty
        return Traits(cls.name, cls.prior(sample), *flags, cls.min_spread)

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
