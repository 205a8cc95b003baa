"""Turn rows into tensors a batch at a time, so that X is never copied whole."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from sklearn_unsuprisk._validation import Rows

# Narrower sparse rows are made dense, which gives exactly the dense result.
MAX_DENSE_COLUMNS = 1024
# The numbers in a batch, and the bytes of rows that are kept as one tensor. Both bound memory.
_BATCH_VALUES = 2**20
_RESIDENT_BYTES = 2**28


def placement(module: nn.Module) -> tuple[torch.dtype, torch.device]:
    """Return the dtype and the device that `module` computes in."""
    for tensor in chain(module.parameters(), module.buffers()):
        if tensor.is_floating_point():
            return tensor.dtype, tensor.device
    return torch.float32, torch.device("cpu")


def scoring_dtype(device: torch.device) -> torch.dtype:
    """Return float64, so that a row's score doesn't depend on its batch, except on a GPU."""
    return torch.float64 if device.type == "cpu" else torch.float32


def to_tensor(
    rows: Rows, dtype: torch.dtype, device: torch.device, keep_sparse: bool = False
) -> Tensor:
    """Convert a batch of rows. Only wide sparse rows can stay sparse."""
    if isinstance(rows, Tensor):
        return rows.to(device, dtype)
    if sparse.issparse(rows):
        if keep_sparse and rows.shape[1] > MAX_DENSE_COLUMNS:
            entries = rows.tocoo()
            positions = torch.tensor(np.stack([entries.row, entries.col]))
            with torch.sparse.check_sparse_tensor_invariants():
                tensor = torch.sparse_coo_tensor(positions, torch.tensor(entries.data), rows.shape)
            return tensor.to(device, dtype).coalesce()
        rows = rows.toarray()
    # Always a copy: torch refuses some layouts, and modules may work in place.
    native = np.array(rows, dtype=rows.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(native).to(device).to(dtype)


def input_dtype(module: nn.Module, X: Rows) -> torch.dtype:
    """Return int64 for token ids that `module` embeds, or else its own dtype."""
    dtype, device = placement(module)
    if not any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in module.modules()):
        return dtype
    # It may also embed positions, or only some columns. Only the module can say.
    errors = []
    for trial in (dtype, torch.int64):
        try:
            with torch.no_grad():
                getattr(module, "score_by_all", module)(to_tensor(X[:2], trial, device))
        except RuntimeError as error:
            errors.append(error)
        else:
            return trial
    raise errors[1] from errors[0]


def as_input(module: nn.Module, rows: Rows) -> Tensor:
    """Convert a batch of rows to what `module` takes."""
    return to_tensor(
        rows,
        input_dtype(module, rows),
        placement(module)[1],
        keep_sparse=getattr(module, "accepts_sparse", False),
    )


def batch_rows(X: Rows, keep_sparse: bool = False) -> int:
    """Return how many rows of X make a batch of bounded memory."""
    if keep_sparse and sparse.issparse(X) and X.shape[1] > MAX_DENSE_COLUMNS:
        return 2048
    # A network's activations for images are many times larger than the images.
    budget = _BATCH_VALUES // 8 if X.ndim > 2 else _BATCH_VALUES
    return int(np.clip(budget // math.prod(X.shape[1:]), 8, 8192))


def map_rows(
    function: Callable[[Rows], Tensor], X: Rows, batch_size: int, rows: np.ndarray | None = None
) -> np.ndarray:
    """Apply `function` to X, or to some of its `rows`, in batches with no gradients."""
    n_rows = X.shape[0] if rows is None else len(rows)
    result = np.empty(0)
    with torch.no_grad():
        for start in range(0, n_rows, batch_size):
            part = slice(start, start + batch_size)
            values = function(X[part if rows is None else rows[part]]).cpu().numpy()
            if start == 0:
                result = np.empty((n_rows, *values.shape[1:]), dtype=values.dtype)
            result[part] = values
    return result


def apply_module(module: nn.Module, X: Rows, rows: np.ndarray | None = None) -> np.ndarray:
    """Return the output of `module` for X, or for some of its `rows`."""
    batch_size = batch_rows(X, getattr(module, "accepts_sparse", False))
    return map_rows(lambda batch: module(as_input(module, batch)), X, batch_size, rows)


def logits_of(output: Any) -> Tensor:
    """Return the tensor in a module's output, which may be a tuple or have `logits`."""
    output = output[0] if isinstance(output, tuple | list) else output
    return getattr(output, "logits", output)


def class_logits(output: Any) -> Tensor:
    """Return a module's output as (n, n_classes). One value a row is class 1's, against zero."""
    output = torch.atleast_1d(logits_of(output))  # a module that ends in squeeze(), given one row
    output = output.reshape(len(output), -1)
    return nn.functional.pad(output, (1, 0)) if output.shape[1] == 1 else output


def one_score(output: Any) -> Tensor:
    """Reduce a module's output, one or two logits per row, to one score per row."""
    logits = class_logits(output)
    if logits.shape[1] > 2:
        raise ValueError(
            f"The module must return one or two values per row, but it returns {logits.shape[1]}."
        )
    return logits[:, 1] - logits[:, 0]


def sample_rows(rows: np.ndarray | int, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Return at most `limit` of the row numbers, in random order."""
    available = rows if isinstance(rows, int) else len(rows)
    return rng.choice(rows, min(limit, available), replace=False)


class RowSource:
    """Fetches training rows by number. Rows that fit stay on the device."""

    def __init__(self, X: Rows, module: nn.Module) -> None:
        self.dtype, self.device = input_dtype(module, X), placement(module)[1]
        self.keep_sparse = getattr(module, "accepts_sparse", False)
        room = _RESIDENT_BYTES
        if self.device.type == "cuda":
            room = torch.cuda.mem_get_info(self.device)[0] // 4
        if isinstance(X, np.ndarray):
            stored = torch.uint8 if X.dtype == np.uint8 else self.dtype
            if X.size * stored.itemsize <= room:
                X = to_tensor(X, stored, self.device)
        self.X = X
        self.index_device = X.device if isinstance(X, Tensor) else torch.device("cpu")

    def __call__(self, index: Tensor) -> Any:
        if isinstance(self.X, Tensor):
            return self.X.index_select(0, index).to(self.dtype)
        return to_tensor(self.X[index.numpy()], self.dtype, self.device, self.keep_sparse)
