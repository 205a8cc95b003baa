"""CVDD's network, and how it is trained."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from skorch.callbacks import Callback
from torch import Tensor, nn
from torch.nn.functional import normalize

from sklearn_unsuprisk._saved.parts import PlainModule
from sklearn_unsuprisk._training.batches import Batches, Group
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import scoring_dtype
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk.text._documents import Documents

# These three are those of Ruff and others (2019).
_ATTENTION_UNITS = 150
_BATCH_SIZE = 64
_TEMPERATURES = (0.0, 1e-4, 1e-3, 1e-2, 1e-1)


class CVDDNetwork(PlainModule):
    """Multi-head attention over word vectors, and a context vector for each head."""

    def __init__(self, width: int, n_heads: int) -> None:
        super().__init__(width=width, n_heads=n_heads)
        self.scorer = nn.Sequential(
            nn.Linear(width, _ATTENTION_UNITS, bias=False),
            nn.Tanh(),
            nn.Linear(_ATTENTION_UNITS, n_heads, bias=False),
        )
        self.contexts = nn.Parameter(torch.zeros(n_heads, width))

    def attention(self, documents: Documents) -> Tensor:
        """Return weights (n_tokens, n_heads) that sum to 1 over each document."""
        logits, owners = self.scorer(documents.vectors).float(), documents.owners
        blank = logits.new_zeros(len(documents), logits.shape[1])
        peaks = blank.scatter_reduce(
            0, owners[:, None].expand_as(logits), logits.detach(), "amax", include_self=False
        )
        weights = (logits - peaks[owners]).exp()
        return weights / blank.index_add(0, owners, weights).index_select(0, owners)

    def heads(self, documents: Documents) -> Tensor:
        """Return unit head embeddings of shape (n_documents, n_heads, width)."""
        sums = [
            documents.weighted_sum(weights) for weights in self.attention(documents).T.contiguous()
        ]
        return normalize(torch.stack(sums, dim=1), dim=2)

    def forward(self, documents: Documents) -> Tensor:
        """Return each head's distance, of shape (n_documents, n_heads)."""
        return cosine_distances(self.heads(documents), self.contexts)


def cosine_distances(heads: Tensor, contexts: Tensor) -> Tensor:
    """Return ``(1 - cos) / 2`` between unit `heads` and their contexts (Equation 4)."""
    return (1 - (heads * normalize(contexts, dim=1)).sum(2)) / 2


def anomaly_scores(heads: Tensor, contexts: Tensor) -> np.ndarray:
    """Return CVDD's anomaly score, the heads' mean distance."""
    dtype = scoring_dtype(heads.device)
    distances = cosine_distances(heads.to(dtype), contexts.detach().to(dtype))
    return distances.mean(1).double().cpu().numpy()


def initial_network(
    documents: Documents, rows: np.ndarray, n_heads: int, trainer: Trainer
) -> CVDDNetwork:
    """Return an untrained network whose contexts are the k-means centres of these `rows`."""
    directions = normalize(documents.weighted_sum(), dim=1)[rows]
    network = CVDDNetwork(directions.shape[1], n_heads).to(trainer.device)
    with warnings.catch_warnings():
        # Repeated documents can leave fewer distinct points than heads, which is harmless.
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusters = KMeans(n_heads, random_state=trainer.rng.integers(2**31)).fit(
            directions.cpu().numpy()
        )
    network.contexts.data = normalize(torch.tensor(clusters.cluster_centers_).to(directions), dim=1)
    return network


def train_contexts(
    documents: Documents, rows: np.ndarray, n_heads: int, as_published: bool, trainer: Trainer
) -> Net:
    """Train a new network on these `rows` of the documents, which are normal."""
    network = initial_network(documents, rows, n_heads, trainer)
    size = trainer.rows_per_batch(_BATCH_SIZE, len(rows))
    batches = Batches(documents, [Group(rows, size, trainer.rng)])
    recipe = Recipe(adamw(1e-6), lr=1e-3, n_steps=100, n_epochs=10, max_grad_norm=0.5)
    if as_published:
        recipe = replace(recipe, lr=1e-2, n_steps=100 * batches.n_steps, n_epochs=100)
    schedule = _Schedule(lowers_lr=trainer.sets_own_rate)
    identity = torch.eye(n_heads, device=trainer.device)

    def objective(distances: Tensor, index: Tensor) -> Tensor:
        weights = (-schedule.temperature * distances).softmax(1)
        overlap = network.contexts @ network.contexts.T - identity
        return (weights * distances).sum(1).mean() + overlap.square().mean()

    return trainer.train(network, objective, batches, recipe, [schedule])


class _Schedule(Callback):
    """Raises the temperature at each fifth of training, and cuts the rate after two."""

    def __init__(self, lowers_lr: bool) -> None:
        self.lowers_lr = lowers_lr
        self.temperature = 0.0

    def on_epoch_begin(self, net: Net, **_: Any) -> None:
        fifth = 5 * (len(net.history) - 1) // net.max_epochs
        self.temperature = _TEMPERATURES[fifth]
        if self.lowers_lr and fifth >= 2:
            for group in net.optimizer_.param_groups:
                group["lr"] = net.lr / 10
