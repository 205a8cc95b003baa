"""Large inputs and several processes."""

import tracemalloc

import dask.array
import joblib
import numpy as np
import pandas as pd
import torch
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score
from support import blobs

from sklearn_unsuprisk import UnsupervisedRiskClassifier


def test_a_memory_mapped_array_is_never_copied(case, tmp_path):
    X, y = blobs(60_000, n_features=100)
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    case.fit(X[:200], y[:200])  # so that lazy imports aren't counted
    tracemalloc.start()
    case.fit(X, y, max_samples=500).score_samples(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_two_jobs_share_the_cores_and_agree_with_one(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    X, model = blobs()[0], UnsupervisedRiskClassifier(0.3, random_state=0)
    threads = cross_val_score(model, X, scoring=lambda *_: torch.get_num_threads(), cv=2, n_jobs=2)
    assert threads.max() <= max(joblib.cpu_count() // 2, 1)
    assert_allclose(
        cross_val_score(model, X, cv=2, n_jobs=2), cross_val_score(model, X, cv=2), atol=1e-3
    )


def test_a_dask_cluster_gives_the_single_process_results():
    X = blobs()[0]
    search = GridSearchCV(UnsupervisedRiskClassifier(random_state=0), {"p0": [0.3, 0.5]}, cv=2)
    expected = search.fit(X).cv_results_["mean_test_score"]
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        with joblib.parallel_config(backend="dask"):
            search.set_params(n_jobs=-1).fit(X)
        rows, score = (
            dask.array.from_array(X, chunks=(100, -1)),
            search.best_estimator_.score_samples,
        )
        scores = rows.map_blocks(score, drop_axis=1, meta=np.empty(0)).compute()
    assert_allclose(search.cv_results_["mean_test_score"], expected, atol=1e-3)
    assert_allclose(scores, score(X))


def test_a_batch_of_a_categorical_costs_nothing_for_the_levels_that_it_lacks():
    levels = pd.RangeIndex(300_000).astype(str)
    frame = pd.DataFrame(blobs()[0]).assign(shop=pd.Categorical.from_codes([0, 1] * 200, levels))
    frame.columns = frame.columns.astype(str)
    model = UnsupervisedRiskClassifier(0.3, random_state=0).fit(frame)
    tracemalloc.start()
    model.predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(levels)
