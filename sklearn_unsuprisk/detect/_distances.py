"""Closeness to reference rows, which stays meaningful where the ratio is undefined."""

import math

import numpy as np
import torch
from torch import Tensor

from sklearn_unsuprisk._saved.parts import PlainModule
from sklearn_unsuprisk.detect._held_out import MIN_KNOWN_ROWS

# Anchors times columns is the cost of scoring a row.
_ANCHOR_VALUES, _ANCHOR_RANGE = 2**15, (1024, 2048)
# With this many known inliers the core has almost no weight, so a token one will do.
_MANY_KNOWN = 200
_N_CORE_GROUPS, _N_TOKEN_GROUPS = 64, 8
_CORE_GROUP_SIZE, _ROUGH_GROUP_SIZE = 16, 5
_CORE_SHARE = 0.75
_CHANCE_OF_MISSING = 0.25
# Keeps a block of distances in the CPU's cache.
_BLOCK_VALUES = 2**19


class Closeness(PlainModule):
    """Negative log distances to anchor rows, as columns (core, near).

    A distance is the mean, over groups of anchors, of the distance to each group's nearest.
    That behaves like a k-th neighbour distance, with k the number of groups, and costs
    only a minimum. "core" uses small groups from the densest rows of all. "near" uses
    the known inliers in two groups; without any it is absent.
    """

    weight: Tensor
    anchors: Tensor
    floor: Tensor

    def __init__(self, n_features: int, core_shape: list[int], known_shape: list[int]) -> None:
        super().__init__(n_features=n_features, core_shape=core_shape, known_shape=known_shape)
        self.core_shape, self.known_shape = core_shape, known_shape
        n_anchors = math.prod(core_shape) + math.prod(known_shape)
        self.register_buffer("weight", torch.ones(n_features, dtype=torch.float64))
        self.register_buffer("anchors", torch.zeros(n_anchors, n_features, dtype=torch.float64))
        self.register_buffer("floor", torch.zeros(2 if known_shape[0] else 1, dtype=torch.float64))

    @classmethod
    def fit(
        cls, scaled: Tensor, is_known: np.ndarray, rng: np.random.Generator
    ) -> tuple["Closeness", np.ndarray]:
        """Return the module and the rows' closeness, each row left out of the anchors."""
        known = np.flatnonzero(is_known)[
            : np.clip(_ANCHOR_VALUES // scaled.shape[1], *_ANCHOR_RANGE)
        ]
        known_groups = np.empty((0, 0), dtype=int)
        if len(known) >= MIN_KNOWN_ROWS:
            known_groups = np.resize(known, (2, math.ceil(len(known) / 2)))

        core = cls._core_rows(scaled, known if len(known) < _MANY_KNOWN else known[:0], rng)
        core_groups = _groups(core, _CORE_GROUP_SIZE, rng)[
            : _N_TOKEN_GROUPS if len(known) >= _MANY_KNOWN else None
        ]

        weight = torch.ones_like(scaled[0])
        if len(known_groups):
            # Columns on which inliers agree count for more.
            trust = len(known) / (len(known) + 20)
            weight = (trust * scaled[known].var(0) + (1 - trust) + 0.01).rsqrt()
        self, distances = cls._measure(scaled, weight, core_groups, known_groups)
        # Without a floor, exact duplicates would be infinitely close.
        floor = 0.05 * np.quantile(distances, 0.75, axis=0).clip(min=0.02)
        self.floor.copy_(torch.tensor(floor))
        return self, -np.log(distances + floor)

    @classmethod
    def _core_rows(cls, scaled: Tensor, guides: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the densest rows, less any cluster that the known `guides` show to be alien."""
        rows = np.arange(min(len(scaled), 4000))
        n_core = max(round(_CORE_SHARE * len(rows)), 2)

        def densest(among: np.ndarray) -> np.ndarray:
            remoteness = cls._roughly(scaled[among], np.arange(len(among)), rng)
            return among[np.argsort(remoteness)[:n_core]]

        core = densest(rows)
        if len(guides) < MIN_KNOWN_ROWS:
            return core
        remoteness = cls._roughly(scaled, guides, rng)
        typical, furthest = np.quantile(remoteness[guides], [0.5, 1])
        is_near = remoteness <= furthest + 0.3 * (furthest - typical)
        # A few guides can easily miss a small group of inliers, but hardly a large one.
        if is_near[core].mean() ** len(guides) > _CHANCE_OF_MISSING:
            return core
        return densest(np.union1d(rows[is_near[rows]], guides))

    @classmethod
    def _roughly(cls, scaled: Tensor, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return every row's distance to small groups of `rows`."""
        groups = _groups(rows, _ROUGH_GROUP_SIZE, rng)
        return cls._measure(scaled, torch.ones_like(scaled[0]), groups, groups[:0, :0])[1][:, 0]

    @classmethod
    def _measure(
        cls, scaled: Tensor, weight: Tensor, core_groups: np.ndarray, known_groups: np.ndarray
    ) -> tuple["Closeness", np.ndarray]:
        self = cls(scaled.shape[1], list(core_groups.shape), list(known_groups.shape))
        anchor_rows = torch.tensor(np.r_[core_groups.ravel(), known_groups.ravel()])
        self.weight, self.anchors = weight, scaled[anchor_rows] * weight
        self.to(scaled.device)
        return self, self._distances(scaled, anchor_rows.to(scaled.device)).cpu().numpy()

    def forward(self, scaled: Tensor) -> Tensor:
        """Return the closeness of each row."""
        return -(self._distances(scaled) + self.floor).log()

    def _distances(self, scaled: Tensor, anchor_rows: Tensor | None = None) -> Tensor:
        rows = scaled * self.weight
        # One product then gives |a|^2 - 2 a.x for every anchor a.
        extended = torch.nn.functional.pad(rows, (0, 1), value=1.0)
        anchors = torch.column_stack([-2 * self.anchors, self.anchors.square().sum(1)])
        n_core = math.prod(self.core_shape)
        size = _BLOCK_VALUES * (64 if rows.is_cuda else 1) // len(anchors)
        nearest = []
        for start in range(0, len(rows), size):
            block = anchors @ extended[start : start + size].T
            if anchor_rows is not None:
                own = torch.arange(start, start + block.shape[1], device=block.device)
                block.masked_fill_(anchor_rows[:, None] == own, torch.inf)
            parts = [block[:n_core].unflatten(0, self.core_shape).amin(1)]
            if self.known_shape[0]:
                parts.append(block[n_core:].unflatten(0, self.known_shape).amin(1))
            nearest.append(torch.cat(parts))
        # The floor hides the rounding noise of that difference for a row equal to an anchor.
        distances = (torch.cat(nearest, dim=1) + rows.square().sum(1)).clamp_(min=1e-8).sqrt_()
        core, known = distances[: self.core_shape[0]], distances[self.core_shape[0] :]
        if not len(known):
            return core.mean(0)[:, None]
        return torch.column_stack([core.mean(0), known.mean(0)])


def _groups(rows: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    size = max(min(size, len(rows) // 2), 2)
    return np.stack([rng.choice(rows, size, replace=False) for _ in range(_N_CORE_GROUPS)])
