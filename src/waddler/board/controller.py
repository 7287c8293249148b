"""The daemon's control loop as one state machine, batched over robots, in numpy.

A tick is `observe`, the inference that it requests, then `act`. The steps are in the daemon's order, which
decides the tick on which each transition happens. Rare branches are skipped when no robot is in them, by
`count_nonzero`, which is several times faster than `any` on short arrays.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy import count_nonzero

from waddler.board.arrays import Array
from waddler.board.intents import ALL, EnvSelection, Intents
from waddler.board.joints import HOME, JOINTS
from waddler.board.mouth import MouthChannel
from waddler.board.observation import BODY, TWIST
from waddler.board.pickup import PickupClassifier, PickupMonitor
from waddler.board.power import (
    HOME_POSE,
    HOMING,
    READY,
    REST,
    REST_POSE,
    SEAT_POSE,
    SHUT_DOWN,
    STAGE_LABELS,
    TIME_TOLERANCE_S,
    UNPOWERED,
    PowerStateMachine,
)
from waddler.board.recovery import FallRecovery
from waddler.board.robotd import NETWORKS, RobotdConfig, Twist
from waddler.board.safety import EMPTY_VOLTS
from waddler.board.scheduler import PICK, SIT, WALK, PolicyScheduler
from waddler.board.sensor_buffer import COAST_TICKS as COAST_TICKS
from waddler.board.sensor_buffer import SensorBuffer
from waddler.board.signals import NO_SLOT, Output, Request, Sensors
from waddler.board.tick import Tick, clamp_targets
from waddler.errors import UsageError, make_unknown_name_error

RESET_AFTER_S = 0.2
"""A policy that resumes after this long starts from a reset."""
SHUTDOWN_SEATED_S = 1.0
"""With an empty battery, the time in the settled seat before the ramp to the rest pose."""


class Controller:
    """`loaded` names the slots that hold a network. With `driving`, robots start enabled and at HOME.

    Otherwise they start as the board does: torque unchanged, holding the first measured pose. The pick-up
    pause needs a `pickup_classifier`, from `waddler.deploy_check.load_pickup_classifier`.
    """

    def __init__(
        self,
        config: RobotdConfig | None = None,
        robots: int = 1,
        loaded: Collection[str] = ("walk",),
        driving: bool = False,
        pickup_classifier: PickupClassifier | None = None,
    ) -> None:
        config = config or RobotdConfig()
        self.num_envs = num_envs = robots
        self.intents = Intents(num_envs)
        self.sensors = SensorBuffer(num_envs)
        self.scheduler = PolicyScheduler(config, loaded, num_envs)
        self.power = PowerStateMachine(config, num_envs, READY if driving else UNPOWERED)
        self.recovery = FallRecovery(config, self.sensors, self.power, self.scheduler)
        self.fall_detector = self.recovery.detector
        self.watchdog = self.recovery.watchdog
        self.pickup = PickupMonitor(config, num_envs, pickup_classifier)
        self._configure(config, loaded)

        self.enabled = np.full(num_envs, driving)
        self.driving = np.zeros(num_envs, bool)
        """Where a policy ran on the latest tick."""
        self.has_pose = np.full(num_envs, driving)
        """Where a pose to hold is known. Until then, write nothing to the servos."""
        self.torque_as_found = np.full(num_envs, not driving)
        """Where torque has been requested neither on nor off. Until then, leave it unchanged."""
        self._posture_checked = np.full(num_envs, driving)
        self._homing_requested = np.zeros(num_envs, bool)
        self._reset_requested = np.zeros(num_envs, bool)
        self._battery_empty = np.zeros(num_envs, bool)
        self._shutting_down = np.zeros(num_envs, bool)
        self._shutdown_elapsed_s = np.zeros(num_envs)
        self._stopped_s = np.full(num_envs, -np.inf if driving else np.inf)
        """Time since the policy last stopped driving."""
        self._state = np.full(num_envs, WALK)
        self._last_targets = np.tile(HOME_POSE, (num_envs, 1))
        self._mouth = MouthChannel(num_envs)

    def _configure(self, config: RobotdConfig, loaded: Collection[str]) -> None:
        for slot in loaded:
            if slot not in config.slots:
                raise make_unknown_name_error("slot", slot, config.slots)
        self.config = self.pickup.config = config
        self.tick = Tick(config.tick, np.zeros(self.num_envs))
        self.scheduler.configure(config, loaded)
        self.power.configure(config)
        self._max_twist_step = config.max_twist_step
        self._has_policy = config.policy.enabled and "walk" in loaded

    @property
    def torque_enabled(self) -> Array:
        return self.power.torque

    @property
    def homed(self) -> Array:
        return self.power.torque & (self.power.stage != HOMING)

    @property
    def read_errors(self) -> Array:
        return self.sensors.read_errors

    def enable(self, env_mask: EnvSelection = ALL) -> None:
        """Let the policy drive, after powering and homing a robot whose torque is off."""
        self.enabled[self._to_mask(env_mask) & (self.power.stage != SHUT_DOWN)] = True

    def init(self, env_mask: EnvSelection = ALL) -> None:
        """Power the robot and ramp it to HOME, unless it is seated or homing. Does not enable the policy."""
        can_home = (self.power.stage == UNPOWERED) | ((self.power.stage < HOMING) & ~self.scheduler.seated)
        self._homing_requested |= self._to_mask(env_mask) & can_home

    def disable(self, env_mask: EnvSelection = ALL) -> None:
        """Stop the policy. HOME is commanded at once, with no ramp; a seated robot holds its pose."""
        self.enabled[env_mask] = False

    def relax(self, env_mask: EnvSelection = ALL) -> None:
        """Disable the policy and the torque. The robot collapses."""
        env_mask = self._to_mask(env_mask)
        self._cut_torque(UNPOWERED, env_mask & (self.power.stage != SHUT_DOWN))
        self.scheduler.stop(env_mask)
        self._reset(env_mask)

    def do(self, skill: str, env_mask: EnvSelection = ALL, command: Twist | None = None) -> Array:
        """Request a skill, `ground_pick` or `sit_toggle`. Returns where the request was accepted.

        `command` replaces the skill's twist for this run, and must be within its declared range. As on the
        board, an accepted request is dropped if another move is running.
        """
        command = None if command is None else (float(command[0]), float(command[1]), float(command[2]))
        accepted = self._to_mask(env_mask)
        for refused, _ in self._list_refusals(skill):
            accepted &= ~refused
        if command is not None and (reason := self._get_command_refusal(skill, command)):
            raise UsageError(reason)
        self.scheduler.request(skill, accepted & ~self._shutting_down, command)
        return accepted

    def get_refusal(self, skill: str, command: Twist | None = None, index: int = 0) -> str | None:
        """The daemon's reason for refusing this `robot.do` request to one robot, or None."""
        for refused, reason in self._list_refusals(skill):
            if refused[index]:
                return reason
        return None if command is None else self._get_command_refusal(skill, command)

    def swap(self, config: RobotdConfig, loaded: Collection[str], changed: Collection[str] | None) -> None:
        """Apply new `[policy]` settings and networks between ticks. `changed` is None for a reload.

        A robot driven by a slot in `changed`, or by any on a reload, ramps home and resets, unless
        `sitstand` holds it seated. A change of mode homes every robot. The others keep their state.
        """
        old_config, old_tick, scheduler = self.config, self.tick, self.scheduler
        slot_changed = np.array([changed is None or slot in changed for slot in old_config.slots])
        skills_changed = config.skills != old_config.skills or slot_changed[len(NETWORKS) :].any()
        disturbed = slot_changed[scheduler.slots[self._state]] | ((self._state > PICK) & skills_changed)
        disturbed &= self.driving & (self._state != SIT)
        disturbed |= config.policy.mode != old_config.policy.mode
        self._homing_requested |= disturbed & (self.power.stage < HOMING)
        scheduler.stop((scheduler.move > PICK) & skills_changed, keep_seat=True)
        scheduler.stop(disturbed)

        # The daemon reads the other sections only at start-up.
        tick = replace(
            config.tick, cmd_alpha=old_config.tick.cmd_alpha, head_alpha=old_config.tick.head_alpha
        )
        config = replace(
            config, tick=tick, safety=old_config.safety, pickup=old_config.pickup, hz=old_config.hz
        )
        self._configure(config, loaded)
        for name in ("command", "last_action", "filtered", "filter_initialized"):
            getattr(self.tick, name)[...] = getattr(old_tick, name)
        self.sample_battery(old_tick.battery.volts)
        self._reset(disturbed)
        self._state = np.where(scheduler.move, scheduler.move, np.minimum(self._state, PICK) * ~disturbed)

    def sample_battery(self, volts: Array | float) -> None:
        """Add a reading of the supply voltage, as the board does once a second. 0 or NaN is no reading."""
        battery = self.tick.battery
        battery.sample(np.where(np.isfinite(volts) & np.greater(volts, 0), volts, battery.volts))
        battery.factor[battery.volts == 0] = 1.0
        if self.config.safety.battery_empty_shutdown:
            self._battery_empty |= (battery.volts > 0) & (battery.volts <= EMPTY_VOLTS)

    def observe(self, sensors: Sensors | None, elapsed: float | None = None) -> Request:
        """The first half of a tick. `sensors` is None if every read failed.

        `elapsed` is the time since the last tick in seconds, by default one period. Ramps, timeouts and the
        deadman use it; debounces and skill windows count ticks.
        """
        elapsed = 1 / self.config.hz if elapsed is None else elapsed
        sample, power, scheduler = self.sensors, self.power, self.scheduler
        sample.update(sensors, self._last_targets[:, JOINTS])
        if count_nonzero(self.has_pose) < self.num_envs:
            self.has_pose |= power.hold_pose(sample.fresh & ~self.has_pose, sample.positions)
        power.elapsed_s += elapsed
        self.fall_detector.update(sample.imu, sample.fresh & sample.imu_ready)
        if count_nonzero(self._homing_requested):
            self._start_homing(self._homing_requested)
        if count_nonzero(self._battery_empty):
            self._shut_down(elapsed)

        supervised = self.enabled & (power.stage < HOMING) & ~self._shutting_down
        if (posed := self.recovery.update(supervised, self.driving, elapsed)) is not None:
            self._reset(posed)
        getting_up = self.recovery.getting_up
        self._update_pickup(supervised, sensors is not None and sensors.picked_up)
        self._smooth_command(elapsed)
        if count_nonzero(power.stage):
            self._start_homing(self.enabled & (power.stage == UNPOWERED) & self._has_policy)
            power.finish_ramp(HOMING)
        self._update_driving(elapsed)

        self._reset_requested |= scheduler.expire(self.driving)
        self._state, command, self._tuning = scheduler.select(
            self.tick.command, self.intents.pose_active, getting_up
        )
        positions, velocities = sample.positions, sample.velocities
        observations = self.tick.observe(sample.imu, positions[:, :JOINTS], velocities[:, :JOINTS], command)
        mouth_observations = self._mouth.observe(positions[:, JOINTS], velocities[:, JOINTS])
        reset, self._reset_requested = self._reset_requested, np.zeros(self.num_envs, bool)
        return Request(
            observations=observations.astype(np.float32),
            slots=np.where(self.driving, scheduler.slots[self._state], NO_SLOT),
            reset=reset,
            mouth_observations=mouth_observations,
            mouth_actions=self._mouth.actions,
        )

    def act(self, actions: Array, failed: Array | None = None) -> Output:
        """The second half. A robot whose inference `failed` gets the hold pose, and retries next tick."""
        scheduler, power = self.scheduler, self.power
        succeeded = self.driving if failed is None else self.driving & ~failed
        not_finite = np.zeros(self.num_envs, bool)
        if count_nonzero(np.isfinite(actions)) < actions.size:
            not_finite = succeeded & ~np.isfinite(actions).all(axis=1)
            succeeded = succeeded & ~not_finite
        targets = self._apply_actions(actions, succeeded)
        gains, labels = scheduler.gains[self._state, self._tuning], scheduler.labels[self._state]
        if count_nonzero(succeeded) < self.num_envs:
            fallback = power.compute_targets(self.sensors.positions)
            if count_nonzero(self.pickup.paused):
                fallback = np.where(self.pickup.paused[:, None], self.pickup.compute_targets(), fallback)
            fallback[self.driving, JOINTS] = self.intents.mouth_target[self.driving]
            targets = np.where(succeeded[:, None], targets, fallback)
            gains = np.where(succeeded, gains, power.gains[power.stage])
            labels = np.where(succeeded, labels, STAGE_LABELS[power.stage])
        scheduler.advance(succeeded)

        if count_nonzero(np.isfinite(targets)) < targets.size:
            not_finite |= ~np.isfinite(targets).all(axis=1)
            targets[not_finite] = power.hold[not_finite]
        self._last_targets = targets
        clamped = clamp_targets(targets)
        return Output(
            targets=clamped[:, :JOINTS],
            mouth=clamped[:, JOINTS],
            gains=gains,
            torque=power.torque,
            labels=labels,
            unclamped=targets,
            limp_fired=self.recovery.fired,
            deadman=self._deadman,
            not_finite=not_finite,
            picked_up=self.pickup.paused,
            parked=self.watchdog.parked.copy(),
        )

    def _apply_actions(self, actions: Array, succeeded: Array) -> Array:
        """[N, 15] filtered targets. Only the robots that `succeeded` update their last action and filter."""
        tick, scales = self.tick, self.scheduler.scales[self._state, self._tuning]
        if count_nonzero(succeeded) == self.num_envs:
            tick.act(actions, scales)
        else:
            saved = [
                (state, state[~succeeded])
                for state in (tick.last_action, tick.filtered, tick.filter_initialized)
            ]
            tick.act(np.where(succeeded[:, None], actions, 0.0), scales)
            for state, previous in saved:
                state[~succeeded] = previous
        mouth_targets = self._mouth.act(self.intents.mouth_target, scales * tick.battery.factor, succeeded)
        return np.concatenate([tick.filtered, mouth_targets[:, None]], axis=1)

    def _to_mask(self, env_mask: EnvSelection) -> Array:
        mask = np.zeros(self.num_envs, bool)
        mask[env_mask] = True
        return mask

    def _list_refusals(self, skill: str) -> list[tuple[Array, str]]:
        if skill not in self.scheduler.available:
            raise make_unknown_name_error(
                "skill", skill, self.scheduler.available or ["(no skill is loaded)"]
            )
        return [
            (~self.enabled, "the policy is not driving — press Start on the pad"),
            (~self.homed, "the robot is still going to its home pose; try again in a moment"),
            *self.scheduler.list_pose_refusals(skill),
        ]

    def _get_command_refusal(self, name: str, command: Twist) -> str | None:
        if (skill := self.scheduler.get_skill(name)) is None:
            return f"{name} takes no command: the daemon generates its twist"
        reason = skill.get_command_refusal(command)
        return reason and f"{name}: {reason}"

    def _reset(self, env_mask: Array) -> None:
        """Clear the last action, the filter and recurrent state."""
        self.tick.reset(env_mask)
        self._mouth.last_action[env_mask] = 0.0
        self._reset_requested |= env_mask

    def _cut_torque(self, stage: int, env_mask: Array) -> None:
        self.power.enter(stage, env_mask)
        self.driving = self.driving & ~env_mask
        for flag in (self.enabled, self.torque_as_found, self._homing_requested, self._shutting_down):
            flag[env_mask] = False

    def _start_homing(self, env_mask: Array) -> None:
        """Ramp from the measured pose to HOME, or to the seat if torque comes on in a seated robot."""
        if not count_nonzero(env_mask):
            return
        sample, power = self.sensors, self.power
        env_mask = env_mask & sample.has_finite_pose()
        seated = env_mask & (power.stage == UNPOWERED) & self.scheduler.can_sit
        seated &= sample.detect_seated(self.scheduler.seated)
        power.start_ramp(HOMING, env_mask, sample.positions)
        power.start_ramp(HOMING, seated, sample.positions, SEAT_POSE)
        self.scheduler.sit(seated, settled=True)
        self._homing_requested[env_mask] = self.torque_as_found[env_mask] = False

    def _shut_down(self, elapsed: float) -> None:
        """With an empty battery: sit if possible, ramp to the rest pose, then cut the torque for good."""
        power = self.power
        self._shutdown_elapsed_s += elapsed
        starting = self._battery_empty & ~self._shutting_down & (power.stage != SHUT_DOWN)
        can_sit = self.enabled & self.homed & ~self.fall_detector.fallen & self.scheduler.can_sit
        self.scheduler.sit(starting & can_sit & ~self.scheduler.seated)
        self._shutting_down |= starting
        self._shutdown_elapsed_s[starting] = 0.0
        seated_s = self.config.policy.sitstand_ramp_s + SHUTDOWN_SEATED_S - TIME_TOLERANCE_S
        resting = self._shutting_down & (power.stage != REST) & (self._shutdown_elapsed_s >= seated_s)
        power.start_ramp(REST, resting, self._last_targets, REST_POSE)
        self._cut_torque(SHUT_DOWN, (starting & ~can_sit) | power.has_timed_out(REST))

    def _update_pickup(self, supervised: Array, picked_up: Array | bool) -> None:
        if not (self.pickup.has_classifier or count_nonzero(picked_up) or count_nonzero(self.pickup.paused)):
            return
        sample = self.sensors
        monitored = supervised & (self.power.stage == READY) & ~self.watchdog.parked & self._has_policy
        monitored &= sample.imu_ready & self.scheduler.idle
        joint_state = sample.positions[:, :JOINTS], sample.velocities[:, :JOINTS]
        self.pickup.update(monitored, sample.fresh, picked_up, sample.imu, *joint_state, self._last_targets)

    def _smooth_command(self, elapsed: float) -> None:
        intents, command = self.intents, self.tick.command
        intents.twist_age = np.maximum(intents.twist_age + elapsed, 0.0)
        self._deadman = intents.twist_age > self.config.safety.deadman_ms / 1000 + TIME_TOLERANCE_S
        requested, head_alpha = intents.requested_command, None
        if count_nonzero(self._deadman):
            requested = requested.copy()
            requested[self._deadman, TWIST] = 0.0
        if count_nonzero(overridden := np.isfinite(intents.head_alpha)):
            head_alpha = np.where(overridden, intents.head_alpha, self.tick.settings.head_alpha)
        self.tick.smooth(requested, self._max_twist_step, head_alpha)
        command[~intents.pose_active if count_nonzero(intents.pose_active) else ALL, BODY] = 0.0
        if count_nonzero(self.power.stage):
            command[self.power.in_limp_fall, TWIST] = 0.0

    def _update_driving(self, elapsed: float) -> None:
        """Decide where a policy runs on this tick, and handle each start and stop."""
        sample, scheduler, was_driving = self.sensors, self.scheduler, self.driving
        ready = (
            self.enabled & (self.power.stage == READY) & sample.usable & sample.imu_ready & self._has_policy
        )
        self.driving = ready & ~self.watchdog.parked & ~self.pickup.paused
        self._stopped_s += elapsed
        self._posture_checked &= self.enabled
        if not count_nonzero(self.driving != was_driving):
            return

        started, stopped = self.driving & ~was_driving, was_driving & ~self.driving
        self._reset(started & (self._stopped_s >= RESET_AFTER_S - TIME_TOLERANCE_S))
        self._check_posture(started & ~self._posture_checked)
        self.recovery.start_watchdog(started)

        disabled = stopped & ~self.enabled
        self._stopped_s[stopped] = 0.0
        self.power.hold_pose(stopped, sample.positions)
        self._reset(disabled)
        scheduler.stop(disabled, keep_seat=True)
        self.power.hold[disabled & ~scheduler.seated] = HOME_POSE

    def _check_posture(self, env_mask: Array) -> None:
        """On the first tick after an enable, a seated robot settles and rises from its held pose."""
        scheduler, hold = self.scheduler, self.power.hold
        self._posture_checked |= env_mask
        env_mask = env_mask & ~scheduler.busy
        seated = env_mask & self.sensors.detect_seated(scheduler.seated) & scheduler.can_sit
        scheduler.stop(env_mask)
        scheduler.sit(seated, then_rise=True)
        self.tick.last_action[seated] = hold[seated, :JOINTS] - HOME
        self.tick.filtered[seated], self.tick.filter_initialized[seated] = hold[seated, :JOINTS], 1.0
        self._mouth.last_action[seated] = hold[seated, JOINTS]
