"""Each kind of transformer gives the text detector the embedding that its makers intend."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
from support import documents
from tiny_models import TEXT_MODELS, save_text_model

from sklearn_unsuprisk import CVDDOutlierDetector

TEXTS = np.array(documents("oil", 30), dtype=object)


def fit(folder, **params):
    return CVDDOutlierDetector(folder, max_epochs=1, random_state=0, **params).fit(TEXTS)


def assert_embeds_as(detector, model, prompt=None):
    model.tokenizer.pad_token = "<pad>"  # it asks for one even for a single text
    expected = [model.encode(text, prompt=prompt, normalize_embeddings=True) for text in TEXTS]
    assert_allclose(detector._encode(TEXTS).directions(), expected, atol=1e-5)


@pytest.mark.parametrize("kind", TEXT_MODELS)
def test_each_architecture_and_awkward_texts(kind, tmp_path):
    detector = fit(save_text_model(tmp_path, kind), max_tokens=None)
    assert_embeds_as(detector, SentenceTransformer(str(tmp_path)))
    texts = ["", "oil " * 2000, "oil barrel"]
    scores = detector.score_samples(texts)
    assert np.isfinite(scores).all() and detector.explain("").empty
    assert_allclose([detector.score_samples([text])[0] for text in texts], scores, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "pooling", "has_dense_layer"),
    [
        ("bert", {"pooling_mode": "cls"}, True),
        ("llama", {"pooling_mode": "lasttoken"}, False),
        ("t5", {"pooling_mode": "mean", "include_prompt": False}, False),
    ],
)
def test_a_models_own_pooling_and_prompt(kind, pooling, has_dense_layer, tmp_path):
    layers = [Transformer(save_text_model(tmp_path / "base", kind)), Pooling(32, **pooling)]
    layers += [Dense(32, 8, activation_function=torch.nn.Tanh())] * has_dense_layer
    model = SentenceTransformer(modules=layers, prompts={"a": "query: "}, default_prompt_name="a")
    model.save(str(tmp_path / "card"), create_model_card=False)
    detector = fit(tmp_path / "card")
    assert_embeds_as(detector, model)

    whole, shortened = scores = detector.score_samples(["oil referee barrel", "oil barrel"])
    contributions = detector.explain("oil referee barrel")
    assert set(contributions.index) == {"oil", "referee", "barrel"}
    assert contributions["referee"] == pytest.approx(whole - shortened, abs=1e-3)
    loaded = pickle.loads(pickle.dumps(detector))
    assert_array_equal(loaded.score_samples(["oil referee barrel", "oil barrel"]), scores)


@pytest.mark.parametrize(
    ("name", "prefix", "expected"),
    [("e5-base-v2", None, ""), ("e5-base-v2", "query: ", "query: "), ("other", "today ", "today ")],
)
def test_the_prefix(name, prefix, expected, tmp_path):
    folder = save_text_model(tmp_path / name, "bert")
    detector = fit(folder, prefix=prefix)
    assert_embeds_as(detector, SentenceTransformer(folder), expected)
    assert list(detector.explain("oil").index) == ["oil"]
