"""Where each sign of a wrong cell speaks, and where it holds back."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk.detect._cells.key_search import find_keys
from sklearn_unsuprisk.detect._copies import one_of_each

SUSPECT = np.log(0.5)
N = 1500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(X, all_known=False, **marks):
    marks = {"known_inlier": np.ones(len(X), bool)} if all_known else marks
    return D3REOutlierDetector(random_state=0).fit(X, **marks)


def suspects(detector, X):
    scores = detector.score_cells(X).stack()
    return set(scores.index[scores < SUSPECT])


def names(prefix, codes):
    return [f"{prefix}{code:03}" for code in codes]


def test_chance_makes_no_key_in_a_small_table(rng):
    assert not find_keys(1.0 * rng.integers(6, size=(30, 20)), np.ones(30, bool))


def test_a_tendency_is_no_key(rng):
    first = rng.integers(5, size=5000)
    second = np.where(rng.random(5000) < 0.25, first, rng.integers(5, size=5000))
    assert not find_keys(1.0 * np.array([first, second]), np.ones(2, bool))


@pytest.mark.parametrize("column", ["zip", "phone", "address"])
def test_two_keys_outvote_a_third(rng, column):
    branch = rng.integers(60, size=N)
    table = pd.DataFrame({name: names(name, branch) for name in ("zip", "phone", "address")})
    dirty = table[:1].assign(**{column: names(column, [(branch[0] + 1) % 60])})
    report = fit(table).review(dirty, by="cell")
    assert list(report.column) == [column] and list(report.expected) == [table[column][0]]


def test_a_table_of_codes_alone_has_keys(rng):
    branch = rng.integers(60, size=N)
    table = pd.DataFrame({"zip": 10_000 + 37 * branch, "town": names("T", branch % 6)})
    table = table.assign(region=names("R", branch % 2), customer=names("C", rng.permutation(N)))
    table.loc[:9, "town"] = names("T", (branch[:10] + 2) % 6)
    assert suspects(fit(table), table) == {(row, "town") for row in range(10)}


@pytest.mark.parametrize(("rent", "stands_out"), [(6000.0, False), (12_000.0, True)])
def test_a_key_vouches_for_an_odd_value_but_not_for_any(rng, rent, stands_out):
    branch = rng.integers(200, size=N)
    rents = np.r_[rent, rng.uniform(500, 900, 199)]
    table = pd.DataFrame({"branch": names("B", branch), "rent": rents[branch]})
    table["net"] = rng.normal(size=N)
    report = fit(table).review(table[branch == 0])
    assert np.all((report.column == "rent") == stands_out)


def test_a_short_code_is_no_slip_of_its_twin(rng):
    table = pd.DataFrame({"airport": rng.choice(["LAX", "JFK"], N), "delay": rng.normal(size=N)})
    table.loc[:11, "airport"] = ["SFO", "ORD", "LAS"] * 4
    assert not suspects(fit(table), table)


def test_a_slip_that_recurs_is_still_one(rng):
    towns = rng.choice(["Bristol", "Carlisle"], N)
    table = pd.DataFrame({"town": towns, "net": rng.normal(size=N)})
    table.loc[:5, "town"] = "Bristl"
    assert suspects(fit(table), table) == {(row, "town") for row in range(6)}


def test_a_text_that_is_like_no_other_gets_no_correction(rng):
    table = pd.DataFrame({"town": rng.choice(["Bristol", "Carlisle", "Dover"], N)})
    table["net"] = rng.normal(size=N)
    report = fit(table).review(table[:1].assign(town="#404?"), by="cell")
    assert report.expected.tolist() == [None]


def test_a_sign_that_many_cells_show_is_no_sign(rng):
    net = rng.uniform(10, 100, N)
    gross = np.where(rng.random(N) < 0.08, net, 1.2 * net)  # some goods bear no tax
    table = pd.DataFrame({"net": net, "gross": gross})
    assert len(suspects(fit(table), table)) < 15


def test_known_inliers_make_a_rarer_exception_ordinary(rng):
    branch = rng.integers(30, size=N)
    town = np.where(rng.random(N) < 0.02, rng.integers(6, size=N), branch % 6)
    table = pd.DataFrame({"branch": names("B", branch), "town": names("T", town)})
    table["net"] = rng.normal(size=N)
    unknown, known = (suspects(fit(table, each), table) for each in (False, True))
    assert len(known) < len(unknown) / 3


def test_a_wild_cell_among_known_inliers_hides_no_broken_relation(rng):
    net = rng.uniform(10, 100, N)
    table = pd.DataFrame({"net": net, "gross": 1.2 * net})
    table.loc[0, "gross"] = 1e7
    new = pd.DataFrame({"net": [50.0, 50.0], "gross": [60.0, 75.0]})
    assert {row for row, _ in suspects(fit(table, all_known=True), new)} == {1}


def test_rounding_breaks_no_exact_relation(rng):
    net = rng.uniform(10, 100, N)
    table = pd.DataFrame({"net": net, "gross": 1.2 * net})
    assert not suspects(
        fit(table), table.round(0)[:200].assign(gross=lambda X: (1.2 * X.net).round())
    )


def test_two_wrong_cells_of_a_row_clear_their_partners(rng):
    table = pd.DataFrame(rng.uniform(10, 100, (N, 2)), columns=["net", "kilos"])
    table = table.assign(gross=1.2 * table.net, pounds=2.2 * table.kilos)
    dirty = table[:5].assign(gross=100 * table.gross, pounds=100 * table.pounds)
    assert {column for _, column in suspects(fit(table), dirty)} == {"gross", "pounds"}


def test_marks_tell_a_column_whose_gaps_are_wrong_from_one_whose_gaps_are_not(rng):
    table = pd.DataFrame(rng.normal(size=(N, 2)), columns=["age", "tip"])
    table = table.mask(rng.random(table.shape) < 0.3)
    wrong, checked = table.isna().assign(tip=False), np.arange(N) < 60
    told = fit(table, known_inlier=checked & ~wrong.age, known_outlier=wrong & checked[:, None])
    assert suspects(told, table) == {(row, "age") for row in np.flatnonzero(wrong.age)}


def test_either_of_two_keys_speaks_where_the_other_is_missing(rng):
    branch = rng.integers(60, size=N)
    table = pd.DataFrame({"zip": names("Z", branch), "phone": names("P", branch)})
    table = table.mask(rng.random(table.shape) < 0.1).assign(town=names("T", branch % 6))
    detector = fit(table.assign(net=rng.normal(size=N)))
    for missing in ("zip", "phone"):
        right = table.dropna()[:20].assign(net=0.0, **{missing: None})
        wrong = right.assign(town=names("T", (branch[right.index] + 1) % 6))
        assert np.all(detector.score_cells(wrong).town < 10 * detector.score_cells(right).town)


def test_the_long_tail_of_a_relation_is_not_suspect(rng):
    net = rng.uniform(10, 100, N)
    table = pd.DataFrame({"net": net, "gross": 1.2 * net + rng.standard_t(2, N).clip(-25, 25)})
    found = suspects(fit(table), table)
    assert len(found) < 5


def test_a_relation_that_a_few_rows_break_flags_new_ones(rng):
    X = rng.normal(size=(N + 200, 10))
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    X[N - 30 :, 1] += 0.5
    assert np.mean(fit(X[:N]).predict(X[N:]) == -1) > 0.9


def test_a_loose_key_does_not_dilute_a_strict_one(rng):
    branch = rng.integers(24, size=N)
    table = pd.DataFrame({"zip": names("Z", branch), "town": names("T", branch % 12)})
    table = table.assign(region=names("R", branch % 4), net=rng.normal(size=N))
    table.loc[:2, "town"] = names("T", (branch[:3] + 4) % 12)  # another town of the same region
    assert suspects(fit(table), table) == {(row, "town") for row in range(3)}


@pytest.mark.parametrize("n_repeats", [5, 10])
def test_a_repeated_table_of_codes_gives_no_more_false_alarms(rng, n_repeats):
    branch = rng.zipf(1.3, 2100) % 60
    table = pd.DataFrame({"zip": names("Z", branch), "town": names("T", branch % 12)})
    table["channel"] = rng.choice(["shop", "home", "office"], len(table))
    assert np.mean(fit(pd.concat([table[:100]] * n_repeats)).predict(table[100:]) == -1) < 0.1


def test_a_balanced_design_was_not_repeated_by_accident():
    pairs = np.array([[0, 0], [0, 1], [1, 1], [1, 2], [2, 2], [2, 0]]).repeat(100, axis=0)
    table = pd.DataFrame({"oven": names("O", pairs[:, 0]), "recipe": names("R", pairs[:, 1])})
    new = pd.DataFrame({"oven": names("O", [0, 1, 2, 0]), "recipe": names("R", [2, 0, 1, 0])})
    assert fit(table.sample(frac=1, random_state=0)).predict(new).tolist() == [-1, -1, -1, 1]


def test_a_known_inlier_stands_for_its_copies_and_an_outlier_only_for_itself():
    rows = np.arange(5)
    marks = SimpleNamespace(is_known=rows == 1, is_confirmed=np.isin(rows, [2, 4]))
    assert rows[one_of_each(np.array([0, 0, 1, 1, 2]), marks)].tolist() == [1, 3, 4]
