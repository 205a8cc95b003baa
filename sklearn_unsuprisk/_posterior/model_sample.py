"""Set the rows that a model gets beside each other, and beside its reference rows."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_unsuprisk._geometry.coordinates import Coordinates
from sklearn_unsuprisk._models.base import Tunable
from sklearn_unsuprisk._models.logged import logged_names
from sklearn_unsuprisk._posterior.sample import SAMPLE_ROWS, Reference, Sample, Subsample
from sklearn_unsuprisk._shares import jeffreys_shares
from sklearn_unsuprisk._sklearn import take_rows
from sklearn_unsuprisk._table.columns import NUMBER
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.reading import Table, check_table, kinds_of_inputs, table_of
from sklearn_unsuprisk._training.rows import sample_rows
from sklearn_unsuprisk._validation import Rows

# Whole numbers with fewer values may be codes, which a model can't take moved.
_MIN_VALUES = 20


@dataclass
class ModelSample:
    """A sample as a model sees it: its `inputs`, their logits, and their coordinates."""

    model: Tunable
    inputs: Rows
    logits: np.ndarray
    table: Table
    coordinates: Coordinates
    sample: Sample
    reads_logits: bool

    @classmethod
    def of(
        cls,
        model: Tunable,
        rows: Rows,
        subsample: Subsample,
        reference: tuple[Rows, np.ndarray] | None,
        column_kinds: ColumnKinds,
        rng: np.random.Generator,
        earlier: ModelSample | None = None,
    ) -> ModelSample:
        """Compare the `rows` by what the model gets or, if that is no table, by what it gives.

        An `earlier` sample's coordinates are reused if its model got the same inputs.
        """
        inputs = model.inputs(rows)
        if earlier is not None and earlier._has_inputs(inputs):
            return replace(earlier, model=model, logits=model.logits(inputs))
        logits = model.logits(inputs)
        table = table_of(inputs, kinds_of_inputs(column_kinds, rows, inputs))
        reads_logits = table is None
        compared = model.uncorrected(inputs, logits) if reads_logits else check_table(inputs)
        table = table or Table.fit(compared)
        cells = table.read(compared)
        coordinates = Coordinates.ranked(cells, table, rng)
        columns = coordinates.columns(cells)
        sample = Sample(subsample, columns, coordinates.of_columns(columns), logits.shape[1])
        self = cls(model, inputs, logits, table, coordinates, sample, reads_logits)
        if reference is not None:
            self._refer_to(*reference, rng)
        return self

    @cached_property
    def predicted(self) -> np.ndarray:
        """The class number that the model gives each row."""
        return self.model.predicted(self.inputs, self.logits)

    @cached_property
    def logged(self) -> list[Hashable]:
        """The columns that hold the model's logged scores."""
        return logged_names(self.model.model, self.inputs)

    def _has_inputs(self, inputs: Rows) -> bool:
        """Whether these are the same inputs, as they are for a base with no fitted steps."""
        is_reusable = not self.reads_logits and self.sample.reference is None
        return is_reusable and joblib.hash(inputs) == joblib.hash(self.inputs)

    def cells(self, inputs: Rows) -> Rows:
        """Return the cells of other inputs."""
        if not self.reads_logits:
            return self.table.read(check_table(inputs))
        return self.table.read(self.model.uncorrected(inputs, self.model.logits(inputs)))

    def _refer_to(self, X: Rows, codes: np.ndarray, rng: np.random.Generator) -> None:
        """Add labeled rows of the kind that the model was built for."""
        rows = sample_rows(len(codes), SAMPLE_ROWS, rng)
        cells = self.cells(self.model.inputs(take_rows(X, rows)))
        aligner = Aligner(self, cells, codes[rows])
        shares = jeffreys_shares(np.bincount(codes, minlength=self.sample.n_classes))
        # Every fold of the labels asks for the same shares.
        align = lru_cache(maxsize=2)(aligner)
        self.sample.reference = Reference(
            self.coordinates.columns(cells), codes[rows], shares, align
        )


class Aligner:
    """Gives each measurement the mean and deviation that it has in the reference rows."""

    def __init__(self, new: ModelSample, old_cells: Rows, old_codes: np.ndarray) -> None:
        self.new, self.old_codes = new, old_codes
        # Logged scores can't be asked for again.
        kept = [] if new.reads_logits or new.logged else new.table.kept
        self.cells = new.cells(new.inputs)
        self.moved = [
            position
            for position, column in enumerate(kept)
            if column.kind == NUMBER and _is_measurement(self.cells[:, position])
        ]
        self.sources = [kept[position].sources[0] for position in self.moved]
        self.old = np.ma.masked_invalid(old_cells[:, self.moved]) if self.moved else None

    def __call__(self, shares: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the aligned rows' logits and columns, if the classes now have these shares."""
        if self.old is None:
            return self.new.logits, self.new.sample.columns
        weights = (
            np.add(shares, 1e-9) / np.bincount(self.old_codes, minlength=len(shares)).clip(min=1)
        )[self.old_codes]
        values = self.cells[:, self.moved]
        old_mean, old_deviation = _moments(self.old, weights)
        mean, deviation = _moments(np.ma.masked_invalid(values), None)
        is_comparable = (old_deviation > 0) & (deviation > 0)
        stretch = old_deviation / np.where(is_comparable, deviation, 1)
        values = np.where(is_comparable, (values - mean) * stretch + old_mean, values)
        cells = self.cells.copy()
        cells[:, self.moved] = values
        inputs = _with_columns(self.new.inputs, self.sources, values)
        return self.new.model.logits(inputs), self.new.coordinates.columns(cells)


def _is_measurement(values: np.ndarray) -> bool:
    distinct = pd.unique(values[~np.isnan(values)])
    return len(distinct) >= _MIN_VALUES or (len(distinct) > 2 and bool(np.any(distinct % 1)))


def _moments(
    values: np.ma.MaskedArray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    mean = np.ma.average(values, axis=0, weights=weights)
    variance = np.ma.average((values - mean) ** 2, axis=0, weights=weights)
    return np.ma.filled(mean, 0), np.sqrt(np.ma.filled(variance, 0))


def _with_columns(inputs: Rows, positions: list[int], values: np.ndarray) -> Rows:
    """Return a copy of the inputs, in their own container, with other values in some columns."""
    if isinstance(inputs, pd.DataFrame):
        changed = inputs.copy()
        changed.isetitem(positions, values)
        return changed
    if hasattr(inputs, "with_columns"):
        return inputs.with_columns(
            **dict(zip(np.array(inputs.columns)[positions], values.T, strict=True))
        )
    dense = inputs.toarray() if sparse.issparse(inputs) else np.asarray(inputs)
    changed = dense.astype(dense.dtype if dense.dtype.kind in "fOU" else float)
    changed[:, positions] = values
    return sparse.csr_matrix(changed) if sparse.issparse(inputs) else changed
