"""What a candidate may use to classify a sample of rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import rankdata

from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.classify._calibration import (
    matched,
    matching_offsets,
    mixture_slope,
    softening_slope,
    softmax,
    spread_of,
    stack,
    tamed,
)
from sklearn_unsuprisk.classify._gaussians import whitening
from sklearn_unsuprisk.classify._graph import NeighborGraph

# The more components, the more of them are noise, which whitening would blow up.
_RIDGE_PER_COMPONENT = 0.03


@dataclass
class Reference:
    """Labeled rows of the kind that the model was built for, in the sample's `columns`."""

    columns: np.ndarray
    codes: np.ndarray
    # Given the shares, the sample's logits and columns once each number is distributed as here.
    align: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass
class Sample:
    """Rows, with nothing that depends on their labels. The shares describe the first ones."""

    n_population: int
    # Encoded columns, and their main components.
    columns: np.ndarray
    features: np.ndarray
    reference: Reference | None = None
    # Each row's membership of the groups that were found without labels.
    groups: np.ndarray | None = None
    # From labeled rows to all rows, kept from fold to fold.
    rank_distances: dict[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def graph(self) -> NeighborGraph:
        """Each row's neighbours."""
        return NeighborGraph(self.features)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each row's rank in each column."""
        return rankdata(self.columns, axis=0)


@dataclass
class Problem:
    """A sample with the labels that may be seen, and the probabilities found so far."""

    sample: Sample
    codes: np.ndarray
    shares: np.ndarray | None
    # The base model's own logits.
    base: np.ndarray
    gives_log_odds: bool
    # False if the base was trained on these labels.
    is_frozen: bool
    loss: str
    trainer: Trainer
    # Filled by a candidate that trains by gradient steps.
    history: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.labeled = np.flatnonzero(self.codes != UNLABELED)
        self.has_labels = len(self.labeled) > 0
        self.targets = 1.0 * (self.codes[self.labeled, None] == np.arange(self.base.shape[1]))
        self.features = self.sample.features
        self.slope, self.offsets = self._calibration(self.base)
        self.start = softmax(self.slope * self.base + self.offsets)
        self.believe(self.start)

    def believe(self, probabilities: np.ndarray) -> None:
        """Take these as the best probabilities so far, outside the labeled rows."""
        self.belief = np.array(probabilities)
        self.belief[self.labeled] = self.targets
        guess = self.belief[: self.sample.n_population].mean(0)
        self.believed_shares = guess if self.shares is None else self.shares

    def learn_metric(self) -> None:
        """From now on, discount the directions along which rows of one class differ."""
        ridge = _RIDGE_PER_COMPONENT * self.features.shape[1]
        self.features = self.features @ whitening(self.features, self.belief, ridge)
        self.__dict__.pop("graph", None)

    @cached_property
    def graph(self) -> NeighborGraph:
        """Each row's neighbours, by `features`."""
        is_plain = self.features is self.sample.features
        return self.sample.graph if is_plain else NeighborGraph(self.features)

    @cached_property
    def aligned(self) -> tuple[np.ndarray, np.ndarray]:
        """The base's logits, and the columns, of the rows aligned with the reference."""
        assert self.sample.reference is not None
        return self.sample.reference.align(self.believed_shares)

    def probabilities(self, logits: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
        """Return probabilities that average to these shares, or else to any known ones."""
        shares = self.shares if shares is None else shares
        return softmax(matched(logits, shares, self.sample.n_population))

    def calibrate(self, logits: np.ndarray) -> np.ndarray:
        """Return probabilities for the base model's logits, under the shares and the labels."""
        slope, offsets = self._calibration(logits)
        return softmax(slope * logits + offsets)

    def _calibration(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the slope and the offsets that `calibrate` applies."""
        population, n_classes = logits[: self.sample.n_population], logits.shape[1]
        slope, offsets = 1.0, np.zeros(n_classes)
        if not self.gives_log_odds:
            shares = softmax(population).mean(0) if self.shares is None else self.shares
            slope = mixture_slope(population, shares)
        elif self.shares is not None and (room := 3 / spread_of(population)) > 1:
            # An unsure model with well-separated scores would be swamped by the offsets.
            slope = float(np.clip(mixture_slope(population, self.shares) / 2, 1, room))
        if self.has_labels and self.is_frozen:
            scaled = tamed(matched(slope * logits, self.shares, len(population)))
            size = max(np.sqrt(np.mean(scaled**2)), 1)
            labels = self.codes[self.labeled]
            weight, offsets = stack(scaled[None, self.labeled], labels, np.ones(1), 4.0, size)
            slope *= weight[0]
        if self.shares is not None:
            slope *= softening_slope(slope * population, self.shares)
            offsets = matching_offsets(slope * population, self.shares)
        return slope, offsets
