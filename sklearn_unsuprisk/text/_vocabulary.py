"""How much of a document's set of words the normal documents' sets account for."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk.text._documents import Documents


def word_sets(documents: Documents, stop_words: Collection[str]) -> sparse.csr_matrix:
    """Return a row of unit length per document, with a hashed column for each of its words."""
    skipped = set(stop_words)
    sets = [
        {word for word in words if word.isalpha() and word not in skipped} or {""}
        for words in np.split(documents.words, documents.lengths.cumsum()[:-1])
    ]
    return normalize(FeatureHasher(input_type="string").transform(sets))


@dataclass
class Vocabulary(Part):
    """The log of what a ridge regression on the normal word sets leaves unexplained.

    Embeddings blur the terms of a trade into their neighbours; this keeps them apart.
    """

    stop_words: list[str]
    # The normal word sets: the values, columns and row starts of their sparse matrix.
    normal: list[np.ndarray]
    whitening: np.ndarray

    @classmethod
    def fit(
        cls, normal: sparse.csr_matrix, groups: Iterable[np.ndarray], stop_words: Collection[str]
    ) -> tuple[Vocabulary, np.ndarray]:
        """Return the part, and each row's value had its group of rows been left out."""
        identity = np.eye(normal.shape[0])
        root = linalg.cholesky((normal @ normal.T).toarray() + identity)
        whitening, left_out = linalg.solve_triangular(root, identity), np.empty(len(identity))
        for rows in groups:
            # A block of the inverse, inverted, is what the other rows leave, plus the ridge.
            left_out[rows] = np.diag(np.linalg.inv(whitening[rows] @ whitening[rows].T)) - 1
        arrays = [normal.data, normal.indices, normal.indptr]
        return cls(sorted(stop_words), arrays, whitening.astype(np.float32)), np.log(left_out)

    def __call__(self, sets: sparse.csr_matrix) -> np.ndarray:
        """Return a value per word set, higher for outliers."""
        normal = sparse.csr_matrix(tuple(self.normal), (len(self.whitening), sets.shape[1]))
        whitened = (sets @ normal.T).toarray() @ self.whitening
        return np.log1p(-np.square(whitened).sum(1))
