"""What a candidate is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sklearn_unsuprisk.classify._problem import Problem

# First on the rows as they are; again in the metric that the classes suggest; last on the result.
FIRST, AGAIN, LAST = range(3)


@dataclass
class Candidate:
    """A way of giving every row of the sample its probabilities."""

    name: str
    # Returns an array of shape (n_rows, n_classes), from no labels but the problem's.
    propose: Callable[[Problem], np.ndarray]
    # Its weight before any evidence, where the base model has 1. With 0 it isn't run.
    prior: Callable[[Problem], float]
    stages: tuple[int, ...] = (FIRST,)
