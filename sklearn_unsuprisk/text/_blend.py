"""Fit the default text score, and score each text by a fit that never saw it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._evidence.cross_fit import assign_folds, out_of_fold
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import warn_if_constant
from sklearn_unsuprisk.detect._held_out import MIN_CALIBRATION_ROWS, inlier_share, separation
from sklearn_unsuprisk.text._attention import closeness, train_contexts
from sklearn_unsuprisk.text._documents import Documents
from sklearn_unsuprisk.text._post_tuning import tune_on_mixed
from sklearn_unsuprisk.text._repeats import near_copies
from sklearn_unsuprisk.text._spread import Spread
from sklearn_unsuprisk.text._vocabulary import Vocabulary, word_sets

_SCORERS = ["contexts", "embedding", "words"]
# The contexts add to the two distances only once post-tuned, and otherwise get no weight.
_PRIOR = np.array([0.5, 0.4, 0.6])
_LOG_ODDS_PER_STANDARD_ERROR = 0.5
# Known texts must outrank the unlabeled ones by this many standard errors for post-tuning.
_SIGN_OF_OUTLIERS = 2.0
_N_FOLDS = 5
_LEAST_DEVIATION = 1e-4


@dataclass
class TextBlend:
    """The three scorers, their weights with a bias last, and each text's held-out score."""

    net: Net
    spread: Spread
    vocabulary: Vocabulary
    weights: np.ndarray
    evidence: Evidence
    held_out: np.ndarray
    # The share of normal texts that the contexts were post-tuned to, if they were.
    p0: float | None


def fit_blend(
    documents: Documents,
    is_normal: np.ndarray,
    n_heads: int,
    given_p0: float | None,
    stop_words: Collection[str],
    trainer: Trainer,
) -> TextBlend:
    """Fit on distinct, shuffled documents: normal ones, and perhaps unlabeled ones."""
    directions, sets = documents.directions(), word_sets(documents, stop_words)
    warn_if_constant(directions.cpu().numpy())
    groups, normal = near_copies(directions, is_normal), np.flatnonzero(is_normal)
    members = pd.Series(normal).groupby(groups[normal]).indices.values()
    # The distances leave out one group at a time, in closed form. Folds would overstate them.
    spread, by_embedding = Spread.fit(directions[normal.tolist()], members)
    vocabulary, by_words = Vocabulary.fit(sets[normal], members, stop_words)
    terms = np.c_[np.zeros(len(groups)), spread(directions).cpu().numpy(), vocabulary(sets)]
    terms[normal, 1], terms[normal, 2] = by_embedding, by_words

    def held_out_contexts(p0: float, fitted: np.ndarray, scored: np.ndarray) -> np.ndarray:
        _, values = _fit_contexts(documents, fitted, is_normal, n_heads, p0, trainer.unobserved())
        return _standardised(values, fitted[is_normal[fitted]])[scored]

    figures, prior, p0 = np.full(len(_SCORERS), np.nan), _PRIOR * [0, 1, 1], None
    by_distance = terms @ prior
    has_unlabeled = np.sum(~is_normal) >= 2 * MIN_CALIBRATION_ROWS
    if has_unlabeled and separation(by_distance, is_normal) > _SIGN_OF_OUTLIERS:
        p0 = given_p0 or float(np.clip(inlier_share(by_distance, is_normal), 0.05, 0.95))
        folds = assign_folds(groups, is_normal, _N_FOLDS)
        terms[:, 0] = out_of_fold(partial(held_out_contexts, p0), folds)
        figures, prior = separation(terms.T, is_normal), _PRIOR
    evidence = Evidence.weigh(_SCORERS, figures, prior, _LOG_ODDS_PER_STANDARD_ERROR)
    # The two log distances share a scale, so the words count for little where few are shared.
    scales = np.c_[terms[:, 0], by_distance, by_distance]
    weights = evidence.weights / _deviation(scales[is_normal])
    bias = -terms[is_normal].mean(0) @ weights
    held_out = terms @ weights + bias

    everything = np.arange(len(groups))
    net, values = _fit_contexts(documents, everything, is_normal, n_heads, p0, trainer)
    # Each fold's closeness was standardised, so this one is too.
    weights[0] /= _deviation(values[is_normal])
    bias -= weights[0] * values[is_normal].mean()
    return TextBlend(net, spread, vocabulary, np.r_[weights, bias], evidence, held_out, p0)


def _fit_contexts(
    documents: Documents,
    rows: np.ndarray,
    is_normal: np.ndarray,
    n_heads: int,
    p0: float | None,
    trainer: Trainer,
) -> tuple[Net, np.ndarray]:
    """Train on these `rows`, and post-tune given `p0`. Also return every document's closeness."""
    net = train_contexts(documents, rows[is_normal[rows]], n_heads, False, trainer)
    contexts = net.module_.contexts
    with torch.no_grad():
        heads = net.module_.heads(documents)
    if p0 is not None and np.sum(~is_normal[rows]) >= MIN_CALIBRATION_ROWS:
        tuner = trainer.at_defaults()
        contexts.data = tune_on_mixed(heads[rows], is_normal[rows], contexts, p0, tuner)
    return net, closeness(heads, contexts)


def _deviation(values: np.ndarray) -> np.ndarray:
    return np.maximum(values.std(0), _LEAST_DEVIATION)


def _standardised(values: np.ndarray, normal: np.ndarray) -> np.ndarray:
    return (values - values[normal].mean(0)) / _deviation(values[normal])
