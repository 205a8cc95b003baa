"""The risk as published, and on every weight of a torch model."""

import numpy as np

from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._logits import clip_logits, matching_offsets, softmax, spread_of
from sklearn_unsuprisk._models.base import Tunable
from sklearn_unsuprisk._risk.objective import RiskProblem
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.classify._module_training import as_module, minimise_risk

# A whole network can reach any split, so its starting scores weigh as much as the risk.
_PULL = 1.0


def train_last_layer(model: Tunable, X: Rows, problem: RiskProblem, trainer: Trainer) -> Net:
    """Run Algorithm 1 on the last layer, in place, with nothing to hold it."""
    module = as_module(model.head(), trainer.device).float()
    net = minimise_risk(module, model.features(model.inputs(X)), problem, trainer, 1e-3, 200)
    weight, bias = (p.detach().cpu().double().numpy() for p in module.parameters())
    model.set_head(Head.of_layer(weight.T, bias))
    return net


def train_all_weights(model: Tunable, X: Rows, problem: RiskProblem, trainer: Trainer) -> Net:
    """Minimise the problem's objective over all weights, in place."""
    network, source = model.network(X)
    # Large pretrained networks tolerate only small steps and batches.
    is_large = sum(p.numel() for p in network.parameters()) > 10**7
    recipe = Recipe(adamw(weight_decay=0.0), lr=1e-5 if is_large else 3e-4, n_steps=50)
    return problem.minimise(
        network, source, trainer, recipe, 64 if is_large else 512, lambda s: s.T
    )


def train_held_in_place(model: Tunable, X: Rows, problem: RiskProblem, trainer: Trainer) -> Net:
    """Train all weights near the model's logits, then restore its confidence and shares."""
    before = model.map_inputs(model.logits, X)
    spread = spread_of(before)
    model.set_head(model.head().adjusted(1 / spread, np.zeros(before.shape[1])))
    problem.anchor, problem.pull = clip_logits(before) / spread, _PULL
    net = train_all_weights(model, X, problem, trainer)
    after = model.map_inputs(model.logits, X)[problem.population]
    slope, shares = spread / spread_of(after), softmax(before[problem.population]).mean(0)
    model.set_head(model.head().adjusted(slope, matching_offsets(slope * after, shares)))
    return net
