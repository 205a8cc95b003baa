"""NumPy's and torch's threads, and the process that the estimators run in."""

import multiprocessing
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from skorch.callbacks import Callback
from support import blobs, few_labels, raw_table
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_unsuprisk import (
    D3REOutlierDetector,
    PostTunedClassifier,
    UnsupervisedRiskClassifier,
    suggest_labels,
)
from sklearn_unsuprisk._threads import one_blas_thread, process_safe, threaded_map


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


@pytest.fixture(scope="module")
def calls():
    """Each way of serving, as a function of the number of rows."""
    X, y = blobs(3000, n_features=30)
    table, few, marked = raw_table(X), few_labels(y[:400], 20), {"unlabeled_label": -1}
    boosted = HistGradientBoostingClassifier(max_iter=5).fit(X[:400], y[:400])
    detector = D3REOutlierDetector().fit(table[:400], known_inlier=np.arange(400) < 200)
    groups = UnsupervisedRiskClassifier(0.3).fit(X[:400])
    built_in = PostTunedClassifier(**marked).fit(table[:400], few)
    tuned = PostTunedClassifier(FrozenEstimator(boosted), **marked).fit(X[:400] + 0.5, few)
    return {
        "detector": lambda n: detector.score_samples(table[:n]),
        "groups": lambda n: groups.predict(X[:n]),
        "built-in": lambda n: built_in.predict(table[:n]),
        "tuned": lambda n: tuned.predict(X[:n]),
        "suggestions": lambda n: suggest_labels(boosted, X[: n + 40], 3),
    }


def test_serving_from_threads_leaves_the_process_as_it_was(calls):
    before, interval = (blas_threads(), list(warnings.filters)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # so that the calls overlap
    try:
        for name, call in calls.items():
            with ThreadPoolExecutor(4) as server:
                list(server.map(call, [3, 3, 300] * 8))
            assert (blas_threads(), warnings.filters) == before, name
    finally:
        sys.setswitchinterval(interval)


def test_a_limit_that_another_library_leaves_behind_is_lifted():
    with process_safe():
        threadpool_limits(1, "blas")
    assert blas_threads() == {2}


def test_few_rows_and_other_threads_set_no_limit():
    def during(n_rows):
        with one_blas_thread(n_rows):
            return blas_threads()

    with ThreadPoolExecutor(1) as server:
        assert server.submit(during, 10_000).result() == during(10) == {2}
    assert during(10_000) == {1}


@pytest.mark.skipif(sys.platform != "linux", reason="servers fork on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_doesnt_hang(calls):
    with threadpool_limits(2, "openmp"):
        for name, call in calls.items():
            call(3000)
            worker = multiprocessing.get_context("fork").Process(target=call, args=(3000,))
            worker.start()
            worker.join(60)
            worker.kill()
            assert worker.exitcode == 0, name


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
