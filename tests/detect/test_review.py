"""The analyst's loop: review rows, confirm outliers, and fit again."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import false_discovery_control
from sklearn import config_context
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_unsuprisk import D3REOutlierDetector


def orders(n_rows=2400, seed=0):
    rng = np.random.default_rng(seed)
    net, city = rng.uniform(10, 100, n_rows).round(2), rng.integers(0, 3, n_rows)
    columns = {
        "id": [f"A{i}" for i in range(n_rows)],
        "net": net,
        "gross": (1.2 * net).round(2),
        "weight": rng.lognormal(0, 0.4, n_rows),
        "age": rng.integers(18, 80, n_rows).astype(float),
        "city": np.array(["Lyon", "Metz", "Bonn"])[city],
        "country": np.where(city == 2, "DE", "FR"),
    }
    return pd.DataFrame(columns, index=np.arange(n_rows) + 5000)


CLEAN, KNOWN = orders(), np.arange(2400) < 2000
TABLE = CLEAN.copy()
TABLE.loc[7100, "weight"] *= 100
TABLE.loc[7101, "city"] = "Lyno"
TABLE.loc[7102, "age"] = np.nan
TABLE.loc[7103, "gross"] *= 100
WRONG = {7100: "weight", 7101: "city", 7102: "age", 7103: "gross"}


def fit(X, **marks):
    return D3REOutlierDetector(random_state=0).fit(X, **marks)


@pytest.fixture(scope="module")
def detector():
    return fit(TABLE, known_inlier=KNOWN)


def test_review_names_each_wrong_cell_and_what_it_should_hold(detector):
    report = detector.review(TABLE[~KNOWN], n_explained=10)
    assert list(report) == ["score", "p_value", "q_value", "column", "value", "expected"]
    assert report.score.is_monotonic_increasing and len(report) == 400
    assert report.column[:4].to_dict() == WRONG
    assert report.column[10:].isna().all()
    assert report.value[7101] == "Lyno" and np.isnan(report.value[7102])
    assert report.expected[7103] == pytest.approx(CLEAN.gross[7103], abs=2)
    assert CLEAN.country[CLEAN.city == report.expected[7101]].iloc[0] == CLEAN.country[7101]


@pytest.mark.parametrize("n_known", [0, 2000])
def test_wrong_cells_rank_first_and_explain_names_them(n_known):
    detector = fit(TABLE, known_inlier=np.arange(2400) < n_known)
    assert set(TABLE.index[detector.score_samples(TABLE).argsort()[:4]]) == set(WRONG)
    contributions = detector.explain(TABLE.loc[list(WRONG)])
    assert contributions.idxmin(axis=1).to_dict() == WRONG
    assert (contributions["id"] == 0).all()


def test_training_rows_get_held_out_p_values_and_new_rows_their_own(detector):
    new = orders(50, seed=1).rename(lambda label: -label)
    rows = pd.concat([TABLE[~KNOWN], new])
    report = detector.review(rows.sample(frac=1, random_state=0), n_explained=0).loc[rows.index]
    assert_array_equal(report.p_value, np.r_[detector.p_values_[~KNOWN], detector.p_values(new)])
    assert_allclose(report.q_value, false_discovery_control(report.p_value))
    assert not np.allclose(report.p_value[:400], detector.p_values(TABLE[~KNOWN]))


def test_findings_are_the_rows_within_the_false_discovery_rate(detector):
    report, findings = (detector.review(TABLE[~KNOWN], fdr=f, n_explained=0) for f in (None, 0.1))
    assert findings.equals(report[report.q_value <= 0.1])
    assert set(WRONG) <= set(findings.index) and len(findings) < 8
    with pytest.raises(ValueError, match="fdr"):
        detector.review(TABLE, fdr=10)


@pytest.mark.parametrize("n_known", [0, 30, 150])
def test_too_few_known_rows_never_read_as_clean(n_known):
    detector = fit(TABLE[-600:], known_inlier=np.arange(600) < n_known)
    with pytest.warns(UserWarning, match=rf" {n_known} known inliers are too few.* takes \d+"):
        findings = detector.review(TABLE[~KNOWN], fdr=0.01)
    assert findings.empty
    nothing = TABLE.loc[findings.index]
    assert detector.explain(nothing).columns.equals(TABLE.columns)
    assert list(detector.review(nothing)) == list(findings)


def test_typical_rows_give_no_findings_and_no_warning(detector):
    rows = orders(100, seed=1)
    assert detector.review(rows[detector.p_values(rows) > 0.05], fdr=0.1).empty


def test_review_takes_polars_arrays_sparse_rows_and_images():
    frame = pl.DataFrame(TABLE.to_dict("list"))
    report = fit(frame, known_inlier=KNOWN).review(frame[2000:], n_explained=4)
    assert report.column[:4].to_dict() == {label - 7000: name for label, name in WRONG.items()}
    rng = np.random.default_rng(0)
    for shape, convert in [(4, np.array), (1100, sparse.csr_array), ((8, 8), np.array)]:
        X = rng.random((100, *np.atleast_1d(shape)))
        X *= X > 0.98 if shape == 1100 else 1
        X.reshape(100, -1)[99, 3] = 50
        detector = fit(convert(X[:99]), known_inlier=np.ones(99, bool))
        worst = detector.review(convert(X[97:]), n_explained=1).iloc[0]
        assert (worst.name, worst.column, worst.value) == (2, 3, 50) and worst.expected <= 1


def test_one_hot_columns_are_blamed_as_the_user_named_them():
    table = pd.get_dummies(CLEAN.drop(columns="id"), columns=["city"])
    odd = table[table.country == "DE"][:5].assign(city_Bonn=False, city_Lyon=True)
    contributions = fit(table, known_inlier=np.ones(2400, bool)).explain(odd)
    assert set(contributions.idxmin(axis=1)) <= {"city_Lyon", "country"}
    assert (contributions[["city_Bonn", "city_Metz"]] == 0).all(axis=None)


def test_the_evidence_lists_every_scorer(detector):
    evidence = pd.DataFrame(detector.evidence_).set_index("name")
    assert set(evidence.index) == {"near", "cells", "worst cell", "trees", "ratio"}
    assert evidence.weight.sum() == pytest.approx(1) == sum(detector.blend_.values())
    assert evidence.weight[["trees", "ratio"]].sum() == pytest.approx(detector.blend_["ratio"])


def two_kinds(n_columns, seed):
    """500 known rows, then others of which 3% are outliers of kind 1, and 1% of kind 2."""
    rng = np.random.default_rng(seed)
    X, kind = rng.normal(size=(2000, n_columns)), rng.choice(3, 2000, p=[0.96, 0.03, 0.01])
    kind[:500] = 0
    if n_columns < 100:
        X[kind == 1, :2] = 0.5 * X[kind == 1, :2] + 1.5
    else:
        X[kind == 1] += 0.25
    X[kind == 2, -n_columns // 4 :] -= 3
    return X, kind


@pytest.mark.parametrize("n_known", [0, 500])
@pytest.mark.parametrize("n_columns", [12, 300])
def test_confirmed_outliers_help_and_other_kinds_are_still_found(n_columns, n_known):
    (X, kind), (fresh, fresh_kind) = two_kinds(n_columns, 0), two_kinds(n_columns, 1)
    errors, other_kind = {}, {}
    for count in (0, 1, 10):
        confirmed = (kind == 1) & (np.cumsum(kind == 1) <= count)
        detector = fit(X, known_inlier=np.arange(2000) < n_known, known_outlier=confirmed)
        scores, is_inlier = detector.score_samples(fresh), fresh_kind == 0
        errors[count] = 1 - roc_auc_score(is_inlier, scores)
        other_kind[count] = roc_auc_score(is_inlier[fresh_kind != 1], scores[fresh_kind != 1])
        assert np.mean(scores[is_inlier] < detector.offset_) < 0.08
    assert min(other_kind.values()) > max(other_kind[0] - 0.03, 0.9)
    assert errors[1] < errors[0] + 0.01 and errors[10] < 0.7 * errors[0]


def test_a_stream_learns_from_a_confirmed_outlier_among_many_known_rows():
    X, kind = two_kinds(12, 0)
    stream = D3REOutlierDetector(max_samples=100, random_state=0)
    stream.partial_fit(X, known_inlier=(kind == 0) & (np.arange(2000) < 1500))
    stream.partial_fit(X[kind == 1][:1], known_outlier=[True])
    assert "confirmed" in stream.evidence_["name"]


def test_both_masks_are_routed_through_a_pipeline():
    X, kind = two_kinds(12, 0)
    marks = {"known_inlier": np.arange(2000) < 500, "known_outlier": kind == 1}
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), D3REOutlierDetector(random_state=0))
        flags = pipeline.fit_predict(X, **marks)
    assert_array_equal(flags, fit(X, **marks).predict(X))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.arange(2400) == 3, "position 3.*both"),
        (np.ones(2400), "known_outlier must be a boolean"),
    ],
)
def test_bad_masks_leave_the_model_as_it_was(detector, mask, message):
    with pytest.raises(ValueError, match=message):
        detector.partial_fit(TABLE, known_inlier=KNOWN, known_outlier=mask)
    assert detector.n_samples_seen_ == 2400


def test_outliers_alone_are_refused():
    with pytest.raises(ValueError, match="outliers alone"):
        fit(TABLE, known_outlier=np.ones(2400, bool))


def test_a_repeated_typo_and_new_gaps_stand_out_in_a_small_table():
    table = CLEAN[:180].copy()
    table.loc[5170:5172, "country"], table.loc[5173:5175, "age"] = "RF", np.nan
    scores = fit(table, known_inlier=np.arange(180) < 90).score_samples(table)
    assert set(scores.argsort()[:6]) == set(range(170, 176))
