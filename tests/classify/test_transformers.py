"""Hugging Face classifiers in PostTunedClassifier."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score
from support import documents
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from sklearn_unsuprisk import PostTunedClassifier
from sklearn_unsuprisk.metrics import estimate_prior

TEXTS, TRUTH = (
    documents("sport", 60, seed=1) + documents("oil", 140, seed=1),
    np.repeat([0, 1], [60, 140]),
)


@pytest.fixture(scope="module")
def biased(tiny_bert):
    """A model that ranks the topics well, but whose threshold is off."""
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(tiny_bert)
    texts = documents("sport", 40) + documents("oil", 40)
    inputs = AutoTokenizer.from_pretrained(tiny_bert)(texts, padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(30):
        optimizer.zero_grad()
        model(**inputs, labels=torch.arange(80) // 40).loss.backward()
        optimizer.step()
    model.classifier.bias.data[1] += 20
    return model


def positive_probability(classify, inputs):
    return [
        next(r["score"] for r in ranked if r["label"] == "oil")
        for ranked in classify(inputs, top_k=None)
    ]


@pytest.mark.parametrize(
    "params", [{}, {"strategy": "risk"}, {"tune": "all", "max_epochs": 3}], ids=str
)
def test_the_tuned_model_loads_in_plain_transformers(biased, params, tmp_path):
    tuned = PostTunedClassifier(biased, p0=0.3, random_state=0, **params).fit(TEXTS)
    assert np.all(tuned.base_decision_function(TEXTS) > 0)
    assert tuned.score(TEXTS, TRUTH) > 0.97
    tuned.estimator_.save_pretrained(tmp_path)
    tuned.tokenizer_.save_pretrained(tmp_path)
    loaded = positive_probability(pipeline("text-classification", str(tmp_path)), TEXTS[50:70])
    assert_allclose(loaded, tuned.predict_proba(TEXTS[50:70])[:, 1], atol=1e-4)


def test_a_pipeline_with_named_labels_in_cross_validation(biased, tiny_bert):
    classify = pipeline("text-classification", biased, tokenizer=str(tiny_bert))
    tuned, names = PostTunedClassifier(classify, p0=0.7), np.array(["sport", "oil"])[TRUTH]
    assert cross_val_score(tuned, TEXTS, names, cv=2, scoring="roc_auc").min() > 0.95
    loaded = pickle.loads(pickle.dumps(tuned.fit(TEXTS, names)))
    assert list(loaded.classes_) == ["oil", "sport"]
    deployed = pipeline("text-classification", loaded.estimator_, tokenizer=loaded.tokenizer_)
    assert (
        [r["label"] for r in deployed(TEXTS[::20])]
        == list(loaded.predict(TEXTS[::20]))
        == list(names[::20])
    )


def test_sentence_pairs(biased, tiny_bert):
    pairs = list(zip(TEXTS[::10], TEXTS[::-10], strict=True))
    inputs = AutoTokenizer.from_pretrained(tiny_bert)(
        *map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt"
    )
    logits = biased.eval()(**inputs).logits.detach()
    tuned = PostTunedClassifier(biased, strategy="threshold").fit(pairs)
    assert_allclose(tuned.decision_function(pairs), logits[:, 1] - logits[:, 0], atol=1e-4)


def test_awkward_texts(biased):
    tuned = PostTunedClassifier(biased, p0=0.3).fit(TEXTS)
    assert np.isfinite(tuned.decision_function(["", "zzzz", "oil " * 100_000, "石油"])).all()
    with pytest.raises(ValueError, match="row 1 holds nan"):
        tuned.predict(["oil", np.nan])


@pytest.mark.download
def test_a_real_sentiment_model():
    classify = pipeline(
        "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    things = ["kettle", "camera", "phone", "printer", "blender"]
    praise = [
        "The {} is wonderful.",
        "I love this {}.",
        "The {} has never broken down.",
        "This {} does the job.",
    ]
    texts = [form.format(thing) for form in [*praise, "The {} is awful."] for thing in things]
    tuned = PostTunedClassifier(classify, p0=0.2).fit(texts)
    assert tuned.last_layer_ == "classifier"
    assert tuned.score(texts, np.arange(25) < 20) > 0.9
    assert estimate_prior(classify, texts[:10] + texts[-5:], training_p0=0.44) == pytest.approx(
        1 / 3, abs=0.02
    )
