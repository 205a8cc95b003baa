"""One score for each class, linear in some features. Two classes are the case K = 2."""

from dataclasses import dataclass

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._validation import Rows


@dataclass
class Head(Part):
    """Logits ``features @ weight + bias``, with `weight` of shape (d, K), in float64."""

    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, features: Rows) -> np.ndarray:
        """Return logits of shape (n, K)."""
        return features @ self.weight + self.bias

    def adjusted(self, slope: float, offsets: np.ndarray) -> "Head":
        """Return the head that gives ``slope * logits + offsets``."""
        return Head(slope * self.weight, slope * self.bias + offsets)
