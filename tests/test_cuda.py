import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import auroc, blobs, documents, small_net

from sklearn_unsuprisk import CVDDOutlierDetector

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
X, y = blobs(1000)


def test_cuda_agrees_with_the_cpu(case):
    on_cpu, on_gpu = (case.fit(X, y, device=device) for device in ("cpu", "cuda"))
    assert next(on_gpu.net_.module_.parameters()).is_cuda
    assert np.corrcoef(on_cpu.score_samples(X), on_gpu.score_samples(X))[0, 1] > 0.97


def test_mixed_precision(case):
    model = case.with_module(small_net, device="cuda", mixed_precision=True)
    assert auroc(case.fit(X, y, model), X, y) > 0.98


def test_text_on_cuda_agrees_with_the_cpu(tiny_bert):
    texts = documents("oil", 20, seed=1) + documents("sport", 20)
    on_cpu, on_gpu = (
        CVDDOutlierDetector(tiny_bert, device=device, random_state=0).fit(documents("oil", 200))
        for device in ("cpu", "cuda")
    )
    assert np.corrcoef(on_cpu.score_samples(texts), on_gpu.score_samples(texts))[0, 1] > 0.99


@pytest.mark.parametrize("own_module", [False, True])
def test_a_model_from_the_gpu_loads_without_one(case, own_module):
    model = case.with_module(small_net(), device="cuda") if own_module else case.make(device="cuda")
    case.fit(X, y, model)
    code = (
        "import pickle, sys; model, X = pickle.load(sys.stdin.buffer); "
        "pickle.dump((model.score_samples(X), model.predict(X)), sys.stdout.buffer)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code],
        input=pickle.dumps((model, X)),
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        check=True,
    )
    scores, predictions = pickle.loads(result.stdout)
    assert_allclose(scores, model.score_samples(X), atol=1e-3)
    assert np.isclose(predictions, model.predict(X), atol=1e-3).mean() > 0.995
