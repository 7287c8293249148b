import ctypes.util

import imageio.v2 as imageio
import numpy as np
import planted
import pytest

from waddler.errors import WaddlerError
from waddler.evaluate import Bench
from waddler.evaluate.video import write_video


@pytest.fixture
def falling_policy(tmp_path):
    """Its video is short."""
    return planted.negated(tmp_path / "p.onnx", first=0)


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
@pytest.mark.parametrize("name", ["fall.mp4", "fall.GIF"])
def test_the_video_shows_the_robot_move(tmp_path, falling_policy, name):
    write_video(falling_policy, tmp_path / name, Bench(threads=1))
    with imageio.get_reader(tmp_path / name) as video:
        below_caption = [frame[50:, :, :3].astype(int) for frame in video.iter_data()]
    assert below_caption[0].shape == (318, 480, 3)
    assert (np.abs(below_caption[-1] - below_caption[0]).max(2) > 40).mean() > 0.02


def test_without_opengl_the_remedy_is_named_and_no_file_is_left(tmp_path, monkeypatch, falling_policy):
    monkeypatch.setenv("MUJOCO_GL", "no such back end")
    with pytest.raises(WaddlerError, match="apt install libosmesa6"):
        write_video(falling_policy, tmp_path / "fall.mp4", Bench(threads=1))
    assert not (tmp_path / "fall.mp4").exists()
