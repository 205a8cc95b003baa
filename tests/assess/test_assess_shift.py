"""assess_shift and suggest_labels, against data whose shares and accuracy are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from support import (
    blobs,
    documents,
    few_labels,
    first_labels,
    many_blobs,
    raw_table,
    small_net,
    trained,
)

from sklearn_unsuprisk import PostTunedClassifier, assess_shift, suggest_labels
from sklearn_unsuprisk.plot import ShiftReportDisplay

MODEL = LogisticRegression().fit(*many_blobs(distance=3, seed=100))
OLD = many_blobs(distance=3, seed=101)


def assess(X, y=None, model=MODEL, reference=OLD):
    return assess_shift(model, X, y, reference=reference, unlabeled_label=-1, random_state=0)


def covers(report, X, y, model=MODEL):
    shares = np.bincount(y, minlength=len(report.shares)) / len(y)
    return [
        report.accuracy.low <= model.score(X, y) <= report.accuracy.high,
        *((report.shares.low <= shares) & (shares <= report.shares.high)),
    ]


def test_without_a_change_p_values_are_large_and_ranges_narrow():
    samples = [
        (many_blobs(300, distance=3, seed=s), many_blobs(400, distance=3, seed=50 + s))
        for s in range(20)
    ]
    reports = [assess(X, reference=old) for (X, _), old in samples]
    assert sum(report.p_value <= 0.05 for report in reports) <= 3
    assert sum(report.action == "leave" for report in reports) >= 18
    assert np.mean([covers(r, *new) for r, (new, _) in zip(reports, samples, strict=True)]) > 0.9
    assert np.median([r.accuracy.high - r.accuracy.low for r in reports]) < 0.12


def test_new_shares_are_told_from_drift():
    X, y = many_blobs(1000, (0.1, 0.2, 0.7), distance=3)
    report = assess(X)
    assert report.p_value < 0.001 and report.shares_explain
    assert (report.basis, report.action) == ("reference", "tune")
    assert all(covers(report, X, y)) and (report.shares.high - report.shares.low).max() < 0.15
    tuned = PostTunedClassifier(FrozenEstimator(MODEL), p0=report.shares["estimate"]).fit(X)
    assert tuned.score(X, y) > MODEL.score(X, y)


def test_drift_gives_wide_ranges_and_asks_for_labels():
    X, y = many_blobs(1000, distance=3)
    X[:, 1] += 3
    report = assess(X)
    assert not report.shares_explain and (report.basis, report.action) == ("guess", "label")
    assert report.columns.index[0] == 1 and all(covers(report, X, y))
    assert (
        abs(report.accuracy.estimate - MODEL.score(X, y))
        < 0.1
        < report.accuracy_before - MODEL.score(X, y)
    )


def test_random_labels_give_an_interval_that_covers_and_beats_counting():
    hits, widths = [], []
    for seed in range(10):
        X, y = many_blobs(500, (0.3, 0.3, 0.4), distance=4, seed=seed)
        X[:, 1] += 3
        report = assess(X, first_labels(y, 60))
        counted = binomtest(int(np.sum(MODEL.predict(X[:60]) == y[:60])), 60).proportion_ci(
            method="wilson"
        )
        hits += covers(report, X, y)
        widths.append((report.accuracy.high - report.accuracy.low) / (counted.high - counted.low))
    assert np.mean(hits) >= 0.9 and np.median(widths) < 0.8


@pytest.mark.parametrize("how", ["by class", "unevenly by class", "unsure", "one corner"])
def test_picked_labels_never_give_a_falsely_tight_interval(how):
    X, y = many_blobs(1500, (0.7, 0.2, 0.1), distance=3)
    X[:, 5] += 2
    picked = {
        "by class": few_labels(y, 30) >= 0,
        "unevenly by class": (y == 2) | (np.arange(1500) < 60),
        "unsure": MODEL.predict_proba(X).max(1) < 0.6,
        "one corner": X[:, 4] > 1.5,
    }[how]
    report = assess(X, np.where(picked, y, -1))
    assert report.basis == "picked labels" and all(covers(report, X, y))


def test_labels_of_mistakes_alone_dont_condemn_the_model():
    X, y = many_blobs(1500, distance=3)
    labels = np.where(MODEL.predict(X) != y, y, -1)
    assert all(covers(assess(X, labels), X, y))
    tuned = PostTunedClassifier(FrozenEstimator(MODEL), unlabeled_label=-1).fit(X, labels)
    assert tuned.label_sampling_ == "by_class"
    assert tuned.score(X, y) >= MODEL.score(X, y) - 0.005


def test_drift_that_passes_the_model_by_keeps_its_view_in_range():
    X, y = many_blobs(1500, (0.75, 0.15, 0.1), distance=3)
    X[:, 5] += 2
    report = assess(X)
    assert report.basis == "guess" and all(covers(report, X, y))


def test_all_labels_give_the_exact_figures():
    X, y = many_blobs(300, distance=3)
    assert assess(X, y).accuracy == pytest.approx([MODEL.score(X, y)] * 3)


def test_a_forests_training_rows_dont_make_it_look_perfect():
    forest, (X, y) = (
        RandomForestClassifier(30, random_state=0).fit(*OLD),
        many_blobs(1500, distance=3),
    )
    report = assess(X, model=forest)
    assert forest.score(*OLD) > 0.99 and report.p_value > 0.05
    assert all(covers(report, X, y, forest))
    assert report.accuracy_before == pytest.approx(forest.score(X, y), abs=0.04)


@pytest.mark.parametrize("kind", ["wrapped", "selecting", "larger"])
def test_other_models_that_have_seen_the_reference(kind):
    (X, y), (new, truth) = (blobs(n, 0.5, 300, distance=2, seed=n) for n in (300, 1000))
    forest = RandomForestClassifier(30, random_state=0)
    model = {
        "wrapped": lambda: FixedThresholdClassifier(FrozenEstimator(forest.fit(X, y))),
        "selecting": lambda: make_pipeline(SelectKBest(k=60), LogisticRegression()),
        "larger": lambda: forest,
    }[kind]().fit(X, y)
    size = 100 if kind == "larger" else 300
    report = assess(new, None, model, (X[:size], y[:size]))
    assert report.basis == "training rows"
    assert report.accuracy.low <= model.score(new, truth) <= report.accuracy.high
    # Selecting columns leaves no sign but a lead over trees, which an honest model can have too.
    assert kind == "selecting" or abs(report.accuracy.estimate - model.score(new, truth)) < 0.15


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_model_is_measured_by_its_predictions_not_its_probabilities():
    old, (X, y) = blobs(p0=0.85, distance=1.5), blobs(p0=0.85, distance=1.5, seed=1)
    model = SVC(probability=True, class_weight="balanced", random_state=0).fit(*old)
    assert assess(X, y, model, old).accuracy.estimate == pytest.approx(model.score(X, y))


def test_columns_are_matched_by_name():
    old, new = (
        pd.DataFrame(X * np.arange(1, 7)).add_prefix("x")
        for X in (OLD[0], many_blobs(distance=3)[0])
    )
    model = make_pipeline(make_column_transformer(("passthrough", list(old))), LogisticRegression())
    report = assess(new.iloc[:, ::-1].assign(extra=1), None, model.fit(old, OLD[1]), (old, OLD[1]))
    assert report.p_value > 0.01 and set(report.columns.index) == set(old)


def test_too_few_rows_to_compare_raise():
    with pytest.raises(ValueError, match="20 rows each"):
        assess(OLD[0][:7])


def test_one_moved_column_among_many():
    old, (X, _) = blobs(500, n_features=300), blobs(500, n_features=300, seed=1)
    X[:, 17] += 0.8
    report = assess(X, model=LogisticRegression().fit(*old), reference=old)
    assert report.p_value < 0.001 and report.columns.index[0] == 17


def test_a_raw_table_is_reported_by_its_own_names_as_text():
    name = "<b>$x$</b>"
    old, new = (raw_table(many_blobs(seed=s)[0], s).rename(columns={"shop": name}) for s in (0, 1))
    labels = np.array(["<a>", "b", "c"])[many_blobs()[1]]
    model = PostTunedClassifier(strategy="threshold", random_state=0).fit(old, labels)
    new["day"] += pd.Timedelta(days=400)
    assert assess(new, model=model, reference=(old, labels)).p_value > 0.01
    new.loc[::2, name] = "west"
    report = assess(new, model=model, reference=(old, labels))
    assert report.columns.index[0] == name and "order" not in report.columns
    assert report.columns["day"] == 0
    assert name in repr(report) and "Share of <a>" in repr(report)
    assert "<b>" not in report._repr_html_() and "&lt;a&gt;" in report._repr_html_()
    display = ShiftReportDisplay.from_report(report)
    assert display.axes_[0].patches[0].get_width() == report.columns.iloc[0]


def test_texts_and_torch_modules():
    texts, topics = documents("oil", 60) + documents("sport", 60), np.repeat(["oil", "sport"], 60)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, topics)
    report = assess(
        documents("oil", 90, 1) + documents("sport", 10, 1), None, model, (texts, topics)
    )
    assert report.shares.estimate["oil"] == pytest.approx(0.9, abs=0.03) and report.columns.empty
    module = trained(small_net(), *blobs())
    report = assess(blobs(p0=0.8, seed=2)[0], None, module, blobs(seed=1))
    assert report.shares.estimate[0] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("model", [MODEL, FrozenEstimator(MODEL), None, LogisticRegression()])
def test_suggestions_stand_for_the_rows_better_than_random_ones(model):
    X, rng = many_blobs(2000)[0], np.random.default_rng(0)

    def remoteness(rows):
        return pairwise_distances(X, X[rows]).min(1).mean()

    by_chance = [remoteness(rng.choice(2000, 20, replace=False)) for _ in range(30)]
    assert remoteness(suggest_labels(model, X, 20, random_state=0)) < min(by_chance)


def test_suggestions_lean_to_where_the_model_is_unsure():
    X = many_blobs(2000, distance=3)[0]
    sureness = MODEL.predict_proba(X).max(1)
    assert sureness[suggest_labels(MODEL, X, 50, random_state=0)].mean() < sureness.mean() - 0.03


def test_suggestions_are_distinct_even_for_repeated_rows():
    X = np.tile(OLD[0][:5], (20, 1))
    assert len(set(suggest_labels(MODEL, X, 30, random_state=0))) == 30
    with pytest.raises(ValueError, match="must be <= 100"):
        suggest_labels(MODEL, X, 101)
