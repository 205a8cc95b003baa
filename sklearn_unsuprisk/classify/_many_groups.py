"""Find so many groups that a neighbour graph of the sample has only a few rows of each."""

import warnings

import numpy as np
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.exceptions import ConvergenceWarning

from sklearn_unsuprisk._geometry.gaussians import Gaussians
from sklearn_unsuprisk._head import Head

# k-means leaves some groups merged and others split. With spare clusters it merges hardly any.
_SPARE_CLUSTERS = 2
# Each group has few rows, so the covariance is shrunk strongly.
_RIDGE = 0.3


def find_many_groups(rows: np.ndarray, shares: np.ndarray, seed: int) -> Head:
    """Return the logits of Gaussians that share a covariance, matched to the shares by size.

    The groups are Ward's linkage of k-means clusters.
    """
    n_clusters = min(_SPARE_CLUSTERS * len(shares), len(rows))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = KMeans(n_clusters, random_state=seed).fit(rows.astype(np.float32))
    groups = AgglomerativeClustering(len(shares)).fit_predict(clusters.cluster_centers_)
    members = np.eye(len(shares), dtype=np.float32)[groups[clusters.labels_]]
    head = Gaussians.tied(rows, members, _RIDGE).head()
    by_size = np.argsort(members.sum(0), kind="stable")
    order = by_size[np.argsort(np.argsort(shares, kind="stable"))]
    return Head(head.weight[:, order], head.bias[order])
