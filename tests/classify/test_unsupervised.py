import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback
from support import blobs, few_labels, many_blobs, raw_table, small_net

from sklearn_unsuprisk import UnsupervisedRiskClassifier
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss


@pytest.mark.parametrize("loss", ["hinge", "exponential", "logistic"])
def test_breast_cancer_without_labels(loss):
    X, y = load_breast_cancer(return_X_y=True)
    model = UnsupervisedRiskClassifier(0.37, loss=loss, random_state=0).fit(X)
    assert model.score(X, y) > (0.94 if loss == "hinge" else 0.91)


@pytest.mark.parametrize("p0", [0.1, 0.8])
def test_class_zero_has_share_p0_and_the_probabilities_are_the_true_ones(p0):
    X, y = blobs(3000, p0, distance=4)
    truth = expit(4 * (X.sum(1) / np.sqrt(5) - 2) - logit(p0))
    model = UnsupervisedRiskClassifier(p0, random_state=0).fit(X)
    assert model.score(X, y) > 0.97
    assert np.abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.015


@pytest.mark.parametrize("p0", [[0.5, 0.3, 0.2], [0.1, 0.4, 0.2, 0.3]])
@pytest.mark.parametrize("has_module", [False, True])
def test_many_groups_get_the_classes_of_their_shares(p0, has_module):
    X, y = many_blobs(1000, p0)
    module = small_net(6, len(p0)) if has_module else None
    model = UnsupervisedRiskClassifier(p0, module=module, random_state=0).fit(X)
    assert model.score(X, y) > 0.96
    assert_allclose(model.predict_proba(X).mean(0), p0, atol=0.005)


def test_a_dict_of_shares_names_the_groups():
    X, y = many_blobs()
    model = UnsupervisedRiskClassifier({"rare": 0.2, "common": 0.5, "other": 0.3}, random_state=0)
    assert model.fit(X).score(X, np.array(["common", "other", "rare"])[y]) > 0.96
    with pytest.raises(ValueError, match="share of every class"):
        model.set_params(p0={"fraud": 0.2}).fit(X)


def test_algorithm_1_lowers_the_risk_of_three_classes():
    model = UnsupervisedRiskClassifier([0.5, 0.3, 0.2], strategy="published", random_state=0)
    losses = model.fit(many_blobs()[0]).history_[:, "train_loss"]
    assert losses[-1] < losses[0] / 10 and not model.threshold_.any()


@pytest.mark.parametrize("as_flags", [False, True])
def test_idle_categories_dont_pass_for_classes(as_flags):
    X, y = blobs(800, p0=0.5, distance=4)
    flags = np.random.default_rng(1).integers(2, size=(800, 3))
    idle = pd.DataFrame(flags if as_flags else np.array(["a", "b"])[flags], columns=list("pqr"))
    frame = pd.DataFrame(X).add_prefix("x").join(idle)
    agreement = UnsupervisedRiskClassifier(0.5, random_state=0).fit(frame).score(frame, y)
    assert max(agreement, 1 - agreement) > 0.95


def test_a_block_of_gaps_doesnt_pass_for_a_class():
    X, y = load_breast_cancer(return_X_y=True)
    X[np.random.default_rng(0).random(len(X)) < 0.35, 10:20] = np.nan
    model = UnsupervisedRiskClassifier({True: 0.63}, random_state=0).fit(X)
    assert model.classes_.dtype == bool and model.score(X, y == 1) > 0.92


def test_a_stream_of_raw_tables():
    X, y = many_blobs(1500)
    stream, frame = UnsupervisedRiskClassifier([0.5, 0.3, 0.2], random_state=0), raw_table(X)
    for start in range(0, 1500, 500):
        stream.partial_fit(frame[start : start + 500])
    assert stream.score(frame, y) > 0.95


@pytest.mark.parametrize(("n_features", "accuracy"), [(10, 0.95), (3, 0.9)])
def test_classes_that_differ_only_in_spread(n_features, accuracy):
    X, y = blobs(1000, 0.7, n_features=n_features, distance=0)
    X[y == 1] *= 4
    assert UnsupervisedRiskClassifier(0.7, random_state=0).fit(X).score(X, y) > accuracy


def test_a_number_that_runs_on_counts_as_its_highest_seen_value():
    X, y = blobs()
    model = UnsupervisedRiskClassifier(unlabeled_label=-1, random_state=0)
    model.fit(X, few_labels(y))
    edge, beyond = X.copy(), X.copy()
    edge[:, 0], beyond[:, 0] = X[:, 0].max(), X[:, 0].max() + 5
    assert model.decision_function(beyond) == pytest.approx(model.decision_function(edge))


@pytest.mark.parametrize("n_amounts", [1, 2])
def test_a_long_tail_is_no_class(n_amounts):
    rng = np.random.default_rng(0)
    y = (rng.random(1000) < 0.65).astype(int)
    amounts = rng.lognormal(0, 1.5, (1000, 1)) * rng.uniform(1, 3, (1000, n_amounts))
    X = np.c_[rng.normal(size=(1000, 4)) + 1.4 * y[:, None], amounts]
    assert UnsupervisedRiskClassifier(0.35, random_state=0).fit(X).score(X, y) > 0.88


@pytest.mark.parametrize("flip", [0, 1])
def test_one_label_of_each_class_orients_equal_groups(flip):
    X, y = blobs(p0=0.5)
    model = UnsupervisedRiskClassifier(0.5, unlabeled_label=-1, random_state=0)
    assert model.fit(X, few_labels(y ^ flip, per_class=1)).score(X, y ^ flip) > 0.97


def test_published_strategy_is_algorithm_1():
    X, _ = blobs()
    model = UnsupervisedRiskClassifier(
        0.3,
        module=small_net(),
        strategy="published",
        optimizer=torch.optim.SGD,
        lr=0.1,
        max_epochs=20,
        batch_size=-1,
    ).fit(X)
    module, rows = small_net(), torch.tensor(X, dtype=torch.float32)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(20):
        optimizer.zero_grad()
        UnsupervisedRiskLoss(0.3)(module(rows)).backward()
        optimizer.step()
    assert_allclose(model.score_samples(X), module(rows).detach()[:, 0], atol=1e-4)
    assert model.threshold_ == 0


def test_every_step_holds_rows_of_a_rare_class():
    sizes = []

    class Watcher(Callback):
        def on_batch_begin(self, net, batch, **_):
            sizes.append(len(batch[0]))

    X, y = blobs(2000, 0.01, distance=12)
    model = UnsupervisedRiskClassifier(0.01, batch_size=16, callbacks=[Watcher()], random_state=0)
    assert model.fit(X).score(X, y) == 1
    assert min(sizes) == 800
    assert model.fit(X[:100]).p0_ == 0.01
    with pytest.raises(ValueError, match="no row of the rarer class"):
        model.fit(X[:20])


@pytest.mark.parametrize("p0", [0.1, 0.3, 0.5])
def test_a_search_without_labels_finds_p0(p0):
    search = GridSearchCV(UnsupervisedRiskClassifier(random_state=0), {"p0": [0.1, 0.3, 0.5]}, cv=2)
    assert search.fit(blobs(800, p0)[0]).best_params_ == {"p0": p0}


@pytest.mark.parametrize("module", [None, small_net], ids=["built-in", "module"])
def test_a_stream_ends_close_to_fit(module):
    X, _ = blobs(6000, distance=4)
    whole = UnsupervisedRiskClassifier(0.3, module=module, random_state=0).fit(X)
    stream = UnsupervisedRiskClassifier(0.3, module=module, random_state=0)
    for chunk in np.split(X, [20, 21, 500, 3000, 3500, 5000]):
        stream.partial_fit(chunk)
    assert np.mean(stream.predict(X) == whole.predict(X)) > 0.985
    assert stream.n_samples_seen_ == 6000


def test_a_stream_sorted_by_class():
    X, y = blobs(1500)
    stream = UnsupervisedRiskClassifier(0.3, random_state=0)
    for chunk in np.split(X[np.argsort(y)], 5):
        stream.partial_fit(chunk)
    assert stream.score(X, y) > 0.98


def test_equal_groups_keep_their_names_along_a_stream():
    X, _ = blobs(1200, p0=0.5, n_features=2)
    X[:, 1] *= -1  # so that no sign convention can orient the main axis
    stream = UnsupervisedRiskClassifier(random_state=0)
    predictions = [stream.partial_fit(chunk).predict(X) for chunk in np.split(X, 8)]
    assert min(np.mean(predictions[0] == later) for later in predictions) > 0.95


def test_partial_fit_after_fit_follows_a_drift():
    X, y = blobs(1000)
    model = UnsupervisedRiskClassifier(0.3, random_state=0).fit(X)
    X, y = blobs(8192, seed=1)
    before = model.score(X + 1, y)
    for chunk in np.split(X + 1, 8):
        model.partial_fit(chunk)
    assert before < 0.9 and model.score(X + 1, y) > 0.98


@pytest.mark.parametrize("is_even", [True, False])
def test_a_hundred_groups_are_found_better_than_by_k_means(is_even):
    rng = np.random.default_rng(0)
    shares = np.full(100, 0.01) if is_even else rng.dirichlet(np.full(100, 5))
    y = rng.choice(100, 5000, p=shares)
    X = rng.normal(size=(100, 50))[y] + rng.normal(size=(5000, 50))
    found = UnsupervisedRiskClassifier(shares, random_state=0).fit(X).predict(X)
    peer = KMeans(100, n_init=10, random_state=0).fit_predict(X)
    assert adjusted_rand_score(y, found) > max(adjusted_rand_score(y, peer), 0.97)
    assert np.abs(np.bincount(found, minlength=100) / 5000 - shares).max() < 0.005


@pytest.mark.parametrize(("max_samples", "limit"), [(100, 100), (10_000, 2000)])
def test_too_many_classes_are_refused(max_samples, limit):
    model = UnsupervisedRiskClassifier(np.full(2001, 1 / 2001), max_samples=max_samples)
    with pytest.raises(ValueError, match=f"at most {limit} classes"):
        model.fit(np.random.default_rng(0).normal(size=(4100, 3)))


def test_hundreds_of_classes_with_a_label_each():
    rng, y = np.random.default_rng(0), np.arange(1020) % 510
    X = 3 * rng.normal(size=(510, 8))[y] + 0.1 * rng.normal(size=(1020, 8))
    model = UnsupervisedRiskClassifier([1 / 510] * 510, unlabeled_label=-1, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        assert model.fit(X, np.where(np.arange(1020) < 510, y, -1)).score(X, y) > 0.9


def test_groups_that_a_line_separates_are_not_given_up_for_a_slightly_better_fit():
    X, digits = load_digits(return_X_y=True)
    accuracies = []
    for other in range(9):
        rows = np.r_[np.flatnonzero(digits == other)[:90], np.flatnonzero(digits == 9)]
        y = (digits[rows] == 9).astype(int)
        model = UnsupervisedRiskClassifier(1 - y.mean(), random_state=0).fit(X[rows])
        accuracies.append(model.score(X[rows], y))
    assert np.mean(accuracies) > 0.95 and min(accuracies) > 0.85
