"""Lower the mouth to the floor and stand up again, following the phase that the board sends."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from waddler.board.settings import PICK_END_PHASE
from waddler.configs.manifest import ManifestConfig
from waddler.envs.mdp.events import RandomPush
from waddler.envs.mdp.observations import SYMMETRIC, ObservationTerm
from waddler.envs.mdp.rewards import common, skill
from waddler.envs.mdp.rewards.common import exp_kernel
from waddler.envs.mdp.terminations import exceeds_tilt
from waddler.envs.mdp.terms import reward_term
from waddler.envs.move import MOVE_CONFIG, Keyframe, MoveStep, Phased, reference_time
from waddler.envs.skill import SkillRewards, build_skill_observations, mouth_down
from waddler.envs.tasks.specs.ground_pick import GROUND_PICK_SPEC, PICK_PERIOD_S

DURATION_S = PICK_END_PHASE * PICK_PERIOD_S
LOWERED: dict[str, Any] = {"leg": (0, -0.087, -1.45, 0.57, 1.45), "head": (-1.45, -0.17), "height": 0.09}


def mouth_reach(step: MoveStep) -> Tensor:
    """Around 1.5 s, up to 1 with the mouth's tip 11 mm above the floor and pointing down."""
    window = (2 - (step.task.moment - 1.5).abs() / 0.2).clamp(0, 1)
    error = (step.contact.mouth_height - 0.011).abs()
    return (
        window
        * (6 * exp_kernel(error, 0.04) + 8 * exp_kernel(error, 0.01) + 3 * step.contact.mouth_down)
        / 17
    )


def head_contact(step: MoveStep) -> Tensor:
    """The floor's force on the head, up to 10 N."""
    return step.contact.head_force.clamp(max=10)


@dataclass(frozen=True)
class GroundPickRewards(SkillRewards):
    pose: float = reward_term(4.0, skill.track_pose)
    tilt: float = reward_term(2.0, skill.track_tilt)
    capture_point: float = reward_term(2.0, common.capture_point)
    feet_contact: float = reward_term(1.0, common.both_feet_contact)
    reach: float = reward_term(17.0, mouth_reach)
    head_contact: float = reward_term(-2.0, head_contact)
    handover: float = reward_term(150.0, skill.handover)


class GroundPick(Phased):
    spec = GROUND_PICK_SPEC
    default_config = replace(
        MOVE_CONFIG,
        manifest=ManifestConfig(
            description="Lowers its mouth to the floor, and stands up again.",
            kind="episodic",
            slot="ground_pick",
            encoding="phase",
            action_scale=1.0,
            duration_s=DURATION_S,
            period_s=PICK_PERIOD_S,
            end_phase=PICK_END_PHASE,
        ),
    )
    reward_config = GroundPickRewards
    critic_observations = build_skill_observations(
        reference_time,
        ObservationTerm("mouth_height", lambda step: step.contact.mouth_height, SYMMETRIC),
        ObservationTerm("mouth_clearance", lambda step: step.contact.mouth_height.clamp(max=0.04), SYMMETRIC),
        mouth_down,
    )
    events = (RandomPush(max_speed=0.05),)
    keyframes = (
        Keyframe(0.0),
        Keyframe(1.25, pitch=0.57, **LOWERED),
        Keyframe(1.7, pitch=0.57, **LOWERED),
        Keyframe(2.55),
        Keyframe(DURATION_S),
    )
    periods = (PICK_PERIOD_S, PICK_PERIOD_S)

    def has_fallen(self, step: MoveStep) -> Tensor:
        return exceeds_tilt(step.state, min_upright=0.4) | (step.state.forward_tilt < -0.6)

    def is_complete(self) -> Tensor:
        return self.is_over
