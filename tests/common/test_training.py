"""Settings, seeding and interruptions behave the same in every estimator."""

import copy
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from support import auroc, blobs, small_net, trained

from sklearn_unsuprisk.networks import LeNet, WideResNet

X, y = blobs()


def test_one_seed_gives_one_model_and_leaves_global_generators_alone(case):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = states()
    first = case.fit(X, y).score_samples(X)
    assert states() == before
    torch.manual_seed(1)
    assert_array_equal(case.fit(X, y).score_samples(X), first)


def test_a_module_instance_is_never_changed(case):
    module = trained(small_net(), X, y, n_steps=20)
    weights = copy.deepcopy(module.state_dict())
    model = case.with_module(module)
    first = case.fit(X, y, model).score_samples(X)
    assert_array_equal(case.fit(X, y, model).score_samples(X), first)
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert module.training


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_module_class_is_trained(case, n_outputs):
    model = case.with_module(lambda: torch.nn.LazyLinear(n_outputs), lr=0.02)
    assert auroc(case.fit(X, y, model), X, y) > 0.98


def test_settings_reach_the_optimizer(case):
    rates, sizes = set(), set()

    class Recording(torch.optim.SGD):
        def step(self, closure):
            rates.add(self.param_groups[0]["lr"])
            return super().step(closure)

    class Watcher(Callback):
        def on_batch_end(self, net, batch, **_):
            sizes.add(len(batch[0]))

    # Post-tuning trains its base on the twelve labels.
    for batch_size in (4, 8) if case.name == "post-tuned" else (30, 60):
        settings = {"optimizer": Recording, "lr": 0.0123, "max_epochs": 3, "batch_size": batch_size}
        model = case.fit(X, y, callbacks=[Watcher()], **settings)
    assert rates == {0.0123}
    assert 2 * (size := max(sizes) // 2) == max(sizes) and size in sizes
    assert model.history_[:, "epoch"] == [1, 2, 3]


def test_a_scheduler_replaces_the_built_in_one_and_is_left_as_it_was(case):
    scheduler, rates = LRScheduler("ExponentialLR", gamma=0.5), []

    class Watcher(Callback):
        def on_batch_end(self, net, **_):
            rates.append(net.optimizer_.param_groups[0]["lr"] / net.lr)

    case.fit(X, y, max_epochs=3, callbacks=[scheduler, Watcher()])
    assert set(rates) == {1, 0.5, 0.25}
    assert not hasattr(scheduler, "lr_scheduler_")


def test_training_lowers_the_loss(case):
    losses = case.fit(X, y, case.with_module(small_net, lr=0.003)).history_[:, "train_loss"]
    assert losses[-1] < 0.9 * losses[0]


def test_progress_bar_only_when_verbose(case, capsys):
    case.fit(X, y)
    assert capsys.readouterr() == ("", "")
    case.fit(X, y, verbose=1)
    assert "epoch" in capsys.readouterr().err


def test_early_stopping_is_not_an_interrupt(case):
    stopper = EarlyStopping("train_loss", patience=2, threshold=1e6, threshold_mode="abs")
    assert len(case.fit(X, y, max_epochs=50, callbacks=[stopper]).history_) == 3


def test_ctrl_c_raises_and_leaves_no_model(case):
    class Interrupt(Callback):
        def on_batch_end(self, net, **_):
            raise KeyboardInterrupt

    model = case.make(callbacks=[EarlyStopping("train_loss"), Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        case.fit(X, y, model)
    with pytest.raises(NotFittedError):
        model.score_samples(X)


@pytest.mark.parametrize("lr", [1e4, 1e30])
def test_a_huge_learning_rate_is_never_silent(case, lr):
    with pytest.raises((ValueError, ConvergenceWarning), match="`lr`"):
        case.fit(X, y, lr=lr)


def test_a_missing_gpu_raises_before_any_work(case):
    with pytest.raises(ValueError, match="CUDA GPU"):
        case.fit(None, y, device=f"cuda:{torch.cuda.device_count()}")


def test_fitting_inside_no_grad(case):
    with torch.no_grad():
        assert auroc(case.fit(X, y), X, y) > 0.95


@pytest.mark.parametrize(
    "network",
    [lambda: LeNet((1, 6, 7), (4,), 8), lambda: WideResNet(1, 10, 1)],
    ids=["lenet", "wrn"],
)
def test_image_networks_train_in_mixed_precision(network):
    from sklearn_unsuprisk import D3REOutlierDetector

    rows, labels = blobs(100, n_features=42, distance=12)
    images = rows.reshape(-1, 1, 6, 7)
    detector = D3REOutlierDetector(
        module=network,
        blend=False,
        n_folds=1,
        max_epochs=15,
        batch_size=16,
        mixed_precision=True,
        random_state=0,
    )
    detector.fit(images, known_inlier=(labels == 1) & (np.arange(100) % 2 == 0))
    assert auroc(detector, images, labels) > 0.95
