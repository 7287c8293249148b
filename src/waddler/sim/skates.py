"""Skates for the built-in models. Inertials and positions: Pollen Robotics, microduck_rl."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

WHEEL_RADIUS = 0.015
WHEEL_ARMATURE = 1e-4
"""The official model's value, kg·m². It adds the equivalent of 0.44 kg of rolling inertia per wheel."""
_WHEEL_HALF_WIDTH = 0.0013
_AXLE_DEPTH = -0.0325
_GEOM = mujoco.mjtGeom


class _Frame(NamedTuple):
    """One skate without its wheels, in the frame of its ankle."""

    wheel_plane: float
    """The z coordinate of the wheels' centers, m."""
    center_of_mass: tuple[float, ...]
    full_inertia: tuple[float, ...]


class _Skates(NamedTuple):
    frame_mass: float
    left: _Frame
    right: _Frame
    axles: tuple[float, float]
    """The x coordinates of the front and rear axles on the left foot, m. The right foot mirrors them."""
    wheel_mass: float
    wheel_inertia: tuple[float, ...]
    facet_count: int
    """The number of flats on a wheel under `robot.faceted_wheels`."""


_SKATES = {
    "production": _Skates(
        frame_mass=0.024092,
        left=_Frame(
            -0.014697,
            (-0.0056002, -0.0136334, -0.0153585),
            (5.87537e-06, 1.05855e-05, 9.0102e-06, -4.21742e-07, 9.74395e-08, 2.54676e-07),
        ),
        right=_Frame(
            -0.014656,
            (0.0055998, -0.0136335, -0.0153957),
            (5.87432e-06, 1.05841e-05, 9.01e-06, 4.21804e-07, -9.43034e-08, 2.50292e-07),
        ),
        axles=(-0.042, 0.028),
        wheel_mass=0.00713,
        wheel_inertia=(3.2832e-07, 3.2832e-07, 5.88374e-07),
        facet_count=16,
    ),
    "prototype": _Skates(
        frame_mass=0.02087,
        left=_Frame(
            -0.0147,
            (-0.00680626, -0.0143677, -0.0151851),
            (4.85529e-06, 9.6767e-06, 8.22681e-06, -3.18897e-07, 5.6657e-08, 1.31522e-07),
        ),
        right=_Frame(
            -0.0144819,
            (0.00680653, -0.0143679, -0.0149822),
            (4.8595e-06, 9.68066e-06, 8.22663e-06, 3.18865e-07, -6.7107e-08, 1.66791e-07),
        ),
        axles=(-0.0395, 0.0255),
        wheel_mass=0.00447401,
        wheel_inertia=(2.8556e-07, 2.8556e-07, 5.3687e-07),
        facet_count=72,
    ),
}


def add_skates(spec: mujoco.MjSpec, generation: str, faceted: bool) -> None:
    skates = _SKATES[generation]
    tire = _make_tire(spec, skates.facet_count if faceted else 0)
    visual = spec.find_default("visual")
    for side, sign, frame in (("left", 1, skates.left), ("right", -1, skates.right)):
        body = spec.joint(f"{side}_ankle").parent
        body.mass = skates.frame_mass
        body.ipos = frame.center_of_mass
        body.fullinertia = frame.full_inertia
        for geom in list(body.geoms):
            if geom.type == _GEOM.mjGEOM_MESH or geom.material == "yellow":  # the sole
                spec.delete(geom)
        for offset in (-0.006, 0.006):
            position = (-0.007 * sign, -0.0263, frame.wheel_plane + offset)
            body.add_geom(visual, pos=position, size=(0.0365, 0.0102, 0.0015), material="orange")
        ends = [(x * sign, _AXLE_DEPTH, frame.wheel_plane) for x in (-0.047, 0.033)]
        body.add_geom(spec.find_default("rim"), fromto=np.ravel(ends))
        for end, x in zip("FR", skates.axles, strict=True):
            wheel = body.add_body(pos=(sign * x, _AXLE_DEPTH, frame.wheel_plane), explicitinertial=True)
            wheel.mass = skates.wheel_mass
            wheel.ipos = (0, 0, 0)
            wheel.inertia = skates.wheel_inertia
            wheel.add_joint(name=f"passive_{side[0].upper()}{end}_wheel", armature=WHEEL_ARMATURE)
            wheel.add_geom(material="dark", contype=1, conaffinity=0, priority=1, **tire)
            wheel.add_geom(visual, type=_GEOM.mjGEOM_CYLINDER, size=(0.0125, 0.0038, 0), material="yellow")


def _make_tire(spec: mujoco.MjSpec, facet_count: int) -> dict[str, Any]:
    """The arguments of its geom: a cylinder if `facet_count` is 0, and otherwise a prism."""
    if not facet_count:
        return {"type": _GEOM.mjGEOM_CYLINDER, "size": (WHEEL_RADIUS, _WHEEL_HALF_WIDTH, 0)}
    rim = WHEEL_RADIUS * np.exp(2j * np.pi * np.arange(facet_count) / facet_count)
    vertices = [(point.real, point.imag, z) for point in rim for z in (-_WHEEL_HALF_WIDTH, _WHEEL_HALF_WIDTH)]
    spec.add_mesh(name="tire", uservert=np.ravel(vertices))
    return {"type": _GEOM.mjGEOM_MESH, "meshname": "tire"}
