"""A model together with whatever tuning didn't fit into it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_unsuprisk._geometry.features import Features
from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._models.base import Tunable
from sklearn_unsuprisk._models.built_in import BuiltInModel, Reader
from sklearn_unsuprisk._models.dispatch import view
from sklearn_unsuprisk._models.torch_module import LastLayer
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._sklearn import count_rows
from sklearn_unsuprisk._table.reading import check_table
from sklearn_unsuprisk._threads import one_blas_thread, process_safe
from sklearn_unsuprisk._validation import Rows

# So few rows' closeness to the landmarks stays in the CPU's cache.
_CACHED_ROWS = 512


@dataclass
class Correction(Part):
    """New logits: the model's times `slope`, plus a head on `features`, or only its bias."""

    slope: float
    head: Head
    features: Features | None = None
    # For a model that reads something other than a table, such as raw text.
    reads_logits: bool = False

    def __call__(self, logits: np.ndarray, inputs: Rows) -> np.ndarray:
        """Return the corrected logits of a batch."""
        if self.features is None:
            return self.slope * logits + self.head.bias
        rows = logits if self.reads_logits else check_table(inputs)
        self.features.table.warn_of_changed_columns(rows)
        cells, starts = self.features.table.read(rows), range(0, len(logits), _CACHED_ROWS)
        parts = [self.head(self.features.of_cells(cells[i : i + _CACHED_ROWS])) for i in starts]
        return self.slope * logits + np.concatenate(parts)

    def adjusted(self, slope: float, offsets: np.ndarray) -> Correction:
        """Return the correction that gives ``slope * logits + offsets``."""
        return replace(self, slope=slope * self.slope, head=self.head.adjusted(slope, offsets))


class Corrected(Tunable):
    """A model with a correction behind it, so that its last layer is no longer the last step."""

    has_layer = False

    def __init__(self, inner: Tunable, correction: Correction) -> None:
        super().__init__(inner.model)
        self.inner, self.correction, self.batch_rows = inner, correction, inner.batch_rows

    def inputs(self, X: Rows) -> Rows:
        return self.inner.inputs(X)

    def logits(self, inputs: Rows) -> np.ndarray:
        return self.correction(self.inner.logits(inputs), inputs)

    def uncorrected(self, inputs: Rows, logits: np.ndarray) -> np.ndarray:
        return self.inner.logits(inputs)

    def head(self) -> Head:
        n_classes = len(self.correction.head.bias)
        return Head(np.eye(n_classes), np.zeros(n_classes))

    def features(self, inputs: Rows) -> Rows:
        return self.logits(inputs)

    def set_head(self, head: Head) -> None:
        raise TypeError("A corrected model has no last layer.")


@dataclass
class TunedModel(Part):
    """A private copy of a model, and how to get the logits of `classes` from it."""

    model: Any
    classes: np.ndarray
    layer: LastLayer | None = None
    tokenizer: Any = None
    # Only the default base has one.
    reader: Reader | None = None
    correction: Correction | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the model alone gives these classes and logits."""
        if self.correction is not None or (self.reader and not self.reader.changes_nothing):
            return False
        # A model that was trained on class numbers needs their labels put back.
        return self.layer is not None or np.array_equal(self.model.classes_, self.classes)

    def view(self, mixed_precision: bool = False) -> Tunable:
        """Return the model behind the common interface."""
        tunable: Tunable
        if self.reader is not None:
            tunable = BuiltInModel(self.model, self.reader, mixed_precision)
        else:
            tunable = view(self.model, self.layer, self.tokenizer, mixed_precision)
            tunable.name_classes(self.classes)
        return tunable if self.correction is None else Corrected(tunable, self.correction)

    def logits(self, X: Rows, mixed_precision: bool = False) -> np.ndarray:
        """Return logits of shape (n, n_classes)."""
        model = self.view(mixed_precision)
        # NumPy's idle threads would slow torch's down, or those of boosted trees.
        has_products = self.layer is not None or (self.correction and self.correction.features)
        with one_blas_thread(count_rows(X)) if has_products else process_safe():
            return model.map_inputs(model.logits, X)
