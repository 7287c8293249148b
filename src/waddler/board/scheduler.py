"""Which network drives each robot, with which command, action scale and gain, and for how long.

Timers are floats that lose one period per tick, as in the daemon, so that rounding ends a window on the
same tick.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy import count_nonzero

from waddler.board.arrays import Array
from waddler.board.observation import BODY, LOOK, TWIST
from waddler.board.robotd import RobotdConfig, Skill, Twist
from waddler.board.settings import SIT_TOGGLE

STANDING_THRESHOLD = 0.05
"""The largest twist norm that counts as standing. There is no hysteresis."""
CHAIN_WINDOW_S = 0.15

WALK, STAND, GET_UP, SIT, RISE, PICK = range(6)
"""The first states. Each skill adds two: itself, then its unwind."""
_MOVING, _STANDING, _SEATED = range(3)
"""The columns of the tuning tables."""


class _State(NamedTuple):
    label: str
    slot: str
    scales: tuple[float, ...]
    """One action scale for each tuning column. So too `gain_ratios`."""
    gain_ratios: tuple[float, ...]
    twist: Twist = (0.0, 0.0, 0.0)
    duration: float = math.inf


def _list_states(config: RobotdConfig) -> list[_State]:
    def repeat(value: float) -> tuple[float, ...]:
        return (value,) * 3

    policy = config.policy
    scales = (config.tick.action_scale, policy.standing_action_scale, 1.0)
    ratios = (1.0, policy.standing_gain_ratio, 1.0)
    states = [
        _State("walk", "walk", repeat(scales[_MOVING]), repeat(1.0)),
        _State("stand", "stand", repeat(scales[_STANDING]), repeat(ratios[_STANDING])),
        _State("stand", "stand", repeat(policy.getup_action_scale), repeat(1.0)),
        _State("sit", "sitstand", repeat(1.0), repeat(1.0), (1.0, 0.0, 0.0)),
        _State("rise", "sitstand", repeat(1.0), ratios),
        _State(
            "ground_pick",
            "ground_pick",
            repeat(policy.ground_pick_action_scale),
            repeat(policy.ground_pick_gain_ratio),
        ),
    ]
    for skill in config.skills:
        tuning = (
            scales if skill.action_scale is None else repeat(skill.action_scale),
            ratios if skill.gain_ratio is None else repeat(skill.gain_ratio),
        )
        states += [
            _State(skill.name, skill.name, *tuning, skill.command, skill.duration),
            _State(f"{skill.name}:unwind", skill.name, *tuning, skill.unwind, skill.unwind_s),
        ]
    return states


class PolicyScheduler:
    """Skill windows, the ground pick and the sit cycle. One move runs at a time, from its entry pose."""

    def __init__(self, config: RobotdConfig, loaded: Collection[str], num_envs: int) -> None:
        self.move = np.full(num_envs, WALK)
        """The state of the running skill or pick, or WALK for none."""
        self.seat = np.full(num_envs, WALK)
        """SIT, RISE, or WALK for a robot that is up. A seated skill leaves it at SIT."""
        self._remaining_s = np.zeros(num_envs)
        self._chain_s = np.zeros(num_envs)
        self._twist = np.zeros((num_envs, 3))
        self._aimed = np.zeros(num_envs, bool)
        self._phase = np.zeros(num_envs)
        self._seat_remaining_s = np.zeros(num_envs)
        """Time left of the descent into the seat, or of the rise."""
        self._auto_rise = np.zeros(num_envs, bool)
        self.configure(config, loaded)

    def configure(self, config: RobotdConfig, loaded: Collection[str]) -> None:
        """Rebuild the tables. The caller first stops any skill that `config` changes."""
        self.config = config
        states = _list_states(config)
        self.labels = np.array([state.label for state in states], object)
        self.slots = np.array([config.slots.index(state.slot) for state in states])
        self.scales = np.array([state.scales for state in states])
        ratios = np.array([state.gain_ratios for state in states])
        self.gains = np.floor(np.minimum(config.tick.gain * ratios + 0.5, 2**16 - 1)).astype(int)
        self._twists = np.array([state.twist for state in states])
        self._durations = np.array([state.duration for state in states])
        self._skills = {PICK + 1 + 2 * index: skill for index, skill in enumerate(config.skills)}
        first_states = {SIT_TOGGLE: SIT, "ground_pick": PICK}
        first_states |= {skill.name: state for state, skill in self._skills.items()}
        self.available = {name: state for name, state in first_states.items() if states[state].slot in loaded}
        """The first state of each move whose network is loaded, by the name that requests it."""
        self.can_sit = SIT_TOGGLE in self.available
        self.can_get_up = "stand" in loaded and config.policy.on_skates
        self._can_stand = "stand" in loaded and not config.policy.on_skates

    @property
    def seated(self) -> Array:
        """In the seat, or descending into it."""
        return self.seat == SIT

    @property
    def idle(self) -> Array:
        """Up, with no skill or pick running. Only then do limp-fall and the pick-up pause apply."""
        return (self.move == WALK) & (self.seat == WALK)

    @property
    def busy(self) -> Array:
        return (self.move != WALK) | (self.seat == RISE)

    def get_skill(self, name: str) -> Skill | None:
        return self._skills.get(self.available[name])

    def list_pose_refusals(self, name: str) -> list[tuple[Array, str]]:
        """Pairs of a mask and the daemon's reason for refusing `name` to those robots."""
        up, skill = self.seat == WALK, self.get_skill(name)
        if name == SIT_TOGGLE:
            reason = "roller mode does not sit — the wheels cannot take the seat"
            return [(up & self.config.policy.on_skates, reason)]
        rising = ((self.seat == RISE) | self._auto_rise, "the robot is standing up")
        if skill is None or skill.entry_pose == "standing":
            return [rising, (self.seated, "the robot is sitting — stand it up first")]
        descending = (self.seated & (self._seat_remaining_s > 0), "still sitting down")
        return [rising, descending, (up, "this skill starts from the seat — sit the robot down first")]

    def request(self, name: str, env_mask: Array, command: Twist | None = None) -> None:
        """Start a move where none runs, or extend a chaining skill. Elsewhere the request is dropped."""
        state, skill = self.available[name], self.get_skill(name)
        starting = env_mask & (self.move == WALK)
        if state == SIT:
            settled = starting & self.seated & (self._seat_remaining_s <= 0)
            self.sit(starting & (self.seat == WALK))
            self._rise(settled)
            return
        if skill and skill.chain:
            same_command = command is None or self._aimed & (self._twist == command).all(axis=1)
            self._chain_s[env_mask & (self.move == state) & same_command] = CHAIN_WINDOW_S
        self._start(state, starting)
        if command is not None:
            self._twist[starting], self._aimed[starting] = command, True

    def sit(self, env_mask: Array, settled: bool = False, then_rise: bool = False) -> None:
        self.seat[env_mask] = SIT
        self._seat_remaining_s[env_mask] = 0.0 if settled else self.config.policy.sitstand_ramp_s
        self._auto_rise[env_mask] = then_rise

    def stop(self, env_mask: Array, keep_seat: bool = False) -> None:
        """End any move or rise, and clear the seat unless `keep_seat`."""
        self.move[env_mask] = WALK
        self.seat[env_mask & ~(self.seated & keep_seat)] = WALK
        self._seat_remaining_s[env_mask], self._auto_rise[env_mask] = 0.0, False

    def expire(self, env_mask: Array) -> Array:
        """End the windows that have run out. Returns the robots whose skill restarts as a chain."""
        chained = np.zeros(len(env_mask), bool)
        if not (count_nonzero(self.move) or count_nonzero(self.seat)):
            return chained
        expired = env_mask & (self.move > PICK) & (self._remaining_s <= 0)
        for index in np.flatnonzero(expired):
            state = self.move[index]
            skill = self._skills.get(state)  # None for an unwind.
            if skill and skill.unwind_s > 0:
                self._start(state + 1, index)
            elif skill and self._chain_s[index] > 0:
                self._remaining_s[index], self._chain_s[index] = skill.duration, 0.0
                chained[index] = True
            else:
                self.move[index] = WALK
        if count_nonzero(self.seat):
            seat_expired = env_mask & (self._seat_remaining_s <= 0)
            self.seat[seat_expired & (self.seat == RISE)] = WALK
            self._rise(seat_expired & self._auto_rise)
        return chained

    def select(self, smoothed: Array, pose_active: Array, getting_up: Array) -> tuple[Array, Array, Array]:
        """Each robot's state, the 13 command values that its network observes, and its tuning column."""
        state, command = np.where(self.move, self.move, self.seat), smoothed.copy()
        if count_nonzero(pose_active):
            command[pose_active, TWIST] = 0.0
        if count_nonzero(getting_up):
            state[getting_up & (state == WALK)] = GET_UP
        if count_nonzero(state):
            scripted, in_skill, picking = state != WALK, state > PICK, state == PICK
            command[scripted, TWIST] = self._twists[state[scripted]]
            command[in_skill, TWIST] = self._twist[in_skill]
            angle = math.tau * self._phase[picking]
            command[picking, 0], command[picking, 1] = np.cos(angle), np.sin(angle)
            command[(state >= PICK) | (state == GET_UP), LOOK.start : BODY.stop] = 0.0
        tuning = np.where(self.seated, _SEATED, _MOVING)
        if self._can_stand:
            standing = ~self.seated & (np.linalg.norm(command[:, TWIST], axis=1) <= STANDING_THRESHOLD)
            state[standing & (state == WALK)] = STAND
            tuning[standing] = _STANDING
        return state, command, tuning

    def advance(self, env_mask: Array) -> None:
        """Count one tick for the robots whose inference succeeded."""
        if not (count_nonzero(self.move) or count_nonzero(self.seat)):
            return
        step_s = env_mask * (1 / self.config.hz)
        if count_nonzero(self.move):
            self._remaining_s -= step_s
            self._chain_s -= step_s
            self._phase += step_s / self.config.policy.ground_pick_period
            self.move[(self.move == PICK) & (self._phase >= self.config.policy.ground_pick_end_phase)] = WALK
        self._seat_remaining_s -= step_s

    def _start(self, state: int, env_mask: Array) -> None:
        self.move[env_mask] = state
        self._remaining_s[env_mask] = self._durations[state]
        self._twist[env_mask] = self._twists[state]
        self._phase[env_mask] = self._chain_s[env_mask] = 0.0
        self._aimed[env_mask] = False

    def _rise(self, env_mask: Array) -> None:
        self.seat[env_mask] = RISE
        self._seat_remaining_s[env_mask] = self.config.policy.sitstand_rise_s
        self._auto_rise[env_mask] = False
