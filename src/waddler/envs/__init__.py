"""The vectorized environment and its tasks. Importing this package registers them with Gymnasium."""

from waddler.board.arrays import put
from waddler.envs.basic import BasicTask
from waddler.envs.mdp.context import StepContext
from waddler.envs.mdp.observations import ObservationTerm
from waddler.envs.mdp.terms import RewardConfig, reward_term
from waddler.envs.task import Task
from waddler.envs.tasks import config_for, load_task
from waddler.envs.tasks.specs.success import success_spec
from waddler.envs.trial import Recording, during
from waddler.sim.state import Motion

__all__ = [
    "BasicTask",
    "Motion",
    "ObservationTerm",
    "Recording",
    "RewardConfig",
    "StepContext",
    "Task",
    "config_for",
    "during",
    "load_task",
    "put",
    "reward_term",
    "success_spec",
]
