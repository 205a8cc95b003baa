"""Extremely randomised trees that are grown, asked and dropped a few at a time."""

import warnings

import numpy as np
from sklearn import config_context
from sklearn.tree import ExtraTreeClassifier

from sklearn_unsuprisk._threads import threaded_map


def tree_votes(
    rows: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray | None,
    asked: np.ndarray,
    n_classes: int,
    n_trees: int,
    rng: np.random.Generator,
    min_leaf: int = 1,
    max_features: float | str = "sqrt",
) -> np.ndarray:
    """Return the trees' summed probabilities for the `asked` rows."""
    rows, asked = np.asfortranarray(rows, np.float32), np.ascontiguousarray(asked, np.float32)

    def ask_one(seed: int) -> np.ndarray:
        tree = ExtraTreeClassifier(
            min_samples_leaf=min_leaf, max_features=max_features, random_state=seed
        )
        # A forest's checks and copies cost more than trees this small do.
        with config_context(skip_parameter_validation=True):
            tree.fit(rows, codes, weights, check_input=False)
        return tree.predict_proba(asked, check_input=False)

    votes = np.zeros((len(asked), n_classes))
    with threaded_map(n_trees) as apply, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes is greater than 50%")
        votes[:, np.unique(codes)] = sum(apply(ask_one, rng.integers(2**31, size=n_trees)))
    return votes
