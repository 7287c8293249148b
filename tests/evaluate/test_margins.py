import numpy as np
import planted
from recordings import recording

from waddler.evaluate import Bench, margins, measure_margins
from waddler.evaluate.margins import PARAMETER_SWEEPS, compute_margins, make_margin_trials


def make_perfect_recording():
    trials = make_margin_trials()
    return recording(trials), np.array([trial.group for trial in trials])


def test_a_margin_ends_at_the_first_level_that_fails():
    r, groups = make_perfect_recording()
    r.fell[np.flatnonzero(groups == "delay 50")[0]] = True
    r.fell[groups == "voltage 7.0"] = True
    r.twist[groups == "gear_friction 3"] *= 0.45
    r.twist[groups == "gear_friction 2"] *= 0.55
    actual = {margin.name: (margin.holds, margin.fails, margin.how) for margin in compute_margins(r)}
    assert actual["delay"] == (40, 50, "falls")
    assert actual["voltage"] == (None, 7.0, "falls")
    assert actual["gear_friction"] == (2, 3, "strays")
    assert actual["backlash"] == (8, None, None)


def test_a_gait_that_falls_on_the_nominal_robot_has_no_margins():
    r, _ = make_perfect_recording()
    r.fell[0] = True
    assert compute_margins(r) == ()


def test_levels_are_converted_to_the_units_of_the_randomization():
    sweeps = {sweep.name: sweep for sweep in PARAMETER_SWEEPS}
    assert {trial.variation.delay for trial in sweeps["delay"].make_trials(50)} == {(0.05, 0.05)}
    assert {trial.variation.imu_pitch for trial in sweeps["imu_tilt"].make_trials(6)} == {(6, 6), (-6, -6)}


def test_an_extra_action_filter_lowers_the_delay_margin(tmp_path, monkeypatch):
    monkeypatch.setattr(margins, "PARAMETER_SWEEPS", PARAMETER_SWEEPS[:1])
    filtered_policy = planted.with_own_filter(tmp_path / "p.onnx", scale=1.0, legs=0.38)
    (original,) = measure_margins("walk", Bench(threads=1))
    (filtered,) = measure_margins(filtered_policy, Bench(threads=1))
    assert 30 <= original.holds < original.fails
    assert filtered.fails < original.fails
