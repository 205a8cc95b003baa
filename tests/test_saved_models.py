"""Saved models load whole. Run this file to add the samples of a new format."""

import dataclasses
import gzip
import inspect
import json
import pickle
import pickletools
import re
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.metrics import roc_auc_score
from support import (
    CASES,
    blobs,
    documents,
    few_labels,
    many_blobs,
    raw_table,
    small_net,
    word_table,
)

import sklearn_unsuprisk
from sklearn_unsuprisk import (
    CVDDOutlierDetector,
    D3REOutlierDetector,
    PostTunedClassifier,
    UnsupervisedRiskClassifier,
)
from sklearn_unsuprisk._saved.parts import _BY_NAME
from sklearn_unsuprisk._saved.state import FORMAT_VERSION
from sklearn_unsuprisk.networks import MLP, LeNet

FOLDER = Path(__file__).parent / "saved_models"
X, y = blobs(120)
IMAGES = blobs(120, n_features=64)[0].reshape(-1, 1, 8, 8).astype(np.float32)
SPREAD = blobs(120, distance=0)[0] * (1 + 5 * y[:, None])


def fit_images():
    detector = D3REOutlierDetector(
        module=LeNet((1, 8, 8), (2,), 4), n_folds=2, max_epochs=2, random_state=0
    )
    return detector.fit(IMAGES[:40], known_inlier=np.arange(40) < 20), IMAGES[:5]


BUILT_IN = {case.name: lambda case=case: (case.fit(X, y), X[:20]) for case in CASES} | {
    "quadratic": lambda: (UnsupervisedRiskClassifier(0.3, random_state=0).fit(SPREAD), SPREAD[:20]),
    "images": fit_images,
    "text": lambda: (
        CVDDOutlierDetector(word_table(), random_state=0).fit(documents("oil", 50)),
        documents("oil", 3, seed=1) + documents("sport", 3),
    ),
}

FIRST_FORMAT = dict.fromkeys(BUILT_IN, 1)
MANY, GROUPS = many_blobs(120)
TABLE, FEW = raw_table(MANY), few_labels(GROUPS)
MARKED = {"unlabeled_label": -1, "random_state": 0}
BUILT_IN |= {
    "table-groups": lambda: (UnsupervisedRiskClassifier(**MARKED).fit(TABLE, FEW), TABLE[:20]),
    "table-tuned": lambda: (PostTunedClassifier(**MARKED).fit(TABLE, FEW), TABLE[:20]),
    "table-detector": lambda: (
        D3REOutlierDetector(random_state=0).fit(
            TABLE, known_inlier=(GROUPS < 2) & (TABLE.index < 60), known_outlier=FEW == 2
        ),
        TABLE[:20],
    ),
}


def outputs(model, rows):
    return [
        model.score_samples(rows),
        model.predict(rows),
        np.array([epoch["train_loss"] for epoch in model.history_]),
    ]


@pytest.mark.parametrize("name", BUILT_IN)
def test_pickle_joblib_and_skops_round_trip(name, tmp_path):
    model, rows = BUILT_IN[name]()
    saved, generator = pickle.dumps(model), torch.get_rng_state()
    joblib.dump(model, tmp_path / "model")
    for loaded in (
        pickle.loads(saved),
        joblib.load(tmp_path / "model", mmap_mode="r"),
        skops.io.loads(skops.io.dumps(model), trusted=[type(model)]),
    ):
        for actual, expected in zip(outputs(loaded, rows), outputs(model, rows), strict=True):
            assert_array_equal(actual, expected)
    assert torch.equal(torch.get_rng_state(), generator)
    assert not model.__getstate__()["others"]
    strings = {
        argument for _, argument, _ in pickletools.genops(saved) if isinstance(argument, str)
    }
    modules = {s for s in strings if s.startswith(("torch", "skorch", "sklearn_unsuprisk."))}
    assert modules == {type(model).__module__}


def test_a_skops_file_of_format_2_loads_under_the_name_that_it_was_saved_with():
    trusted = ["sklearn_unsuprisk.D3REOutlierDetector"]
    model, rows, expected = skops.io.load(FOLDER / "detector-2.skops", trusted=trusted)
    assert_allclose(model.score_samples(rows), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", sklearn_unsuprisk.__all__)
def test_the_source_of_each_public_name_can_be_shown(name):
    assert re.search(f"(class|def) {name}", inspect.getsource(getattr(sklearn_unsuprisk, name)))


@pytest.mark.filterwarnings("ignore:p0=")  # the modules are untrained
def test_a_custom_or_edited_module_round_trips(case):
    edited = MLP(5)
    edited.layers[1] = torch.nn.Tanh()
    for module in (small_net(), edited):
        model = case.fit(X, y, case.with_module(module, max_epochs=2))
        assert_array_equal(
            pickle.loads(pickle.dumps(model)).score_samples(X), model.score_samples(X)
        )


def test_a_model_for_a_missing_gpu_loads_on_the_cpu(case):
    model = case.fit(X, y).set_params(device=torch.device("cuda", torch.cuda.device_count()))
    assert_array_equal(pickle.loads(pickle.dumps(model)).score_samples(X), model.score_samples(X))


@pytest.mark.parametrize(
    ("name", "version"),
    [(name, v) for name in BUILT_IN for v in range(FIRST_FORMAT.get(name, 2), FORMAT_VERSION + 1)],
)
def test_every_format_loads(name, version):
    model, rows, expected = pickle.loads(
        gzip.decompress((FOLDER / f"{name}-{version}.pkl.gz").read_bytes())
    )
    rows = pd.DataFrame(rows) if isinstance(rows, dict) else rows
    for actual, stored in zip(outputs(model, rows), expected, strict=True):
        assert_allclose(actual, stored, rtol=1e-4, atol=1e-4)
    assert vars(model).keys() == vars(BUILT_IN[name]()[0]).keys()


def sample(path):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads(gzip.decompress(path.read_bytes()))


@pytest.mark.filterwarnings("ignore:No row is a finding")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*-more.pkl.gz")), ids=lambda p: p.name)
def test_an_old_format_gives_the_answers_of_its_release_also_when_saved_again(path):
    loaded, rows, answers = sample(path)
    rows = pd.DataFrame(rows) if isinstance(rows, dict) else rows
    # Each CPU rounds a deep float32 network differently, by about 1e-7, and a tuned last layer
    # on an untrained transformer's near-equal features magnifies that a thousandfold.
    tolerance = 1e-3 if path.name.startswith("transformer-base") else 1e-5
    for model in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert not model.__getstate__().get("others")
        for name, expected in answers.items():
            found = getattr(model, name)
            if name == "explain":
                found = found(rows[0] if type(rows) is list else rows[:2])
            found = found(rows) if callable(found) else found
            if name == "review":
                reviews = found.astype(object).to_dict("list"), expected
                pd.testing.assert_frame_equal(*map(pd.DataFrame, reviews))
            elif np.asarray(expected).dtype.kind == "f":
                assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=name)
            else:
                assert np.all(found == expected), name


@pytest.mark.parametrize("name", ["streamed-classifier", "streamed-module", "streamed-detector"])
def test_a_format_1_stream_continues(name):
    model = sample(FOLDER / f"{name}-1-more.pkl.gz")[0]
    rows, labels = blobs(8, seed=1)
    before = model.score_samples(X)
    # Too few new rows to learn from alone, so the old ones must have been kept.
    after = model.partial_fit(np.repeat(rows[labels == 1], 2, axis=0)).score_samples(X)
    assert model.n_samples_seen_ == 120 + 2 * labels.sum()
    assert not np.array_equal(after, before) and roc_auc_score(y, after) > 0.95


def test_a_format_1_classifier_takes_gradient_steps():
    model = sample(FOLDER / "named-classifier-1-more.pkl.gz")[0]
    rows, labels = blobs(4096, seed=1)
    rows, labels = pd.DataFrame(rows + 1, columns=list("abcde")), model.classes_[labels]
    before = model.score(rows, labels)
    assert model.partial_fit(rows).score(rows, labels) > max(before, 0.97)


def schema():
    """The names that a saved model is read by."""
    estimators = [getattr(sklearn_unsuprisk, name) for name in sklearn_unsuprisk.__all__]
    found = {e.__name__: sorted(e._schema) for e in estimators if hasattr(e, "_schema")}
    for name, saved in _BY_NAME.items():
        if dataclasses.is_dataclass(saved):
            found[name] = [field.name for field in dataclasses.fields(saved)]
        elif name not in ("Part", "PlainModule") and issubclass(saved, torch.nn.Module):
            found[name] = list(inspect.signature(saved).parameters)
    # pickle finds these by their module.
    found["modules"] = sorted(e.__module__ for e in estimators if isinstance(e, type))
    return {name: found[name] for name in sorted(found) if not name.startswith("Format")}


def test_the_schema_is_that_of_the_format():
    assert schema() == json.loads((FOLDER / f"schema-{FORMAT_VERSION}.json").read_text())


def test_a_users_own_attributes_are_saved():
    model = UnsupervisedRiskClassifier()
    model.note = {"trained": "in May"}
    assert pickle.loads(pickle.dumps(model)).note == {"trained": "in May"}


def test_nothing_imports_an_old_format():
    for path in Path(sklearn_unsuprisk.__file__).parent.rglob("*.py"):
        assert not re.search(r"import.*format_\d|format_\d import", path.read_text()), path


def test_a_newer_format_raises():
    model = UnsupervisedRiskClassifier()
    with pytest.raises(ValueError, match=f"format {FORMAT_VERSION + 1}.*Upgrade"):
        model.__setstate__(model.__getstate__() | {"_format_version": FORMAT_VERSION + 1})


if __name__ == "__main__":
    (FOLDER / f"schema-{FORMAT_VERSION}.json").write_text(json.dumps(schema(), indent=1) + "\n")
    for name, fit in BUILT_IN.items():
        path = FOLDER / f"{name}-{FORMAT_VERSION}.pkl.gz"
        if not path.exists():
            model, rows = fit()
            # A pickled frame would need this version of pandas.
            plain = rows.astype({"day": str}).to_dict("list") if hasattr(rows, "loc") else rows
            saved = pickle.dumps((model, plain, outputs(model, rows)))
            path.write_bytes(gzip.compress(saved, mtime=0))
