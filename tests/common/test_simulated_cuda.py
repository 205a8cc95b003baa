"""The simulated device catches the faults that it is there for."""

import pickle

import numpy as np
import pytest
import torch
from simulated_cuda import simulated_cuda
from support import blobs
from torch import nn

from sklearn_unsuprisk import UnsupervisedRiskClassifier


@pytest.fixture
def device():
    with simulated_cuda() as device:
        yield device


def backward_through_an_lstm(x, training=False):
    nn.LSTM(3, 2).to("cuda").train(training)(x)[0].sum().backward()


FAULTS = {
    "mixed operands": (lambda x: x + torch.ones(3), "same device"),
    "a view": (lambda x: x[0] @ torch.ones(3), "same device"),
    "a module left behind": (lambda x: nn.Linear(3, 1)(x), "same device"),
    "a GPU index into host rows": (lambda x: torch.ones(3)[x[0].long()], "same device"),
    "a host total": (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
    "numpy": (np.asarray, "to numpy"),
    "a host generator": (lambda x: x.normal_(generator=torch.Generator()), "generator"),
    "pickling": (pickle.dumps, "without a GPU"),
    "pickled weights": (lambda x: pickle.dumps(nn.Linear(3, 1).to(x)), "without a GPU"),
    "sparse halves": (lambda x: x.bfloat16().to_sparse() @ x.bfloat16(), "addmm_sparse"),
    "an LSTM in evaluation mode": (backward_through_an_lstm, "training mode"),
}


@pytest.mark.parametrize(("fault", "message"), FAULTS.values(), ids=FAULTS)
def test_what_cuda_refuses_raises(device, fault, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        fault(torch.ones(3, 3, device="cuda"))


def test_what_cuda_allows_runs(device):
    host = torch.arange(3.0, requires_grad=True)
    x = host.to("cuda")
    (x[torch.tensor([0, 2])] * torch.tensor(2.0)).sum().backward()
    assert x.is_cuda and not host.is_cuda and not host.grad.is_cuda
    assert host.grad.tolist() == [2, 0, 2] and x.detach().cpu().numpy().tolist() == [0, 1, 2]
    backward_through_an_lstm(torch.ones(3, 3, device="cuda"), training=True)
    assert device.product_dtypes == {torch.float32}


class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(5, 1)
        self.scale = torch.ones(5)  # not a buffer, so `to` leaves it on the host

    def forward(self, X):
        return super().forward(X * self.scale)


def test_a_fault_planted_in_an_estimator_fails_only_on_the_device(device):
    model = UnsupervisedRiskClassifier(0.3, module=Scaled, max_epochs=1, random_state=0)
    model.fit(blobs()[0])
    assert device.n_operations == 0
    with pytest.raises(RuntimeError, match="same device"):
        model.set_params(device="cuda").fit(blobs()[0])
