"""Turn what the pool believes into the smallest change of the model that does it justice."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2

from sklearn_unsuprisk._models.head import Head
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.classify._calibration import softmax
from sklearn_unsuprisk.classify._heads import (
    NEGLIGIBLE,
    Features,
    linear_head,
    regret,
    simplest_head,
)
from sklearn_unsuprisk.classify._pool import Pooled
from sklearn_unsuprisk.classify._sampling import ModelSample
from sklearn_unsuprisk.classify._space import LinearSpace
from sklearn_unsuprisk.classify._tuned import Correction

# A p0 this close to the model's own, in log odds, is more likely rough than new.
_ROUGHNESS = 0.12


@dataclass
class Change:
    """A new last layer, or else a correction to put behind the model."""

    action: str
    head: Head | None = None
    correction: Correction | None = None

    def logits(self, seen: ModelSample, inputs: Rows, logits: np.ndarray) -> np.ndarray:
        """Return the changed model's logits for some inputs, given its present ones."""
        if self.head is not None:
            return self.head(seen.model.features(inputs))
        return logits if self.correction is None else self.correction(logits, inputs)

    def shift(self, offsets: np.ndarray) -> None:
        """Add an offset to each class's logit."""
        head = self.head if self.correction is None else self.correction.head
        assert head is not None
        head.bias = head.bias + offsets


def agrees(logits: np.ndarray, shares: np.ndarray) -> bool:
    """Whether the model's mean probabilities are as near the shares as a rough guess would be."""
    gaps = softmax(logits).mean(0) - shares
    distance = np.sum(gaps**2 / shares.clip(min=1e-6))
    # The more classes, the more a sample's own luck would be mistaken for the model's errors.
    by_chance = chi2.isf(1 / len(shares), len(shares) - 1) / len(logits)
    return bool(distance <= _ROUGHNESS**2 / 4 + by_chance)


def threshold_change(seen: ModelSample, slope: float, offsets: np.ndarray) -> Change:
    """Return the change of temperature and offsets alone."""
    if seen.model.has_layer:
        return Change("threshold", seen.model.head().adjusted(slope, offsets))
    no_weights = np.empty((0, len(offsets)))
    return Change("threshold", correction=Correction(slope, Head(no_weights, offsets)))


def smallest_change(
    seen: ModelSample, pooled: Pooled, stays_plain: bool, rng: np.random.Generator
) -> Change:
    """Return new offsets, a new last layer or a correction: the first that is good enough."""
    targets, model = pooled.probabilities, seen.model
    plain = linear_head(np.empty((len(targets), 0)), targets, seen.logits)
    if plain.slope > 0 and regret(plain.logits, targets) <= NEGLIGIBLE:
        return threshold_change(seen, plain.slope, plain.head.bias)
    if model.has_layer:
        features = model.features(seen.inputs)
        space = LinearSpace.fit(features, rng)
        linear = linear_head(space(features), targets, seen.logits)
        weight, bias = space.on_columns(linear.head.weight)
        head = model.head().adjusted(linear.slope, linear.head.bias + bias)
        in_layer = Change("learn", Head(head.weight + weight, head.bias))
        if stays_plain or regret(linear.logits, targets) <= NEGLIGIBLE:
            return in_layer
    fitted = simplest_head(seen.sample.features, targets, seen.logits, pooled.problem.codes)
    if (
        model.has_layer
        and regret(linear.logits, targets) <= regret(fitted.logits, targets) + NEGLIGIBLE
    ):
        return in_layer
    features = Features(seen.space, fitted.landmarks)
    correction = Correction(fitted.slope, fitted.head, features, seen.reads_logits)
    return Change("learn", correction=correction)
