import ctypes
import os
import select
from pathlib import Path

import pytest
from onnx_fixtures import FakeClock

from waddler.errors import WaddlerError
from waddler.robot.stick import ZERO_TWIST, Gamepad, Keyboard


def test_a_key_acts_only_while_it_repeats():
    master, terminal = os.openpty()
    clock = FakeClock()

    def poll_after(seconds, keys=b""):
        os.write(master, keys)
        clock.now += seconds
        if keys:
            assert select.select([terminal], [], [], 5)[0]
        return keyboard.poll(0)

    with Keyboard(terminal, clock=clock).capture_terminal() as keyboard:
        assert poll_after(0, b"w").twist == ZERO_TWIST  # Typed before the robot was ready.
        assert poll_after(0.02, b"w").twist == poll_after(0.5).twist == (0.3, 0, 0)
        assert poll_after(0.03, b"w").twist[0] > 0 and poll_after(0.21).twist == ZERO_TWIST
        assert poll_after(0.02, b"\x1b[D").twist == (0, 0, 1.0) and poll_after(0.02, b" ").twist == ZERO_TWIST
        assert poll_after(0.02, b"2").skill == 1 and poll_after(0.02, b"\x1b[15~").skill is None
        assert poll_after(0.02, b"x") is None
        os.close(master)
        with pytest.raises(WaddlerError, match="terminal was closed"):
            keyboard.poll(0)
    os.close(terminal)


def test_a_virtual_gamepad_steers_and_unplugging_it_is_a_fault(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
    pygame = pytest.importorskip("pygame")
    libraries = list(Path(pygame.__file__).parents[1].glob("pygame*.libs/libSDL2-2*"))
    if not libraries:
        pytest.skip("this pygame does not carry its own SDL")
    sdl = ctypes.CDLL(str(libraries[0]))
    pygame.display.init()
    pygame.joystick.init()
    index = sdl.SDL_JoystickAttachVirtual(1, 6, 15, 0)
    sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
    joystick, pad = ctypes.c_void_p(sdl.SDL_JoystickOpen(index)), Gamepad()
    sdl.SDL_JoystickSetVirtualAxis(joystick, 1, 2000)
    assert pad.poll(0).twist == ZERO_TWIST
    sdl.SDL_JoystickSetVirtualAxis(joystick, 1, -32768)
    sdl.SDL_JoystickSetVirtualAxis(joystick, 2, 32767)
    sdl.SDL_JoystickSetVirtualButton(joystick, 1, 1)
    command = pad.poll(0)
    assert command.twist == pytest.approx((0.3, 0, -1), abs=1e-3) and command.skill == 1
    assert pad.poll(0).skill is None
    sdl.SDL_JoystickDetachVirtual(index)
    with pytest.raises(WaddlerError, match="unplugged"):
        pad.poll(0)
    pygame.quit()
