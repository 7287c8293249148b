"""Gaits side by side in the same trials, as a Markdown table: pushes, tracking, poses, getting up and more.

    python benchmarks/gait.py stock/velstand.onnx velstand --model scene.xml --official stock

`--official` is a directory with the stock ball_kick_left.onnx, ball_kick_right.onnx and pickup_detector.onnx.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from waddler.board.intents import BODY_POSE
from waddler.board.settings import TICK
from waddler.configs import VARIED, RobotConfig
from waddler.envs import metrics
from waddler.envs.tasks.specs import standup, walk
from waddler.envs.tasks.specs.common import is_standing
from waddler.envs.tasks.specs.walk_extended import build_extended_specs
from waddler.envs.trial import Recording, Trial, during
from waddler.evaluate import Bench, run_trials
from waddler.evaluate.runner import disable_action_filter

PUSH_SPEEDS = (0.45, 0.6, 0.8)
FORWARD_COMMANDS = (0.1, 0.2, 0.3, 0.4)
TOP_SPEED_COMMANDS = (0.4, 0.6)
HEAD_RANGE = (0.6, 0.9, 1.3, 0.28)
BODY_TILT = 0.17
BODY_HEIGHT = -0.025
WATCHDOG_S = 3.0
STOPPING_S = 2.5

Rows = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Session:
    """One gait on one bench. Every gait gets the same trials and the same robots."""

    gait: str
    bench: Bench
    seed: int
    trial_count: int
    official_directory: Path | None

    def make_rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def run(self, trials: list[Trial], bench: Bench | None = None) -> Recording:
        return run_trials(self.gait, trials, bench or self.bench, self.seed)


def format_rate(passed: np.ndarray) -> str:
    return f"{100 * passed.mean():.0f} %"


def format_unless_fallen(recording: Recording, compute: Callable[[Recording], float], unit: str) -> str:
    """The value over the robots that stayed upright, and how many did not."""
    falls = f" ({recording.fell.sum()} of {len(recording.fell)} fell)" if recording.fell.any() else ""
    value = "none" if recording.fell.all() else f"{compute(recording.where(~recording.fell)):.3g} {unit}"
    return value + falls


def measure_pushes(session: Session) -> Rows:
    for speed in PUSH_SPEEDS:
        recording = session.run(
            walk.sample_push_trials("push", speed, session.trial_count, session.make_rng())
        )
        yield f"Upright after a {speed} m/s push", format_rate(~recording.fell)


def compute_stopping_time(recording: Recording) -> float:
    """The distance after the command ends over the speed before, for the robots that were walking."""
    speeds = metrics.compute_mean_twist(recording)[:, 0]
    distances = TICK * recording.twist[during(metrics.END, metrics.END + STOPPING_S)][..., 0].sum(1)
    return float((distances / speeds)[speeds > 0.1].mean())


def measure_speed(session: Session) -> Rows:
    def run_forward(speeds: tuple[float, ...]) -> Recording:
        scripts = [((metrics.BEGIN, (speed,)), (metrics.END, ())) for speed in speeds]
        trials = [Trial("forward", VARIED, metrics.END + STOPPING_S, script) for script in scripts]
        return session.run(trials * (session.trial_count // 12))

    recording = run_forward(FORWARD_COMMANDS)
    error = format_unless_fallen(recording, lambda r: metrics.compute_speed_errors(r).mean(), "m/s")
    yield "Speed error, forward at 0.1-0.4 m/s", error
    yield "Stopping distance over speed", format_unless_fallen(recording, compute_stopping_time, "s")
    for command in TOP_SPEED_COMMANDS:
        recording = run_forward((command,))
        speed = format_unless_fallen(recording, lambda r: metrics.compute_mean_twist(r)[:, 0].mean(), "m/s")
        yield f"Speed at a command of {command} m/s", speed


def measure_poses(session: Session) -> Rows:
    looks = walk.sample_look_trials("look", HEAD_RANGE, VARIED, session.make_rng())
    recording = session.run([replace(trial, whole_body=True) for trial in looks])
    error = format_unless_fallen(recording, lambda r: metrics.compute_head_errors(r).max(), "rad")
    yield "Head error over the full range, worst joint", error

    def run_poses(*poses: tuple[float, ...]) -> Recording:
        scripts = [((0.5, (*[0.0] * BODY_POSE.start, *pose)),) for pose in poses]
        return session.run([Trial("pose", VARIED, 3.0, script) for script in scripts] * 4)

    tilts = run_poses(*((0, *(sign * BODY_TILT * axis)) for axis in np.eye(2) for sign in (1, -1)))
    error = format_unless_fallen(tilts, standup.compute_tilt_error, "rad")
    yield f"Body roll or pitch error at ±{BODY_TILT} rad, worst", error
    error = format_unless_fallen(
        run_poses((BODY_HEIGHT,)), lambda r: 1e3 * standup.compute_height_error(r), "mm"
    )
    yield f"Body height error at {1e3 * BODY_HEIGHT:g} mm, worst", error


def measure_getting_up(session: Session) -> Rows:
    trials = [Trial("lying", VARIED, WATCHDOG_S + 2, lying=pose, sprawl=0.3) for pose in walk.LYING]
    recording = session.run(trials * (session.trial_count // len(trials)))
    has_risen = is_standing(recording, WATCHDOG_S, WATCHDOG_S + 2)
    yield f"Up from lying within {WATCHDOG_S:g} s", format_rate(has_risen)


def measure_robustness(session: Session) -> Rows:
    """The extended spec's minute of random commands on degraded robots, and without the filters."""
    for spec in build_extended_specs(walk.WALK_SPEC)[2:]:
        bench = disable_action_filter(session.bench) if spec.unfiltered else session.bench
        recording = session.run(spec.trials(session.make_rng(), session.trial_count // 24 - 1), bench)
        for metric in spec.measures:
            fell = recording.select_groups(*metric.groups).fell
            yield metric.label, f"{fell.sum()} of {len(fell)}"


def measure_official_neighbors(session: Session) -> Rows:
    if (directory := session.official_directory) is None:
        return
    for slot in ("kick_left", "kick_right"):
        trial = Trial(slot, VARIED, 4.5, requests=((2.0, slot),), whole_body=True)
        bench = replace(session.bench, others={slot: directory / f"ball_{slot}.onnx"})
        recording = session.run([trial] * (session.trial_count // 2), bench)
        yield f"Upright after the stock {slot}", format_rate(~recording.fell)
    bench = replace(session.bench, pickup_model=directory / "pickup_detector.onnx")
    trials = [walk.make_constant_command_trial("track", VARIED, twist) for twist in walk.SINGLE_AXES]
    trials += walk.sample_push_trials("push", 0.3, session.trial_count // 2, session.make_rng())
    recording = session.run(trials, bench)
    paused_count = (recording.paused & recording.live).any(1).sum()
    yield "False pick-up pauses, walking and pushed at 0.3 m/s", f"{paused_count} of {len(trials)}"


SECTIONS = {
    "pushes": measure_pushes,
    "speed": measure_speed,
    "poses": measure_poses,
    "getting-up": measure_getting_up,
    "neighbors": measure_official_neighbors,
    "robustness": measure_robustness,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gaits", nargs="+", metavar="POLICY")
    parser.add_argument("--model", default="", help="an MJCF scene in place of Waddler's production model")
    parser.add_argument("--official", type=Path, metavar="DIR")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument(
        "--trials", type=int, default=192, help="per push speed; the other rows scale with it"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=0)
    options = parser.parse_args()
    if options.trials < 24:
        parser.error("--trials must be at least 24")
    bench = Bench(RobotConfig(model=options.model), threads=options.threads)
    sessions = [
        Session(gait, bench, options.seed, options.trials, options.official) for gait in options.gaits
    ]
    print("| Measure |", " | ".join(options.gaits), "|\n" + "|---" * (1 + len(sessions)) + "|")
    for section in options.sections:
        for rows in zip(*map(SECTIONS[section], sessions), strict=True):
            print(f"| {rows[0][0]} |", " | ".join(value for _, value in rows), "|", flush=True)


if __name__ == "__main__":
    main()
