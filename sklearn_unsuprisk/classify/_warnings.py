"""Tell the user where the data contradicts them, or leaves a choice open."""

import numpy as np

from sklearn_unsuprisk._posterior.posterior import Posterior
from sklearn_unsuprisk._shares import total_variation
from sklearn_unsuprisk._warn import warn

# A class with fewer rows may go unpredicted by luck.
_MANY_ROWS = 10


def warn_of_doubts(posterior: Posterior, given: np.ndarray | None) -> None:
    """Warn if the `given` shares were ignored, or if the labels may be read in two ways."""
    found, rival = posterior.shares, posterior.rival_shares
    if given is not None and posterior.problem.shares is None:
        k = np.argmax(given - found)
        warn(
            f"p0={given[k]:.2g} for classes_[{k}], but the labels in y give {found[k]:.2g}, so "
            "p0 is ignored. It follows the order of classes_. If the labels were picked by class, "
            "pass label_sampling='by_class'.",
        )
    elif rival is not None:
        k = np.argmax(np.abs(rival - found).round(6))
        warn(
            "The data can't tell whether the labels were picked by class. They are read as "
            f"{posterior.label_sampling!r}, so classes_[{k}] has a share of {found[k]:.2g} rather "
            f"than {rival[k]:.2g}. Pass label_sampling to say, or p0 to give the shares.",
        )


def warn_if_contradicted(given: np.ndarray | None, predicted: np.ndarray) -> None:
    """Warn if the `given` shares are far from those that the model predicts."""
    if given is not None and total_variation(predicted, given) > 0.4:
        k = np.argmax(given - predicted)
        warn(
            f"p0={given[k]:.2g} for classes_[{k}], but the model's predictions give "
            f"{predicted[k]:.2g}. Check that p0 follows the order of classes_.",
        )


def warn_if_erased(before: np.ndarray, after: np.ndarray, shares: np.ndarray) -> None:
    """Warn if no row is left in a class that the model predicted and the shares expect."""
    n_before, n_after = (np.bincount(codes, minlength=len(shares)) for codes in (before, after))
    is_erased = (n_after == 0) & (np.minimum(n_before, shares * len(after)) >= _MANY_ROWS)
    if is_erased.any():
        warn(
            f"At these shares no row is more likely to be of classes_[{is_erased.argmax()}] than "
            "of another class, so it is never predicted. Put a FixedThresholdClassifier on top.",
        )
