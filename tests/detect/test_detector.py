import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import kstest, norm
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from support import auroc, blobs, every_third_inlier, small_net

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk._evidence.blend import Blend, Traits
from sklearn_unsuprisk._evidence.held_out import threshold
from sklearn_unsuprisk.detect import _score
from sklearn_unsuprisk.detect._scorers import Scorer

X, y = blobs(3000, p0=0.15)  # class 0 holds the outliers
KNOWN = every_third_inlier(y)
FRESH = blobs(2000, p0=0.0, seed=1)[0]


def fit(rows=X, known=KNOWN, **params):
    return D3REOutlierDetector(random_state=0, **params).fit(rows, known_inlier=known)


def flagged(detector, rows):
    return np.mean(detector.predict(rows) == -1)


@pytest.fixture(scope="module")
def detector():
    return fit()


def test_p_values_are_uniform_on_inliers():
    # Enough rows that chance alone stays well within the bound.
    rows, labels = blobs(9000, p0=0.15)
    known = every_third_inlier(labels)
    detector = fit(rows, known)
    assert kstest(detector.p_values(FRESH), "uniform").statistic < 0.05
    assert kstest(detector.p_values_[(labels == 1) & ~known], "uniform").statistic < 0.05
    assert np.median(detector.p_values_[labels == 0]) < 0.005
    assert_array_equal(detector.p_values(rows) <= 0.05, detector.predict(rows) == -1)


def test_p_values_of_rows_beyond_the_training_sample():
    p_values = fit(max_samples=500).p_values_
    assert kstest(p_values[y == 1], "uniform").statistic < 0.07
    assert np.median(p_values[y == 0]) < 0.005


def test_the_outlier_share_and_the_bound_come_from_the_data(detector):
    share = np.mean(y[~KNOWN] == 0)
    assert detector.outlier_share_ == pytest.approx(share, abs=0.06)
    assert 1 / (1 - share) < detector.upper_bound_ < 2 / (1 - share)


def test_the_ratio_finds_outliers_that_distance_cannot():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(len(y), 12))
    rows[y == 0, :3] = 0.3 + 0.1 * rng.normal(size=(np.sum(y == 0), 3))
    detector = fit(rows)
    assert detector.blend_["ratio"] > 0.7
    assert roc_auc_score(y, detector.p_values_) > 0.95 > 0.5 > auroc(fit(rows, None), rows, y)


@pytest.mark.parametrize("loss", ["pu", "lsif", "ukl", "bkl"])
def test_the_pure_ratio_is_the_true_one(loss):
    rows, labels = blobs(6000, p0=0.4, n_features=1, distance=3)
    known = every_third_inlier(labels)
    detector = fit(rows, known, blend=False, loss=loss, module=lambda: small_net(1), lr=0.01)
    share, grid = labels[~known].mean(), np.linspace(-1, 4, 11)
    truth = norm.pdf(grid, 3) / (share * norm.pdf(grid, 3) + (1 - share) * norm.pdf(grid))
    assert_allclose(np.exp(detector.score_samples(grid[:, None])), truth, atol=0.3)


@pytest.mark.parametrize("known", [KNOWN, None], ids=["known", "plain"])
def test_far_rows_are_flagged(known):
    directions = np.r_[np.eye(5), -np.eye(5), np.ones((1, 5))]
    assert flagged(fit(known=known), np.r_[50 * directions, 1e30 * directions]) == 1


@pytest.mark.parametrize("known_share", [0.0, 0.3, 1.0])
def test_clean_training_rows(known_share):
    rows = blobs(2000, p0=0.0)[0]
    detector = fit(rows, np.arange(2000) < 2000 * known_share)
    assert 0.03 < flagged(detector, FRESH) < 0.07
    assert flagged(detector, X[y == 0]) > 0.85
    assert detector.outlier_share_ < 0.06


@pytest.mark.parametrize("n_known", [1, 4, 10])
def test_a_few_known_inliers_are_no_worse_than_none(n_known):
    known = (y == 1) & (np.cumsum(y) <= n_known)
    assert auroc(fit(known=known), X, y) > auroc(fit(known=None), X, y) - 0.005


@pytest.mark.parametrize("n_known", [10, 19])
def test_a_few_known_inliers_expose_a_tight_cluster(n_known):
    rows = np.random.default_rng(0).normal(size=(300, 4))
    rows[240:] = 5 + 0.5 * rows[240:]
    detector = fit(rows, np.arange(300) < n_known)
    assert flagged(detector, rows[240:]) == 1 and flagged(detector, rows[:240]) < 0.1


@pytest.mark.parametrize("n_known", [10, 30])
def test_a_cluster_just_beyond_the_inliers_does_not_pass_for_the_core(n_known):
    rows = np.random.default_rng(0).normal(size=(1000, 8))
    rows[800:] = 2 + 0.2 * rows[800:]
    assert auroc(fit(rows, np.arange(1000) < n_known), rows, np.arange(1000) < 800) > 0.95


def test_a_ratio_that_found_no_outliers_cannot_vouch_for_a_distant_row():
    noise = np.random.default_rng(0).normal(size=(2, 600))
    nobody, known = np.zeros(600, bool), np.arange(600) < 300
    scorers = [Traits("near", 1), Traits("ratio", 1.5, extrapolates=False)]
    blend = Blend.fit(noise, scorers, known, nobody, known_weight=1)
    typical, distant = blend(np.array([[0.0, 1.5], [0.0, -3.0]]))
    assert distant < typical


@pytest.mark.parametrize(("usual", "changed"), [(0, 1), (0, 1e-3), (1e-3, 0.1), (1e6, 1.1e6)])
def test_a_change_in_a_constant_column_is_flagged(usual, changed):
    detector = fit(np.c_[X[:600], np.full(600, usual)], KNOWN[:600])
    assert flagged(detector, np.c_[FRESH, np.full(2000, changed)]) == 1
    assert flagged(detector, np.c_[FRESH, np.full(2000, np.float32(usual))]) < 0.12


def test_the_threshold_changes_without_retraining(detector):
    changed = pickle.loads(pickle.dumps(detector))
    assert flagged(changed.set_params(false_alarm_rate=0.2), FRESH) == pytest.approx(0.2, abs=0.04)
    changed.offset_ = -np.inf
    assert flagged(changed, X) == 0
    assert flagged(changed.set_params(contamination=0.3), X) == pytest.approx(0.3, abs=0.001)
    with pytest.warns(UserWarning, match="can't be met"):
        changed.set_params(contamination="auto", false_alarm_rate=1e-6).predict(X)
    with pytest.raises(ValueError, match="false_alarm_rate"):
        changed.set_params(false_alarm_rate=5).predict(X)


@pytest.mark.parametrize(("n_inliers", "rate"), [(3, 0.05), (10, 0.05), (50, 0.002), (99, 0.05)])
def test_the_threshold_meets_its_rate_on_an_exponential_tail(n_inliers, rate):
    samples = np.sort(-np.random.default_rng(0).exponential(size=(4000, n_inliers)))
    true_rates = np.exp([threshold(scores, rate) for scores in samples])
    # It never rises above the lowest inlier, which can only lower the rate.
    assert 0.8 * rate < true_rates.mean() < 1.1 * rate


def test_a_rate_of_one_inliers_share_needs_no_extrapolation():
    detector = fit(FRESH[:48], np.ones(48, dtype=bool), false_alarm_rate=1 / 49)
    assert detector.offset_ == pytest.approx(detector._inlier_scores[0], rel=1e-5)


def test_three_rows_are_too_few_to_trust_a_threshold():
    with pytest.warns(UserWarning, match="may miss outliers"):
        fit(FRESH[:3], None).predict(FRESH)


@pytest.mark.filterwarnings("ignore:false_alarm_rate.*can't be met")
def test_a_dozen_known_inliers_all_calibrate():
    digits, labels = load_digits(return_X_y=True)
    threes = np.random.default_rng(0).permutation(digits[labels == 3])
    detectors = (fit(part, np.ones(12, dtype=bool)) for part in np.split(threes[:120], 10))
    assert np.mean([flagged(detector, threes[120:]) for detector in detectors]) < 0.1


def test_score_reads_both_label_conventions(detector):
    expected = auroc(detector, X, y)
    for labels in (y == 0, 1 - y, 2 * y - 1):
        assert detector.score(X, labels) == expected
    assert detector.score(X, np.where(KNOWN, np.nan, 1 - y)) == auroc(
        detector, X[~KNOWN], y[~KNOWN]
    )
    assert detector.score(FRESH) == pytest.approx(0.5, abs=0.04)
    assert detector.score(X[y == 0]) > 0.99


def test_y_is_never_trained_on(detector):
    with_y = D3REOutlierDetector(random_state=0)
    assert_array_equal(with_y.fit_predict(X, y, known_inlier=KNOWN), detector.predict(X))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (KNOWN[:-1], "each of the 3000 rows"),
        (np.flatnonzero(KNOWN), "not row numbers"),
        (KNOWN.astype(int), "boolean mask"),
        (pd.array([None, *KNOWN[1:]], dtype="boolean"), "no missing values"),
    ],
)
def test_bad_masks(mask, message):
    with pytest.raises(ValueError, match=message):
        fit(known=mask)


def test_a_ratio_needs_both_samples():
    with pytest.raises(ValueError, match="at least 4 known inliers"):
        fit(known=None, blend=False)
    with pytest.warns(UserWarning, match="`module` is unused"):
        fit(known=None, module=small_net)


@pytest.mark.parametrize("n_features", [6, 100])
def test_explain_finds_a_planted_cause(n_features):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, n_features))).add_prefix("c")
    detector = fit(frame * 100, np.arange(600) < 300)
    odd = frame.iloc[400:410].assign(c3=9.0) * 100
    contributions = detector.explain(odd)
    assert contributions.index.equals(odd.index) and contributions.columns.equals(odd.columns)
    assert set(contributions.idxmin(axis=1)) == {"c3"}
    baselines = detector.score_samples(odd) - contributions.sum(axis=1).to_numpy()
    assert (baselines > detector.offset_).all()


def test_explain_takes_wide_sparse_rows():
    rows = sparse.random_array((200, 1100), density=0.02, random_state=0, format="csr")
    odd = rows[[150]].toarray()
    odd[0, 7] = 40
    assert fit(rows, np.arange(200) < 100).explain(sparse.csr_array(odd)).idxmin(axis=1)[0] == 7


def test_one_sided_known_inliers_show_in_the_outlier_share():
    with pytest.warns(UserWarning, match=r"columns \[0\].*one corner"):
        detector = fit(known=KNOWN & (X[:, 0] > np.median(X[y == 1, 0])))
    assert detector.outlier_share_ > 2 * np.mean(y == 0)
    assert flagged(detector, X[y == 0]) > 0.95


def test_far_rows_rank_below_inliers_of_a_kind_that_nobody_marked():
    rows, is_inlier = np.random.default_rng(0).normal(size=(2000, 8)), np.arange(2000) >= 100
    rows[~is_inlier] *= 3
    known = is_inlier & (rows[:, 0] > 0) & (np.arange(2000) % 2 == 0)
    with pytest.warns(UserWarning, match="one corner"):
        one_sided = fit(rows, known)
    assert auroc(one_sided, rows, is_inlier) > auroc(fit(rows, None), rows, is_inlier) - 0.03


def test_only_the_p_values_grow_with_the_rows():
    def size(n_rows):
        rows, labels = blobs(n_rows)
        return len(pickle.dumps(fit(rows, every_third_inlier(labels), max_samples=500)))

    assert size(60_000) - size(30_000) < 2.1 * 30_000


@pytest.mark.parametrize("layout", [(-1, 8, 8), (-1, 8, 8, 1)])
def test_images_get_a_convolutional_network(layout):
    pixels, digit = load_digits(return_X_y=True)
    images = pixels.astype(np.uint8).reshape(layout)
    known = (digit == 3) & (np.arange(len(digit)) % 2 == 0)
    detector = fit(images, known, max_epochs=4, n_folds=2, blend=False)
    assert "Conv2d" in repr(detector.net_.module_)
    assert auroc(detector, images[~known], digit[~known] == 3) > 0.95
    assert detector.upper_bound_ > 10  # 95% of the unlabeled images are outliers


def test_a_stream_with_the_known_rows_first_ends_close_to_fit(detector):
    stream = D3REOutlierDetector(random_state=0)
    for rows in np.split(np.argsort(~KNOWN, kind="stable"), [400, 1200, 2000, 2990]):
        stream.partial_fit(X[rows], known_inlier=KNOWN[rows])
        assert len(stream.p_values_) == len(rows)
    assert np.mean(stream.predict(X) == detector.predict(X)) > 0.98
    assert stream.outlier_share_ == pytest.approx(detector.outlier_share_, abs=0.03)


def test_a_new_scorer_needs_only_a_class_and_a_place_in_the_list(monkeypatch):
    @dataclass
    class WholeNumbers(Scorer):
        name = "whole numbers"

        @classmethod
        def prior(cls, sample):
            return 1.0

        @classmethod
        def fit(cls, view, sample, is_trusted):
            return cls()

        def __call__(self, view):
            return np.mean(view.cells % 1 == 0, axis=1)

    monkeypatch.setattr(_score, "SCORERS", [*_score.SCORERS, WholeNumbers])
    detector = fit()
    assert "whole numbers" in detector.evidence_["name"]
    assert flagged(detector, FRESH.round()) == 1 and flagged(detector, FRESH) < 0.08


def test_unlabeled_rows_without_outliers_cost_little():
    is_inlier, losses = np.arange(2000) < 1500, []
    # Now and then chance passes for a sign of outliers, so one draw would say little.
    for seed in range(4):
        rows, fresh = np.random.default_rng(seed).normal(size=(2, 2000, 8))
        fresh[~is_inlier] *= 1.6
        alone = auroc(fit(rows[:700], np.ones(700, bool)), fresh, is_inlier)
        losses.append(alone - auroc(fit(rows, np.arange(2000) < 700), fresh, is_inlier))
    assert np.mean(losses) < 0.025
