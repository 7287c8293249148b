"""A video of a policy: a gait on a short tour of commands, and any other policy in its first trial."""

import tempfile
from pathlib import Path
from typing import Any

import imageio.v2 as imageio

from waddler.configs import NOMINAL
from waddler.deploy_check import Model
from waddler.envs.trial import Trial
from waddler.errors import WaddlerError
from waddler.evaluate.deployment import Deployment
from waddler.evaluate.draw import FPS, render_frames
from waddler.evaluate.runner import Bench, run_trials
from waddler.files import check_output, write_atomically

FORMATS = (".mp4", ".gif")
TOUR = Trial(
    "tour",
    NOMINAL,
    seconds=15.0,
    script=(
        (1.0, (0.2,)),
        (3.0, (0.4,)),
        (5.0, (0.0, 0.0, 1.0)),
        (7.0, (0.0, 0.15)),
        (9.0, (-0.2,)),
        (11.0, (0, 0, 0, 0, 0.2, 0.8)),
        (12.5, ()),
    ),
    push=(13.0, 0.0, 0.3),
)


def check_video_path(path: Path) -> None:
    check_output("--video", path, FORMATS)


def write_video(policy: str | Path | Model, path: Path, bench: Bench, task: str | None = None) -> None:
    """`write_deployment_video` for a policy in the slot of `task`, by default its own."""
    write_deployment_video(Deployment.from_bench(policy, task, bench), path)


def write_deployment_video(deployment: Deployment, path: Path) -> None:
    """Write an MP4 or GIF, according to the suffix of `path`."""
    check_video_path(path)
    trial = TOUR if deployment.is_gait else deployment.sample_trials()[0]
    recording = run_trials(deployment.model, [trial], deployment.bench, seed=0)
    suffix = path.suffix.lower()
    timing: dict[str, Any] = {"duration": 1000 / FPS, "loop": 0} if suffix == ".gif" else {"fps": FPS}
    with tempfile.TemporaryDirectory() as directory:
        temporary_path = Path(directory, "video" + suffix)
        try:
            with imageio.get_writer(temporary_path, **timing) as video:
                for frame in render_frames(recording):
                    video.append_data(frame)
            content = temporary_path.read_bytes()
        except (OSError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise WaddlerError(
                f"could not encode the video ({cause}). Check that ffmpeg runs here, or write a .gif."
            ) from error
    write_atomically(path, content)
