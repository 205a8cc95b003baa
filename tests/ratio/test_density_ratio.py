import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_unsuprisk import DensityRatioEstimator, importance_weights

SOURCE, OTHER = np.random.default_rng(0).normal(size=(2, 2000, 4))


@pytest.mark.parametrize("loss", ["pu", "lsif", "ukl", "bkl"])
def test_weights_match_the_analytic_ratio(loss):
    target = OTHER[:1200] + np.array([0.7, 0, 0, 0])
    weights, size = importance_weights(
        SOURCE, target, loss=loss, return_effective_size=True, random_state=0
    )
    assert weights.mean() == pytest.approx(1)
    assert np.abs(weights - np.exp(0.7 * SOURCE[:, 0] - 0.7**2 / 2)).mean() < 0.2
    assert size == pytest.approx(weights.sum() ** 2 / np.sum(weights**2))


def test_equal_samples_get_equal_weights():
    assert_allclose(importance_weights(SOURCE, OTHER, random_state=0), 1)


def test_samples_that_do_not_overlap_warn():
    with pytest.warns(UserWarning, match="barely overlap"):
        importance_weights(SOURCE, OTHER + np.array([20, 0, 0, 0]), random_state=0)


def test_samples_must_have_the_same_columns():
    with pytest.raises(ValueError, match="same order"):
        importance_weights(pd.DataFrame(SOURCE), pd.DataFrame(OTHER)[[3, 2, 1, 0]])
    with pytest.raises(ValueError, match=r"shape \(4,\)"):
        importance_weights(SOURCE, OTHER[:, :3])


def test_the_numerator_is_named():
    X, sample = np.r_[SOURCE, OTHER + 0.5], np.repeat(["old", "new"], 2000)
    ratio = DensityRatioEstimator(numerator="new", random_state=0).fit(X, sample)
    # The mean log ratio under the numerator is the Kullback-Leibler divergence.
    assert ratio.score(X[2000:]) == pytest.approx(4 * 0.5**2 / 2, abs=0.1)
    assert ratio.score(X, sample) > 0.08 > 0 > ratio.score(X, sample[::-1])
    halves = [ratio.score(X[rows], sample[rows]) for rows in (slice(2000), slice(2000, None))]
    assert np.mean(halves) == pytest.approx(ratio.score(X, sample))
    with pytest.raises(ValueError, match="numerator=1; it marks 0"):
        DensityRatioEstimator().fit(X, sample)


def test_samples_that_only_their_codes_tell_apart_warn():
    codes = np.random.default_rng(0).integers(0, 3, (2, 2000)) * 100 + [[0], [1]]
    with pytest.warns(UserWarning, match="barely overlap"):
        importance_weights(np.c_[SOURCE, codes[0]], np.c_[OTHER, codes[1]], random_state=0)


def test_idle_columns_do_not_hide_a_shift():
    source, target = np.random.default_rng(0).normal(size=(2, 1000, 500))
    target[:, 0] += 1
    weights = importance_weights(source, target, random_state=0)
    assert np.average(source[:, 0], weights=weights) > 0.7


def test_raw_frames_are_weighted_by_their_levels_and_gaps():
    rng = np.random.default_rng(0)

    def frame(share, start):
        return pd.DataFrame(
            {
                "id": np.arange(start, start + 2000),
                "shop": np.where(rng.random(2000) < share, "web", "store"),
                "age": np.where(rng.random(2000) < share, np.nan, rng.normal(40, 9, 2000)),
            }
        )

    source = frame(0.3, 0)
    weights = importance_weights(source, frame(0.6, 2000), random_state=0)
    for is_set in (source.shop == "web", source.age.isna()):
        assert np.average(is_set, weights=weights) == pytest.approx(0.6, abs=0.05)


def test_repeated_rows_do_not_pass_for_samples_apart():
    source, target = (rows[:200].repeat(8, axis=0) for rows in (SOURCE, OTHER))
    assert importance_weights(source, target, random_state=0).std() < 0.5


@pytest.mark.parametrize("n_levels", [6, 20])
def test_weights_for_a_lone_category(n_levels):
    rng, odds = np.random.default_rng(0), np.tile([1, 4], n_levels // 2)
    source, target = (rng.choice(n_levels, 1000, p=p) for p in (None, odds / odds.sum()))
    frames = (
        pd.DataFrame({"shop": np.char.add("s", codes.astype(str))}) for codes in (source, target)
    )
    weights = importance_weights(*frames, random_state=0)
    assert np.average(source % 2, weights=weights) == pytest.approx(0.8, abs=0.05)


def test_idle_columns_dont_hide_a_shift_in_a_small_sample():
    means = []
    for seed in range(3):
        source, target = np.random.default_rng(seed).normal(size=(2, 400, 50))
        weights = importance_weights(source, target + np.eye(50)[0], random_state=0)
        means.append(np.average(source[:, 0], weights=weights))
    assert np.mean(means) > 0.7


def test_weights_for_a_module_whose_rows_have_one_channel():
    source, target = np.random.default_rng(0).normal(size=(2, 100, 1, 6))
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 1))
    weights = importance_weights(source, target, module=module, max_epochs=2, random_state=0)
    assert weights.mean() == pytest.approx(1)
