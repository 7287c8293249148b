import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from waddler.rl.distributed import SINGLE_PROCESS
from waddler.rl.losses import (
    adapt_learning_rate,
    compute_gaussian_kl,
    compute_log_prob,
    compute_surrogate_objective,
)
from waddler.rl.ppo import PPO
from waddler.rl.soap import Soap


@pytest.mark.parametrize(
    ("ratio", "advantage", "value", "slope"),
    [(1.1, 2, 2.2, 2), (1.5, 2, 2.4, 0), (0.5, 2, 1.0, 2), (0.5, -2, -1.6, 0), (1.5, -2, -3.0, -2)],
)
def test_clipping_removes_the_gain_but_never_the_loss(ratio, advantage, value, slope):
    ratio = torch.tensor([ratio], requires_grad=True)
    objective = compute_surrogate_objective(ratio, torch.tensor([float(advantage)]), 0.2)
    objective.backward()
    assert (objective.item(), ratio.grad.item()) == pytest.approx((value, slope))


def test_the_gaussian_formulas_agree_with_torch_distributions():
    torch.manual_seed(0)
    (x, old, new), (old_std, std) = torch.randn(3, 50, 4), torch.rand(2, 4) + 0.2
    constant = 2 * math.log(2 * math.pi)
    assert compute_log_prob(x, new, std) - constant == pytest.approx(
        Normal(new, std).log_prob(x).sum(1), rel=1e-4
    )
    expected = kl_divergence(Normal(old, old_std), Normal(new, std)).sum(1).mean()
    assert float(compute_gaussian_kl(old, old_std, new, std)) == pytest.approx(float(expected), rel=1e-4)


def compute_regression_loss(optimizer_class, shape):
    """The loss left on a regression whose inputs are strongly correlated."""
    torch.manual_seed(0)
    inputs = torch.randn(256, 16) * torch.logspace(0, -2, 16) @ torch.linalg.qr(torch.randn(16, 16)).Q
    expected, weights = torch.randn(shape) @ inputs.T, torch.nn.Parameter(torch.zeros(shape))
    optimizer = optimizer_class([weights], 0.03, (0.9, 0.99))
    for _ in range(200):
        optimizer.zero_grad()
        loss = (weights @ inputs.T - expected).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def test_soap_is_adam_on_a_vector_and_better_on_an_ill_conditioned_matrix():
    assert compute_regression_loss(Soap, (16,)) == pytest.approx(
        compute_regression_loss(torch.optim.Adam, (16,)), rel=1e-2
    )
    assert compute_regression_loss(Soap, (8, 16)) < 0.5 * compute_regression_loss(torch.optim.Adam, (8, 16))


@pytest.mark.parametrize(("loss", "is_applied"), [(torch.exp, True), (torch.sqrt, False), (torch.log, False)])
def test_a_step_with_a_non_finite_loss_or_gradient_is_skipped(loss, is_applied):
    weight = torch.nn.Parameter(torch.zeros(()))
    PPO._step_optimizer(loss(weight), torch.optim.SGD([weight], 0.5), SINGLE_PROCESS, 1)
    assert weight.item() == -0.5 * is_applied


@pytest.mark.parametrize(
    ("kl", "factor"), [(0.02, 1), (0.04, 0.5**0.25), (0.0, 1.2), (9.0, 1 / 1.5), (math.nan, 1 / 1.5)]
)
def test_the_learning_rate_follows_the_fourth_root_of_the_kl_ratio_within_bounds(kl, factor):
    assert adapt_learning_rate(1e-3, kl, target_kl=0.02) == pytest.approx(1e-3 * factor)
