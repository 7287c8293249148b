import json

import pytest
import torch

from waddler.configs import Config, NetworkConfig
from waddler.export import export_checkpoint
from waddler.networks.actor import Actor
from waddler.networks.checkpoint import Checkpoint
from waddler.networks.wrappers import action_state

MAX_COUNTS = torch.full((3,), 127.0)


def test_every_ramp_count_round_trips_in_float32_and_never_reads_as_the_recovery_flag():
    generator = torch.Generator().manual_seed(0)
    actions = 5 * torch.rand(5100, 14, generator=generator) - 2.5
    counts = torch.arange(-127.0, 128).repeat(20)[:, None] * torch.tensor([1, -1, 1])
    encoded = action_state.encode_ramp_counts(actions, counts)
    assert action_state.decode_ramp_counts(encoded, -MAX_COUNTS, MAX_COUNTS).equal(counts)
    assert not action_state.decode_recovery_flag(encoded).any()
    assert (encoded - actions).abs().max() < 1 / 2048

    flagged = action_state.encode_recovery_flag(encoded)
    assert action_state.decode_recovery_flag(flagged).all()
    assert not action_state.decode_ramp_counts(flagged, -MAX_COUNTS, MAX_COUNTS).any()


@pytest.mark.parametrize(
    ("network", "expected_fields"),
    [
        ({"wrapper": "none"}, []),
        ({"wrapper": "skill"}, []),
        ({"wrapper": "walk"}, ["twist_ramp"]),
        ({"wrapper": "walk", "use_recovery_policy": True}, ["twist_ramp", "recovery_flag"]),
        ({"wrapper": "tumbling_skill"}, ["recovery_flag"]),
        ({"wrapper": "reversible_skating"}, ["twist_ramp", "heading_error"]),
    ],
)
def test_the_metadata_declares_the_state_in_the_last_action(network, expected_fields):
    config = Config(network=NetworkConfig(actor=(8,), **network))
    checkpoint = Checkpoint(config, 0, Actor(config).state_dict(), {}, torch.zeros(1, 61))
    metadata = export_checkpoint(checkpoint).model().metadata
    assert list(json.loads(metadata.get("last_action_state", "{}"))) == expected_fields
    assert metadata.get("requires_exact_last_action") == ("true" if expected_fields else None)
