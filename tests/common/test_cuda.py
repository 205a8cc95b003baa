"""Every estimator on CUDA: always on the simulated device, and on a real one if there is one."""

import os
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from simulated_cuda import simulated_cuda
from sklearn.frozen import FrozenEstimator
from support import auroc, blobs, documents, small_net, word_table
from tiny_models import pictures, save_image_model, save_text_model
from torch import nn
from transformers import (
    AutoModelForImageClassification,
    AutoModelForSequenceClassification,
    pipeline,
)

from sklearn_unsuprisk import CVDDOutlierDetector, ImageEncoder, PostTunedClassifier

X, y = blobs(300)
TEXTS = documents("oil", 20, seed=1) + documents("sport", 20)
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["simulated", pytest.param("real", marks=needs_a_gpu)])
def cuda(request):
    """Yields the record of the simulated device's work, or None for a real one."""
    if request.param == "real":
        yield None
        return
    with simulated_cuda() as device:
        yield device
    assert device.n_operations, "nothing ran on the device"


def without_float64(cuda, compute, rows):
    """Consumer GPUs multiply float64 matrices up to 64 times more slowly."""
    dtypes = cuda.product_dtypes if cuda else set()
    dtypes.clear()
    result = compute(rows)
    assert torch.float64 not in dtypes
    return result


def loaded_without_a_gpu(cuda, model, method, rows):
    """Return what the pickled model answers where torch sees no GPU."""
    if cuda:  # it refuses to pickle its tensors, and a second process would only take time
        saved = pickle.dumps(model)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "device_count", lambda: 0)
            before, answer = cuda.n_operations, getattr(pickle.loads(saved), method)(rows)
        assert cuda.n_operations == before
        return answer
    code = (
        "import pickle, sys; model, rows = pickle.load(sys.stdin.buffer); "
        f"pickle.dump(model.{method}(rows), sys.stdout.buffer)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code],
        input=pickle.dumps((model, rows)),
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        check=True,
    )
    return pickle.loads(result.stdout)


def check_on_cuda(cuda, model, rows, method="score_samples", atol=1e-3):
    """Return the model's answer, which needs no float64 and is the same once saved."""
    answer = without_float64(cuda, getattr(model, method), rows)
    assert_allclose(loaded_without_a_gpu(cuda, model, method, rows), answer, atol=atol, rtol=atol)
    return answer


def test_cuda_agrees_with_the_cpu(cuda, case):
    on_gpu = check_on_cuda(cuda, case.fit(X, y, device="cuda"), X)
    assert np.corrcoef(case.fit(X, y).score_samples(X), on_gpu)[0, 1] > 0.97


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_a_users_module(cuda, case, mixed_precision):
    model = case.with_module(small_net, device="cuda", mixed_precision=mixed_precision)
    check_on_cuda(cuda, case.fit(X, y, model), X, atol=0.1 if mixed_precision else 1e-3)
    assert auroc(model, X, y) > 0.98


def test_a_frame_with_categories_and_gaps(cuda, case):
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(X[:, 0] > 1, "high", "low"))
    frame.loc[::7, "x1"] = np.nan
    model = case.fit(frame, y, device="cuda")
    check_on_cuda(cuda, model, frame)
    assert auroc(model, frame, y) > 0.9


def test_sparse_rows_with_mixed_precision(cuda, case):
    rows = sparse.hstack([X, sparse.random(len(X), 2000, 0.001, random_state=0)], format="csr")
    on_cpu, on_gpu = (
        case.fit(rows, y, device=device, mixed_precision=True) for device in ("cpu", "cuda")
    )
    scores = check_on_cuda(cuda, on_gpu, rows, atol=0.1)
    assert np.corrcoef(on_cpu.score_samples(rows), scores)[0, 1] > 0.9


class Recurrent(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.lstm = nn.LSTM(1, 8, num_layers=2, dropout=dropout, batch_first=True)
            self.last = nn.Linear(8, 1)

    def forward(self, X):
        return self.last(self.lstm(X[..., None])[0][:, -1])


def test_all_weights_of_an_lstm_train_without_dropout(cuda):
    with_dropout, without = (
        PostTunedClassifier(
            Recurrent(dropout),
            p0=0.3,
            strategy="published",
            tune="all",
            max_epochs=3,
            device="cuda",
            random_state=0,
        ).fit(X)
        for dropout in (0.5, 0.0)
    )
    assert_allclose(with_dropout.score_samples(X), without.score_samples(X), atol=1e-5)
    lstm = with_dropout.estimator_.lstm
    assert (lstm.training, lstm.dropout) == (False, 0.5)
    assert not torch.equal(lstm.weight_hh_l0.cpu(), Recurrent(0.5).lstm.weight_hh_l0)


@pytest.mark.parametrize(
    ("kind", "hold", "tune"),
    [("bert", FrozenEstimator, "auto"), ("gpt2", lambda p: p, "all"), ("vit", lambda p: p, "all")],
    ids=["frozen", "decoder", "images"],
)
def test_a_pipeline_on_the_gpu(cuda, kind, hold, tune, tmp_path):
    task, rows = "text-classification", TEXTS
    if kind == "vit":
        task, rows = "image-classification", np.r_[pictures("red", 20), pictures("blue", 20)]
        folder = save_image_model(tmp_path, kind, AutoModelForImageClassification)
    else:
        folder = save_text_model(tmp_path, kind, AutoModelForSequenceClassification)
    classify, truth = pipeline(task, folder, device="cpu"), np.repeat([0, 1], 20)
    classify.device = classify.model.to("cuda").device
    tuned = PostTunedClassifier(
        hold(classify), tune=tune, max_epochs=1, device="cuda", random_state=0
    ).fit(rows, truth)
    assert np.mean((check_on_cuda(cuda, tuned, rows) > 0) == truth) > 0.9
    assert classify.model.device.type == classify.device.type == "cuda"


@pytest.mark.parametrize("encoder", ["table", "transformer"])
def test_the_text_detector(cuda, encoder, tiny_bert):
    make = partial(CVDDOutlierDetector, word_table() if encoder == "table" else tiny_bert)
    texts, known = documents("oil", 130), None
    if encoder == "table":  # unlabeled outliers bring in post-tuning, which is slow to simulate
        texts, known = texts + documents("sport", 30, seed=2), np.arange(160) < 100
    on_cpu, on_gpu = (
        make(device=device, max_epochs=2, random_state=0).fit(texts, known_inlier=known)
        for device in ("cpu", "cuda")
    )
    assert on_gpu.post_tuned_ == (known is not None)
    assert np.corrcoef(on_cpu.score_samples(TEXTS), check_on_cuda(cuda, on_gpu, TEXTS))[0, 1] > 0.99
    assert set(on_gpu.explain("oil referee").index) == {"oil", "referee"}


def test_the_image_encoder(cuda, tmp_path):
    images, make = pictures("red", 5), partial(ImageEncoder, save_image_model(tmp_path, "resnet"))
    on_gpu = check_on_cuda(cuda, make(device="cuda").fit(images), images, "transform")
    assert_allclose(on_gpu, make().fit_transform(images), atol=1e-3)
    halved = make(device="cuda", mixed_precision=True).fit_transform(images)
    assert 0 < np.abs(halved - on_gpu).max() < 0.1
