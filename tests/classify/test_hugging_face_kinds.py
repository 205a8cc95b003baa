"""Each kind of Hugging Face classifier, as people hold it, in PostTunedClassifier."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score
from support import documents
from tiny_models import (
    TEXT_MODELS,
    VOCABULARY,
    pictures,
    save_image_model,
    save_text_model,
    word_tokenizer,
)
from transformers import AutoModelForImageClassification, AutoModelForSequenceClassification
from transformers import pipeline as load_pipeline

from sklearn_unsuprisk import PostTunedClassifier

TEXTS = documents("sport", 60, seed=1) + documents("oil", 140, seed=1)
TRUTH = np.repeat([0, 1], [60, 140])
load_model = AutoModelForSequenceClassification.from_pretrained


def save_classifier(folder, kind):
    return save_text_model(folder, kind, AutoModelForSequenceClassification)


def probabilities(classify, inputs):
    """One input at a time, so that nothing is padded."""
    names = [name for _, name in sorted(classify.model.config.id2label.items())]
    answers = [{r["label"]: r["score"] for r in classify(one, top_k=None)} for one in inputs]
    return np.array([[answer[name] for name in names] for answer in answers])


def some_labels(truth):
    return np.where(np.arange(len(truth)) % 2, truth, -1)


def tuner(model, **params):
    return PostTunedClassifier(model, unlabeled_label=-1, random_state=0, **params)


@pytest.mark.parametrize("kind", TEXT_MODELS)
@pytest.mark.parametrize("tune", ["auto", "all"])
def test_each_architecture_is_tuned_and_loads_in_plain_transformers(kind, tune, tmp_path):
    own_tokens = {"decoder_start_token_id": 2, "pad_token_id": 2, "eos_token_id": 0}
    folder = save_text_model(
        tmp_path / "base",
        kind,
        AutoModelForSequenceClassification,
        **(own_tokens if kind == "t5" else {}),
    )
    model = load_model(folder)
    pad_token_id = model.config.pad_token_id
    tuned = tuner(model, tune=tune, max_epochs=2).fit(TEXTS, some_labels(TRUTH))
    own = probabilities(load_pipeline("text-classification", folder), TEXTS[::20])
    assert_allclose(
        tuned.base_decision_function(TEXTS[::20]), np.diff(np.log(own))[:, 0], atol=1e-4
    )
    assert tuned.score(TEXTS[::2], TRUTH[::2]) > 0.85 and model.config.pad_token_id == pad_token_id
    assert np.isfinite(tuned.decision_function(["", "oil " * 2000])).all()

    tuned.estimator_.save_pretrained(tmp_path / "tuned")
    tuned.tokenizer_.save_pretrained(tmp_path / "tuned")
    deployed = load_pipeline("text-classification", str(tmp_path / "tuned"))
    assert_allclose(
        probabilities(deployed, TEXTS[::20]), tuned.predict_proba(TEXTS[::20]), atol=1e-3
    )


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_decoder_gets_its_offset_without_a_bias(kind, tmp_path):
    model = load_model(save_classifier(tmp_path, kind))
    tuned = tuner(model, p0=0.2).fit(TEXTS)
    assert abs(expit(-tuned.base_decision_function(TEXTS)).mean() - 0.2) > 0.1
    assert tuned.predict_proba(TEXTS)[:, 0].mean() == pytest.approx(0.2, abs=0.02)
    assert tuned.estimator_.score.bias is None


def test_a_decoder_is_padded_with_the_token_of_its_config(tmp_path):
    folder = save_text_model(tmp_path, "llama", AutoModelForSequenceClassification, pad_token_id=2)
    own = probabilities(load_pipeline("text-classification", folder), TEXTS[::20])
    assert_allclose(tuner(load_model(folder)).fit(TEXTS).predict_proba(TEXTS[::20]), own, atol=1e-5)


def test_a_model_from_a_subfolder_never_gets_another_tokenizer(tmp_path):
    inner = save_classifier(tmp_path / "inner", "bert")
    expected = tuner(load_model(inner)).fit(TEXTS).decision_function(TEXTS)
    model = load_model(tmp_path, subfolder="inner")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "config.json").write_text("// another program's")
    assert_array_equal(tuner(model).fit(TEXTS).decision_function(TEXTS), expected)

    save_classifier(tmp_path, "bert")  # as a training run's folder holds its checkpoints
    assert_array_equal(tuner(model).fit(TEXTS).decision_function(TEXTS), expected)
    word_tokenizer(TEXT_MODELS["bert"][1], VOCABULARY[::-1]).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="tokenizer=tokenizer"):
        tuner(model).fit(TEXTS)


def test_a_model_saved_without_its_tokenizer_asks_for_it(tmp_path):
    load_model(save_classifier(tmp_path / "whole", "bert")).save_pretrained(tmp_path / "weights")
    with pytest.raises(ValueError, match="tokenizer=tokenizer"):
        tuner(load_model(tmp_path / "weights")).fit(TEXTS)


def test_downloaded_revisions_whose_tokenizers_differ(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    snapshots = tmp_path / "models--someone--tiny" / "snapshots"
    old = save_classifier(snapshots / ("a" * 40), "bert")
    model = load_model("someone/tiny", revision="a" * 40)
    assert tuner(model).fit(TEXTS).tokenizer_.convert_tokens_to_ids(VOCABULARY[-1]) > 0

    new = shutil.copytree(old, snapshots / ("b" * 40))
    word_tokenizer(TEXT_MODELS["bert"][1], VOCABULARY[::-1]).save_pretrained(new)
    with pytest.raises(ValueError, match="tokenizer=tokenizer"):
        tuner(model).fit(TEXTS)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_train_as_full_ones(dtype, tmp_path):
    half = load_model(save_classifier(tmp_path, "bert"), dtype=dtype)
    settings = {"p0": 0.3, "tune": "all", "strategy": "published", "lr": 1e-6, "max_epochs": 3}
    tuned = tuner(half, **settings).fit(TEXTS).estimator_
    before, after = (model.bert.pooler.dense.weight for model in (half, tuned))
    assert (half.dtype, tuned.dtype) == (dtype, torch.float32)
    assert (before != after).float().mean() > 0.9


@pytest.mark.parametrize("as_pipeline", [False, True])
def test_freezing_changes_nothing(as_pipeline, tmp_path):
    folder = save_classifier(tmp_path, "bert")
    model = load_pipeline("text-classification", folder) if as_pipeline else load_model(folder)
    plain, frozen = (
        tuner(m).fit(TEXTS, some_labels(TRUTH)) for m in (model, FrozenEstimator(model))
    )
    loaded = pickle.loads(pickle.dumps(frozen))
    assert_array_equal(loaded.predict_proba(TEXTS), plain.predict_proba(TEXTS))
    assert cross_val_score(frozen, TEXTS, TRUTH, cv=2).min() > 0.85


@pytest.mark.parametrize(("kind", "tune"), [("vit", "auto"), ("resnet", "auto"), ("vit", "all")])
def test_an_image_classifier_is_tuned_like_a_text_one(kind, tune, tmp_path):
    colours = ["red", "green", "blue"]
    folder = save_image_model(
        tmp_path / "base", kind, AutoModelForImageClassification, id2label=dict(enumerate(colours))
    )
    images = [image for colour in colours for image in pictures(colour, 30, shape=(20, 24))]
    names = np.repeat(colours, 30)
    paths = [str(tmp_path / f"{row}.png") for row in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)

    labels = np.where(np.arange(90) % 2, names, "?")
    settings = {"unlabeled_label": "?", "tune": tune, "max_epochs": 2, "random_state": 0}
    bare, piped = (
        PostTunedClassifier(model, **settings).fit(X, labels)
        for model, X in (
            (AutoModelForImageClassification.from_pretrained(folder), images),
            (load_pipeline("image-classification", folder), paths),
        )
    )
    assert_allclose(bare.predict_proba(images), piped.predict_proba(paths), atol=1e-5)
    assert bare.predict(pictures("blue", 2, seed=1, shape=(40, 9))).tolist() == ["blue", "blue"]
    assert piped.score(paths[::2], names[::2]) > 0.9

    piped.estimator_.save_pretrained(tmp_path / "tuned")
    piped.tokenizer_.save_pretrained(tmp_path / "tuned")
    deployed = load_pipeline("image-classification", str(tmp_path / "tuned"))
    expected = piped.predict_proba(paths[::9])[:, ::-1]  # `classes_` is sorted
    assert_allclose(probabilities(deployed, paths[::9]), expected, atol=1e-3)


def test_two_classes_of_one_name_keep_their_own_logits(tmp_path):
    names = dict(enumerate(["oil", "crane", "crane"]))
    folder = save_text_model(tmp_path, "bert", AutoModelForSequenceClassification, id2label=names)
    by_number = tuner(load_model(folder)).fit(TEXTS).base_decision_function(TEXTS)
    by_name = tuner(load_model(folder)).fit(TEXTS, np.array(["crane", "oil"])[TRUTH])
    assert_allclose(by_name.base_decision_function(TEXTS), by_number[:, [1, 2, 0]])
