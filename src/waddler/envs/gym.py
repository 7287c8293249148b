"""Every task as a Gymnasium environment, single or natively vectorized."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from waddler.board.settings import CONTROL_HZ
from waddler.configs.document import merge_document, validate
from waddler.envs.env import RobotEnv
from waddler.envs.task import PAST_EVERY_CURRICULUM
from waddler.envs.tasks import config_for, resolve_task_config
from waddler.errors import UsageError, make_unknown_name_error
from waddler.sim.backends.cpu import torch_threads
from waddler.sim.renderer import Camera, Figure

OBSERVATION_BOUND = 1e4
_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": CONTROL_HZ}


class GymVectorEnv(VectorEnv):
    """Observations and actions are the board's. `config` has the shape of a TOML config file."""

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        task: str = "walk",
        config: dict[str, Any] | None = None,
        curriculum: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise make_unknown_name_error("render mode", str(render_mode), self.metadata["render_modes"])
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.curriculum = curriculum
        self.config = validate(resolve_task_config(merge_document(config_for(task), config or {})))
        self.metadata = self.metadata | {"render_fps": self.config.control_hz}
        layout = self.config.network.layout
        self.single_observation_space = Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, (layout.num_observations,))
        self.single_action_space = Box(-1.0, 1.0, (layout.num_actions,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._env: RobotEnv | None = None
        self._camera: Camera | None = None

    @property
    def env(self) -> RobotEnv:
        if self._env is None:
            raise gymnasium.error.ResetNeeded("call reset() first")
        return self._env

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """A seed also resamples the physical parameters and restarts any curriculum."""
        super().reset(seed=seed)
        if seed is not None or self._env is None:
            self._env = RobotEnv(
                replace(self.config, seed=int(self.np_random.integers(2**32))), self.num_envs
            )
            self._env.reset_interval_ticks = 1
            self._env.task.steps = 0 if self.curriculum else PAST_EVERY_CURRICULUM
        self.env.reset(torch.ones(self.num_envs, dtype=torch.bool))
        return self.env.observation.numpy().copy(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        env = self.env
        actions = np.array(actions, np.float32)
        if actions.shape != self.action_space.shape or not np.isfinite(actions).all():
            action_count = self.config.network.layout.num_actions
            raise UsageError(
                f"expected {action_count} finite actions for each of {self.num_envs} environments"
            )
        was_done = env.done.clone()
        with torch_threads(1):
            result = env.step(torch.from_numpy(actions))
        diverged = ~result.valid & ~was_done
        env.done |= diverged
        valid = result.valid.numpy()
        info = {}
        for name, term in result.terms.items():
            info[f"reward_{name}"], info[f"_reward_{name}"] = term.numpy(), valid
        truncated = (result.truncated | diverged).numpy()
        return (
            env.observation.numpy().copy(),
            result.reward.numpy(),
            result.terminated.numpy(),
            truncated,
            info,
        )

    def render(self) -> tuple[np.ndarray, ...] | None:
        if self.render_mode is None:
            return None
        self._camera = self._camera or Camera(figure=Figure(skates=self.env.task.skates))
        plant = self.env.plant
        terrains = plant.ground.get_terrains() if plant.ground else [None] * plant.num_envs
        return tuple(map(self._camera.render, plant.get_pose().numpy(), [None] * plant.num_envs, terrains))

    def close_extras(self, **_: Any) -> None:
        if self._camera:
            self._camera.close()
        self._env = self._camera = None


class GymEnv(gymnasium.Env):
    """One environment of a `GymVectorEnv`, whose arguments it takes."""

    metadata = _METADATA

    def __init__(self, render_mode: str | None = None, **arguments: Any) -> None:
        self._vector_env = GymVectorEnv(1, render_mode=render_mode, **arguments)
        self.render_mode = render_mode
        self.metadata = _METADATA | {"render_fps": self._vector_env.config.control_hz}
        self.observation_space = self._vector_env.single_observation_space
        self.action_space = self._vector_env.single_action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._vector_env.reset(seed=seed)[0][0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        observations, rewards, terminated, truncated, info = self._vector_env.step(np.asarray(action)[None])
        terms = {name: float(values[0]) for name, values in info.items() if not name.startswith("_")}
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), terms

    def render(self) -> Any:
        frames = self._vector_env.render()
        return frames and frames[0]

    def close(self) -> None:
        self._vector_env.close_extras()
