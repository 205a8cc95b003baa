"""Cells, together with the texts that their keys stand for."""

from dataclasses import dataclass, field, replace

import numpy as np

from sklearn_unsuprisk._validation import Rows

Texts = dict[float, str]


@dataclass
class Records:
    """The cells of some rows, then a key for each of their `n_identifiers` that are text."""

    cells: Rows
    texts: Texts = field(default_factory=dict)
    n_identifiers: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the cells."""
        return self.cells.shape

    @property
    def measured(self) -> Rows:
        """The cells without the identifiers, as `Table.read` gives them."""
        return self.cells[:, : -self.n_identifiers] if self.n_identifiers else self.cells

    def __getitem__(self, rows: np.ndarray | slice) -> Records:
        return replace(self, cells=self.cells[rows])
