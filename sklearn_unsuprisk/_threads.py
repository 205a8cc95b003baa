"""Keep NumPy's and torch's threads out of each other's way."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

# Python runs between the array operations, one thread at a time.
_MAX_WORKERS = 4

_lock, _limit, _n_holders = threading.Lock(), ExitStack(), 0


@cache
def _pools(kind: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=kind)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold NumPy's matrix products to one thread.

    Idle threads of NumPy and of torch spin for a while, so work that alternates between the
    two is otherwise up to three times slower than on one core. The limit is the whole
    process's, so the last caller to leave lifts it.
    """
    global _n_holders
    with _lock:
        if not _n_holders:
            _limit.enter_context(_pools("blas").limit(limits=1))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.close()


@contextmanager
def threaded_map(n_items: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Give a `map` that works on as many of `n_items` at a time as torch has threads."""
    n_workers = min(torch.get_num_threads(), n_items, _MAX_WORKERS)
    with one_blas_thread():
        if n_workers < 2:
            yield map
        else:
            workers = ThreadPoolExecutor(n_workers, initializer=_work_alone)
            # Libraries that silence a warning for a moment can leave it so when threads overlap.
            with warnings.catch_warnings(), workers:
                yield workers.map


def _work_alone() -> None:
    # torch sets a thread's limit on first use. Unlike its own setter, this affects no other thread.
    torch.get_num_threads()
    _pools("openmp").limit(limits=1)
