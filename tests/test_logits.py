"""Offsets and temperatures, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from support import many_blobs

from sklearn_unsuprisk._geometry.modes import mixture_slope
from sklearn_unsuprisk._logits import matching_offsets


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    seed=st.integers(0, 10**6),
    n_classes=st.integers(2, 12),
    spread=st.sampled_from([0, 0.01, 1, 10, 50]),
    drift=st.sampled_from([0, 5, 1000]),
    is_tied=st.booleans(),
)
def test_offsets_match_the_shares_however_saturated_the_scores(
    seed, n_classes, spread, drift, is_tied
):
    rng = np.random.default_rng(seed)
    logits, shares = rng.normal(size=(300, n_classes)), rng.dirichlet(np.ones(n_classes))
    if is_tied:
        logits = 0.3 * np.eye(n_classes)[logits.argmax(1)]
    logits = spread * logits + drift * rng.normal(size=n_classes)
    found = softmax(logits + matching_offsets(logits, shares), axis=1).mean(0)
    assert_allclose(found, shares, atol=0.005)


@pytest.mark.parametrize("shares", [(0.3, 0.7), (0.5, 0.3, 0.2)])
def test_the_slope_of_gaussian_scores_is_the_true_one(shares):
    X, _ = many_blobs(5000, shares, n_features=len(shares), distance=4)
    assert mixture_slope(7 * X, np.array(shares)) == pytest.approx(4 / np.sqrt(2) / 7, rel=0.08)
