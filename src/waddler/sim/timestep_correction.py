"""Corrections that make a long physics step behave like the 5 ms step of the evaluation.

The factors were fitted by replaying 0.2 s segments of walking at 5, 10 and 20 ms.
"""

from typing import NamedTuple

from waddler.board.settings import TICK
from waddler.sim.actuator import FRICTION_SOLREF

REFERENCE_DECIMATION = 4
"""Physics steps per tick with which the servo model was fitted and policies are evaluated."""
REFERENCE_TIMESTEP = TICK / REFERENCE_DECIMATION


class TimestepCorrection(NamedTuple):
    """At `REFERENCE_TIMESTEP` and below, nothing is corrected."""

    position_lead: float
    """Seconds by which positions lead velocities, since a step integrates its final velocity."""
    back_emf_lag: float
    """Seconds of back-EMF damping that are added to the armature. Applied explicitly, it overshoots."""
    friction_damping: float
    """Of the joint friction constraint, 1/s. It stops a joint in about one step; a higher value chatters."""
    contact_solref_scale: tuple[float, float]
    """Factors on the soles' time constant and damping ratio: the stiffest that are stable at this step."""
    contact_margin: float
    """Of the soles, m. It compensates for their deeper penetration."""


def compute_correction(timestep: float) -> TimestepCorrection:
    lead = max(0.0, timestep - REFERENCE_TIMESTEP) / 2
    return TimestepCorrection(
        position_lead=lead,
        back_emf_lag=0.75 * lead,
        friction_damping=min(-FRICTION_SOLREF[1], 1.3 / timestep),
        contact_solref_scale=(max(1.0, 0.575 * timestep / REFERENCE_TIMESTEP), max(0.65, 1 - 47 * lead)),
        contact_margin=lead / 15,
    )
