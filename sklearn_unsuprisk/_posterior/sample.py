"""The rows that the posterior is about."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sklearn_unsuprisk._geometry.graph import NeighborGraph
from sklearn_unsuprisk._posterior.kernel import kernel_basis, rank_kernel
from sklearn_unsuprisk._training.rows import sample_rows
from sklearn_unsuprisk._validation import UNLABELED

# The neighbour graph compares all pairs of rows, so a sample has at most this many of each kind.
SAMPLE_ROWS = 2500


@dataclass
class Subsample:
    """Shuffled row numbers of X. The sample is a uniform draw, followed by more labeled rows."""

    rows: np.ndarray
    # How many of the first rows are that uniform draw, which `p0` describes.
    n_uniform: int
    # Class numbers, or UNLABELED.
    codes: np.ndarray
    # How many rows of X each stands for.
    weights: np.ndarray
    # More of the uniform draw, outside its first rows.
    others: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, limit: int, rng: np.random.Generator) -> Subsample:
        """Draw at most `limit` rows uniformly, and add labeled ones."""
        population, others = np.split(sample_rows(len(codes), limit, rng), [SAMPLE_ROWS])
        is_labeled = codes != UNLABELED
        labeled = rng.permutation(np.setdiff1d(np.flatnonzero(is_labeled), population))
        room = min(limit, SAMPLE_ROWS) - is_labeled[population].sum()
        # The limit never drops a rare class.
        is_early = pd.Series(labeled).groupby(codes[labeled]).cumcount().to_numpy() < 2
        rows = np.r_[population, labeled[is_early | (np.arange(len(labeled)) < room)]]
        strata = is_labeled[rows].astype(int)
        weights = np.bincount(is_labeled, minlength=2)[strata] / np.bincount(strata)[strata]
        return cls(rows, len(population), codes[rows], weights, others)

    @cached_property
    def labeled(self) -> np.ndarray:
        """The labeled rows' positions in the sample."""
        return np.flatnonzero(self.codes != UNLABELED)


@dataclass
class Reference:
    """Labeled rows of the kind that the model was built for, in the sample's `columns`."""

    columns: np.ndarray
    codes: np.ndarray
    shares: np.ndarray
    # Given the shares, the sample's logits and columns once each number is distributed as here.
    align: Callable[[tuple[float, ...]], tuple[np.ndarray, np.ndarray]]


@dataclass
class Sample:
    """Where the drawn rows lie."""

    subsample: Subsample
    # Encoded columns, and their main components.
    columns: np.ndarray
    features: np.ndarray
    n_classes: int
    reference: Reference | None = None
    # Each row's membership of the groups that were found without labels.
    groups: np.ndarray | None = None

    @property
    def n_uniform(self) -> int:
        """How many of the first rows the shares describe."""
        return self.subsample.n_uniform

    @cached_property
    def graph(self) -> NeighborGraph:
        """Each row's neighbours."""
        return NeighborGraph(self.features)

    @cached_property
    def basis(self) -> np.ndarray:
        """Functions whose sum, with standard normal weights, is the Gaussian process."""
        return kernel_basis(self.columns, self.graph, self.subsample.labeled, self.n_classes)

    @cached_property
    def unexplained_variance(self) -> np.ndarray:
        """What `basis` lacks of the process's variance, which is most far from any label."""
        explained, labeled = np.square(self.basis).sum(1), self.subsample.labeled
        lacking = (explained[labeled].sum() / max(len(labeled), 1) - explained).clip(min=0)
        lacking[labeled] = 0
        return lacking

    @cached_property
    def rank_kernel(self) -> np.ndarray:
        """Each row's likeness to each labeled one, plus a constant for an intercept."""
        return rank_kernel(self.columns, self.subsample.labeled, gamma=1.0) + 0.3
