"""One network per fold, trained side by side.

`forward` cuts its rows into equal parts, one for each fold's network, and returns
outputs of shape (n_folds, rows per fold). `score_by_all` gives every network all rows.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_unsuprisk._saved.parts import PlainModule
from sklearn_unsuprisk._training.rows import one_score

# The bins of all columns together, which bounds the first layer's cost.
_BIN_BUDGET = 400


class FoldMLPs(PlainModule):
    """Small perceptrons for scaled tables, as batched matrix products.

    Beside each of the first `n_binned` columns they see its position within each of its
    quantile bins, which lets them form sharp steps as trees do. The other columns are flags.
    """

    bin_start: Tensor
    bin_slope: Tensor
    bin_mean: Tensor
    # While training, how much of each column the networks get to see.
    emphasis: Tensor | None

    def __init__(
        self,
        n_features: int,
        n_bins: int,
        n_folds: int,
        width: int = 64,
        n_binned: int | None = None,
    ) -> None:
        super().__init__(
            n_features=n_features, n_bins=n_bins, n_folds=n_folds, width=width, n_binned=n_binned
        )
        self.n_folds, self.n_binned = n_folds, n_features if n_binned is None else n_binned
        for name in ("bin_start", "bin_slope", "bin_mean"):
            self.register_buffer(name, torch.zeros(n_bins, self.n_binned))
        self.register_buffer("emphasis", None, persistent=False)
        shapes = list(pairwise([n_features + n_bins * self.n_binned, width, width // 2, 1]))
        self.weights = nn.ParameterList(
            torch.empty(n_folds, n_in, n_out).uniform_(-1, 1) / math.sqrt(n_in)
            for n_in, n_out in shapes
        )
        self.biases = nn.ParameterList(torch.zeros(n_folds, 1, n_out) for _, n_out in shapes)

    @classmethod
    def for_table(
        cls, shuffled: np.ndarray, n_binned: int, max_bins: int, n_folds: int, width: int
    ) -> FoldMLPs:
        """Return untrained networks whose bins suit the scaled rows."""
        sample, n_features = shuffled[:4000, :n_binned], shuffled.shape[1]
        n_bins = min(max_bins, _BIN_BUDGET // max(n_binned, 1))
        self = cls(n_features, n_bins, n_folds, width, n_binned)
        edges = np.quantile(sample, np.linspace(0, 1, n_bins + 1), axis=0)
        widths = np.diff(edges, axis=0)
        self.bin_start.copy_(torch.tensor(edges[:-1]))
        self.bin_slope.copy_(torch.tensor((widths > 1e-6) * 2 / widths.clip(min=1e-6)))
        self.bin_mean.copy_(self._bins(torch.tensor(sample)).mean(0))
        return self

    def _bins(self, rows: Tensor) -> Tensor:
        return (rows[:, None] - self.bin_start).mul_(self.bin_slope).clamp_(0, 2)

    def _encode(self, rows: Tensor) -> Tensor:
        numbers, flags = rows[:, : self.n_binned], rows[:, self.n_binned :]
        squashed = numbers.abs().log1p_().copysign_(numbers)
        return torch.cat(
            [squashed, flags, self._bins(numbers).sub_(self.bin_mean).flatten(1)], dim=1
        )

    def absorb_emphasis(self) -> None:
        """Move the emphasis into the weights."""
        self.weights[0].data.copy_(self._first_layer().detach().mT)
        self.emphasis = None

    def _first_layer(self) -> Tensor:
        if self.emphasis is None:
            return self.weights[0].mT
        return self.weights[0].mT * self.emphasis.repeat(1 + len(self.bin_start))

    def _from_first_layer(self, hidden: Tensor) -> Tensor:
        # Shape (n_folds, units, rows): products are a third faster with the rows last.
        (_, *weights), (first, *biases) = self.weights, self.biases
        hidden = hidden.add_(first.mT)
        for weight, bias in zip(weights, biases, strict=True):
            hidden = torch.baddbmm(bias.mT, weight.mT, hidden.relu_())
        return hidden[:, 0]

    def forward(self, rows: Tensor) -> Tensor:
        """Score each part of the rows by its own network."""
        parts = self._encode(rows).unflatten(0, (self.n_folds, -1))
        return self._from_first_layer(self._first_layer() @ parts.mT)

    def score_by_all(self, rows: Tensor) -> Tensor:
        """Score all rows by each network."""
        hidden = self._first_layer().flatten(0, 1) @ self._encode(rows).T
        return self._from_first_layer(hidden.view(self.n_folds, -1, len(rows)))

    def column_norms(self) -> Tensor:
        """Return the length of the first-layer weights of each column, per fold."""
        return (
            self.weights[0]
            .unflatten(1, (-1, self.bin_start.shape[1]))
            .square()
            .sum((1, 3))
            .add(1e-12)
            .sqrt()
        )


class FoldCopies(PlainModule):
    """Any module, once per fold."""

    is_container = True

    def __init__(self, members: list[nn.Module]) -> None:
        super().__init__(members=members)
        self.n_folds = len(members)
        self.members = nn.ModuleList(members)

    def forward(self, rows: Tensor) -> Tensor:
        """Score each part of the rows by its own network."""
        parts = zip(self.members, rows.chunk(self.n_folds), strict=True)
        return torch.stack([one_score(member(part)) for member, part in parts])

    def score_by_all(self, rows: Tensor) -> Tensor:
        """Score all rows by each network."""
        return torch.stack([one_score(member(rows)) for member in self.members])


FoldNetworks = FoldMLPs | FoldCopies
