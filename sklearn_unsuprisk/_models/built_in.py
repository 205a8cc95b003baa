"""The default base as a tunable model: a perceptron behind a reader of tables."""

import copy
from dataclasses import dataclass

import numpy as np
from torch import nn

from sklearn_unsuprisk._geometry.coordinates import MAX_DEVIATIONS
from sklearn_unsuprisk._models.torch_module import LastLayer, TorchModel
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.columns import NUMBER, ONE_HOT
from sklearn_unsuprisk._table.encoding import Encoder
from sklearn_unsuprisk._table.reading import Column, Table, check_table
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._training.rows import placement
from sklearn_unsuprisk._validation import Rows, check_numeric

LAST_LAYER = LastLayer("layers.2")


@dataclass
class Reader(Part):
    """Turns a table into finite numbers in their own units. Other rows pass through."""

    table: Table
    encoder: Encoder | None
    # Each number's lowest and highest scaled value. A network would follow a date that runs on,
    # or a marker such as -9999, to any answer.
    limits: np.ndarray | None
    # Whether rows come out as they went in, so that the network can be used on its own.
    changes_nothing: bool

    @classmethod
    def fit(cls, table: Table, X: Rows, stays_plain: bool) -> Reader:
        """Fit to a sample of checked rows. One that `stays_plain` changes nothing if it can."""
        if table.columns is None:
            return cls(table, None, None, stays_plain)
        has_numbers_only = {column.kind for column in table.columns} <= {NUMBER, ONE_HOT}
        if has_numbers_only:
            # One-hot columns stay as they are, so that the network can be used on its own.
            numbers = [Column(NUMBER, [position]) for position in range(table.row_shape[0])]
            table = Table(table.row_shape, table.names, numbers)
        cells = table.read(X)
        encoder = Encoder.fit(cells, table.is_category)
        if stays_plain and has_numbers_only and not len(encoder.gapped):
            return cls(table, encoder, None, changes_nothing=True)
        scaled = encoder(cells)[:, : len(encoder.numbers)]
        usual = np.where(np.abs(scaled) <= MAX_DEVIATIONS, scaled, 0)
        return cls(table, encoder, np.array([usual.min(0), usual.max(0)]), changes_nothing=False)

    def __call__(self, X: Rows) -> Rows:
        """Return a batch of rows as the network takes them."""
        if self.encoder is None:
            return check_numeric(X)
        encoded = self.encoder(self.table.read(check_table(X)))
        numbers = encoded[:, : len(self.encoder.numbers)]
        if self.limits is not None:
            numbers.clip(*self.limits, out=numbers)
        numbers *= self.encoder.scale
        numbers += self.encoder.center
        return encoded


class BuiltInModel(TorchModel):
    """Its rows are compared as they are read, not by what a few labels made of them."""

    is_network = False
    gets_checked_rows = True
    batch_rows = 2048

    def __init__(self, module: nn.Module, reader: Reader, mixed_precision: bool) -> None:
        super().__init__(module, LAST_LAYER, mixed_precision)
        self.reader = reader

    def inputs(self, X: Rows) -> Rows:
        return self.reader(X)

    def features(self, inputs: Rows) -> np.ndarray:
        if placement(self.model)[1].type == "cpu":
            return super().inputs(inputs)
        # Unscaled columns need float64, which is slower on most GPUs than on their host.
        return TorchModel(copy.deepcopy(self.model).cpu(), LAST_LAYER).inputs(inputs)

    def network(self, X: Rows) -> tuple[nn.Module, Source]:
        return super().network(self.reader(X))
