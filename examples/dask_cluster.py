"""Search and score on a Dask cluster. Needs `pip install "dask[array,dataframe,distributed]"`."""

import dask.array
import dask.dataframe
import joblib
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV

from sklearn_unsuprisk import D3REOutlierDetector, UnsupervisedRiskClassifier


def score_partition(partition: pd.DataFrame, model: D3REOutlierDetector) -> pd.Series:
    scores = model.score_samples(partition) if len(partition) else []
    return pd.Series(scores, index=partition.index, dtype=float)


if __name__ == "__main__":
    X, _ = make_blobs([600, 1400], n_features=8, random_state=0)
    frame = pd.DataFrame(X).add_prefix("x")
    search = GridSearchCV(UnsupervisedRiskClassifier(random_state=0), {"p0": [0.1, 0.3, 0.5]}, cv=3)
    local_results = search.fit(X).cv_results_["mean_test_score"]
    classifier, detector = search.best_estimator_, D3REOutlierDetector(random_state=0).fit(frame)

    # One thread per worker: fits in one process would share torch's random generator.
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        with joblib.parallel_config(backend="dask"):
            search.set_params(n_jobs=-1).fit(X)
        rows = dask.array.from_array(X, chunks=(500, -1))
        log_odds = rows.map_blocks(
            classifier.decision_function, drop_axis=1, meta=np.empty(0)
        ).compute()
        partitions = dask.dataframe.from_pandas(frame, npartitions=4)
        scores = partitions.map_partitions(score_partition, detector, meta=(None, float)).compute()

    np.testing.assert_allclose(search.cv_results_["mean_test_score"], local_results, atol=1e-3)
    np.testing.assert_allclose(log_odds, classifier.decision_function(X))
    np.testing.assert_allclose(scores, detector.score_samples(frame))
    print(f"Two workers found p0={search.best_params_['p0']}, and the single-process scores.")
