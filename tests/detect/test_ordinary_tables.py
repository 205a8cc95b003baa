"""Ordinary tables on which a detector can be quietly wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import false_discovery_control
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk.detect._cells.model import SUSPECT
from sklearn_unsuprisk.detect._cells.ranges import Fences

with_and_without_known = pytest.mark.parametrize("n_known", [0, 300])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(X, n_known=0, seed=0):
    known = np.arange(X.shape[0]) < n_known
    return D3REOutlierDetector(random_state=seed).fit(X, known_inlier=known)


def flagged(detector, X):
    return np.mean(detector.predict(X) == -1)


def auroc(scores, n_inliers):
    return roc_auc_score(np.arange(len(scores)) < n_inliers, scores)


def one_hot(rng, n_rows, n_levels=40):
    shares = 1 / np.arange(1, n_levels + 1) ** 1.2
    return np.eye(n_levels)[rng.choice(n_levels, n_rows, p=shares / shares.sum())]


CLEAN_ROWS = {
    "one-hot": lambda rng, n: np.hstack([one_hot(rng, n) for _ in range(5)]),
    "rare flags": lambda rng, n: rng.random((n, 50)) < 0.03,
    "heavy tails": lambda rng, n: rng.standard_t(2, (n, 10)),
    "wide": lambda rng, n: rng.normal(size=(n, 20)) @ rng.normal(size=(20, 300)),
    "sparse": lambda rng, n: sparse.csr_array(rng.random((n, 2000)) < 0.01),
}


@with_and_without_known
@pytest.mark.parametrize("kind", CLEAN_ROWS)
def test_clean_rows_give_the_stated_false_alarms_and_no_findings(kind, n_known):
    rates = []
    for seed in range(2):
        X = CLEAN_ROWS[kind](np.random.default_rng(seed), 1600)
        detector = fit(X[:600], n_known, seed)
        rates.append(flagged(detector, X[600:]))
        assert false_discovery_control(detector.p_values_[n_known:]).min() > 0.1
    assert 0.015 < np.mean(rates) < 0.085


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_known_rows_that_repeat_do_not_vouch_for_each_other(rng, jitter):
    known = rng.normal(size=(300, 8)).repeat(3, axis=0) + jitter * rng.normal(size=(900, 8))
    assert 0.02 < flagged(fit(known, 900), rng.normal(size=(2000, 8))) < 0.08


def test_rows_that_recur_by_chance_are_not_held_out_together(rng):
    codes = rng.integers(0, 3, (1000, 2))
    rows = codes[codes.sum(1) != 2]
    detector = fit(rows, len(rows))
    assert flagged(detector, [[1, 1], [0, 2], [2, 0]]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_common_row_of_codes_is_not_flagged_wholesale(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.random(3000) < 0.2, rng.normal(size=3000).round().clip(-1, 1)]
    assert flagged(fit(X[:1000], 1000), X[1000:]) < 0.06


def test_a_separate_group_is_flagged_whole_with_nothing_known(rng):
    X = rng.normal(size=(1000, 5))
    X[850:] += 6
    detector = fit(X)
    assert flagged(detector, X[850:]) == 1 and flagged(detector, X[:850]) < 0.07


def word_weights(rng, n_words):
    """Documents on one topic, then 100 on another. All lean on a few very common words."""
    common = 1 / np.arange(1, n_words + 1)
    topics = [common * rng.gamma(0.3, size=n_words) + common**2 for _ in range(2)]
    lengths = rng.integers(10, 300, 800)
    counts = [rng.multinomial(n, (p := topics[i >= 700]) / p.sum()) for i, n in enumerate(lengths)]
    return sparse.csr_array(np.array(counts))


@pytest.mark.parametrize("n_known", [0, 500])
@pytest.mark.parametrize("n_words", [1024, 1025])
@pytest.mark.parametrize("weigh", [TfidfTransformer().fit_transform, sparse.csr_array])
def test_word_weights_rank_as_well_as_by_cosine_neighbours(rng, weigh, n_words, n_known):
    X = weigh(word_weights(rng, n_words))
    peer = -NearestNeighbors(metric="cosine").fit(X[:500]).kneighbors(X[500:])[0].mean(1)
    detector = fit(X[:500], n_known)
    assert auroc(detector.score_samples(X[500:]), 200) > max(auroc(peer, 200) - 0.005, 0.9)
    assert flagged(detector, sparse.csr_array((1, n_words))) == 1


@pytest.mark.parametrize("n_columns", [63, 64, 255, 256, 769])
@pytest.mark.parametrize("unit", [1, 1e4], ids=["vectors", "table"])
def test_no_width_is_a_cliff(rng, n_columns, unit):
    units = np.resize([1, unit], n_columns)
    detector = fit(rng.normal(size=(500, n_columns)) * units)
    spread = 1 + 4.5 / np.sqrt(n_columns)
    assert flagged(detector, spread * rng.normal(size=(200, n_columns)) * units) > 0.9


def test_short_vectors_do_not_pass_for_inliers(rng):
    normal, other = rng.normal(size=(2, 300))
    X = np.r_[normal + rng.normal(size=(600, 300)), 0.3 * (other + rng.normal(size=(100, 300)))]
    assert auroc(fit(X[:500], 500).score_samples(X[500:]), 100) > 0.99


@with_and_without_known
def test_one_hot_columns_do_not_hide_a_number(rng, n_known):
    X = np.c_[rng.normal(size=(1500, 3)), one_hot(rng, 1500, 60)]
    X[-20:, 0] = 8
    assert flagged(fit(X, n_known), X[-20:]) == 1


@with_and_without_known
@pytest.mark.parametrize("sentinel", [-9999, 1e250, np.finfo(float).max])
def test_sentinels_are_flagged_and_do_not_blind_their_column(rng, sentinel, n_known):
    X, outliers = rng.normal(size=(1000, 10)), rng.normal(size=(100, 10))
    X[-20:, 0], outliers[:, 0] = sentinel, 10
    detector = fit(X, n_known)
    assert flagged(detector, outliers) > 0.95 and flagged(detector, X[-20:]) == 1


@with_and_without_known
def test_a_broken_linear_relation_is_flagged_and_named(rng, n_known):
    X = rng.normal(size=(1100, 10))
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    X[980:, 1] += 0.5
    detector = fit(X[:1000], n_known)
    assert flagged(detector, X[1000:]) > 0.95
    assert detector.explain(X[1000:]).idxmin(axis=1).isin([0, 1]).mean() > 0.9


@with_and_without_known
def test_levels_that_never_go_together_are_flagged(rng, n_known):
    table = pd.DataFrame(rng.normal(size=(1100, 6))).add_prefix("c")
    city = rng.integers(0, 6, 1100)
    country = np.where(np.arange(1100) < 1000, city, city + 2) % 6 // 2
    table = table.assign(
        city=np.array(list("abcdef"))[city], country=np.array(list("XYZ"))[country]
    )
    assert flagged(fit(table[:1000], n_known), table[1000:]) > 0.9


def test_an_identifier_is_left_out(rng):
    table = pd.DataFrame(rng.normal(size=(1500, 4)), columns=list("abcd"))
    detector = fit(table := table.assign(order_id=np.arange(1500)), 500)
    assert detector.column_kinds_["order_id"] == "identifier"
    assert flagged(detector, table[500:]) < 0.1


@with_and_without_known
def test_later_dates_are_normal_but_absurd_ones_and_odd_delays_are_not(rng, n_known):
    def orders(n_rows, start, delay=3):
        days = pd.to_timedelta(rng.integers(0, 365, n_rows), unit="D")
        delays = pd.to_timedelta(delay + rng.integers(0, 4, n_rows), unit="D")
        ordered = pd.Timestamp(start) + days
        return pd.DataFrame(
            {"ordered": ordered, "shipped": ordered + delays, "price": rng.normal(size=n_rows)}
        )

    detector = fit(pd.concat([orders(300, "2021"), orders(700, "2022")]), n_known)
    assert flagged(detector, orders(1000, "2024")) < 0.1
    assert flagged(detector, orders(50, "2024", delay=-30)) == 1
    assert flagged(detector, orders(50, "1970")) == flagged(detector, orders(50, "2099")) == 1


def test_trees_see_codes_that_only_the_outliers_share(rng):
    X = np.c_[rng.integers(0, 10**6, 3000), rng.normal(size=(3000, 3))]
    is_outlier = (np.arange(3000) >= 1000) & (np.arange(3000) % 8 == 0)
    X[is_outlier, 0] = rng.choice(rng.integers(0, 10**6, 25), is_outlier.sum())
    scores = fit(X[:2400], 1000).score_samples(X[2400:])
    assert roc_auc_score(~is_outlier[2400:], scores) > 0.95


def test_known_rows_from_one_shop_get_a_warning_that_names_it(rng):
    table = pd.DataFrame(rng.normal(size=(900, 3)), columns=list("abc"))
    table["shop"] = np.repeat(["north", "south", "west"], 300)
    with pytest.warns(UserWarning, match=r"columns \['shop'\]"):
        fit(table, 200)


@pytest.mark.parametrize("n_known", [0, 2000])
def test_a_new_level_or_gap_is_flagged_among_many_levels(rng, n_known):
    shops = [f"shop {i}" for i in rng.integers(120, size=2500)]
    table = pd.DataFrame({"shop": shops, "price": rng.normal(size=2500)})
    detector, new = fit(table[:2000], n_known), table[2000:]
    assert flagged(detector, new) < 0.08
    assert (
        flagged(detector, new.assign(shop="shpo")) == flagged(detector, new.assign(shop=None)) == 1
    )


@pytest.mark.parametrize("n_rows", [15, 25, 38])
@pytest.mark.filterwarnings("ignore:false_alarm_rate.*can't be met")
def test_a_glaring_outlier_in_a_tiny_table_is_flagged_and_reviewed_first(rng, n_rows):
    X = rng.normal(5, 1, (n_rows, 3))
    X[7, 0] = 5000
    detector = fit(X)
    assert detector.predict(X)[7] == -1 and flagged(detector, X) < 0.2
    assert detector.review(X, n_explained=1).column.iloc[:1].to_dict() == {7: 0}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_cities", "n_rows"), [(5, 300), (12, 300), (30, 1000)])
def test_a_clean_table_of_categories_that_follow_each_other_has_no_findings(n_cities, n_rows, seed):
    rng = np.random.default_rng(seed)
    city = rng.integers(n_cities, size=n_rows)
    X = pd.DataFrame({"city": city, "country": city % 4, "channel": rng.integers(3, size=n_rows)})
    detector = D3REOutlierDetector(random_state=0).fit(X.astype("category"))
    assert false_discovery_control(detector.p_values_).min() > 0.1


SELDOM_VARYING = {
    "flags": lambda rng, n: rng.random((n, 20)) < 0.02,
    "amounts": lambda rng, n: (rng.random((n, 30)) < 0.05) * rng.lognormal(8, 1, (n, 30)),
}


@pytest.mark.parametrize("kind", SELDOM_VARYING)
def test_first_changes_in_a_small_table_give_the_stated_false_alarms(rng, kind):
    rates = []
    for seed in range(20):
        X = np.c_[rng.normal(size=(330, 4)), SELDOM_VARYING[kind](rng, 330)]
        rates.append(flagged(fit(X[:30], seed=seed), X[30:]))
    assert np.mean(rates) < 0.085


def test_a_change_in_the_only_constant_of_a_small_table_is_flagged(rng):
    X = np.c_[rng.normal(size=(140, 4)), np.repeat([7, 7.1], [40, 100])]
    assert flagged(fit(X[:40]), X[40:]) == 1


def test_first_changes_in_a_small_table_do_not_hide_wild_cells(rng):
    is_flagged = []
    for seed in range(20):
        X = np.c_[rng.normal(size=(30, 3)), np.full(30, 7), rng.random((30, 6)) < 0.03]
        wild = np.median(X, axis=0) + np.eye(10)[[0, 3]] * [[20], [7000]]
        is_flagged.append(fit(X, 30, seed).predict(wild) == -1)
    assert np.mean(is_flagged, axis=0).min() >= 0.8


def test_a_column_has_a_scale_as_far_as_its_numbers_vary():
    numbers = np.ones((3, 300))
    numbers[1, :1] = numbers[2, :30] = 2
    never, once, often = Fences.fit(numbers)(np.full((3, 1), 1000.0))[:, 0]
    assert SUSPECT < once < often / 2 and 2 * SUSPECT < never < often
