"""The vectorized environment: a task on a batch of simulated robots, run through the board's tick."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.observation import COMMANDS
from waddler.board.tick import Tick
from waddler.board.wire import MOUTH_CLOSED
from waddler.configs import Config, DomainRandomizationConfig
from waddler.envs.mdp.commands import resample_mouth_command
from waddler.envs.mdp.observations import Mirror, concatenate_mirrors, list_estimated_columns, mirror_signs
from waddler.envs.mdp.resets import pad_action, reset_with_noise
from waddler.envs.snapshot import Snapshot, restore_snapshot, take_snapshot
from waddler.envs.snapshot_migration import migrate_snapshot
from waddler.envs.tasks import get_task_class, resolve_task_config
from waddler.errors import UsageError, WaddlerError
from waddler.sim.device import CPU, Device
from waddler.sim.model import load_model
from waddler.sim.randomization import SUMMARY_SIGNS, RandomizedParameters, sample_parameters
from waddler.sim.simulation import SensorReadings, Simulation
from waddler.sim.state import Motion

RANDOMIZATION_INTERVAL_TICKS = 500
"""How often all physical parameters are resampled, so that a small batch covers their ranges."""
RESET_INTERVAL_TICKS = 4
"""A reset costs the same for one environment as for many, so resets wait for every fourth tick."""
SNAPSHOT_VERSION = "version 2"


class StepResult(NamedTuple):
    reward: Tensor
    terminated: Tensor
    """The episode ended in a terminal state."""
    truncated: Tensor
    """The episode reached its maximum length."""
    valid: Tensor
    """False for a transition that is not trained on: the environment was idle, or it diverged."""
    terms: dict[str, Tensor]
    """The weighted reward terms, per second."""


class RobotEnv:
    """`observation` and `privileged` always describe the current state.

    After an episode ends they describe its last state, and the environment is idle until it is reset.
    Call `reset` with `done` to reset those at once instead.
    """

    state_keys = (
        "_rng",
        "plant",
        "tick",
        "task",
        "diverged",
        "_tick_count",
        "done",
        "observation",
        "privileged",
    )

    def __init__(self, config: Config, num_envs: int, device: Device = CPU) -> None:
        """Create and use it with `device` as torch's default."""
        self.config = config = resolve_task_config(config)
        self.num_envs = num_envs
        self._rng = np.random.default_rng(config.seed)
        self._task_class = task_class = get_task_class(config)
        model = load_model(
            config.robot,
            config.decimation,
            hz=config.control_hz,
            backlash=config.randomization.backlash[1] > 0,
            whole_body=task_class.whole_body,
            body_sensors=task_class.body_sensors,
            ball=task_class.ball,
            skates=task_class.skates,
            terrain=task_class.uneven,
            mouth=config.network.drives_mouth,
        )
        parameters = self._sample_parameters(config.randomization)
        self.plant = Simulation(model, parameters, config.threads, device.generator(config.seed), device)
        self.plant.gain[:] = config.board.gain
        self.tick = Tick(config.tick, torch.zeros(num_envs), config.network.layout)
        self.task = task_class(config, self.plant, self.tick)
        self.diverged = 0
        """The number of simulations that have diverged so far."""
        self.reset_interval_ticks = RESET_INTERVAL_TICKS
        self._tick_count = 0
        self.done = torch.zeros(num_envs, dtype=torch.bool)
        self.observation = self.privileged = torch.zeros(())
        self._sample_battery(restart_filter=True)
        self.reset(~self.done)
        self._check_critic_observations()
        # Random initial episode lengths spread the timeouts.
        self.task.age += (self.plant.uniform() * self.task.episode_ticks).floor()

    @property
    def privileged_mirror(self) -> tuple[list[int], list[int]]:
        """The column order and the signs that mirror `privileged`."""
        layout = self.config.network.layout
        observation = Mirror(layout.observation_mirror_order, layout.observation_mirror_signs)
        terms = (term.mirror for term in self.task.critic_observations)
        order, signs = concatenate_mirrors([observation, mirror_signs(*SUMMARY_SIGNS), *terms])
        return list(order), list(signs)

    @property
    def estimated_columns(self) -> list[int]:
        """The columns of `privileged` that the actor's auxiliary state estimator learns to predict."""
        offset = self.observation.shape[1] + len(SUMMARY_SIGNS)
        return [offset + column for column in list_estimated_columns(self.task.critic_observations)]

    def get_scripted_action(self) -> Tensor:
        """The task's `demonstrate`, with the width of the actions. Call it once per tick."""
        return pad_action(self.task.demonstrate(self.observation), self.tick)

    def get_snapshot(self) -> Snapshot:
        """The state of the simulation, the task and their random generators. Save it before the next step."""
        return SNAPSHOT_VERSION, take_snapshot(self)

    def load_snapshot(self, snapshot: Snapshot) -> None:
        """Bring a new environment to the state of one with the same config."""
        if not self._task_class.__module__.startswith("waddler."):
            self.step(torch.zeros_like(self.tick.last_action))  # a user's task may create attributes in it
        version, content = snapshot
        restore_snapshot(self, content if version == SNAPSHOT_VERSION else migrate_snapshot(self, snapshot))
        self.plant.apply_randomization(self.plant.parameters)

    def reset(self, env_mask: Tensor) -> None:
        """Start a new episode now in the masked environments."""
        self._reset_envs(env_mask)
        state = self.plant.state_reader.read_state()
        readings = SensorReadings(state.imu, state.servo_angles, state.servo_velocities)
        observation, privileged = self._compute_observations(state, readings)
        self.observation = torch.where(env_mask[:, None], observation, self.observation)
        self.privileged = torch.where(env_mask[:, None], privileged, self.privileged)

    def step(self, action: Tensor) -> StepResult:
        action_change = action - self.tick.last_action
        self._update_decimation()
        self.plant.step(self.tick.act(action))
        self._tick_count += 1
        self.task.age += 1
        self.task.steps += self.task.global_num_envs

        valid = ~self._reset_idle_envs()
        raw_command = self.task.steer()  # before the state is read, so that the critic sees a push at once
        state = self.plant.state_reader.advance()
        terms, terminated = self.task.score(state, action_change)
        terminated = terminated & valid
        truncated = (self.task.age >= self.task.episode_ticks) & valid & ~terminated
        self.done |= terminated | truncated
        reward_rate = self.task.total(torch.stack(list(terms.values())), terminated)
        reward = 1 / self.config.control_hz * valid * reward_rate
        self._run_host_work(reward, terms)
        self.tick.smooth(self._append_mouth_command(raw_command))
        self.observation, self.privileged = self._compute_observations(state, self.plant.read_sensors(state))
        return StepResult(reward, terminated, truncated, valid, terms)

    def _append_mouth_command(self, raw_command: Tensor) -> Tensor:
        if not self.config.network.drives_mouth or raw_command.shape[1] > COMMANDS:
            return raw_command
        mouth_command = resample_mouth_command(self.plant, self.task.mouth_command, self.task.dt)
        return torch.cat([raw_command, mouth_command[:, None]], 1)

    def _update_decimation(self) -> None:
        self.plant.set_decimation(1 if self.task.steps < self.config.coarse_steps else self.config.decimation)

    def _reset_idle_envs(self) -> Tensor:
        """Returns the environments that were idle on this tick, whether or not a reset is due."""
        diverged = self.plant.physics.get_diverged_mask()
        self.diverged += int(diverged.sum())
        idle = self.done | diverged
        if diverged.any() or (self._tick_count % self.reset_interval_ticks == 0 and idle.any()):
            self._reset_envs(idle)
        return idle

    def _run_host_work(self, reward: Tensor, terms: dict[str, Tensor], tick_count: int = 1) -> None:
        """Check the rewards of the last `tick_count` ticks, and run the periodic work that was due."""
        if not math.isfinite(reward.sum()):
            name = next((f"term {name!r}" for name, x in terms.items() if not x.isfinite().all()), "total")
            raise WaddlerError(f"the {self.config.task} task's reward {name} is not finite. Correct it.")
        if is_resampled := self._tick_count % RANDOMIZATION_INTERVAL_TICKS < tick_count:
            self.plant.apply_randomization(self._sample_parameters(self.task.get_randomization()))
        if is_resampled or self._tick_count % self.config.control_hz < tick_count:
            self._sample_battery(restart_filter=is_resampled)

    def _sample_parameters(self, randomization: DomainRandomizationConfig) -> RandomizedParameters:
        return sample_parameters(
            self.config.robot, randomization, self.num_envs, self._rng, self._task_class.skates
        )

    def _sample_battery(self, restart_filter: bool) -> None:
        if restart_filter:
            self.tick.battery.volts.zero_()
        self.tick.battery.sample(self.plant.get_voltage()[:, 0])

    def _reset_envs(self, env_mask: Tensor) -> None:
        self.tick.reset(env_mask)
        self.done = self.done & ~env_mask
        put(self.tick.command, env_mask, 0.0)
        if self.config.network.drives_mouth:
            put(self.task.mouth_command, env_mask, MOUTH_CLOSED)
        put(self.task.age, env_mask, 0.0)
        reset_with_noise(self.plant, env_mask, self.task.start(env_mask), self.config.start)

    def _compute_observations(self, state: Motion, readings: SensorReadings) -> tuple[Tensor, Tensor]:
        noise_free = self.tick.observe(state.imu, state.servo_angles, state.servo_velocities)
        privileged = torch.cat([noise_free, self.plant.parameter_summary, self.task.hints(state)], 1)
        return self.tick.observe(*readings), privileged

    def _check_critic_observations(self) -> None:
        task, state = self.task, self.plant.state_reader.read_state()
        for term in task.critic_observations:
            if (width := term(task.step_context(task, state)).shape[1]) != term.width:
                raise UsageError(
                    f"the critic observation {term.name!r} of {type(task).__name__} has {width} columns, and "
                    f"its mirror has {term.width}. Give the mirror one sign per column."
                )
        if (extra_count := self.privileged.shape[1] - len(self.privileged_mirror[0])) != 0:
            raise UsageError(
                f"{type(task).__name__}.hints differs from its critic_observations by {extra_count} columns. "
                "Add an ObservationTerm to critic_observations for each value, instead of overriding hints."
            )
