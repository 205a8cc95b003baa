"""Batches that hold a fixed number of rows from each of several groups."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor


class Source(Protocol):
    """Gives a module's input for some row numbers."""

    index_device: torch.device

    def __call__(self, index: Tensor) -> Any: ...


class Group:
    """Row numbers, dealt `size` at a time and reshuffled when they run out."""

    def __init__(self, rows: np.ndarray, size: int, rng: np.random.Generator) -> None:
        self.rows, self.size, self.rng = rows, size, rng
        self.pending = rows[:0]

    def deal(self, n_steps: int) -> np.ndarray:
        """Return row numbers of shape (n_steps, size)."""
        if self.size == len(self.rows):
            return np.tile(self.rows, (n_steps, 1))
        needed = n_steps * self.size
        n_shuffles = math.ceil(max(needed - len(self.pending), 0) / len(self.rows))
        if n_shuffles:
            shuffles = [self.rng.permutation(self.rows) for _ in range(n_shuffles)]
            self.pending = np.concatenate([self.pending, *shuffles])
        dealt, self.pending = self.pending[:needed], self.pending[needed:]
        return dealt.reshape(n_steps, self.size)


class Batches(torch.utils.data.Dataset):
    """An epoch of (input, row numbers) pairs, with the groups in order in each.

    It slices whole batches where skorch's DataLoader fetches row by row. An epoch is
    one pass over the largest group, until `n_steps` is changed.
    """

    def __init__(self, source: Source, groups: Sequence[Group]) -> None:
        self.source = source
        self.groups = [group for group in groups if group.size]
        self.n_steps = max(math.ceil(len(g.rows) / g.size) for g in self.groups)
        self.batch_size = sum(group.size for group in self.groups)

    def __len__(self) -> int:
        return self.n_steps * self.batch_size

    def __iter__(self) -> Iterator[tuple[Any, Tensor]]:
        dealt = np.hstack([group.deal(self.n_steps) for group in self.groups])
        for index in torch.from_numpy(dealt).to(self.source.index_device):
            yield self.source(index), index
