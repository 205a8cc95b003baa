"""Metrics, broken columns, rounds of suggestions and logged scores."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support import blobs, first_labels, many_blobs

import sklearn_unsuprisk
from sklearn_unsuprisk import LoggedScores, PostTunedClassifier, assess_shift, suggest_labels
from sklearn_unsuprisk._posterior.laplace import GaussianPrior, fit_laplace
from sklearn_unsuprisk._posterior.likelihood import Likelihood

RARE = LogisticRegression().fit(*blobs(4000, p0=0.94, distance=2.5, seed=100))
OLD = blobs(2000, p0=0.94, distance=2.5, seed=101)
MARKED = {"unlabeled_label": -1, "random_state": 0}


def assess(X, y=None, model=RARE, reference=OLD, **params):
    return assess_shift(model, X, y, reference=reference, **MARKED, **params)


def only(y, rows):
    return np.where(np.isin(np.arange(len(y)), rows), y, -1)


def true_metrics(model, X, y, positive=None):
    predicted, chances = model.predict(X), model.predict_proba(X)
    classes = list(range(chances.shape[1])) if positive is None else [positive]
    members, chances = y[:, None] == classes, chances[:, classes]
    return [
        metrics.accuracy_score(y, predicted),
        metrics.balanced_accuracy_score(y, predicted),
        *metrics.precision_recall_fscore_support(y, predicted, labels=classes, average="macro")[:3],
        metrics.roc_auc_score(members, chances),
        metrics.average_precision_score(members, chances),
    ]


@pytest.mark.parametrize(("n_classes", "pos_label"), [(2, None), (2, 0), (3, None), (3, 2)])
def test_with_all_labels_the_metrics_are_scikit_learns(n_classes, pos_label):
    shares = {2: (0.8, 0.2), 3: (0.5, 0.3, 0.2)}[n_classes]
    old, held, (X, y) = (many_blobs(600, shares, distance=2, seed=seed) for seed in range(3))
    model = HistGradientBoostingClassifier(max_iter=8, max_depth=2, learning_rate=0.4).fit(*old)
    report = assess(X, y, model, held, pos_label=pos_label)
    positive = 1 if (n_classes, pos_label) == (2, None) else pos_label
    assert (report.basis, report.pos_label, report.labels_to_halve) == ("all labels", positive, 0)
    for column in ("estimate", "low", "high"):
        assert_allclose(report.metrics[column], true_metrics(model, X, y, positive))
    assert_allclose(report.metrics["before"], true_metrics(model, *held, positive))


@pytest.mark.parametrize("how", ["none", "random", "alerts", "suggested"])
def test_ranges_cover_a_rare_classs_metrics(how):
    is_covered = []
    for seed in range(6):
        X, y = blobs(1200, p0=0.9, distance=2.5, seed=seed)
        X[:, 0] += 1.5 * (how != "none")
        rows = {
            "none": lambda X: [],
            "random": lambda X: range(100),
            "alerts": lambda X: np.argsort(-RARE.decision_function(X))[:100],
            "suggested": lambda X: suggest_labels(RARE, X, 100, goal="measure", random_state=0),
        }[how](X)
        found, true = assess(X, only(y, rows)).metrics, true_metrics(RARE, X, y, 1)
        is_covered.append((found.low <= true) & (true <= found.high))
        assert (found.high - found.low).mean() < 0.4
    assert np.mean(is_covered) >= 0.88


def test_the_draws_have_the_posteriors_covariance():
    """Labels at one end of the scores tie the slope to the offset."""
    rng = np.random.default_rng(0)
    scores = np.r_[rng.uniform(1, 2, 200), -2]
    codes = np.r_[rng.random(200) < 0.8, -1].astype(int)
    experts = np.c_[-scores, scores][None] / 2
    prior = GaussianPrior(np.ones(1), np.ones(1), np.ones((201, 1)), np.zeros(201))
    fit = fit_laplace(prior, experts, Likelihood(codes))
    chances = 1 / (1 + np.exp(-np.diff(fit.logits(experts))[:200]))
    design = np.c_[scores, np.full(201, np.sqrt(2))]
    hessian = np.eye(2) + design[:200].T @ (chances * (1 - chances) * design[:200])
    expected = np.sum(design @ np.linalg.inv(hessian) * design, axis=1)
    drawn = np.var([np.diff(d)[:, 0] for d in fit.deviations(experts, 3000, rng)], axis=0)
    assert_allclose(drawn, expected, rtol=0.1)


def test_the_labels_that_it_asks_for_roughly_halve_the_range():
    X, y = blobs(6000, p0=0.7, distance=2.5, seed=1)
    X[:, 0] += 2
    first = assess(X, first_labels(y, 100), label_sampling="random")
    second = assess(X, first_labels(y, 100 + first.labels_to_halve), label_sampling="random")
    widths = [np.ptp(report.metrics.loc["f1", ["low", "high"]]) for report in (first, second)]
    assert 0.3 < widths[1] / widths[0] < 0.7


def test_random_labels_that_contradict_the_model_count():
    old, held, (X, y) = (blobs(1000, p0=0.5, distance=3.5, seed=seed) for seed in range(3))
    report = assess(X, first_labels(1 - y, 100), LogisticRegression().fit(*old), held)
    assert report.accuracy.estimate < 0.15 and report.action == "tune"
    # With a rare class they could be late reports of it, unless the user says otherwise.
    X, y = blobs(1000, p0=0.94, distance=2.5)
    assert assess(X, first_labels(1 - y, 100)).action == "tune"
    assert assess(X, first_labels(1 - y, 100), label_sampling="random").accuracy.high < 0.2


def test_a_rare_class_that_doubles_isnt_left_alone():
    assert assess(blobs(3000, p0=0.87, distance=2.5)[0]).action == "tune"


def test_a_weak_model_doesnt_make_up_new_shares():
    model, misses = LogisticRegression().fit(*blobs(2000, p0=0.9, distance=0.6, seed=99)), []
    for seed in range(6):
        old, (X, _) = (blobs(600, p0=0.9, distance=0.6, seed=2 * seed + i) for i in (0, 1))
        misses.append(abs(assess(X, None, model, old).shares.estimate[1] - 0.1))
    assert np.mean(misses) < 0.06


def test_a_model_far_better_than_trees_isnt_taken_to_know_the_reference():
    rng = np.random.default_rng(0)
    weights, tables = rng.normal(size=40), rng.normal(size=(3, 1500, 40))
    old, held, (X, y) = ((X, 1 * (X @ weights > 0)) for X in tables)
    model = LogisticRegression().fit(*old)
    assert assess(X, None, model, held).accuracy.estimate == pytest.approx(
        model.score(X, y), abs=0.02
    )


def test_a_class_that_the_reference_lacks_gets_a_wide_range():
    model, held = LogisticRegression().fit(*many_blobs()), many_blobs(200, (0.5, 0.5), seed=1)
    share = assess(many_blobs(1000, (0.4, 0.3, 0.3), seed=2)[0], None, model, held).shares.loc[2]
    assert share.low < 0.3 < share.high


def orders(seed, n=1000):
    rng = np.random.default_rng(seed)
    size = rng.normal(size=n)
    table = pd.DataFrame(
        {
            "price": np.exp(3 + size / 2 + rng.normal(0, 0.3, n)).round(1),
            "weight": (size + rng.normal(0, 0.6, n)).round(1),
            "noise": rng.normal(size=n),
            "shop": pd.Categorical(rng.choice(["a", "b", "c"], n)),
        }
    )
    return table, 1 * (size + rng.normal(0, 0.5, n) > 1)


ORDERS = HistGradientBoostingClassifier(max_iter=20, max_depth=3).fit(*orders(0))


@pytest.mark.parametrize(
    ("column", "fault", "finding"),
    [
        ("price", lambda v: v * np.nan, "empty"),
        ("price", lambda v: v.where(v.index % 10 == 0), "mostly empty"),
        ("price", lambda v: 0 * v + 20, "stuck"),
        ("price", lambda v: 100 * v, "rescaled"),
        ("price", lambda v: -v, "opposite sign"),
        ("shop", lambda v: v.cat.rename_categories(str.upper), "new levels"),
    ],
)
def test_a_broken_column_is_named_in_plain_words(column, fault, finding):
    X = orders(2)[0]
    report = assess(X.assign(**{column: fault(X[column])}), None, ORDERS, orders(1))
    assert report.findings.to_dict() == {column: finding} and report.columns.index[0] == column
    assert report.action == "label" and column in report.advice and finding in repr(report)


def test_harmless_changes_are_left_alone():
    X = orders(2)[0]
    for same in (X, X.sort_values("price"), X.astype({"price": "float32", "weight": "float32"})):
        assert assess(same, None, ORDERS, orders(1)).action == "leave"


def test_rounded_values_that_come_back_as_float32_are_no_drift():
    (X, y), new = blobs(1200), blobs(600, seed=1)[0]
    X, new = (rows.round() + 0.1 for rows in (X, new))
    model = LogisticRegression().fit(X[:600], y[:600])
    assert assess(new.astype(np.float32), None, model, (X[600:], y[600:])).action == "leave"


def test_a_drift_shows_however_far_the_values_are_from_zero():
    (X, y), new = blobs(600), blobs(600, seed=1)[0] + [3, -3, 0, 0, 0]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:300] + 1e10, y[:300])
    assert assess(new + 1e10, None, model, (X[300:] + 1e10, y[300:])).action == "label"


def test_a_shuffled_column_shows_by_its_broken_ties():
    X = orders(2)[0]
    X["price"] = X["price"].to_numpy()[::-1]
    assert assess(X, None, ORDERS, orders(1)).action == "label"


def test_a_new_class_in_a_tenth_of_the_rows_is_noticed():
    model, held = LogisticRegression().fit(*many_blobs()), many_blobs(1000, seed=1)
    X = many_blobs(1000, (0.45, 0.27, 0.18, 0.1), seed=2)[0]
    assert assess(X, None, model, held).action == "label"
    with pytest.raises(ValueError, match="new class"):
        assess(X, np.full(1000, 3), model, held)


@pytest.mark.parametrize(("model", "goal"), [(RARE, "tune"), (RARE, "measure"), (None, "tune")])
def test_rounds_never_repeat_a_row(model, goal):
    (X, y), known = blobs(60, p0=0.8), []
    for n in (25, 25, 10):
        known += [*suggest_labels(model, X, n, y=only(y, known), goal=goal, **MARKED)]
    assert sorted(known) == list(range(60))


def test_suggestions_keep_away_from_labeled_rows():
    X, y = blobs(1000, p0=0.5)
    rows = suggest_labels(None, X, 10, y=np.where((y == 0) & (X[:, 0] > 0), y, -1), **MARKED)
    assert y[rows].sum() >= 9


def test_suggestions_look_for_a_rare_class():
    X, y = blobs(3000, p0=0.94, distance=2.5)
    assert y[suggest_labels(RARE, X, 50, random_state=0)].sum() >= 10


def test_more_suggestions_than_one_sample_holds():
    rows = suggest_labels(RARE, blobs(2700)[0], 2601, goal="measure", random_state=0)
    assert len(set(rows)) == 2601


def logged(X):
    return pd.DataFrame(X).add_prefix("x").assign(p=RARE.predict_proba(X)[:, 1])


def test_logged_scores_are_assessed_and_tuned_as_the_model_is():
    X, y = blobs(1500, p0=0.8, distance=2.5)
    X[:, :3] *= -1
    service, reference = LoggedScores("p"), (logged(OLD[0]), OLD[1])
    exact = assess(logged(X), y, service, reference).metrics
    assert_allclose(exact, assess(X, y).metrics, atol=1e-3)
    labels = only(y, suggest_labels(service, logged(X), 60, reference=reference, random_state=0))
    tuned = PostTunedClassifier(service, label_sampling="by_row", **MARKED)
    tuned = pickle.loads(pickle.dumps(tuned.fit(logged(X), labels, reference=reference)))
    assert tuned.score(logged(X), y) > RARE.score(X, y) + 0.07


def test_logged_columns_follow_the_order_of_their_classes():
    log = np.array([[7, 0.7, 0.2, 0.1], [7, 0.1, 0.3, 0.6]])
    service = LoggedScores([1, 2, 3], classes=["c", "a", "b"])
    assert_array_equal(service.predict(log), ["c", "b"])
    assert_allclose(service.predict_proba(log), log[:, [2, 3, 1]])


@pytest.mark.parametrize(
    ("service", "message"),
    [
        (LoggedScores("q"), "lacks the columns"),
        (LoggedScores("percent"), "must hold probabilities"),
        (LoggedScores("gappy"), "must hold probabilities"),
        (LoggedScores("p", ["a", "b", "c"]), "2 distinct classes"),
    ],
)
def test_bad_logs_say_what_is_wrong(service, message):
    with pytest.raises(ValueError, match=message):
        service.predict(pd.DataFrame({"p": [0.1, 0.9], "percent": [10, 90], "gappy": [0.1, None]}))


def test_bad_arguments_are_named():
    for params in ({"pos_label": 7}, {"label_sampling": "fair"}):
        with pytest.raises(ValueError, match=next(iter(params))):
            assess(OLD[0], **params)
    with pytest.raises(ValueError, match="goal"):
        suggest_labels(None, OLD[0], 5, goal="measure")
    with pytest.raises(ValueError, match="unlabeled_label"):
        suggest_labels(RARE, OLD[0], 5, y=OLD[1])


def test_the_monitor_doesnt_import_the_classifiers():
    for path in (Path(sklearn_unsuprisk.__file__).parent / "assess").glob("*.py"):
        assert not re.search(r"sklearn_unsuprisk\.classify", path.read_text()), path


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_could_be_complaints_dont_clear_a_broken_model(seed):
    old, held, (X, y) = (blobs(1000, p0=0.5, distance=2.3, seed=3 * seed + i) for i in range(3))
    model = LogisticRegression().fit(*old)
    report = assess(X, only(1 - y, suggest_labels(model, X, 50, random_state=0)), model, held)
    assert report.action != "leave" and report.accuracy.low < 0.2


@pytest.mark.parametrize("depth", [None, 8])
def test_a_trees_training_rows_dont_make_it_look_perfect(depth):
    old, (X, y) = (blobs(1000, p0=0.5, distance=2, seed=seed) for seed in (0, 1))
    tree = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(*old)
    report = assess(X, None, tree, old)
    assert report.basis == "training rows"
    assert report.accuracy.low < tree.score(X, y) < report.accuracy.high


def test_ranges_allow_for_a_model_that_is_a_little_better_on_its_training_rows():
    is_covered = []
    for model in (KNeighborsClassifier(), DecisionTreeClassifier(max_depth=5, random_state=0)):
        for seed in range(5):
            old, (X, y) = (blobs(1000, p0=0.5, distance=2, seed=2 * seed + i) for i in (0, 1))
            accuracy = assess(X, None, model.fit(*old), old).accuracy
            is_covered.append(accuracy.low < model.score(X, y) < accuracy.high)
    assert np.mean(is_covered) >= 0.9


def test_a_strong_linear_model_of_many_classes_gets_a_narrow_range():
    old, held, (X, y) = (many_blobs(1000, [0.05] * 20, 60, 5, seed) for seed in range(3))
    model = LogisticRegression().fit(*old)
    report = assess(X, None, model, held)
    assert report.basis == "reference"
    assert model.score(X, y) - 0.12 < report.accuracy.low < model.score(X, y)


def test_the_user_can_vouch_for_the_reference():
    """The scores know far more than the other column does."""
    old, new = (logged(X)[["x0", "p"]] for X in (OLD[0], blobs(2000, 0.94, distance=2.5)[0]))
    wary, told = (
        assess(new, None, LoggedScores("p"), (old, OLD[1]), reference_is_held_out=is_held_out)
        for is_held_out in (False, True)
    )
    assert wary.metrics.low["roc_auc"] < 0.88 < told.metrics.low["roc_auc"]


@pytest.mark.parametrize("fault", ["inverted", "rounded", "swapped classes", "training rows"])
def test_ranges_hold_whatever_is_wrong_with_logged_scores(fault):
    (X, y), classes = blobs(2000, p0=0.94, distance=2.5), [0, 1]
    old, new = logged(OLD[0]), logged(X)
    if fault == "training rows":
        tree = DecisionTreeClassifier(random_state=0).fit(*OLD)
        old["p"], new["p"] = tree.predict(OLD[0]), tree.predict(X)
    new["p"] = {"inverted": 1 - new["p"], "rounded": new["p"].round(2)}.get(fault, new["p"])
    service = LoggedScores("p", classes[::-1] if fault == "swapped classes" else classes)
    report, true = assess(new, None, service, (old, OLD[1])), true_metrics(service, new, y, 1)
    assert np.all((report.metrics.low <= true) & (true <= report.metrics.high))
    if fault in ("inverted", "rounded"):
        assert (report.action, report.columns.index[0]) == ("label", "p")


def test_a_weak_model_of_many_classes_doesnt_see_drift_in_its_own_errors():
    for seed in range(4):
        old, held, (X, _) = (many_blobs(1000, [0.05] * 20, 60, 5, 3 * seed + i) for i in range(3))
        model = DecisionTreeClassifier(max_depth=4, random_state=0).fit(*old)
        assert assess(X, None, model, held).shares_explain


def test_a_reference_that_the_model_cant_tell_apart_gives_a_wide_range():
    model, (X_old, y_old) = LogisticRegression().fit(*blobs()), blobs(1000, seed=1)
    report = assess(blobs(1000, seed=2)[0], None, model, (X_old, y_old[::-1]))
    assert report.action == "leave" and report.shares.low[0] < 0.3 < report.shares.high[0]


def test_labels_by_class_among_more_rows_than_the_sample():
    X, y = blobs(6000, p0=0.94, distance=2.5, seed=3)
    partial = np.where(pd.Series(y).groupby(y).cumcount() < 10, y, -1)
    accuracy = assess(X, partial, label_sampling="by_class").accuracy
    assert accuracy.low < RARE.score(X, y) < accuracy.high


def test_a_labeled_batch_with_no_row_of_the_rare_class():
    X, y = blobs(600, p0=0.94, distance=2.5, seed=3)
    is_plain = (y == 0) & (RARE.predict(X) == 0)
    report = assess(X[is_plain], y[is_plain])
    assert report.accuracy.estimate == 1 and report.labels_to_halve == 0
    assert "Accuracy" in str(report)
