"""The one hook into the package's private parts. Every other benchmark uses the public API."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk._evidence.blend import Blend
from sklearn_unsuprisk._posterior.experts import EXPERTS, SMOOTHERS
from sklearn_unsuprisk._table.reading import check_like_fit
from sklearn_unsuprisk.text._documents import Documents
from sklearn_unsuprisk.text._transformer import TransformerEncoder


def fit_and_ablate(
    detector: D3REOutlierDetector, X: Any, test: Any, **marks: np.ndarray
) -> dict[str, np.ndarray]:
    """Fit on X. Return the scores of `test` as "ours", and as "ours without NAME" of a scorer."""
    with mock.patch.object(Blend, "cross_fit", wraps=Blend.cross_fit) as cross_fit:
        detector.fit(X, **marks)
    held_out, scorers, *others = cross_fit.call_args_list[0].args
    score, records = detector._score, detector._read(check_like_fit(detector, test), slice(None))
    views = (score.view(records[start : start + 256]) for start in range(0, len(test), 256))
    terms = np.hstack([[scorer(view) for scorer in score.scorers] for view in views])
    scores = {"ours": detector.score_samples(test)}
    for left_out in scorers:
        is_kept = [scorer is not left_out for scorer in scorers]
        kept = [scorer for scorer in scorers if scorer is not left_out]
        if any(not scorer.is_penalty for scorer in kept):
            without = Blend.cross_fit(held_out[is_kept], kept, *others)[0]
            scores[f"ours without {left_out.name}"] = without(terms[is_kept])
    return scores


@contextmanager
def with_experts(without: Collection = (), always: Collection = ()) -> Iterator[None]:
    """Switch some experts off, or on for every input, for the block."""
    experts, smoothers = list(EXPERTS), list(SMOOTHERS)
    EXPERTS[:] = [
        replace(expert, applies=lambda problem: True) if expert.name in always else expert
        for expert in experts
        if expert.name not in without
    ]
    SMOOTHERS[:] = [smoother for smoother in smoothers if smoother.name not in without]
    try:
        yield
    finally:
        EXPERTS[:], SMOOTHERS[:] = experts, smoothers


def remember_encodings() -> None:
    """Run the frozen encoder once per text across all fits, which saves hours."""
    encode, cache = TransformerEncoder.forward, {}

    def cached(encoder: TransformerEncoder, texts: np.ndarray) -> Documents:
        if new := [text for text in dict.fromkeys(texts) if text not in cache]:
            documents = encode(encoder, np.array(new, dtype=object))
            vectors = documents.vectors.split(documents.lengths.tolist())
            words = np.split(documents.words, documents.lengths.cumsum()[:-1])
            cache.update(zip(new, zip(vectors, words, strict=True), strict=True))
        return Documents.pack(*zip(*(cache[text] for text in texts), strict=True))

    TransformerEncoder.forward = cached
