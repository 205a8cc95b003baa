from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import linear_sum_assignment
from scipy.stats import norm
from torch import nn

from sklearn_unsuprisk.losses import NonNegativeBregmanLoss, UnsupervisedRiskLoss

MARGIN_LOSSES = {
    "hinge": lambda margin: max(0.0, 1 - margin),
    "exponential": lambda margin: np.exp(-margin),
    "logistic": lambda margin: np.logaddexp(0, -margin),
}
DIVERGENCES = ["lsif", "ukl", "bkl", "pu"]
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
score_lists = st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=30)


@pytest.mark.parametrize("loss", MARGIN_LOSSES)
@pytest.mark.parametrize(("p0", "spread"), [(0.1, 0.3), (0.5, 1.0), (0.8, 3.0)])
def test_risk_equals_its_integral(loss, p0, spread):
    scores = spread * np.random.default_rng(0).normal(0.2, 1, 200)
    low, high = np.split(np.sort(scores), [round(200 * p0)])

    def expected_loss(side, sign):
        mean, std = side.mean(), side.std()
        return quad(
            lambda s: norm.pdf(s, mean, std) * MARGIN_LOSSES[loss](sign * s),
            mean - 12 * std,
            mean + 12 * std,
            points=[sign],
        )[0]

    expected = p0 * expected_loss(low, -1) + (1 - p0) * expected_loss(high, 1)
    risk = UnsupervisedRiskLoss(p0, loss)(torch.tensor(scores))
    assert risk.item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("loss", MARGIN_LOSSES)
def test_two_logits_give_the_risk_of_their_difference(loss):
    logits = torch.tensor(np.random.default_rng(0).normal(size=(50, 2)))
    expected = UnsupervisedRiskLoss(0.3, loss)(logits[:, 1] - logits[:, 0])
    for p0 in (0.3, [0.3, 0.7], {1: 0.7}, {"ham": 0.3, "spam": 0.7}):
        torch.testing.assert_close(UnsupervisedRiskLoss(p0, loss)(logits), expected)


@pytest.mark.parametrize("loss", MARGIN_LOSSES)
@pytest.mark.parametrize("seed", range(3))
def test_risk_of_many_classes_against_monte_carlo(loss, seed):
    rng, sizes = np.random.default_rng(seed), np.array([200, 100, 60, 40])
    logits = 0.5 * rng.normal(size=(400, 4)) + rng.normal(size=4)
    seats = np.repeat(np.arange(4), sizes)
    groups = seats[linear_sum_assignment(logits[:, seats], maximize=True)[1]]
    draws, expected = rng.normal(size=20_000), 0.0
    for k, j in permutations(range(4), 2):
        margins = logits[groups == k, k] - logits[groups == k, j]
        sampled = np.vectorize(MARGIN_LOSSES[loss])(margins.mean() + margins.std() * draws)
        expected += sizes[k] / 400 * sampled.mean()
    risk = UnsupervisedRiskLoss(sizes / 400, loss)(torch.tensor(logits))
    assert risk.item() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("loss", MARGIN_LOSSES)
def test_risk_gradient(loss):
    scores = torch.tensor(np.random.default_rng(0).normal(size=15), requires_grad=True)
    assert torch.autograd.gradcheck(UnsupervisedRiskLoss(0.3, loss), scores)


@pytest.mark.parametrize("loss", MARGIN_LOSSES)
@seeded
@given(values=score_lists, repeats=st.integers(1, 3), p0=st.floats(0.001, 0.999))
def test_risk_is_finite_with_ties_and_far_tails(loss, values, repeats, p0):
    scores = torch.tensor(values * repeats, requires_grad=True)
    risk = UnsupervisedRiskLoss(p0, loss)(scores)
    risk.backward()
    assert torch.isfinite(risk) and risk > -1e-6
    assert torch.isfinite(scores.grad).all()


@pytest.mark.parametrize("loss", MARGIN_LOSSES)
@seeded
@given(values=st.lists(st.floats(-5, 5), min_size=10, max_size=10), n_low=st.integers(1, 9))
def test_risk_ignores_order_and_mirrors_with_the_prior(loss, values, n_low):
    scores, p0 = torch.tensor(values, dtype=torch.float64), n_low / 10
    mirrored = UnsupervisedRiskLoss(1 - p0, loss)(-scores.flip(0))
    assert UnsupervisedRiskLoss(p0, loss)(scores).item() == pytest.approx(mirrored.item())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: UnsupervisedRiskLoss(30), r"\(0, 1\)"),
        (lambda: UnsupervisedRiskLoss(0.5, "l2"), "hinge"),
        (lambda: UnsupervisedRiskLoss(0.5)(torch.zeros(4, 3)), r"shape \(n, 2\)"),
        (lambda: UnsupervisedRiskLoss([0.5, 0.3, 0.3]), "sum to 1.1"),
        (lambda: UnsupervisedRiskLoss(0.5)(torch.zeros(1)), "at least 2"),
        (lambda: NonNegativeBregmanLoss("kl"), "ukl"),
        (lambda: NonNegativeBregmanLoss(upper_bound=0.5), "at least 1"),
        (lambda: NonNegativeBregmanLoss(correction="abs"), "clamp"),
        (lambda: NonNegativeBregmanLoss()(torch.zeros(0), torch.zeros(2)), "each sample"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("loss", DIVERGENCES)
def test_bregman_matches_the_published_formula(loss):
    c, criterion = 0.4, NonNegativeBregmanLoss(loss, upper_bound=2.5)
    l1, l2 = {
        "lsif": (lambda r: r**2 / 2, lambda r: c * r**2 / 2 - r),
        "ukl": (lambda r: r, lambda r: c * r - r.log()),
        "bkl": (torch.log1p, lambda r: c * r.log1p() - (r / (1 + r)).log()),
        "pu": (lambda r: -(1 - c * r).log(), lambda r: -c * (c * r).log()),
    }[loss]
    outputs = torch.tensor(np.random.default_rng(0).normal(size=(2, 20)), requires_grad=True)
    for shift in (0.0, 4.0):  # a positive bracket, then a negative one
        nu, de = outputs[0] + shift, outputs[1]
        r_nu, r_de = criterion.ratio(nu), criterion.ratio(de)
        bracket = l1(r_de).mean() - c * l1(r_nu).mean()
        assert (bracket < 0) == (shift > 0)
        torch.testing.assert_close(criterion(nu, de), bracket.relu() + l2(r_nu).mean())
        assert torch.autograd.gradcheck(criterion, (nu, de))


def test_ascent_keeps_the_value_and_raises_the_bracket():
    nu, de = torch.full((3,), 5.0), torch.full((3,), -5.0, requires_grad=True)
    value = NonNegativeBregmanLoss(correction="ascent")(nu, de)
    value.backward()
    assert value.item() == NonNegativeBregmanLoss()(nu, de).item()
    assert (de.grad < 0).all()


@pytest.mark.parametrize("loss", DIVERGENCES)
def test_bregman_recovers_a_known_ratio(loss):
    p, q = torch.tensor([1, 3, 6]), torch.tensor([5, 2, 3])
    nu, de = torch.arange(3).repeat_interleave(p), torch.arange(3).repeat_interleave(q)
    criterion, outputs = NonNegativeBregmanLoss(loss, 3.0), torch.zeros(3, requires_grad=True)
    optimizer = torch.optim.Adam([outputs], 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        criterion(outputs[nu], outputs[de]).backward()
        optimizer.step()
    torch.testing.assert_close(criterion.ratio(outputs), p / q, atol=0.01, rtol=0)


# The floor is the least value of l2 at C = 1/2. BKL is bounded below even uncorrected.
@pytest.mark.parametrize(("loss", "floor"), [("lsif", -1.0), ("ukl", 1 - np.log(2)), ("pu", 0.0)])
def test_only_the_uncorrected_loss_runs_away(loss, floor):
    def final_loss(correction):
        torch.manual_seed(0)
        nu, de = torch.randn(2, 20, 30)
        net = nn.Sequential(nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 1))
        optimizer = torch.optim.Adam(net.parameters(), 0.02)
        for _ in range(150):
            value = NonNegativeBregmanLoss(loss, 2.0, correction)(net(nu), net(de))
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
        return value.item()

    assert final_loss(None) < floor - 3
    assert final_loss("clamp") > floor - 1e-4


@pytest.mark.parametrize("loss", DIVERGENCES)
@seeded
@given(nu=score_lists, de=score_lists, bound=st.floats(1, 100))
def test_bregman_is_finite(loss, nu, de, bound):
    outputs = [torch.tensor(values, requires_grad=True) for values in (nu, de)]
    value = NonNegativeBregmanLoss(loss, bound, "ascent")(*outputs)
    value.backward()
    assert all(torch.isfinite(t).all() for t in (value, outputs[0].grad, outputs[1].grad))
