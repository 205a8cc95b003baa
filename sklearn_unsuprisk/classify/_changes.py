"""Find the smallest change of the model that gives the posterior's probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sklearn_unsuprisk._geometry.coordinates import Coordinates
from sklearn_unsuprisk._geometry.features import Features
from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._models.tuned import Corrected, Correction
from sklearn_unsuprisk._posterior.model_sample import ModelSample
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.classify._heads import (
    NEGLIGIBLE,
    linear_head,
    regret,
    simplest_head,
)


@dataclass
class Change:
    """A new last layer, or else a correction to put behind the model."""

    action: str
    head: Head | None = None
    correction: Correction | None = None

    def logits(self, model_sample: ModelSample, inputs: Rows, logits: np.ndarray) -> np.ndarray:
        """Return the changed model's logits for some inputs, given its present ones."""
        if self.head is not None:
            return self.head(model_sample.model.features(inputs))
        if self.correction is None:
            return logits
        return self.correction(model_sample.model.uncorrected(inputs, logits), inputs)

    def shift(self, offsets: np.ndarray) -> None:
        """Add an offset to each class's logit."""
        head = self.head if self.correction is None else self.correction.head
        assert head is not None
        head.bias = head.bias + offsets


def threshold_change(model_sample: ModelSample, slope: float, offsets: np.ndarray) -> Change:
    """Return the change of temperature and offsets alone."""
    if model_sample.model.has_layer:
        return Change("threshold", model_sample.model.head().adjusted(slope, offsets))
    if isinstance(model_sample.model, Corrected):
        return Change(
            "threshold", correction=model_sample.model.correction.adjusted(slope, offsets)
        )
    no_weights = np.empty((0, len(offsets)))
    return Change("threshold", correction=Correction(slope, Head(no_weights, offsets)))


def smallest_change(
    model_sample: ModelSample, targets: np.ndarray, stays_plain: bool, rng: np.random.Generator
) -> Change:
    """Return the smallest change that imitates the `targets` about as well as any."""
    tried = []
    for change, lost in _changes(model_sample, targets, stays_plain, rng):
        tried.append((lost, change))
        if lost <= NEGLIGIBLE:
            break
    least = min(lost for lost, _ in tried)
    return next(change for lost, change in tried if lost <= least + NEGLIGIBLE)


def _changes(
    model_sample: ModelSample, targets: np.ndarray, stays_plain: bool, rng: np.random.Generator
) -> Iterator[tuple[Change, float]]:
    """Yield no change, new offsets, a new last layer and a correction, each with its regret."""
    model = model_sample.model
    if model.gives_log_odds:
        yield Change("keep"), regret(model_sample.logits, targets)
    plain = linear_head(np.empty((len(targets), 0)), targets, model_sample.logits)
    if plain.slope > 0:
        change = threshold_change(model_sample, plain.slope, plain.head.bias)
        yield change, regret(plain.logits, targets, plain.degrees_of_freedom)
    if model.has_layer:
        features = model.features(model_sample.inputs)
        coordinates = Coordinates.linear(features, rng)
        linear = linear_head(coordinates(features), targets, model_sample.logits)
        weight, bias = coordinates.fold(linear.head.weight)
        scaled = model.head().adjusted(linear.slope, linear.head.bias + bias)
        head = Head(scaled.weight + weight, scaled.bias)
        yield Change("learn", head), regret(head(features), targets, linear.degrees_of_freedom)
    if not (model.has_layer and stays_plain):
        uncorrected = model.uncorrected(model_sample.inputs, model_sample.logits)
        fitted = simplest_head(
            model_sample.sample.features, targets, uncorrected, model_sample.sample.subsample.codes
        )
        features = Features(model_sample.table, model_sample.coordinates, fitted.landmarks)
        correction = Correction(fitted.slope, fitted.head, features, model_sample.reads_logits)
        lost = regret(fitted.logits, targets, fitted.degrees_of_freedom)
        yield Change("learn", correction=correction), lost
