"""Choose how sure the tuned model is, so that it still finds the classes that the base found."""

import numpy as np

from sklearn_unsuprisk._logits import matched, softmax

# The inverse temperatures that are tried: the loss has steps, so no solver applies.
_SLOPES = (1.25, 1.5, 2.0, 3.0, 4.0, 6.0)


def sharpened(posterior: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Return the `posterior` probabilities, at the temperature with the least expected loss.

    The loss is the Brier score, plus the F1 that a class gives up against the `base`
    probabilities. Calibrated ones may never reach a half for a rare class, which loses it.
    A lower temperature finds it again, and the shares stay as they are.
    """
    logits, shares = np.log(posterior + 1e-12), posterior.mean(0)
    to_match = _expected_f1(base, posterior)

    def loss(probabilities: np.ndarray) -> float:
        shortfall = (to_match - _expected_f1(probabilities, posterior)).clip(min=0)
        return np.square(probabilities - posterior).sum(1).mean() + shortfall.mean()

    sharper = (softmax(matched(slope * logits, shares, len(logits))) for slope in _SLOPES)
    return min([posterior, *sharper], key=loss) if loss(posterior) else posterior


def _expected_f1(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return each class's F1, if the rows' classes follow the probabilities `truth`."""
    is_predicted = probabilities.argmax(1)[:, None] == np.arange(truth.shape[1])
    return 2 * np.sum(is_predicted * truth, axis=0) / (is_predicted.sum(0) + truth.sum(0) + 1e-9)
