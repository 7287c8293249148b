"""The walk spec adapted to a custom gait, and the extended spec of `--thorough`."""

from dataclasses import replace
from functools import partial

import numpy as np

from waddler.board.joints import HEAD, HOME
from waddler.board.observation import TWIST
from waddler.configs import NOMINAL, VARIED, Config, DomainRandomizationConfig, WalkConfig
from waddler.configs.walk import FULL_HEAD_RANGE, Gait
from waddler.envs import metrics
from waddler.envs.tasks.specs.walk import (
    GAMEPAD,
    LOOK_RANGE,
    TRACK,
    WALK_SPEC,
    sample_look_trials,
    sample_push_trials,
)
from waddler.envs.trial import Measure, Spec, Trial

SPEC_RANGE = (0.4, 0.3, 0.2, 1.0)
"""The largest commands of the trials: forward, backward, sideways and turning."""
NECK_PITCH_LIMIT = 1.047
DEGRADED_ROBOTS = {
    "late": ("a delay of 0-40 ms", replace(VARIED, delay=(0.0, 0.04))),
    "loose": ("1° of backlash", replace(VARIED, backlash=(1.0, 1.0))),
    "worn": ("doubled joint friction", replace(VARIED, joint_friction=(2.0, 2.0))),
    "askew": ("the IMU 6° off", replace(VARIED, imu_tilt=(6.0, 6.0))),
}
"""By trial group, which is also the prefix of a documented row name: a label and the randomization."""


def _compute_command_scales(walk: WalkConfig) -> tuple[float, ...]:
    """Factors on the trials' commands. A limit up to 20 % below `SPEC_RANGE` keeps the factor 1."""
    limits = (walk.limits.forward, walk.limits.backward, walk.limits.sideways, walk.limits.turn)
    ratios = (limit / largest for limit, largest in zip(limits, SPEC_RANGE, strict=True))
    return tuple(1.0 if 0.8 <= ratio <= 1 else ratio for ratio in ratios)


def is_default_gait(walk: WalkConfig) -> bool:
    """Whether the default spec applies. The flagship recipe has wider limits, and is held to it too."""
    if walk.recipe == "flagship":
        return True
    return walk.gait == Gait() and set(_compute_command_scales(walk)) == {1.0}


def adapt_spec_to_gait(walk: WalkConfig, spec: Spec = WALK_SPEC) -> Spec:
    """Scale the commands and move the lift, cadence and height limits. The gamepad's commands stay."""
    gait = walk.gait
    forward_scale, backward_scale, *other_scales = _compute_command_scales(walk)

    def scale_command(command: tuple[float, ...]) -> tuple[float, ...]:
        scales = (forward_scale if command and command[0] > 0 else backward_scale, *other_scales)
        return (*(x * scale for x, scale in zip(command, scales, strict=False)), *command[TWIST.stop :])

    def sample_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
        return [
            trial
            if trial.group in ("gamepad", "knocked")
            else replace(
                trial, script=tuple((time, scale_command(command)) for time, command in trial.script)
            )
            for trial in spec.trials(rng, repeats)
        ]

    rows = {metric.name: metric for metric in spec.measures}
    compute_lift = partial(metrics.compute_min_lift, min_speed=0.2 * min(1.0, forward_scale))
    rows["lift"] = replace(rows["lift"], compute=compute_lift, at_least=round(gait.lift * 2 / 3, 4))
    rows["cadence"] = replace(rows["cadence"], at_most=round(1.28 * gait.cadence, 2))
    rows["height"] = replace(rows["height"], at_least=round(gait.height[0] - 0.007, 4))
    rows["tallness"] = Measure(
        "tallness",
        "Mean trunk height, highest (m)",
        "good",
        TRACK,
        lambda r: float(metrics.compute_mean_heights(r).max()),
        at_most=round(gait.height[1] + 0.007, 4),
    )
    if gait.cadence != Gait.cadence:
        rows["slowness"] = Measure(
            "slowness",
            "Steps per second per foot, lowest",
            "good",
            TRACK,
            lambda r: float(metrics.compute_cadences(r).min()),
            at_least=round(0.72 * gait.cadence, 2),
        )
    return Spec(sample_trials, tuple(rows.values()))


def _clip_neck_command(trial: Trial) -> Trial:
    """The official recipe's head range extends past the neck's joint limit."""
    time, command = trial.script[0]
    index = TWIST.stop
    neck_pitch = min(command[index], NECK_PITCH_LIMIT - HOME[HEAD.start])
    return replace(trial, script=((time, (*command[:index], neck_pitch, *command[index + 1 :])),))


def _sample_extreme_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    looks = [
        t for robot in (NOMINAL, VARIED) for t in sample_look_trials("crane", FULL_HEAD_RANGE, robot, rng)
    ]
    return [*map(_clip_neck_command, looks), *sample_push_trials("shove", 0.6, 40 * (1 + repeats), rng)]


def _build_random_command_spec(
    robots: dict[str, tuple[str, DomainRandomizationConfig]], unfiltered: bool = False
) -> Spec:
    """One minute per trial, with a new command every 1 to 3 s. Half of its values are zero."""

    def sample_trial(group: str, rng: np.random.Generator) -> Trial:
        times = np.cumsum(rng.uniform(1, 3, 60))
        limits = np.array([*GAMEPAD[: TWIST.stop], *LOOK_RANGE])
        commands = rng.uniform(-limits, limits, (60, len(limits))) * rng.integers(2, size=(60, len(limits)))
        script = zip(times[times < 60].tolist(), map(tuple, commands.tolist()), strict=False)
        return Trial(group, robots[group][1], 60.0, tuple(script))

    return Spec(
        lambda rng, repeats: [sample_trial(group, rng) for group in robots for _ in range(1 + repeats)],
        tuple(
            metrics.make_fall_count_metric(
                f"{group}_falls", f"Falls in a minute of random stick: {label}", "good", (group,)
            )
            for group, (label, _) in robots.items()
        ),
        unfiltered,
    )


def build_extended_specs(spec: Spec) -> tuple[Spec, ...]:
    """`spec` with half its mean error limits, then three further sets of trials."""
    limits = {"speed_error": 0.015, "turn_error": 0.04}
    tightened = tuple(
        replace(metric, at_most=limits.get(metric.name, metric.at_most)) for metric in spec.measures
    )
    extreme = (
        metrics.make_fall_count_metric("crane_falls", "Falls at the full head range", "good", ("crane",)),
        metrics.make_joint_metric(
            "crane_error",
            "Head error at the full range (rad)",
            "good",
            ("crane",),
            metrics.compute_head_errors,
            0.15,
        ),
        Measure(
            "shoves",
            "Fraction upright after a 0.6 m/s push",
            "good",
            ("shove",),
            metrics.compute_upright_rate,
            at_least=0.9,
            skips_fallen=False,
        ),
    )
    return (
        Spec(spec.trials, tightened),
        Spec(_sample_extreme_trials, extreme),
        _build_random_command_spec(DEGRADED_ROBOTS),
        _build_random_command_spec({"raw": ("scale 1 and no filter", VARIED)}, unfiltered=True),
    )


def build_gait_specs(spec: Spec, config: Config | None, thorough: bool) -> tuple[Spec, ...]:
    """`spec` for the gait that `config` was trained for, then the extended spec's parts if `thorough`."""
    if config and not is_default_gait(config.walk):
        spec = adapt_spec_to_gait(config.walk, spec)
    return build_extended_specs(spec) if thorough else (spec,)


def describe_custom_gait(config: Config | None) -> list[str]:
    if config is None or is_default_gait(config.walk):
        return []
    return ["the Good rows follow the file's own gait and speed range, which differ from the default spec's"]
