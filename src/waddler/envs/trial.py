"""An evaluation spec as data: the trials to run, what they record, and the metrics with their limits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np

from waddler.board.settings import CONTROL_HZ
from waddler.configs import DomainRandomizationConfig
from waddler.sim.ground import Terrain
from waddler.sim.model_indices import BASE_QUAT
from waddler.sim.rotations import compute_pitch, compute_roll, compute_yaw

Category = Literal["safe", "caution", "good", "report"]
"""A failed `safe` metric blocks flashing. `caution` and `good` only fail the spec. `report` has no limit."""


@dataclass(frozen=True)
class Trial:
    """One simulated robot, its initial state and its command script."""

    group: str
    variation: DomainRandomizationConfig
    seconds: float
    script: tuple[tuple[float, tuple[float, ...]], ...] = ()
    """From each time on, the leading values of the command. The command is zero before the first time."""
    push: tuple[float, float, float] | None = None
    """A time, and the world x and y velocity in m/s that is then added."""
    lying: tuple[float, float, float, float] | None = None
    """The trunk's quaternion, for a robot that starts on the ground. Its tilt never counts as a fall."""
    sprawl: float = 0.0
    """The largest initial offset from HOME of each joint of a lying robot, rad."""
    slot: str = "walk"
    """The slot that holds the evaluated policy."""
    gait: str = "walk"
    """The shipped policy in the walk slot, unless the evaluated policy or `Bench.others` fills it."""
    requests: tuple[tuple[float, str], ...] = ()
    """Times at which a skill, `ground_pick` or `sit_toggle` is requested.

    A negative time starts the simulation that much earlier. The recording still starts at time 0.
    """
    ball: tuple[float, float] | None = None
    """The ball's position ahead and to the left of the trunk in m, set at the last request."""
    whole_body: bool = False
    """All parts collide with the floor, not only the feet. Always true for a lying robot."""
    skates: bool = False
    """The robot is on skates, and the board in roller mode."""
    rolling: tuple[float, float] | None = None
    """A time, and the forward speed in m/s that the robot and its wheels are then set to."""
    period: float | None = None
    """Seconds. Overrides the board's `ground_pick_period`."""
    terrain: Terrain | None = None
    falls_past: float | None = 45.0
    """The tilt in degrees that counts as a fall. With None, neither tilt nor limp-fall counts."""
    tilt_exempt: tuple[float, float] = (0.0, 0.0)
    """A start and an end time between which neither tilt nor limp-fall counts as a fall."""


@dataclass(frozen=True)
class Recording:
    """The results of trials, as (trials, ticks, ...) arrays. Values are invalid where `live` is false."""

    trials: np.ndarray
    """The `Trial` objects."""
    robots: np.ndarray
    """Per trial: a description of the sampled robot."""
    fell: np.ndarray
    """Per trial: it exceeded `falls_past`, triggered limp-fall, or its simulation or an inference failed,
    or the board refused its request."""
    live: np.ndarray
    """The trial had neither ended nor fallen."""
    paused: np.ndarray
    """The pick-up detector had paused the policy."""
    stick: np.ndarray
    """The 13 scripted command values, before the board's smoothing."""
    twist: np.ndarray
    height: np.ndarray
    upright: np.ndarray
    """Cosine of the tilt."""
    joint_angles: np.ndarray
    joint_speeds: np.ndarray
    mouth_angle: np.ndarray
    """Simulated if the policy drives the mouth of the built-in production robot, else the mouth's target."""
    on_stop: np.ndarray
    """At least one joint was at its limit."""
    torques: np.ndarray
    actions: np.ndarray
    foot_forces: np.ndarray
    foot_clearances: np.ndarray
    qpos: np.ndarray
    """The trunk's position and quaternion, then the 14 joint angles."""
    head_force: np.ndarray
    """This field and the rest are those of `ContactState`: zero without `whole_body` or a ball."""
    body_force: np.ndarray
    head_height: np.ndarray
    mouth_height: np.ndarray
    mouth_down: np.ndarray
    ball: np.ndarray

    @property
    def heading(self) -> np.ndarray:
        """The trunk's yaw, rad counterclockwise from the world's x axis."""
        return compute_yaw(self.qpos[..., BASE_QUAT])

    @property
    def roll(self) -> np.ndarray:
        """The trunk's roll, rad, positive to its right."""
        return compute_roll(self.qpos[..., BASE_QUAT])

    @property
    def pitch(self) -> np.ndarray:
        """The trunk's pitch, rad, positive forward."""
        return compute_pitch(self.qpos[..., BASE_QUAT])

    def where(self, selection: np.ndarray | list[int]) -> "Recording":
        """A copy of the trials that a mask or an index array selects."""
        return Recording(*(getattr(self, field.name)[selection] for field in fields(self)))

    def select_groups(self, *groups: str) -> "Recording":
        return self.where(np.array([trial.group in groups for trial in self.trials], bool))


def concatenate_recordings(recordings: Sequence[Recording]) -> Recording:
    """All trials in one recording. Shorter recordings are padded with ticks that are not `live`."""
    num_ticks = max(recording.live.shape[1] for recording in recordings)

    def pad_ticks(values: np.ndarray) -> np.ndarray:
        if values.ndim == 1 or values.shape[1] == num_ticks:
            return values
        return np.pad(values, [(0, 0), (0, num_ticks - values.shape[1]), *[(0, 0)] * (values.ndim - 2)])

    return Recording(
        *(
            np.concatenate([pad_ticks(getattr(r, field.name)) for r in recordings])
            for field in fields(Recording)
        )
    )


def during(start: float, end: float) -> tuple[slice, slice]:
    """The index of a time interval, in seconds, in any per-tick array of a recording."""
    return slice(None), slice(round(start * CONTROL_HZ), round(end * CONTROL_HZ))


@dataclass(frozen=True)
class Measure:
    """One metric of a spec, with its limit."""

    name: str
    label: str
    verdict: Category
    groups: tuple[str, ...]
    """The trial groups that it is computed from."""
    compute: Callable[[Recording], float]
    at_most: float | None = None
    at_least: float | None = None
    skips_fallen: bool = True
    """Exclude the trials that ended in a fall, which another metric counts."""
    room: float = 0.0
    """The margin inside the limit that ends training, so that other seeds pass too. See `Row.excess`."""
    compute_per_joint: Callable[[Recording], np.ndarray] | None = None
    """(trials, joints) values, larger where worse. They name the joint when the metric fails."""
    is_failure_rate: bool = False
    """The value is a fraction of the trials. More trials are run while it is too close to `at_most`."""


@dataclass(frozen=True)
class Spec:
    trials: Callable[[np.random.Generator, int], list[Trial]]
    """Samples the trials. The integer is `repeats`: the number of randomized robots per command."""
    measures: tuple[Measure, ...]
    unfiltered: bool = False
    """Run the trials with action scale 1 and no filter, whatever the board's settings."""
