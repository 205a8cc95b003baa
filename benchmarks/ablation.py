"""Score rows as a fitted detector would without each of its scorers, with no refitting."""

from typing import Any
from unittest import mock

import numpy as np

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk._table.reading import check_like_fit
from sklearn_unsuprisk.detect import _score


def fit_and_ablate(
    detector: D3REOutlierDetector, X: Any, test: Any, **marks: np.ndarray
) -> dict[str, np.ndarray]:
    """Fit on X. Return the scores of `test` as "ours", and as "ours without NAME"."""
    with mock.patch.object(_score, "_cross_fit_blend", wraps=_score._cross_fit_blend) as blend:
        detector.fit(X, **marks)
    held_out, priors, sample, folds = blend.call_args_list[0].args
    score, records = detector._score, detector._read(check_like_fit(detector, test), slice(None))
    views = (score.view(records[start : start + 256]) for start in range(0, len(test), 256))
    terms = np.hstack([[scorer(view) for scorer in score.scorers] for view in views])
    scores = {"ours": detector.score_samples(test)}
    for left_out in priors:
        kept = [kind is not left_out for kind in priors]
        others = {kind: prior for kind, prior in priors.items() if kind is not left_out}
        if any(not kind.is_penalty for kind in others):
            without = _score._cross_fit_blend(held_out[kept], others, sample, folds)[0]
            scores[f"ours without {left_out.name}"] = without(terms[kept])
    return scores
