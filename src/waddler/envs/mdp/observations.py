"""Privileged observation terms for the critic. Each carries its rule for the left-right mirror."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from waddler.board.joints import MIRROR_ORDER, MIRROR_SIGNS
from waddler.envs.mdp.context import StepContext
from waddler.sim.state import drop_mouth_column


class Mirror(NamedTuple):
    """Column `i` of the mirror image is `signs[i]` times column `order[i]`."""

    order: tuple[int, ...]
    signs: tuple[int, ...]


def mirror_signs(*signs: int) -> Mirror:
    """One column per sign: 1 for a value that the mirror preserves, and -1 for one that it negates."""
    return Mirror(tuple(range(len(signs))), signs)


def mirror_feet(*signs: int) -> Mirror:
    """The left foot's columns and then the right foot's, with one sign for each column of a foot."""
    width = len(signs)
    return Mirror((*range(width, 2 * width), *range(width)), signs * 2)


SYMMETRIC = mirror_signs(1)
ANTISYMMETRIC = mirror_signs(-1)
PLANAR_VECTOR = mirror_signs(1, -1)
VECTOR = mirror_signs(1, -1, 1)
TWIST_VECTOR = mirror_signs(1, -1, -1)
JOINT_VECTOR = Mirror(MIRROR_ORDER, MIRROR_SIGNS)


@dataclass(frozen=True)
class ObservationTerm:
    """A block of the critic's input.

    A symmetric critic mirrors the rows whose last column is negative, so a task's last term should be
    antisymmetric.
    """

    name: str
    function: Callable[[Any], Tensor]
    """Maps a `StepContext` to a tensor of shape (num_envs,) or (num_envs, width)."""
    mirror: Mirror
    estimated_columns: tuple[int, ...] = ()
    """The columns that the actor's auxiliary state estimator learns to predict."""

    @property
    def width(self) -> int:
        return len(self.mirror.order)

    def mark_estimated(self, *columns: int) -> "ObservationTerm":
        """The same term as a target of the state estimator: these columns, or all by default."""
        return replace(self, estimated_columns=columns or tuple(range(self.width)))

    def __call__(self, step: StepContext) -> Tensor:
        values = self.function(step)
        return values[:, None] if values.ndim == 1 else values


def observation_term(mirror: Mirror) -> Callable[[Callable[[Any], Tensor]], ObservationTerm]:
    """A decorator that makes an `ObservationTerm` of a function."""
    return lambda function: ObservationTerm(function.__name__, function, mirror)


def concatenate_mirrors(mirrors: Sequence[Mirror]) -> Mirror:
    """The mirror of several blocks side by side."""
    order: list[int] = []
    for mirror in mirrors:
        offset = len(order)
        order += [offset + column for column in mirror.order]
    return Mirror(tuple(order), tuple(sign for mirror in mirrors for sign in mirror.signs))


def list_estimated_columns(terms: Sequence[ObservationTerm]) -> list[int]:
    """The estimator's targets, as columns of the concatenated terms."""
    is_estimated = [column in term.estimated_columns for term in terms for column in range(term.width)]
    return [column for column, estimated in enumerate(is_estimated) if estimated]


def make_padding(width: int) -> ObservationTerm:
    """Columns of zeros."""
    return ObservationTerm(
        "padding", lambda step: torch.zeros(len(step.task.age), width), mirror_signs(*[1] * width)
    )


@observation_term(VECTOR)
def base_lin_vel(step: StepContext) -> Tensor:
    return step.state.velocity


@observation_term(SYMMETRIC)
def base_height(step: StepContext) -> Tensor:
    return 30 * step.state.height


@observation_term(PLANAR_VECTOR)
def com_lin_vel(step: StepContext) -> Tensor:
    return 3 * step.state.com_velocity


@observation_term(mirror_feet(1))
def foot_forces(step: StepContext) -> Tensor:
    return step.state.foot_forces.log1p()


@observation_term(mirror_feet(1))
def foot_clearances(step: StepContext) -> Tensor:
    return 50 * step.state.foot_clearances


@observation_term(mirror_feet(1, -1))
def foot_positions(step: StepContext) -> Tensor:
    return 30 * step.state.foot_positions.flatten(1)


@observation_term(mirror_feet(1, -1))
def foot_velocities(step: StepContext) -> Tensor:
    return step.state.foot_velocities.flatten(1)


@observation_term(ANTISYMMETRIC)
def loaded_side(step: StepContext) -> Tensor:
    """1 with more force on the right foot, and -1 with more on the left."""
    left_force, right_force = step.state.foot_forces.T
    return (right_force - left_force).sign()


def make_joint_targets(scale: float) -> ObservationTerm:
    """The filtered targets that have not yet reached the servos, in rad from HOME times `scale`."""

    def joint_targets(step: StepContext) -> Tensor:
        tick = step.task.tick
        return scale * (drop_mouth_column(tick.filtered) - step.task.home) * tick.filter_initialized

    return observation_term(JOINT_VECTOR)(joint_targets)


BASE_AND_FEET = (
    base_lin_vel.mark_estimated(),
    base_height,
    foot_forces.mark_estimated(),
    foot_clearances.mark_estimated(),
)
