"""The frames of a video: a recorded trial, captioned with the commanded and achieved twist and any event."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
from PIL import Image, ImageDraw

from waddler.board.observation import TWIST
from waddler.board.settings import CONTROL_HZ, TICK
from waddler.envs.trial import Recording, Trial
from waddler.sim.renderer import Camera, Figure

WIDTH = 480
HEIGHT = 368
FPS = 25
AVERAGING_TICKS = 35
"""The achieved twist is a mean over this many ticks."""
TEXT_COLOR = (25, 35, 45)
ALERT_COLOR = (190, 40, 30)


def render_frames(recording: Recording) -> Iterator[np.ndarray]:
    """Yield the frames of the first trial. After a fall, the last frame is held for a second."""
    trial = recording.trials[0]
    figure = Figure(ball=trial.ball is not None, skates=trial.skates)
    with contextlib.closing(Camera(WIDTH, HEIGHT, figure=figure, lag=0.75)) as camera:
        for tick in range(0, max(1, int(recording.live[0].sum())), CONTROL_HZ // FPS):
            image = camera.render(recording.qpos[0, tick], recording.ball[0, tick, :3], trial.terrain)
            twists = {
                "command": recording.stick[0, tick, TWIST],
                "robot": recording.twist[0, max(0, tick - AVERAGING_TICKS) : tick + 1].mean(0),
            }
            yield _add_caption(image, twists, _describe_push(trial, tick * TICK))
    if recording.fell[0]:
        yield from [_add_caption(image, twists, "fell")] * FPS


def _describe_push(trial: Trial, time: float) -> str:
    """Empty except during the second after the trial's push."""
    if trial.push is None or not 0 <= time - trial.push[0] <= 1:
        return ""
    return f"pushed at {np.linalg.norm(trial.push[1:]):.2g} m/s"


def _add_caption(image: np.ndarray, twists: Mapping[str, np.ndarray], event: str) -> np.ndarray:
    frame = Image.fromarray(image)
    canvas = ImageDraw.Draw(frame)
    for line, (label, twist) in enumerate(twists.items()):
        vx, vy, yaw_rate = (f"{round(float(value), 2) + 0.0:+.2f}" for value in twist)
        for x, text in ((10, label), (85, vx), (130, f"{vy} m/s"), (210, f"{yaw_rate} rad/s")):
            canvas.text((x, 8 + 18 * line), text, fill=TEXT_COLOR, font_size=14)
    canvas.text((WIDTH - 10, 8), event, fill=ALERT_COLOR, font_size=16, anchor="ra")
    return np.asarray(frame)
