import numpy as np
import pytest

from waddler.board.joints import HEAD, LEGS
from waddler.board.observation import LAST_ACTION
from waddler.deploy_check import load
from waddler.export import export_checkpoint
from waddler.networks.checkpoint import load_checkpoint
from waddler.policies import CHECKPOINT_FILE, shipped


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_checkpoint_exports_to_the_actions_of_its_shipped_file(name):
    checkpoint = load_checkpoint(shipped()[name].with_name(CHECKPOINT_FILE))
    recorded = checkpoint.observations.numpy()
    observations = np.tile(recorded, (2, 1))
    perturbed = observations[len(recorded) :]
    perturbed += np.random.default_rng(0).normal(0, 0.3, perturbed.shape)
    shipped_file = load(shipped()[name], len(observations))
    exported_file = load(export_checkpoint(checkpoint).model(), len(observations))
    for _ in range(5):  # feeding the action back exercises the state that it carries
        expected = shipped_file.run(observations)[0]
        difference = np.abs(exported_file.run(observations)[0] - expected)
        assert difference[:, LEGS].max() < 2e-5
        assert difference[:, HEAD].max() < 5e-4  # actions that carry state are rounded to steps of 1/2048
        observations[:, LAST_ACTION] = expected
