from functools import partial

import numpy as np
import pytest
from onnx_fixtures import FakeClock, linear, lstm

from waddler.board.joints import HOME
from waddler.deploy_check import BenchLink, LinkError, Loop, PolicyBank
from waddler.deploy_check.timing import Latencies


class FaultyLink(BenchLink):
    """Logs each call, fails those named in `failing_methods`, and takes `read_seconds` to read."""

    def __init__(self, clock):
        super().__init__(volts=8.0)
        self.calls, self.failing_methods, self.read_seconds, self.clock = [], set(), 0.0, clock
        for name in ("read", "write", "gain", "torque", "slow"):
            setattr(self, name, partial(self._call, name, getattr(self, name)))

    def _call(self, name, method, *args):
        self.calls.append(name)
        self.clock.now += self.read_seconds * (name == "read")
        if name in self.failing_methods:
            raise LinkError(f"no reply to {name}")
        return method(*args)


@pytest.fixture
def make_loop(tmp_path):
    def make_loop(driving=True, oversleep=0.0, policy=None):
        clock, bank = FakeClock(oversleep), PolicyBank({"walk": policy or lstm(tmp_path / "p.onnx")})
        return Loop(bank, FaultyLink(clock), clock, driving)

    return make_loop


def test_late_wake_ups_do_not_add_up(make_loop):
    loop, times = make_loop(oversleep=0.003), []
    loop.link.read_seconds = 0.004
    report = loop.run(10, lambda frame: times.append(frame.time))
    np.testing.assert_allclose(times[1:], 0.003 + 0.02 * np.arange(1, 500), atol=1e-9)
    assert (report.ticks, report.missed, loop.link.calls.count("slow")) == (500, 0, 10)
    assert report.achieved_hz == pytest.approx(50, abs=0.05)
    assert (report.tick_ms["p99"], report.own_ms["max"], loop.get_health_fault()) == (4, 0, None)


def test_missed_ticks_are_dropped_not_made_up(make_loop):
    loop, times = make_loop(), []

    def stall_once(frame):
        times.append(round(frame.time, 6))
        loop.link.read_seconds = 0.05 * (len(times) == 1)

    report = loop.run(0.12, stall_once)
    assert (times, report.missed, report.tick_ms["max"]) == ([0, 0.02, 0.08, 0.1], 2, 50)


def test_health_names_a_slow_loop_a_stall_and_a_dead_bus(make_loop):
    loop = make_loop()
    loop.link.read_seconds = 0.03
    assert loop.run(2).achieved_hz == 25
    assert loop.get_health_fault() == "the loop runs at 25.0 Hz"
    loop.clock.now += 1
    assert loop.get_health_fault() == "no tick for 25 periods"
    loop.link.failing_methods = {"read"}
    assert loop.run(0.4).last_error == "no reply to read"
    assert loop.get_health_fault() == "10 failed reads in a row"


def test_the_robot_gets_wire_order_targets_scaled_for_its_battery(make_loop, tmp_path):
    loop = make_loop(policy=linear(tmp_path / "ones.onnx", bias=1.0, weights=np.zeros((61, 14))))
    loop.run(2)
    moved = np.add(HOME, 0.9 * 7.4 / 8.0)
    np.testing.assert_allclose(loop.link.positions, [*moved[:9], -0.0873, *moved[9:]], atol=1e-4)
    assert (loop.link.kp, loop.link.calls.count("gain")) == (200, 1)


def test_nothing_is_written_before_a_first_read_and_torque_waits_for_a_goal(make_loop):
    loop = make_loop(driving=False)

    def record_writes(failing_methods=()):
        loop.link.calls, loop.link.failing_methods = [], failing_methods
        loop.tick()
        return [call for call in loop.link.calls if call not in ("read", "slow")]

    assert record_writes({"read"}) == []
    assert record_writes() == ["gain", "write"]
    loop.controller.enable()
    assert record_writes({"write"}) == ["write"]
    assert record_writes({"torque"}) == record_writes() == ["write", "torque"]
    assert record_writes() == ["write"]


def test_relax_cuts_the_torque_that_was_found_on_even_with_no_reads(make_loop):
    loop = make_loop(driving=False)
    loop.link.failing_methods = {"read"}
    loop.tick()
    assert loop.link.powered
    loop.controller.relax()
    loop.tick()
    assert not loop.link.powered


def test_a_bad_sample_holds_home_for_one_tick(make_loop):
    loop = make_loop()
    loop.link.imu[0] = np.nan
    frame = loop.tick()
    assert (frame.output.labels[0], frame.output.targets[0].tolist()) == ("held", list(HOME))
    loop.link.imu[0] = 0
    assert loop.tick().output.labels[0] == "walk"
    assert loop.report().inference_errors == 1


def test_swapping_another_slot_keeps_walking_and_swapping_walk_homes(make_loop, tmp_path):
    loop, other = make_loop(), linear(tmp_path / "other.onnx")
    loop.tick()
    before = np.array(loop.bank.networks["walk"].state)
    loop.swap(PolicyBank({"walk": tmp_path / "p.onnx", "roulade": other}))
    assert before.any() and (before == loop.bank.networks["walk"].state).all()
    assert loop.tick().output.labels[0] == "walk"
    loop.swap(PolicyBank({"walk": other}))
    assert loop.tick().output.labels[0] == "homing"


def test_stop_ends_an_endless_run(make_loop):
    loop = make_loop()
    assert loop.run(on_tick=lambda frame: frame.time > 0.05 and loop.stop()).ticks == 4


def test_percentiles_follow_the_boards_rule_in_constant_memory():
    latencies = Latencies(window=200)
    assert latencies.summarize() is None
    for milliseconds in (999, *range(200, 0, -1)):
        latencies.add(milliseconds / 1000)
    assert latencies.summarize() == {"p50": 100, "p95": 190, "p99": 198, "max": 999}
