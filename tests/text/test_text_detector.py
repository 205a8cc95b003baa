import pickle
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize
from skorch.callbacks import Callback
from support import WORDS, auroc, documents, word_table

from sklearn_unsuprisk import CVDDOutlierDetector
from sklearn_unsuprisk._evidence.held_out import not_surely_outliers
from sklearn_unsuprisk.text._spread import Spread
from sklearn_unsuprisk.text._transformer import TransformerEncoder
from sklearn_unsuprisk.text._vocabulary import Vocabulary

NORMAL = documents("oil", 300)
TEST, IS_NORMAL = documents("oil", 300, seed=1) + documents("sport", 50), np.arange(350) < 300


def fit(texts=NORMAL, known=None, encoder=None, **params):
    detector = CVDDOutlierDetector(encoder or word_table(), random_state=0, **params)
    return detector.fit(texts, known_inlier=known)


@pytest.fixture(scope="module", params=["table", "transformer"])
def detector(request, tiny_bert):
    return fit(encoder=tiny_bert if request.param == "transformer" else None)


def test_another_topic_is_flagged_at_about_the_stated_rate(detector):
    flagged = detector.predict(TEST) == -1
    assert auroc(detector, TEST, IS_NORMAL) > 0.98
    assert flagged[~IS_NORMAL].mean() > 0.9 and flagged[IS_NORMAL].mean() < 0.15
    assert not detector.post_tuned_ and not detector.history_


def test_awkward_texts_get_finite_scores_alone_or_together(detector):
    texts = ["", "zzzz qqqq", "oil " * 100_000, "石油の価格", NORMAL[0]]
    scores = detector.score_samples(texts)
    assert np.isfinite(scores).all()
    assert_allclose([detector.score_samples([text])[0] for text in texts], scores, atol=1e-3)


def test_containers_and_pickling_give_the_same_scores(detector):
    loaded = pickle.loads(pickle.dumps(detector))
    for texts in (
        np.array(TEST),
        pd.Series(TEST, index=range(350, 0, -1)),
        pd.DataFrame({"t": TEST}),
    ):
        assert_array_equal(loaded.decision_function(texts), detector.decision_function(TEST))


def test_words_explain_contexts_and_documents(detector):
    top = detector.top_words(3)
    assert top.shape == (3, 3) and set(top.to_numpy().ravel()) <= {*WORDS["oil"], *WORDS["filler"]}
    contributions = detector.explain("Oil tanker, crude REFEREE barrel, oil pipeline")
    assert set(contributions.index) - {","} == {
        "oil",
        "tanker",
        "crude",
        "referee",
        "barrel",
        "pipeline",
    }
    if isinstance(detector.encoder, dict):  # the untrained transformer knows no topics
        assert contributions.index[0] == "referee"


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("one text", "list of strings"),
        ([], "at least one"),
        (["a", None, "b"], "row 1 holds None"),
        (["a"], "n_heads=3"),
    ],
)
def test_bad_texts_raise_and_leave_the_model_as_it_was(detector, texts, message):
    before = detector.score_samples(TEST[:5])
    with pytest.raises(ValueError, match=message):
        detector.fit(texts)
    assert_array_equal(detector.score_samples(TEST[:5]), before)


def test_the_encoder_runs_once_per_document(tiny_bert, monkeypatch):
    encode, counts = TransformerEncoder.forward, []
    monkeypatch.setattr(
        TransformerEncoder,
        "forward",
        lambda self, texts: counts.append(len(texts)) or encode(self, texts),
    )
    fit(NORMAL + TEST, np.arange(650) < 300, tiny_bert, max_samples=200)
    assert sum(counts) == len(set(NORMAL + TEST))


def test_post_tuning_needs_and_uses_unlabeled_outliers():
    def too_much_drilling(n, seed):  # within the normal texts' variety, but at its edge
        return [text + " drilling" * 5 for text in documents("oil", n, seed)]

    unlabeled = documents("oil", 150, seed=2) + too_much_drilling(150, 3)
    test, known = TEST[:300] + too_much_drilling(50, 4), np.arange(600) < 300
    mixed = fit(NORMAL + unlabeled, known)
    assert mixed.post_tuned_ and mixed.history_
    assert auroc(mixed, test, IS_NORMAL) > auroc(fit(), test, IS_NORMAL) + 0.05
    evidence = pd.DataFrame(mixed.evidence_).set_index("name")
    assert evidence.weight.idxmax() == evidence.held_out.idxmax() == "contexts"
    assert np.mean(mixed.predict(TEST[:300]) == -1) < 0.1
    clean = fit(NORMAL + TEST[:300], known)
    assert not clean.post_tuned_ and clean.evidence_["weight"][0] == 0


def test_published_strategy_scores_by_the_mean_cosine_distance():
    detector = fit(strategy="published", max_epochs=5)
    network, table = detector.net_.module_, word_table()
    H = torch.tensor(np.array([table[word] for word in TEST[0].split()]), dtype=torch.float32)
    A = (torch.tanh(H @ network.scorer[0].weight.T) @ network.scorer[2].weight.T).softmax(0)
    distance = (1 - torch.cosine_similarity(A.T @ H, network.contexts)).mean() / 2
    assert detector.score_samples(TEST[:1])[0] == pytest.approx(-distance.item(), abs=1e-6)
    losses = detector.history_[:, "train_loss"]
    assert losses[-1] < 0.5 * losses[0]

    tuned = fit(strategy="published", max_epochs=5, p0=0.3).net_.module_
    assert torch.equal(tuned.scorer[0].weight, network.scorer[0].weight)
    assert not torch.allclose(tuned.contexts, network.contexts, atol=0.01)


def test_left_out_distances_are_those_of_a_refit():
    rows = torch.tensor(np.random.default_rng(0).normal(size=(200, 30)))
    sets, groups = sparse.csr_matrix(normalize(rows > 0)), [np.arange(3), np.arange(3, 200)]
    refit = Spread.fit(rows[3:], np.arange(197)[:, None])[0](rows[:3])
    assert_allclose(Spread.fit(rows, groups)[1][:3], refit, atol=0.01)  # the ridge stays as it is
    refit = Vocabulary.fit(sets[3:], [np.arange(197)], [])[0](sets[:3])
    assert_allclose(Vocabulary.fit(sets, groups, [])[1][:3], refit, atol=1e-5)


def wide_table(n_words=400):
    """More dimensions than texts, where a model fits its own texts far better than new ones."""
    names = ["".join(letters) for letters in product("bcdfghkl", repeat=3)][:n_words]
    return dict(zip(names, np.random.default_rng(0).normal(size=(n_words, 200)), strict=True))


def wide_texts(n, seed, topic=slice(0, 200)):
    rng, words = np.random.default_rng(seed), np.array(list(wide_table())[topic])
    return [" ".join(rng.choice(words, 30)) for _ in range(n)]


@pytest.mark.parametrize("copies", ["none", "exact", "near"])
def test_false_alarms_are_as_stated_however_texts_repeat(copies):
    texts = wide_texts(150, seed=0)
    texts += {"none": [], "exact": 2 * texts, "near": [t[4:] for t in texts]}[copies]
    detector = fit(texts, np.ones(len(texts), dtype=bool), wide_table(), max_epochs=1)
    assert 0.01 < np.mean(detector.predict(wide_texts(1000, seed=1)) == -1) < 0.1
    assert np.mean(detector.p_values_ <= 0.2) == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("n_texts", [5, 10])
@pytest.mark.filterwarnings("ignore:false_alarm_rate.*can't be met")
def test_false_alarms_are_about_as_stated_on_a_handful_of_texts(n_texts):
    table, fresh = wide_table(), wide_texts(100, seed=1000)
    detectors = (fit(wide_texts(n_texts, seed), encoder=table) for seed in range(40))
    assert np.mean([detector.predict(fresh) == -1 for detector in detectors]) < 0.08


@pytest.mark.filterwarnings("ignore:false_alarm_rate.*can't be met")
def test_an_outlier_among_a_dozen_texts_is_flagged():
    texts = NORMAL[:11] + TEST[-1:]
    assert_array_equal(np.flatnonzero(fit(texts).predict(texts) == -1), [11])


def test_words_shared_by_chance_dont_drown_the_meaning():
    rng = np.random.default_rng(0)
    names = np.array(["".join(letters) for letters in product("bcdfghkl", repeat=5)])
    vectors = rng.normal(size=(len(names), 20)) + 1
    # Odd texts draw on the same words, so those that they share with normal ones say nothing.
    usual = [" ".join(rng.choice(names, 10)) for _ in range(500)]
    odd = [" ".join(rng.choice(names[vectors[:, 0] > 2], 10)) for _ in range(300)]
    detector = fit(usual[:200], encoder=dict(zip(names.tolist(), vectors, strict=True)))
    assert roc_auc_score(np.arange(600) < 300, detector.score_samples(usual[200:] + odd)) > 0.9


@pytest.mark.parametrize("n_texts", [5, 10, 40])
def test_few_texts_lose_no_more_of_their_tail_than_many(n_texts):
    samples = -np.random.default_rng(0).exponential(size=(2000, n_texts))
    assert np.mean([~not_surely_outliers(scores) for scores in samples]) < 0.02


def test_a_plain_fit_flags_the_outliers_among_its_own_texts():
    texts = wide_texts(190, seed=0) + wide_texts(10, seed=0, topic=slice(100, 400))
    detector = fit(texts, encoder=wide_table(), max_epochs=1)
    flagged = detector.predict(texts) == -1
    assert flagged[190:].all() and flagged[:190].mean() < 0.1
    assert_array_equal(detector.p_values(texts), detector.p_values_)


def test_a_common_text_is_normal_and_hides_no_outlier():
    detector = fit(NORMAL + [""] * 40)
    assert detector.predict([""])[0] == 1 and fit([*NORMAL, ""]).predict([""])[0] == -1
    assert np.all(detector.predict(TEST[300:]) == -1)


def test_new_words_count_even_where_their_vectors_are_familiar():
    table = word_table()
    table |= {word + "ish": vector for word, vector in table.items()}
    detector = fit(encoder=table)
    reworded = [text.replace(" ", "ish ") for text in TEST[:50]]
    assert np.all(detector.predict(reworded) == -1)


def test_unlabeled_texts_that_are_all_near_copies():
    spam = [f"{'goal striker ' * 20} {number}" for number in range(50)]
    detector = fit(NORMAL + spam, np.arange(350) < 300, max_epochs=1)
    assert np.all(detector.predict(spam) == -1)


def test_a_glove_file_equals_its_mapping(tmp_path):
    lines = [" ".join([word, *map(str, vector)]) for word, vector in word_table().items()]
    (tmp_path / "vectors.txt").write_text("\n".join(['" ' + " ".join("0" * 12), *lines]))
    assert_allclose(
        fit(encoder=tmp_path / "vectors.txt").score_samples(TEST),
        fit().score_samples(TEST),
        atol=1e-3,
    )


def test_texts_with_no_known_word_warn():
    with pytest.warns(ConvergenceWarning, match="knows its words"):
        fit(["zzz", "qqq", "xxx yyy"])


def test_one_seed_gives_one_model_and_leaves_torch_alone():
    state = torch.get_rng_state()
    first = fit().score_samples(TEST)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(1)
    assert_array_equal(fit().score_samples(TEST), first)


def test_failures_are_loud():
    class Interrupt(Callback):
        def on_batch_end(self, net, **_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(strategy="published", callbacks=[Interrupt()])
    with pytest.raises((ValueError, ConvergenceWarning), match="`lr`"):
        fit(strategy="published", lr=1e4)
    with pytest.raises(ValueError, match="CUDA GPU"):
        fit(device=f"cuda:{torch.cuda.device_count()}")
    with pytest.raises(ValueError, match="boolean mask"):
        fit(known=np.ones(300))


def test_the_threshold_changes_without_retraining():
    flags = fit().set_params(contamination=0.2).predict(NORMAL)
    assert np.mean(flags == -1) == pytest.approx(0.2, abs=0.01)


def test_a_routed_search():
    texts, known = NORMAL[:120] + TEST[-80:], np.arange(200) < 80
    search = GridSearchCV(
        CVDDOutlierDetector(word_table(), max_epochs=2), {"n_heads": [1, 2]}, cv=2
    )
    with config_context(enable_metadata_routing=True):
        assert search.fit(texts, known_inlier=known).score(TEST, ~IS_NORMAL) > 0.98


def test_the_core_needs_no_extras():
    code = """
import sys
sys.modules.update(transformers=None, sentence_transformers=None, matplotlib=None, PIL=None)
from sklearn_unsuprisk import CVDDOutlierDetector, ImageEncoder, plot
display = plot.OutlierScoreDisplay([], [], 0)
fits = [lambda cls=cls: cls().fit(list("abc")) for cls in (CVDDOutlierDetector, ImageEncoder)]
for call in (*fits, display.plot):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert 'pip install ".[text]"' in printed
    assert 'pip install ".[image]"' in printed
    assert 'pip install ".[plot]"' in printed


@pytest.mark.download
def test_the_default_encoder():
    places, moves = (
        ["London", "Texas", "Kuwait", "Norway", "Lagos"],
        ["rose", "fell", "held steady"],
    )
    goods = ["Crude oil prices", "Refinery output", "Petroleum exports", "Fuel stocks"]
    normal = [f"{good} {move} in {place}." for good in goods for move in moves for place in places]
    detector = CVDDOutlierDetector(random_state=0).fit(normal)
    usual, odd = detector.decision_function(
        ["Oil prices fell in Texas.", "The striker scored twice."]
    )
    assert usual > odd and odd < 0
    assert detector._encoder.prefix == ""


def test_a_tie_with_an_inlier_survives_float32_rounding(monkeypatch):
    texts = documents("oil", 40)
    detector = CVDDOutlierDetector(word_table(), strategy="published", p0=0.75, max_epochs=2)
    scores = detector.set_params(random_state=0).fit(texts).score_samples(texts)
    answers = []
    for rounding in (-2e-7, 2e-7):
        monkeypatch.setattr(detector, "score_samples", lambda _, by=rounding: scores * (1 + by))
        answers.append([detector.p_values(texts).tolist(), detector.predict(texts).tolist()])
    assert answers[0] == answers[1]
