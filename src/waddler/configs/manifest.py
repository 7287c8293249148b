"""What the manifest says a policy is for. It is in the config so that exporting needs no task's code."""

from dataclasses import dataclass
from typing import Annotated, Literal

from waddler.configs.bounds import Fraction, Within

Seconds = Annotated[float, Within(0, 3600)]


@dataclass(frozen=True)
class ManifestConfig:
    """How the board should run the policy. Each task sets its own. Empty text and zeros are left out."""

    description: str = "Walks at the commanded speed and turn rate. It does not get up after a fall."
    """One or two sentences."""
    kind: Literal["perpetual", "episodic", "scripted"] = "perpetual"
    """A gait, a skill that runs for `duration_s`, or a move that the board scripts."""
    slot: str = "walk"
    """The board's slot. A skill has none."""
    mode: Literal["walk", "roller"] = "walk"
    """The board's mode: `roller` for a robot on skates."""
    chain: bool = False
    """Whether a skill runs again if it is requested as it ends."""
    entry_pose: str = "standing"
    """The pose that it starts from."""
    action_scale: Annotated[float, Within(0, 2)] = 0.0
    """The action scale of a slot that does not use the gait's. The policy is trained with it."""
    duration_s: Seconds = 0.0
    """How long a skill runs."""
    unwind_s: Seconds = 0.0
    """How long it then gets the `idle` command, before the gait resumes."""
    idle: Annotated[tuple[float, float, float], Within(-10, 10)] = (0.0, 0.0, 0.0)
    """The first three values of the command that mean: come to rest."""
    encoding: Literal["constant", "phase", "posture_flag"] = "constant"
    """What the board puts in those three values."""
    period_s: Seconds = 0.0
    """The period of a phase command, s."""
    end_phase: Fraction = 0.0
    """The fraction of the period after which a phase ends."""
