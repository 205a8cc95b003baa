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

    def adjusted(self, slope: float, offsets: np.ndarray) -> Head:
        """Return the head that gives ``slope * logits + offsets``."""
        return Head(slope * self.weight, slope * self.bias + offsets)

    @classmethod
    def of_layer(cls, weight: np.ndarray, bias: np.ndarray) -> Head:
        """Read a model's layer. A single output is class 1's logit, beside a zero for class 0."""
        padding = (int(weight.shape[1] == 1), 0)
        bias = np.broadcast_to(bias, weight.shape[1])
        return cls(
            np.pad(weight.astype(float), [(0, 0), padding]), np.pad(bias, padding).astype(float)
        )

    def as_layer(self, n_outputs: int) -> tuple[np.ndarray, np.ndarray]:
        """Undo `of_layer`, for a layer with this many outputs."""
        if n_outputs == 1:
            return np.diff(self.weight), np.diff(self.bias)
        return self.weight, self.bias
