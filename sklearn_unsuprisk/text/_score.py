"""Fit the default text score, and score each text by a fit that never saw it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch

from sklearn_unsuprisk._evidence.blend import Blend, Traits
from sklearn_unsuprisk._evidence.cross_fit import N_FOLDS, assign_folds, out_of_fold
from sklearn_unsuprisk._evidence.held_out import MIN_CALIBRATION_ROWS, inlier_share
from sklearn_unsuprisk._evidence.two_sample import rank_z_scores
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.trainer import Trainer, fitted_net
from sklearn_unsuprisk._validation import warn_if_constant
from sklearn_unsuprisk.text._attention import anomaly_scores, initial_network, train_contexts
from sklearn_unsuprisk.text._documents import Documents
from sklearn_unsuprisk.text._post_tuning import tune_on_mixed
from sklearn_unsuprisk.text._repeats import near_copies
from sklearn_unsuprisk.text._spread import Spread
from sklearn_unsuprisk.text._vocabulary import Vocabulary, word_sets

# The contexts' prior, once post-tuned, and those of the two distances. Set on Reuters and reviews.
_CONTEXTS, _DISTANCES = 0.5, np.array([0.4, 0.6])
# Known texts must outrank the unlabeled ones by this many standard errors for post-tuning.
_SIGN_OF_OUTLIERS = 2.0
# Below this, cosine distances differ by rounding.
_MIN_DEVIATION = 1e-4


@dataclass
class TextScore:
    """The three scorers, their blend, and each text's held-out score."""

    net: Net
    spread: Spread
    vocabulary: Vocabulary
    blend: Blend
    held_out: np.ndarray
    # The share of normal texts that the contexts were post-tuned to, if they were.
    p0: float | None


def fit_score(
    documents: Documents,
    is_normal: np.ndarray,
    n_heads: int,
    given_p0: float | None,
    stop_words: Collection[str],
    trainer: Trainer,
) -> TextScore:
    """Fit on distinct, shuffled documents: normal ones, and perhaps unlabeled ones."""
    directions, sets = documents.directions(), word_sets(documents, stop_words)
    warn_if_constant(directions.cpu().numpy())
    groups, normal = near_copies(directions.cpu().numpy(), is_normal), np.flatnonzero(is_normal)
    members = pd.Series(normal).groupby(groups[normal]).indices.values()
    # The distances leave out one group at a time, in closed form. Folds would overstate them.
    spread, by_embedding = Spread.fit(directions[normal.tolist()], members)
    vocabulary, by_words = Vocabulary.fit(sets[normal], members, stop_words)
    distances = np.array([spread(directions).cpu().numpy(), vocabulary(sets)])
    distances[:, normal] = by_embedding, by_words

    folds = assign_folds(groups, is_normal, N_FOLDS)
    p0 = _normal_share(-_DISTANCES @ distances, is_normal, given_p0)
    fit_contexts = partial(_fit_contexts, documents, is_normal, n_heads, p0 or 1.0)

    def fit_and_score(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        _, values, center, deviation = fit_contexts(train, trainer.unobserved())
        return (values[test] - center) / deviation

    # Without outliers to post-tune on, the contexts add nothing to the distances.
    by_contexts = out_of_fold(fit_and_score, folds) if p0 else np.zeros(len(folds))
    scorers = [
        Traits("contexts", _CONTEXTS if p0 else 0.0, extrapolates=False),
        Traits("embedding", _DISTANCES[0]),
        # Both are log distances. On one scale, the words count for little where few are shared.
        Traits("words", _DISTANCES[1], min_spread=by_embedding.std()),
    ]
    terms, no_outliers = np.vstack([by_contexts, distances]), np.zeros_like(is_normal)
    blend, held_out = Blend.cross_fit(terms, scorers, is_normal, no_outliers, 1.0, folds)
    if p0:
        net, _, center, deviation = fit_contexts(np.arange(len(folds)), trainer)
        # Each fold's values were standardised, so these are too.
        blend.center[0] = center + deviation * blend.center[0]
        blend.spread[0] *= deviation
    else:
        net = fitted_net(initial_network(documents, normal, n_heads, trainer), trainer.device, [])
    return TextScore(net, spread, vocabulary, blend, held_out, p0)


def _normal_share(scores: np.ndarray, is_normal: np.ndarray, given: float | None) -> float | None:
    """Return the share of normal texts among the unlabeled, or None if no outliers show there."""
    if np.sum(~is_normal) < 2 * MIN_CALIBRATION_ROWS:
        return None
    if rank_z_scores(scores, is_normal) <= _SIGN_OF_OUTLIERS:
        return None
    return given or float(np.clip(inlier_share(scores, is_normal), 0.05, 0.95))


def _fit_contexts(
    documents: Documents,
    is_normal: np.ndarray,
    n_heads: int,
    p0: float,
    rows: np.ndarray,
    trainer: Trainer,
) -> tuple[Net, np.ndarray, float, float]:
    """Train and post-tune on these `rows`.

    Also return every document's anomaly score, and the normal rows' mean and deviation of it.
    """
    normal = rows[is_normal[rows]]
    net = train_contexts(documents, normal, n_heads, False, trainer)
    contexts = net.module_.contexts
    with torch.no_grad():
        heads = net.module_.heads(documents)
    if np.sum(~is_normal[rows]) >= MIN_CALIBRATION_ROWS:
        tuner = trainer.at_defaults()
        contexts.data = tune_on_mixed(heads[rows], is_normal[rows], contexts, p0, tuner)
    values = anomaly_scores(heads, contexts)
    return net, values, values[normal].mean(), max(values[normal].std(), _MIN_DEVIATION)
