"""The ways in which rows come to be labeled. Each is a design of stratified sampling."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp
from scipy.stats import dirichlet_multinomial

from sklearn_unsuprisk._logits import softmax
from sklearn_unsuprisk._posterior.likelihood import log_choose
from sklearn_unsuprisk._posterior.problem import Problem
from sklearn_unsuprisk._posterior.sample import Subsample
from sklearn_unsuprisk._validation import UNLABELED

LABEL_SAMPLINGS = {"auto", "random", "by_row", "by_class"}

# The prior chance of each design.
_RANDOM, _BY_SCORE, _BY_CLASS, _MISTAKES, _ALERTS_AND_REPORTS = 0.3, 0.15, 0.35, 0.1, 0.1
# Numbers of labels by class are lopsided, uneven or near even, as Dirichlet concentrations.
_CONCENTRATIONS = (1.0, 3.0, 30.0)


@dataclass
class Design:
    """A way of picking rows, and the chance of it and of its numbers of labels by stratum."""

    # As `label_sampling` calls it.
    name: str
    log_prior: float
    # For each row, and each class that it may have, its stratum.
    strata: np.ndarray
    picks_mistakes: bool = False


def designs(problem: Problem, label_sampling: str) -> list[Design]:
    """Return the designs that `label_sampling` allows, or none if there are no labels."""
    subsample, logits = problem.sample.subsample, problem.base
    labels, n_classes = subsample.codes[subsample.labeled], logits.shape[1]
    classes = np.broadcast_to(np.arange(n_classes), logits.shape)
    if not len(labels):
        return []
    if label_sampling in ("random", "by_row"):
        return [Design(label_sampling, 0.0, 0 * classes)]

    counts = np.bincount(labels, minlength=n_classes)
    found = [Design("by_class", np.log(_BY_CLASS) + _log_chosen_counts(counts), classes)]
    random, by_score = np.log(_RANDOM), np.log(_BY_SCORE)
    if problem.is_frozen:  # only then can its scores have played a part
        cut = ScoreCut.fit(subsample, _model_scores(logits))
        by_score += cut.log_bayes_factor
        found += [*_complaints(subsample, logits), _alerts_and_reports(subsample, cut, classes)]
    if label_sampling == "by_class":
        return found
    # Picking by the rows alone leaves p(y | x) as it is, so one fit serves both of these names.
    by_column = (
        np.log(_BY_SCORE) + ScoreCut.fit(subsample, _oddest_columns(problem)).log_bayes_factor
    )
    by_column -= np.log(problem.sample.columns.shape[1])
    name = "random" if random >= max(by_score, by_column) else "by_row"
    return [Design(name, np.logaddexp(random, by_score), 0 * classes), *found]


def _model_scores(logits: np.ndarray) -> np.ndarray:
    """Return how unsure the model is, and each class's log odds, as alerts go by them."""
    chances = softmax(logits)
    log_odds = np.log(chances + 1e-300) - np.log1p(-chances.clip(max=1 - 1e-12))
    return np.c_[-chances.max(1), log_odds].T


def _oddest_columns(problem: Problem) -> np.ndarray:
    """Return the column in which the labeled rows differ most, with both signs."""
    columns = problem.sample.columns
    leads = np.abs(columns[problem.labeled].mean(0) - columns.mean(0)) / (columns.std(0) + 1e-12)
    return np.outer([1, -1], columns[:, leads.argmax()])


def _complaints(subsample: Subsample, logits: np.ndarray) -> list[Design]:
    """Rows are picked for being the model's mistakes: any, or one kind such as false alarms."""
    classes, labels = np.arange(logits.shape[1]), subsample.codes[subsample.labeled]
    is_mistake = classes != logits.argmax(1, keepdims=True)
    commonest = np.bincount(labels, is_mistake[subsample.labeled, labels]).argmax()
    is_of_kind = is_mistake & (classes == commonest)
    log_prior = np.log(_MISTAKES / (len(labels) + 1))
    return [
        Design("by_class", log_prior, 1 * is_mistake, picks_mistakes=True),
        Design("by_class", log_prior - np.log(len(classes)), 1 * is_of_kind, picks_mistakes=True),
    ]


def _alerts_and_reports(subsample: Subsample, cut: ScoreCut, classes: np.ndarray) -> Design:
    """Rows above the cut are one stratum, and the others were reported by class."""
    n_reports, n_classes = np.sum(~cut.is_above[subsample.labeled]), classes.shape[1]
    any_counts = -log_choose(n_reports + n_classes - 1, n_classes - 1)
    log_prior = float(np.log(_ALERTS_AND_REPORTS) + cut.log_prior + any_counts)
    return Design("by_class", log_prior, np.where(cut.is_above[:, None], n_classes, classes))


def _log_chosen_counts(counts: np.ndarray) -> float:
    """Return the log probability that someone who picks by class takes these numbers."""
    chances = [
        _log_dirichlet_multinomial(counts, concentration) for concentration in _CONCENTRATIONS
    ]
    return float(logsumexp(chances, b=1 / len(_CONCENTRATIONS)))


def _log_dirichlet_multinomial(counts: np.ndarray, concentration: float) -> float:
    concentrations = np.full(len(counts), concentration)
    return float(dirichlet_multinomial.logpmf(counts, concentrations, counts.sum()))


@dataclass
class ScoreCut:
    """A change point: rows above some score were labeled at another rate."""

    # For picking at two rates against picking at random, over all scores and cuts.
    log_bayes_factor: float
    # The likeliest cut, and the chance of one like it and of its number of labels.
    is_above: np.ndarray
    log_prior: float

    @classmethod
    def fit(cls, subsample: Subsample, scores: np.ndarray) -> ScoreCut:
        """Try every cut of each row of `scores`."""
        order = np.argsort(-scores, axis=1, kind="stable")
        sorted_scores = np.take_along_axis(scores, order, axis=1)
        weights = subsample.weights / subsample.weights[subsample.labeled[0]]
        n_above, n_picked = (
            weights[order].cumsum(1),
            (subsample.codes != UNLABELED)[order].cumsum(1),
        )
        n_rows, n_labels = n_above[:, -1:], len(subsample.labeled)

        # Every order of magnitude is as likely for the number of rows above, and ties stay whole.
        prior = weights[order] / n_above * (np.diff(sorted_scores, append=-np.inf) < 0)
        prior /= prior.sum(1, keepdims=True) * len(scores) * (n_labels + 1)
        n_below = (n_rows - n_above).clip(min=n_labels - n_picked)
        n_ways = log_choose(n_above, n_picked) + log_choose(n_below, n_labels - n_picked)
        with np.errstate(divide="ignore"):
            joint = np.log(prior) - n_ways
        is_denser = n_picked / n_above >= n_labels / n_rows
        denser = np.where(is_denser, joint, -np.inf)
        score, cut = np.unravel_index(denser.argmax(), joint.shape)
        return cls(
            float(logsumexp(joint) + log_choose(n_rows[0, 0], n_labels)),
            scores[score] >= sorted_scores[score, cut],
            float(logsumexp(denser) + n_ways[score, cut]),
        )
