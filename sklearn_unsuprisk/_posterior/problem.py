"""What an expert may use to classify a sample of rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_unsuprisk._geometry.gaussians import Gaussians
from sklearn_unsuprisk._geometry.graph import NeighborGraph
from sklearn_unsuprisk._geometry.modes import mixture_slope
from sklearn_unsuprisk._logits import matched, one_hot, softmax, spread_of
from sklearn_unsuprisk._posterior.kernel import score_basis
from sklearn_unsuprisk._posterior.sample import Sample
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import UNLABELED

# The more components, the more of them are noise, which whitening would blow up.
_RIDGE_PER_COMPONENT = 0.03
# A model whose logits vary less than this may be timid rather than weak.
_TIMID_SPREAD = 3.0


@dataclass
class Problem:
    """A sample, with the labels and the shares that may be seen."""

    sample: Sample
    codes: np.ndarray
    shares: np.ndarray | None
    # The base model's own scores.
    scores: np.ndarray
    gives_log_odds: bool
    # False if the base was trained on these labels.
    is_frozen: bool
    loss: str
    trainer: Trainer
    # Filled by an expert that trains by gradient steps.
    history: list[Any] = field(default_factory=list)

    @cached_property
    def labeled(self) -> np.ndarray:
        """The positions of the rows whose labels may be seen."""
        return np.flatnonzero(self.codes != UNLABELED)

    @cached_property
    def targets(self) -> np.ndarray:
        """Those labels, one-hot."""
        return one_hot(self.codes[self.labeled], self.sample.n_classes)

    @cached_property
    def slope(self) -> float:
        """The factor that turns the base's scores into logits."""
        population = self.scores[: self.sample.n_uniform]
        if not self.gives_log_odds:
            shares = softmax(population).mean(0) if self.shares is None else self.shares
            return mixture_slope(population, shares)
        room = _TIMID_SPREAD / spread_of(population)
        if self.shares is None or room <= 1:
            return 1.0
        # An unsure model with well-separated scores would be swamped by the offsets.
        return float(np.clip(mixture_slope(population, self.shares) / 2, 1, room))

    @cached_property
    def base(self) -> np.ndarray:
        """The base's logits."""
        return self.slope * self.scores

    @cached_property
    def own_probabilities(self) -> np.ndarray:
        """The base's probabilities, at any known shares."""
        return self.probabilities(self.base)

    @cached_property
    def curve_basis(self) -> np.ndarray:
        """Functions of the base's scores, whose sum bends its calibration curve."""
        return score_basis(softmax(self.base), self.trainer.rng)

    @property
    def expected_shares(self) -> np.ndarray:
        """The reference's shares, or else the base's mean probabilities."""
        if self.sample.reference is not None:
            return self.sample.reference.shares
        return self.own_probabilities[: self.sample.n_uniform].mean(0)

    @cached_property
    def aligned(self) -> tuple[np.ndarray, np.ndarray]:
        """The base's scores, and the columns, of the rows aligned with the reference."""
        reference = self.sample.reference
        assert reference is not None
        return reference.align(tuple(reference.shares if self.shares is None else self.shares))

    def probabilities(self, logits: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
        """Return probabilities that average to these shares, or else to any known ones."""
        shares = self.shares if shares is None else shares
        return softmax(matched(logits, shares, self.sample.n_uniform))


@dataclass
class PseudoLabels:
    """The probabilities found so far, for experts that refine them."""

    probabilities: np.ndarray
    shares: np.ndarray
    # Neighbours in the metric that the classes suggest.
    graph: NeighborGraph

    @classmethod
    def of(
        cls, problem: Problem, logits: np.ndarray, graph: NeighborGraph | None = None
    ) -> PseudoLabels:
        """Take these logits for the truth, outside the labeled rows."""
        probabilities, features = problem.probabilities(logits), problem.sample.features
        if problem.shares is None and not problem.is_frozen:
            # One step from the labels' shares towards all rows' (Saerens and others, 2002).
            ratios = (probabilities.mean(0) + 1e-3) / (problem.targets.sum(0) + 0.5)
            probabilities = softmax(logits + np.log(ratios))
        probabilities[problem.labeled] = problem.targets
        found = probabilities[: problem.sample.n_uniform].mean(0)
        if graph is None:
            # Discount the directions along which rows of one class differ.
            ridge = _RIDGE_PER_COMPONENT * features.shape[1]
            whitening = Gaussians.tied(features, probabilities, ridge).whitening()
            graph = NeighborGraph(features @ whitening)
        return cls(probabilities, found if problem.shares is None else problem.shares, graph)
