"""Texts that repeat, exactly or nearly, or that come back after `fit`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sklearn_unsuprisk._geometry.neighbors import squared_distances
from sklearn_unsuprisk._saved.parts import Part

# Near copies lie within this share of the mean squared distance between normal texts.
_NEAR = 0.2
# A text that makes up more than this share of the normal ones is normal, however unlike the rest.
_COMMON_SHARE = 0.01


def hashes_of(texts: np.ndarray) -> np.ndarray:
    """Return a number per text that is the same on every machine."""
    return pd.util.hash_array(texts, categorize=False)


def near_copies(directions: np.ndarray, is_normal: np.ndarray) -> np.ndarray:
    """Return a number per unit row that its near copies share, counting up from zero."""
    distances = squared_distances(directions, directions)
    is_near = distances < _NEAR * distances[np.ix_(is_normal, is_normal)].mean()
    groups = np.full(len(distances), -1)
    np.fill_diagonal(is_near, True)
    for row in range(len(groups)):
        if groups[row] < 0:
            groups[is_near[row] & (groups < 0)] = groups.max() + 1
    return groups


@dataclass
class FittedTexts(Part):
    """The held-out score of each text that was fitted on, by hash.

    Such a text vouches for itself in the fitted model, so that even an outlier would pass.
    """

    hashes: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, scores: np.ndarray, all_normal: np.ndarray) -> FittedTexts:
        """Record distinct texts' scores, given the hashes of `all_normal` texts with repeats."""
        counts = pd.Series(all_normal).value_counts().reindex(hashes, fill_value=0).to_numpy()
        is_common = counts > max(_COMMON_SHARE * len(all_normal), 1)
        typical = np.median(scores[counts > 0])
        return cls(hashes, np.where(is_common, np.maximum(scores, typical), scores))

    def look_up(self, texts: np.ndarray) -> np.ndarray:
        """Return each text's held-out score, or NaN if it is new."""
        return np.array(pd.Series(self.scores, self.hashes).reindex(hashes_of(texts)))
