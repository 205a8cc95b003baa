"""NumPy's and torch's threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from skorch.callbacks import Callback
from support import blobs, raw_table
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk._threads import one_blas_thread, threaded_map


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with threadpool_limits(2, "blas"):
        yield
    torch.set_num_threads(before)


def test_numpy_has_one_thread_during_a_fit_and_its_own_after_even_a_failed_one(case):
    seen, before = [], blas_threads()

    class Stop(Callback):
        def on_train_begin(self, net, **_):
            seen.append(blas_threads())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        case.fit(*blobs(), callbacks=[Stop()])
    assert seen == [{1}] and blas_threads() == before


def test_the_limit_lasts_until_the_last_of_overlapping_calls_ends():
    before, first, second = blas_threads(), one_blas_thread(), one_blas_thread()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    during = blas_threads()
    second.__exit__(None, None, None)
    assert during == {1} and blas_threads() == before


def test_workers_have_one_torch_thread_and_leave_other_threads_theirs():
    with threaded_map(4) as apply:
        assert set(apply(lambda _: torch.get_num_threads(), range(4))) == {1}
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


@pytest.mark.parametrize("hold", [np.asarray, raw_table])
def test_scores_dont_depend_on_the_number_of_threads(hold):
    X = hold(blobs(100_000)[0])
    detector = D3REOutlierDetector(random_state=0).fit(X[:400], known_inlier=np.arange(400) < 200)
    in_threads = detector.score_samples(X)
    torch.set_num_threads(1)
    assert_array_equal(detector.score_samples(X), in_threads)
