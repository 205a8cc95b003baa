"""Keep NumPy's and torch's threads out of each other's way, and leave the process as it was."""

import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

# Python runs between the array operations, one thread at a time.
_MAX_WORKERS = 4
# Up to this many rows, as a web server scores them, no limit on threads is worth setting.
_FEW_ROWS = 256
_IMPORTING_PROCESS = os.getpid()


@cache
def _pools(kind: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=kind)


class _Restorer:
    """The first thread to enter notes the process's state, and the last to leave restores it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all callers, as a forked process must."""
        self.lock, self.entered, self.n_callers = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.n_callers:
                self.entered.enter_context(warnings.catch_warnings())
                self.entered.callback(_restore_blas, _blas_limits())
            self.n_callers += 1

    def __exit__(self, *error: Any) -> None:
        with self.lock:
            self.n_callers = max(self.n_callers - 1, 0)
            if not self.n_callers:
                self.entered.close()


def _blas_limits() -> list[int]:
    return [pool.num_threads for pool in _pools("blas").lib_controllers]


def _restore_blas(limits: list[int]) -> None:
    if _blas_limits() != limits:
        for pool, n_threads in zip(_pools("blas").lib_controllers, limits, strict=True):
            pool.set_num_threads(n_threads)
        with _pools("blas").limit():  # leaving it lets other threads set limits again
            pass


_RESTORER = _Restorer()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_RESTORER.reset)


@contextmanager
def _without_openmp() -> Iterator[None]:
    n_threads = torch.get_num_threads()
    with _pools("openmp").limit(limits=1):
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(n_threads)


@contextmanager
def process_safe() -> Iterator[None]:
    """Make a call safe in a server's threads and forked workers.

    scikit-learn and pandas change the warning filters and BLAS's limit for a moment, and leave
    them changed when threads overlap. In a forked process, OpenMP waits for ever for the threads
    that its parent had.
    """
    with _RESTORER, nullcontext() if os.getpid() == _IMPORTING_PROCESS else _without_openmp():
        yield


@contextmanager
def one_blas_thread(n_rows: float = math.inf) -> Iterator[None]:
    """Hold NumPy's matrix products to one thread, unless the rows are few. It is `process_safe`.

    Idle threads of NumPy and of torch spin for a while, so work that alternates between the
    two is otherwise up to three times slower than on one core. The limit is the whole
    process's, so only the main thread sets it.
    """
    limits = n_rows > _FEW_ROWS and threading.current_thread() is threading.main_thread()
    with process_safe(), _pools("blas").limit(limits=1) if limits else nullcontext():
        yield


@contextmanager
def threaded_map(n_items: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Give a `map` that works on as many of `n_items` at a time as torch has threads."""
    n_workers = min(torch.get_num_threads(), n_items, _MAX_WORKERS)
    if n_workers < 2:
        yield map
        return
    with one_blas_thread(), ThreadPoolExecutor(n_workers, initializer=_work_alone) as workers:
        yield workers.map


def _work_alone() -> None:
    # torch sets a thread's limit on first use. Unlike its own setter, this affects no other thread.
    torch.get_num_threads()
    _pools("openmp").limit(limits=1)
