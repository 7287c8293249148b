from types import SimpleNamespace

import pytest
import torch

from waddler.configs import NetworkConfig, PpoConfig
from waddler.networks.critic import Critic
from waddler.rl.advantages import compute_advantages, compute_returns


def estimate_advantages(terminated=(0, 0, 0), valid=(1, 1, 1), excluded=(0, 0, 0)):
    """One environment with rewards 1, 2, 3 and values 10, 20, 30, 40; gamma is 0.9 and lambda 0.5."""
    rewards, values = torch.tensor([[1.0], [2], [3]]), torch.tensor([[10.0], [20], [30], [40]])
    terminated, valid, excluded = (torch.tensor(x).bool()[:, None] for x in (terminated, valid, excluded))
    return compute_advantages(rewards, values, terminated, valid, 0.9, 0.5, excluded)[:, 0].tolist()


def test_advantages_match_a_hand_computed_case():
    # Each TD error is 9: 1 + 18 - 10, 2 + 27 - 20 and 3 + 36 - 30. The trace decay is 0.45.
    assert estimate_advantages() == pytest.approx([9 + 0.45 * 13.05, 9 + 0.45 * 9, 9])


def test_an_excluded_step_adds_no_td_error_but_propagates_the_trace():
    assert estimate_advantages(excluded=(0, 1, 0)) == pytest.approx([9 + 0.45**2 * 9, 0.45 * 9, 9])


def test_a_termination_is_not_bootstrapped():
    expected = [9 + 0.45 * -18, 2 - 20, 0]
    assert estimate_advantages(terminated=(0, 1, 0), valid=(1, 1, 0)) == pytest.approx(expected)


def test_a_truncation_is_bootstrapped_from_its_last_state_and_ends_the_trace():
    assert estimate_advantages(valid=(1, 0, 1)) == pytest.approx([1 + 0.9 * 20 - 10, 0, 9])


@pytest.mark.parametrize(("exponent", "expected_ratio"), [(0.0, 10.0), (1.0, 1.0)])
def test_advantages_are_divided_by_the_predicted_scale(exponent, expected_ratio):
    rewards = torch.tensor([[1.0, -1, 10, -10]])
    critic = Critic(NetworkConfig(symmetric=False), [0], [1])
    critic.forward = lambda inputs: (torch.zeros(2, 4), rewards.abs().log().expand(2, 4))
    all_false = torch.zeros(1, 4, dtype=torch.bool)
    rollout = SimpleNamespace(
        privileged=torch.zeros(2, 4, 1),
        rewards=rewards,
        terminated=all_false,
        valid=~all_false,
        disturbance_mask=all_false,
    )
    targets = compute_returns(
        critic, rollout, torch.arange(4), PpoConfig(advantage_scale_exponent=exponent), 0
    )
    assert float(targets.advantages[2] / targets.advantages[0]) == pytest.approx(expected_ratio, rel=1e-4)
    assert targets.advantage_scales == pytest.approx(rewards[0].abs() / 5.5)
