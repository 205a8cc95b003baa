"""What the two density-ratio estimators share."""

from collections.abc import Callable, Mapping
from numbers import Integral

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils import Tags
from torch import nn

from sklearn_unsuprisk._sklearn import Interval, StrOptions
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.records import Records
from sklearn_unsuprisk._threads import one_blas_thread, threaded_map
from sklearn_unsuprisk._training.estimator import TorchEstimator
from sklearn_unsuprisk._training.rows import MAX_DENSE_COLUMNS, batch_rows
from sklearn_unsuprisk._validation import Rows

# A table's many passes are faster on batches that stay in the CPU's cache.
_CACHED_VALUES = 2**16
# A frame is read this many batches at a time.
_BATCHES_PER_READ = 8


class RatioEstimator(TorchEstimator):
    """Reads rows into cells, a batch at a time."""

    module: nn.Module | Callable[[], nn.Module] | None
    _table: Table

    _parameter_constraints = {
        **TorchEstimator._parameter_constraints,
        "module": [nn.Module, callable, None],
        "loss": [StrOptions({"pu", "lsif", "ukl", "bkl"})],
        "correction": [StrOptions({"ascent", "clamp"}), None],
        "n_folds": [Interval(Integral, 1, None, closed="left"), None],
        "column_kinds": [Mapping, None],
        "max_samples": [Interval(Integral, 100, None, closed="left")],
    }

    def _read(self, X: Rows, rows: np.ndarray | slice) -> Rows:
        """Return the cells of some rows."""
        return dense_unless_wide(self._table.take(X, rows))

    def _map(
        self, function: Callable[[Rows], np.ndarray], X: Rows, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Apply `function` to the cells of a checked X, or of some of its `rows`."""
        size = batch_rows(X, keep_sparse=self.module is None)
        if self._table.columns is not None:
            size = min(size, max(_CACHED_VALUES // len(self._table.kept), 256))
        # Reading a frame costs pandas a fixed time per column and call.
        read = size * (_BATCHES_PER_READ if isinstance(X, pd.DataFrame) else 1)
        results = np.empty(X.shape[0] if rows is None else len(rows))

        def fill(start: int) -> None:
            part = slice(start, start + read)
            cells = self._read(X, part if rows is None else rows[part])
            results[part] = in_batches(function, cells, size)

        starts = range(0, len(results), read)
        # A user's module may not be safe in threads, and a GPU has no use for them.
        is_on_cpu = str(self.device) == "cpu" or not torch.cuda.is_available()
        n_tasks = len(starts) if is_on_cpu and self.module is None else 1
        with one_blas_thread(len(results)), threaded_map(n_tasks) as apply:
            list(apply(fill, starts))
        return results

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = self.module is None
        return tags


def dense_unless_wide(cells: Rows) -> Rows:
    """Return an array, or a CSR matrix of wide sparse rows."""
    if not sparse.issparse(cells):
        return np.asarray(cells)
    return cells.toarray() if cells.shape[1] <= MAX_DENSE_COLUMNS else sparse.csr_array(cells)


def in_batches(function: Callable[[Rows], np.ndarray], cells: Rows, size: int = 0) -> np.ndarray:
    """Apply `function` to any number of rows, `size` at a time or in bounded memory."""
    size = size or batch_rows(cells.cells if isinstance(cells, Records) else cells)
    if cells.shape[0] <= size:
        return function(cells)
    return np.concatenate([function(cells[i : i + size]) for i in range(0, cells.shape[0], size)])
