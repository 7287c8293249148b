from dataclasses import replace

import pytest
import torch

from waddler.configs import Config, NetworkConfig
from waddler.errors import UsageError
from waddler.networks.actor import Actor
from waddler.networks.checkpoint import Checkpoint, load_checkpoint
from waddler.networks.wrappers import WRAPPERS
from waddler.networks.wrappers.walk import WalkParameters, WalkWrapper


def make_checkpoint(**network):
    config = Config(network=NetworkConfig(actor=(8,), **network))
    observations = 0.3 * torch.randn(16, 61, generator=torch.Generator().manual_seed(0))
    observations[:, 5] = -1
    return Checkpoint(config, 7, Actor(config).state_dict(), {}, observations)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_checkpoint_stores_its_wrapper_and_loads_to_the_same_policy(wrapper, tmp_path):
    checkpoint = make_checkpoint(wrapper=wrapper)
    checkpoint.save(tmp_path / "a.pt")
    stored = torch.load(tmp_path / "a.pt", weights_only=True)
    assert (stored["format"], stored["wrappers"]["policy"]["name"]) == (3, wrapper)
    loaded = load_checkpoint(tmp_path / "a.pt")
    assert loaded.wrappers == checkpoint.wrappers
    assert loaded.build_actor()(loaded.observations).equal(checkpoint.build_actor()(checkpoint.observations))


def test_a_changed_default_of_a_wrapper_does_not_change_a_stored_policy(tmp_path, monkeypatch):
    checkpoint = make_checkpoint()
    checkpoint.save(tmp_path / "a.pt")
    expected = checkpoint.build_actor()(checkpoint.observations)
    changed = replace(
        WalkWrapper.get_parameters(checkpoint.config), head_feedback=-WalkParameters.head_feedback
    )
    monkeypatch.setattr(WalkWrapper, "get_parameters", lambda config: changed)
    assert not replace(checkpoint, wrappers={}).build_actor()(checkpoint.observations).equal(expected)
    assert load_checkpoint(tmp_path / "a.pt").build_actor()(checkpoint.observations).equal(expected)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda stored: stored["wrappers"]["policy"].update(version=2), r"wrapper \(version 2\)"),
        (lambda stored: stored["wrappers"]["policy"].update(name="hop"), "no wrapper named 'hop'"),
        (lambda stored: stored["wrappers"]["policy"]["parameters"].pop("com_gain"), "is not the one"),
        (lambda stored: stored.pop("input_hashes"), "is damaged"),
        (lambda stored: stored.update(extra=1), "is damaged"),
    ],
)
def test_unknown_or_missing_keys_are_rejected(corrupt, message, tmp_path):
    stored = make_checkpoint().to_dict()
    corrupt(stored)
    torch.save(stored, tmp_path / "a.pt")
    with pytest.raises(UsageError, match=message):
        load_checkpoint(tmp_path / "a.pt")
