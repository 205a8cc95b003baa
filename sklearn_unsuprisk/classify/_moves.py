"""The ways of moving a last layer, and the label-free evidence for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, logit

from sklearn_unsuprisk._models.base import Tunable
from sklearn_unsuprisk._table.projection import WILD_LIMIT, Projection
from sklearn_unsuprisk._training.rows import apply_module, one_score
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import UNLABELED, Rows
from sklearn_unsuprisk.classify._base import predicted_share
from sklearn_unsuprisk.classify._linear import minimise_linear
from sklearn_unsuprisk.classify._mixture import fit_two_gaussians, matching_offset, splitting_offset
from sklearn_unsuprisk.classify._module_training import minimise_risk
from sklearn_unsuprisk.classify._objective import RiskProblem
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss
from sklearn_unsuprisk.networks import MLP

_RIDGE = 0.02
_N_COMPONENTS = 64
_RISK_ROWS = 6000
# The pull towards the base's scores, where nothing is known about its training.
_PULL = 0.25
_WHOLE_NETWORK_PULL = 1.0
# A p0 this close to the model's own, in log odds, is more likely rough than new.
_ROUGHNESS = 0.12
# The scores are Gaussian, as the risk assumes, when many features add up to them.
_MANY_DIMENSIONS = 30
# A base has learnt its labels' prior from this many, and its direction from that many.
_LABELS_FOR_PRIOR, _LABELS_FOR_DIRECTION = 50, 200
_MAX_REGRET = 0.01


class Layer(NamedTuple):
    """A last layer, and the history of its training, if it had any."""

    weight: np.ndarray
    bias: float
    history: Sequence[Any] = ()

    def __call__(self, features: Rows) -> np.ndarray:
        return features @ self.weight + self.bias

    def as_module(self, device: torch.device) -> MLP:
        """Return the same layer in torch."""
        module = MLP(len(self.weight), hidden=())
        weights = {"0.weight": torch.tensor(self.weight)[None], "0.bias": torch.tensor([self.bias])}
        module.layers.load_state_dict(weights)
        return module.to(device)


@dataclass
class Moves:
    """Candidate layers for `features`, whose first `n_population` rows `p0` describes."""

    features: Rows
    codes: np.ndarray
    n_population: int
    base: Layer
    gives_log_odds: bool
    # Whether the base was trained on the labels in `codes`.
    has_seen_labels: bool
    p0: float | None
    loss: str
    trainer: Trainer

    @cached_property
    def scores(self) -> np.ndarray:
        """The base's scores for the population."""
        return self.base(self.features)[: self.n_population]

    @cached_property
    def spread(self) -> float:
        """The deviation of those scores."""
        return _spread(self.scores)

    @cached_property
    def share(self) -> float:
        """`p0` or, where it is unknown, the share that the base predicts."""
        return predicted_share(self.scores) if self.p0 is None else self.p0

    @cached_property
    def labels(self) -> np.ndarray:
        """The codes of the labeled rows."""
        return self.codes[self.codes != UNLABELED]

    @cached_property
    def slope(self) -> float:
        """The factor that turns the base's scores into log odds."""
        scores = _tamed(self.scores)
        if np.ptp(scores) == 0:
            return 1.0
        fitted = fit_two_gaussians(scores, self.share, n_iter=5, shared_std=True).slope
        if not self.gives_log_odds:
            return fitted
        # A timid model with well-separated scores would be swamped by the prior's offset.
        return max(1.0, min(fitted / 2, 3 / self.spread))

    @cached_property
    def target_share(self) -> float | None:
        """`p0`, or None if the base already agrees with it."""
        if self.p0 is None:
            return None
        variance = self.p0 * (1 - self.p0)
        tolerance = _ROUGHNESS**2 + 0.5 / (self.n_population * variance)
        if self.has_seen_labels and len(self.labels) >= _LABELS_FOR_PRIOR:
            noise = variance / len(self.labels)
            if (np.mean(self.labels == 0) - self.p0) ** 2 <= noise:
                # It was trained at this prior, so only a gross gap calls for a move.
                tolerance += 3**2 * noise / variance**2
        own = np.clip(expit(-self.slope * self.scores).mean(), 1e-9, 1 - 1e-9)
        return None if (logit(own) - logit(self.p0)) ** 2 <= tolerance else self.p0

    def placed(self, layer: Layer, share: float | None, features: Rows = None) -> Layer:
        """Give `layer` the base's confidence, and a threshold for `share`.

        With no `share` it predicts each class as often as the base does.
        """
        scores = layer(self.features if features is None else features)[: self.n_population]
        slope = self.slope * self.spread / _spread(scores)
        if share is None:
            offset = splitting_offset(slope * scores, predicted_share(self.scores))
        else:
            offset = matching_offset(slope * scores, share)
        return Layer(slope * layer.weight, slope * layer.bias + offset, layer.history)

    def problem(self, n_rows: int, pull: float) -> tuple[np.ndarray, RiskProblem]:
        """Return the rows to train on, and the objective, on standardised scores."""
        n_rows = min(n_rows, self.n_population)
        # Labels that the base has fitted speak through the pull; again, they would overfit.
        codes = np.full_like(self.codes, UNLABELED) if self.has_seen_labels else self.codes
        rows = np.union1d(np.arange(n_rows), np.flatnonzero(codes != UNLABELED))
        anchor = _tamed(self.base(self.features)[rows]) / self.spread
        risk = UnsupervisedRiskLoss(self.share, self.loss)
        return rows, RiskProblem(risk, np.arange(n_rows), codes[rows], anchor, pull)

    @cached_property
    def _projection(self) -> Projection:
        rows = np.arange(min(self.n_population, 3000))
        return Projection.fit(
            self.features, rows, self.trainer.device, _N_COMPONENTS, limit=WILD_LIMIT
        )

    @cached_property
    def _components(self) -> np.ndarray:
        return apply_module(self._projection, self.features, self.problem(_RISK_ROWS, 0)[0])

    @cached_property
    def risk(self) -> Layer:
        """The layer that minimises the risk, held near the base, with no threshold yet.

        It is the base's weights, rescaled, plus a step along the leading components.
        """
        pull = _PULL
        if self.has_seen_labels:
            # A split at a guessed share deserves less freedom than one at a known share.
            pull = 0.2 if self.p0 is None else 0.05
            pull += 4 * len(self.labels) / min(self.n_population, 2000)
        _, problem = self.problem(_RISK_ROWS, pull)
        projection, spread = self._projection, self.spread
        unit = self._components[:, 0].std() or 1.0
        columns = np.column_stack([self._components / unit, problem.anchor])
        columns -= columns[problem.population].mean(0)
        features = torch.tensor(columns, dtype=torch.float32, device=self.trainer.device)

        # The ridge is on the combined weights, so it needs the base's among the components.
        scaled = (
            torch.tensor(self.base.weight).to(projection.scale) * projection.scale * unit / spread
        )
        gram = torch.eye(columns.shape[1]).to(scaled)
        gram[-1, :-1] = gram[:-1, -1] = scaled @ projection.components
        gram[-1, -1] = scaled @ scaled
        start = features[None, problem.population, -1]
        solution = minimise_linear(features, start, _RIDGE * gram, problem, self.trainer)

        step, _ = projection.to_columns(solution.weight[0, :-1] / unit)
        weight = step.cpu().numpy() + solution.weight[0, -1].item() * self.base.weight / spread
        return Layer(weight, 0.0, solution.net.history)

    def published(self) -> Layer:
        """Return the layer after Algorithm 1, with nothing holding it in place."""
        module = self.base.as_module(self.trainer.device)
        net = minimise_risk(module, self.features, self.plain_problem(), self.trainer, 1e-3, 200)
        weight, bias = (p.detach().double().cpu().numpy() for p in module.parameters())
        return Layer(weight[0], bias.item(), net.history)

    def plain_problem(self) -> RiskProblem:
        """Return the risk alone, with no labels and no pull."""
        risk = UnsupervisedRiskLoss(self.share, self.loss)
        return RiskProblem(risk, np.arange(self.n_population), np.full_like(self.codes, UNLABELED))

    def whole_network(self, model: Tunable, X: Rows, as_published: bool) -> tuple[Layer, Rows]:
        """Minimise the risk over all weights, in place. Return the new layer and features."""
        network, source = model.network(X)
        problem = self.plain_problem()
        if not as_published:
            _, problem = self.problem(self.n_population, _WHOLE_NETWORK_PULL)
            spread, offset = self.spread, splitting_offset(self.scores, self.share)
            model.set_layer(self.base.weight / spread, (self.base.bias + offset) / spread)
        # Large pretrained networks tolerate only small steps and batches.
        is_large = sum(p.numel() for p in network.parameters()) > 10**7
        recipe = Recipe(adamw(weight_decay=0.0), lr=1e-5 if is_large else 3e-4, n_steps=50)
        net = problem.minimise(
            network, source, self.trainer, recipe, 64 if is_large else 512, one_score
        )
        return Layer(*model.layer(), net.history), model.features(X)

    def risk_looks_helpful(self) -> bool:
        """Judge the risk step without labels.

        It helps where the base's direction is noisy: in many dimensions, or after few
        labels. Elsewhere it drifts towards clusters that aren't the classes, which shows
        as overruling predictions that the base was sure of.
        """
        variances = self._components.var(0)
        if variances.sum() ** 2 >= _MANY_DIMENSIONS * np.sum(variances**2) > 0:
            return True
        if not self.has_seen_labels or len(self.labels) > _LABELS_FOR_DIRECTION:
            return False
        before, after = (
            self.placed(layer, self.p0)(self.features)[: self.n_population]
            for layer in (self.base, self.risk)
        )
        regret = np.mean(np.abs(np.tanh(before / 2)) * ((before > 0) != (after > 0)))
        return bool(regret <= _MAX_REGRET)


def _tamed(scores: np.ndarray) -> np.ndarray:
    """Clip the scores of wild rows, which would otherwise set the scale for all."""
    low, high = np.quantile(scores, [0.02, 0.98], method="nearest")
    return scores.clip(low - 3 * (high - low), high + 3 * (high - low)) if low < high else scores


def _spread(scores: np.ndarray) -> float:
    return float(_tamed(scores).std()) or 1.0
