"""Crouch while rolling and stand up again, following the phase that the board sends."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from waddler.envs.mdp.events import RandomPush
from waddler.envs.mdp.observations import SYMMETRIC, ObservationTerm
from waddler.envs.mdp.reference_motion import SKATE_HEIGHT, STANDING_HEIGHT
from waddler.envs.mdp.rewards import common, skill
from waddler.envs.mdp.terminations import exceeds_tilt
from waddler.envs.mdp.terms import reward_term
from waddler.envs.move import Keyframe, MoveStep, reference_time
from waddler.envs.skating import SKATING_MOVE_CONFIG, SkatingMove, forward_speed
from waddler.envs.skill import SkillRewards, build_skill_observations
from waddler.envs.tasks.specs.skating_skills import ROLLER_CROUCH_SPEC
from waddler.sim.state import CONTACT_FORCE_THRESHOLD

UPRIGHT_HEIGHT = STANDING_HEIGHT + SKATE_HEIGHT
CROUCH: dict[str, Any] = {"leg": (0, -0.087, 0.1, 1.35, 1.05), "height": UPRIGHT_HEIGHT - 0.042, "pitch": 0.2}


def height(step: MoveStep) -> Tensor:
    """1 minus the height error from the reference in units of 40 mm, plus its kernel (15 mm)."""
    return 1 - step.reference_height_error / 0.04 + skill.track_height(step)


@dataclass(frozen=True)
class RollerCrouchRewards(SkillRewards):
    pose: float = reward_term(4.0, skill.track_pose)
    height: float = reward_term(4.0, height)
    tilt: float = reward_term(2.0, skill.track_tilt)
    feet_loaded: float = reward_term(2.0, common.both_feet_loaded)
    zero_yaw_rate: float = reward_term(2.0, common.zero_yaw_rate)
    handover: float = reward_term(150.0, skill.handover)


class RollerCrouch(SkatingMove):
    spec = ROLLER_CROUCH_SPEC
    default_config = replace(
        SKATING_MOVE_CONFIG,
        manifest=replace(
            SKATING_MOVE_CONFIG.manifest,
            description="Crouches on rolling skates, and stands up again.",
            period_s=5.0,
            duration_s=3.5,
        ),
    )
    reward_config = RollerCrouchRewards
    critic_observations = build_skill_observations(
        reference_time,
        ObservationTerm("playback_rate", lambda step: step.task.playback_rate, SYMMETRIC),
        forward_speed,
    )
    events = (RandomPush(max_speed=0.06),)
    keyframes = (
        Keyframe(0.0, height=UPRIGHT_HEIGHT),
        Keyframe(1.25, **CROUCH),
        Keyframe(1.9, **CROUCH),
        Keyframe(3.15, height=UPRIGHT_HEIGHT),
        Keyframe(3.5, height=UPRIGHT_HEIGHT),
    )
    periods = (2.8, 5.2)
    entry_speeds = (0.0, 0.55)
    whole_body = True

    def has_fallen(self, step: MoveStep) -> Tensor:
        has_contact = step.contact.head_force + step.contact.body_force > CONTACT_FORCE_THRESHOLD
        return exceeds_tilt(step.state, min_upright=0.6) | has_contact

    def is_complete(self) -> Tensor:
        return self.is_over
