"""Extremely randomised trees that are grown, asked and dropped one at a time."""

import warnings

import numpy as np
from sklearn import config_context
from sklearn.tree import ExtraTreeClassifier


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
    votes, seeds = np.zeros((len(asked), n_classes)), np.random.RandomState(rng.integers(2**31))
    # A forest's checks and copies cost more than trees this small do.
    with config_context(skip_parameter_validation=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes is greater than 50%")
        for _ in range(n_trees):
            tree = ExtraTreeClassifier(
                min_samples_leaf=min_leaf, max_features=max_features, random_state=seeds
            ).fit(rows, codes, weights, check_input=False)
            votes[:, tree.classes_] += tree.predict_proba(asked, check_input=False)
    return votes
