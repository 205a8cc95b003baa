"""Wrong cells: each sign of one, what is expected there, and what marked cells teach."""

import datetime
import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.stats import false_discovery_control
from sklearn.metrics import average_precision_score

from sklearn_unsuprisk import D3REOutlierDetector

SUSPECT = np.log(0.5)
TOWNS = np.array(["Ashford", "Bristol", "Carlisle", "Dover", "Exeter", "Falmouth"])


def invoices(n_rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    branch, net = rng.integers(30, size=n_rows), rng.uniform(10, 100, n_rows).round(2)
    placed = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(365, size=n_rows), "D")
    return pd.DataFrame(
        {
            "invoice": [f"IN-{n:06}" for n in rng.choice(10**6, n_rows, replace=False)],
            "branch": [f"B{n:02}" for n in branch],
            "town": TOWNS[branch % 6],
            "rent": 500 + 25 * (branch * 7 % 30),
            "channel": rng.choice(["online", "counter", "telephone"], n_rows),
            "net": net,
            "gross": (1.2 * net).round(2),
            "tip": np.where(rng.random(n_rows) < 0.2, np.nan, rng.exponential(3, n_rows).round(1)),
            "is_gift": rng.random(n_rows) < 0.02,
            "placed": placed,
            "shipped": placed + pd.to_timedelta(rng.integers(1, 6, n_rows), "D"),
        }
    )


def fit(X, **marks):
    return D3REOutlierDetector(random_state=0).fit(X, **marks)


def findings(detector, X):
    report = detector.review(X, by="cell")
    return dict(zip(zip(report.index, report.column, strict=True), report.expected, strict=True))


CLEAN, NEW = invoices(), invoices(200, seed=1)


@pytest.fixture(scope="module", params=["nothing known", "all known"])
def detector(request):
    return fit(CLEAN, known_inlier=np.full(len(CLEAN), request.param == "all known"))


def test_clean_rows_have_hardly_a_suspect_cell(detector):
    scores = detector.score_cells(invoices(2000, seed=2))
    assert scores.columns.equals(CLEAN.columns) and (scores <= 0).all(axis=None)
    assert (scores < SUSPECT).sum(axis=None) <= 10


def test_a_rare_flag_that_recurs_is_no_finding(detector):
    assert false_discovery_control(detector.p_values(CLEAN)).min() > 0.1


SPOILERS = {
    "another key's level": (
        "town",
        lambda X: X.town.map(dict(zip(TOWNS, np.roll(TOWNS, 1), strict=True))),
    ),
    "another key's number": ("rent", lambda X: 500 + (X.rent + 25) % 750),
    "a slip where no key helps": ("channel", lambda X: X.channel.str.replace("e", "ee", n=1)),
    "a wrong unit": ("gross", lambda X: 100 * X.gross),
    "a gap": ("gross", lambda X: np.nan),
}


@pytest.mark.parametrize("fault", SPOILERS)
def test_a_wrong_cell_is_named_alone_with_its_true_value(detector, fault):
    column, spoil = SPOILERS[fault]
    dirty = NEW.copy()
    dirty.loc[:19, column] = spoil(NEW.loc[:19])
    found = {cell: value for cell, value in findings(detector, dirty).items() if cell[0] < 20}
    truth = {(row, column): NEW.at[row, column] for row in range(20)}
    assert found == (pytest.approx(truth, abs=0.2) if column == "gross" else truth)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("invoice", "IN 004711"),
        ("invoice", "IN-4711"),
        ("invoice", None),
        ("tip", -1.0),
        ("tip", 900.0),
        ("tip", "#REF!"),
        ("channel", "fax"),
    ],
)
def test_a_form_that_never_occurs_is_suspect(detector, column, value):
    dirty = NEW.astype({column: object})
    dirty.loc[0, column] = value
    scores = detector.score_cells(dirty).loc[0]
    assert list(scores.index[scores < SUSPECT]) == [column]
    assert detector.predict(dirty)[0] == -1


def test_dates_out_of_order_get_one_in_order(detector):
    dirty = NEW.assign(shipped=NEW.placed - pd.Timedelta(days=2))[:10]
    report = detector.review(dirty, by="cell")
    assert list(report.index.sort_values()) == list(range(10))
    for row, finding in report.iterrows():
        dirty.loc[row, finding.column] = finding.expected
    assert (dirty.shipped - dirty.placed).dt.days.between(1, 5).all()


def test_a_row_has_several_findings_and_review_agrees_with_the_scores(detector):
    dirty = NEW.copy().set_axis(NEW.index + 1000)
    dirty.loc[1003, ["tip", "channel"]] = -5.0, "onlne"
    report, scores = detector.review(dirty, by="cell"), detector.score_cells(dirty).stack()
    assert list(report) == ["score", "p_value", "q_value", "column", "value", "expected"]
    assert set(report.column[1003]) == {"tip", "channel"}
    assert_allclose(report.score, scores[scores < SUSPECT].sort_values())
    assert detector.score_cells(dirty[:0]).empty and detector.review(dirty[:0], by="cell").empty


def test_an_ordinary_row_has_no_cell_to_blame(detector):
    report = detector.review(NEW)
    assert report.column[-100:].isna().all()
    assert not (report.value == report.expected).any()


def test_mistakes_among_the_training_rows_do_not_vouch_for_themselves():
    dirty = CLEAN.copy()
    dirty.loc[[3, 4], "town"], dirty.loc[5, "invoice"] = "Bristl", "in_12"
    assert {(3, "town"), (4, "town"), (5, "invoice")} <= set(findings(fit(dirty), dirty))


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: days,
        lambda days: days.astype("category"),
        lambda days: days.astype("Int64"),
        lambda days: days.astype(str),
        lambda days: (days / 7).round(2),
        lambda days: pd.to_datetime(days + 19_000.123456, unit="D").dt.round("s"),
        lambda days: pd.to_datetime(days + 19_000, unit="D").dt.strftime("%d %b %Y"),
        lambda days: pd.to_datetime(days + 19_000, unit="D").dt.tz_localize("Asia/Tokyo"),
        lambda days: days.map(lambda n: datetime.date(2022, 1, 1) + datetime.timedelta(n)),
    ],
)
def test_the_expected_value_has_the_columns_own_type(convert):
    clean = CLEAN[["branch", "net"]].assign(fixed=convert(CLEAN.rent))
    other = clean.index[clean.branch != clean.branch[0]][0]
    # No other row of the batch shows how the right value is written.
    dirty = clean.loc[[other]].assign(branch=clean.branch[0])
    report = fit(clean).review(dirty, by="cell").set_index("column")
    truth = {"fixed": clean.fixed.tolist()[0], "branch": clean.branch[other]}
    for column, expected in report.expected.items():
        assert expected == truth[column] and type(expected) is type(truth[column])
    assert len(report) == 1


@pytest.mark.parametrize("unit", [1, 1e4], ids=["vectors", "table"])
def test_a_constant_that_changes_is_found_among_900_columns(unit):
    X = np.random.default_rng(0).normal(size=(550, 900)) * np.resize([1, unit], 900)
    X[:, 450], X[540:, 450] = 1, 1.5
    detector = fit(X[:500])
    assert (detector.predict(X[540:]) == -1).all()
    assert findings(detector, X[540:]) == {(row, 450): 1 for row in range(10)}


def test_marked_cells_teach_which_signs_matter():
    rng = np.random.default_rng(0)
    dirty, wrong = CLEAN.copy(), pd.DataFrame(False, CLEAN.index, CLEAN.columns)
    # Gaps are errors in one column, where they are as common as in another that may have them.
    wrong["rent"] = rng.random(len(CLEAN)) < 0.2
    dirty["rent"] = CLEAN.rent.mask(wrong.rent)
    dirty["channel"] = CLEAN.channel.mask(is_gap := rng.random(len(CLEAN)) < 0.2)
    wrong["channel"], checked = is_gap, np.arange(len(CLEAN)) < 30
    told = fit(
        dirty, known_inlier=checked & ~wrong.any(axis=1), known_outlier=wrong & checked[:, None]
    )
    before, after = (
        average_precision_score(wrong[30:].stack(), -each.score_cells(dirty[30:]).stack())
        for each in (fit(dirty), told)
    )
    assert after > max(before + 0.1, 0.95)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda wrong: wrong.iloc[:, :3], "shape"),
        (lambda wrong: wrong.iloc[:, ::-1], "same ones in the same order"),
        (lambda wrong: wrong[::-1], "[Aa]lign"),
        (lambda wrong: wrong + 0.5, "boolean"),
    ],
)
def test_marks_that_do_not_fit_the_cells_raise(spoil, message):
    with pytest.raises(ValueError, match=message):
        fit(CLEAN, known_outlier=spoil(CLEAN.isna()))


def test_a_stream_keeps_bounded_text_and_learns_later_levels():
    stream, sizes = D3REOutlierDetector(max_samples=500, random_state=0), []
    for seed in range(6):
        chunk = invoices(500, seed)
        stream.partial_fit(chunk.replace("counter", "marketplace") if seed > 2 else chunk)
        sizes.append(len(pickle.dumps(stream)))
    assert sizes[-1] < 1.1 * sizes[1]
    loaded = pickle.loads(pickle.dumps(stream))
    assert findings(loaded, NEW[:1].assign(channel="marketplase")) == {
        (0, "channel"): "marketplace"
    }


def test_a_declared_identifiers_text_is_not_saved():
    private = D3REOutlierDetector(column_kinds={"invoice": "identifier"}).fit(CLEAN)
    text = CLEAN.invoice[0].encode()
    assert text in pickle.dumps(fit(CLEAN)) and text not in pickle.dumps(private)


def test_rows_without_cells_say_so():
    rows = sparse.random_array((100, 2000), density=0.01, format="csr", rng=0)
    with pytest.raises(ValueError, match="single cells"):
        fit(rows).score_cells(rows)
    with pytest.raises(ValueError, match="'row' or 'cell'"):
        fit(CLEAN).review(CLEAN, by="column")


def test_another_rows_identifier_is_no_correction():
    emails = [f"{town.lower()}.{i}@example.org" for i, town in enumerate(CLEAN.town)]
    clean = CLEAN.assign(invoice=emails[:20] + emails[:-20])
    dirty = clean[:10].assign(invoice=clean.invoice.str.replace("@", ""))
    assert findings(fit(clean), dirty) == {(row, "invoice"): None for row in range(10)}


def test_rare_values_that_recur_are_not_suspect():
    rng = np.random.default_rng(0)
    has_called = rng.random(len(CLEAN)) < 0.04
    table = CLEAN.assign(
        has_called=np.where(has_called, "yes", "no"),
        calls=has_called * rng.integers(1, 4, len(CLEAN)),
        is_vip=np.arange(len(CLEAN)) % 150 == 7,
        channel=CLEAN.channel.mask(np.arange(len(CLEAN)) % 75 == 3, "drive-in-2"),
    )
    assert not {column for _, column in findings(fit(table), table)} & {
        "calls",
        "is_vip",
        "channel",
    }


def test_a_few_marks_do_not_explain_a_gross_error_away():
    dirty = CLEAN.assign(due=CLEAN.shipped + pd.Timedelta(days=30))
    dirty.loc[1, "due"] -= pd.Timedelta(days=700)
    dirty.loc[2, "shipped"] -= pd.Timedelta(days=1500)
    wrong = pd.DataFrame(False, dirty.index, dirty.columns)
    wrong.loc[1, "due"] = True
    told = fit(dirty, known_outlier=wrong)
    assert list(findings(told, dirty[2:3])) == [(2, "shipped")]
    assert told.score_cells(dirty[2:3]).shipped[2] < np.log(1e-3)


def test_polars_keeps_its_time_zone():
    table = CLEAN[["net", "placed", "shipped"]].copy()
    for name in ("placed", "shipped"):
        table[name] = table[name].dt.tz_localize("Asia/Tokyo")
    table.loc[5, "shipped"] -= pd.Timedelta(days=500)
    reports = [fit(X).review(X, by="cell") for X in (table, pl.from_pandas(table))]
    assert len(reports[0]) and reports[0].equals(reports[1])


def test_a_detector_of_format_2_continues_its_stream_with_cells():
    path = Path(__file__).parent.parent / "saved_models" / "known-detector-2-more.pkl.gz"
    old, rows, _ = pickle.loads(gzip.decompress(path.read_bytes()))
    rows, n_seen = pd.DataFrame(rows), old.n_samples_seen_
    with pytest.raises(ValueError, match="single cells"):
        old.score_cells(rows)
    assert old.partial_fit(rows[3:]).n_samples_seen_ == n_seen + 9
    assert old.score_cells(rows).loc[0].idxmin() == "x2"


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_a_modules_rows_have_cells_too(dtype):
    X = np.random.default_rng(0).normal(100, 10, size=(300, 4)).astype(dtype)
    detector = D3REOutlierDetector(module=torch.nn.Linear(4, 1), max_epochs=1, random_state=0)
    detector.fit(X, known_inlier=np.arange(300) < 150)
    X[0, 2] = 5000
    assert findings(detector, X[:1]) == {(0, 2): pytest.approx(100, abs=5)}
