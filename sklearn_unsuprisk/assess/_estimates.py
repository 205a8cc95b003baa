"""The shares and the accuracy now, by whichever evidence there is."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import norm

from sklearn_unsuprisk._logits import softmax
from sklearn_unsuprisk._posterior.posterior import Posterior
from sklearn_unsuprisk._posterior.proposals import propose
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.assess._comparison import Comparison

_Z = norm.ppf(0.975)
# Under drift a range reaches this far, and further by this part of the predictions in doubt.
_REACH, _REACH_PER_DOUBT = 0.1, 0.29
# Drift passes a model by if undoing it changes fewer of its predictions than this.
_UNMOVED = 0.03
# A model that leads extra trees by this much on the reference may have been trained on it.
_SUSPECT_LEAD = 0.2
# What the tuned model's own estimate is worth, in labels.
_MODEL_WORTH = 150


@dataclass
class Estimates:
    """Rows of (estimate, low, high): the accuracy, then each class's share."""

    values: np.ndarray
    basis: str

    def __post_init__(self) -> None:
        estimate, low, high = self.values.T
        self.values = np.c_[estimate, np.minimum(low, estimate), np.maximum(high, estimate)].clip(
            0, 1
        )


def without_labels(comparison: Comparison) -> Estimates:
    """Return narrow ranges if at most the shares have changed, and otherwise wide ones."""
    return _from_reference(comparison) if comparison.shares_explain else _under_drift(comparison)


def _from_reference(comparison: Comparison) -> Estimates:
    """Each class keeps its recall, so the accuracy follows from the shares."""
    found, codes, rng = comparison.quantified, comparison.old_codes, comparison.rng
    counts = np.bincount(codes, minlength=len(found.shares))
    right = np.bincount(codes, comparison.old_predicted == codes, len(counts))
    # Half a row either way in all, and a new sample's own luck.
    prior = 0.5 / len(counts)
    recalls = rng.beta(right + prior, counts - right + prior, found.draws.shape)
    accuracy = found.shares @ ((right + 1e-9) / (counts + 2e-9))
    accuracies = np.sum(found.draws * recalls, axis=1) / found.draws.sum(1).clip(min=1e-9)
    n_rows = int(comparison.worth.sum())
    accuracies = rng.binomial(n_rows, accuracies.clip(0, 1)) / n_rows
    low, high = np.quantile(np.c_[accuracies, found.draws], [0.025, 0.975], axis=0)
    values = np.c_[np.r_[accuracy, found.shares], low, high]
    if not comparison.has_seen_reference:
        if comparison.reference_accuracy - comparison.trees_accuracy < _SUSPECT_LEAD:
            return Estimates(values, "reference")
        values[0, 1] -= comparison.reference_accuracy - comparison.trees_accuracy
        return Estimates(values, "training rows")
    # The model may be better than its stand-in, or no better than that finds its answers.
    predicted = comparison.predicted[comparison.fair[: len(found.probabilities)]]
    credited = found.probabilities[np.arange(len(predicted)), predicted].mean()
    lowest = min(credited, accuracy) - (accuracy - low[0])
    values[0] = (credited + accuracy) / 2, lowest, max(comparison.reference_accuracy, high[0])
    return Estimates(values, "training rows")


def _under_drift(comparison: Comparison) -> Estimates:
    """The model is taken to be as good as before only where its adapted copies agree with it."""
    old, apparent = comparison.old_shares, comparison.quantified.shares
    tuning, reference = comparison.tuning, comparison.tuning.seen.sample.reference
    assert reference is not None
    # The fainter the drift, the more the model's own view of the shares counts.
    trust = np.interp(comparison.beyond_shares.auroc, [0.5, 0.75], [1, 0.1])
    shares = old + trust * (apparent - old)
    unlabeled = tuning.drawn.codes.clip(max=UNLABELED)
    problem = replace(tuning.problem(), codes=unlabeled, shares=shares)
    adapted = problem.probabilities(propose(problem, tuning.pose).logits.mean(0))
    doubt = np.mean(adapted.argmax(1) != tuning.seen.predicted)
    before = comparison.accuracy_before
    accuracy = (1 - doubt) * before + doubt * (1 - before) / (len(shares) - 1)
    estimates, reach = np.r_[accuracy, shares], _REACH + _REACH_PER_DOUBT * doubt
    low, high = estimates - reach, estimates + reach
    low[1:] = np.minimum(low[1:], (old + apparent) / 2)
    high[1:] = np.maximum(high[1:], (old + apparent) / 2)
    # The drift may lie in columns that the model ignores, and then its view is right.
    if np.mean(reference.align(apparent)[0].argmax(1) != tuning.seen.logits.argmax(1)) < _UNMOVED:
        _, lowest, highest = _from_reference(comparison).values.T
        low, high = np.minimum(low, lowest), np.maximum(high, highest)
    return Estimates(np.c_[estimates, low, high], "guess")


def with_labels(comparison: Comparison, posterior: Posterior) -> Estimates:
    """Correct the tuned model's mean probabilities by its errors on held-out labels.

    That is prediction-powered inference (Angelopoulos and others, 2023).
    """
    tuning, problem, proposals = comparison.tuning, posterior.problem, posterior.proposals
    labeled, predicted = problem.labeled, tuning.seen.predicted

    def figures(probabilities: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.c_[probabilities[np.arange(len(rows)), predicted[rows]], probabilities]

    population = np.arange(tuning.drawn.n_population)
    truth, believed = (
        figures(problem.targets, labeled),
        figures(posterior.probabilities[population], population),
    )
    held_out = softmax(np.tensordot(posterior.expert_weights, proposals.held_out, 1))
    everywhere, guessed = (
        figures(held_out[population], population),
        figures(held_out[labeled], labeled),
    )

    spread, guessed_spread = truth - truth.mean(0), guessed - guessed.mean(0)
    slope = ((spread * guessed_spread).sum(0) / (np.square(guessed_spread).sum(0) + 1e-9)).clip(
        0, 1
    )
    corrected = truth.mean(0) + slope * (everywhere.mean(0) - guessed.mean(0))
    # One more error than was seen, so that a clean sample isn't taken for certainty.
    left = (np.square(spread - slope * guessed_spread).sum(0) + 1) / (np.square(spread).sum(0) + 1)
    n_effective = 1 / (left / len(labeled) + (1 - left) / len(population))

    def with_known(values: np.ndarray) -> np.ndarray:
        """The labeled rows of X need no estimate, if they are all here."""
        is_whole = len(labeled) == np.sum(tuning.codes != UNLABELED)
        known = is_whole * len(labeled) / len(tuning.codes)
        return known * truth.mean(0)[:, None] + (1 - known) * values

    if posterior.label_sampling == "random":
        # The tuned model is steadier while labels are few, but only the correction is unbiased.
        estimate = np.average([believed.mean(0), corrected], 0, [_MODEL_WORTH, len(labeled)]).clip(
            min=0
        )
        estimate[1:] /= estimate[1:].sum()
        values = np.c_[estimate, _wilson(corrected.clip(0, 1), n_effective)]
        return Estimates(with_known(values), "random labels")
    estimate, blind = believed.mean(0), without_labels(comparison).values
    values = with_known(np.c_[estimate, _wilson(estimate, min(len(labeled), 50) / 2)])
    low, high = np.minimum(values[:, 1], blind[:, 1]), np.maximum(values[:, 2], blind[:, 2])
    return Estimates(np.c_[values[:, 0], low, high], "picked labels")


def _wilson(share: np.ndarray, n_rows: np.ndarray | float) -> np.ndarray:
    center = share + _Z**2 / (2 * n_rows)
    reach = _Z * np.sqrt(share * (1 - share) / n_rows + _Z**2 / (4 * n_rows**2))
    return (np.array([center - reach, center + reach]) / (1 + _Z**2 / n_rows)).T
