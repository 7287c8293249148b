from dataclasses import replace

import pytest
import torch
from sim.fixtures import get_home_targets, make_simulation, select_all

from waddler.cli import main
from waddler.configs import NOMINAL, VARIED
from waddler.errors import UsageError, WaddlerError
from waddler.sim import device
from waddler.sim.backends import warp
from waddler.sim.device import CPU, choose_device
from waddler.sim.ground import Terrain

WARP = choose_device("warp-cpu")


@pytest.mark.parametrize(("decimation", "mouth"), [(1, False), (2, True)])
def test_warp_follows_the_cpu_back_end_on_randomized_robots(decimation, mouth):
    ranges = replace(VARIED, sole_size=(0.85, 1.15))
    simulations = [
        make_simulation(ranges, 8, device=d, decimation=decimation, mouth=mouth) for d in (CPU, WARP)
    ]
    generator = torch.Generator().manual_seed(0)
    home = get_home_targets(simulations[0])
    # On an exactly level sole, the two choose different contacts among equally deep vertices.
    qpos = simulations[0].home_qpos.clone()
    qpos[:, 7:] += 0.1 * torch.rand(home.shape, generator=generator)
    qpos[:, 2] += 0.005
    offsets = 0.2 * torch.randn(12, *home.shape, generator=generator)
    for simulation in simulations:
        simulation.reset_envs(select_all(simulation), qpos)
        for offset in offsets:
            simulation.step(home + offset)
    expected, actual = (simulation.physics for simulation in simulations)
    assert (expected.qpos - qpos).abs().amax(1).min() > 0.05
    assert expected.sensordata.abs().amax(1).median() > 2
    assert expected.dof_invweight0.std(0).max() > 1
    torch.testing.assert_close(actual.dof_invweight0, expected.dof_invweight0, rtol=1e-4, atol=0)
    for name, tolerance in (("qpos", 1e-4), ("xmat", 1e-4), ("qvel", 2e-3), ("sensordata", 2e-2)):
        errors = (getattr(actual, name) - getattr(expected, name)).abs().flatten(1).amax(1)
        assert errors.median() < tolerance, name
        assert errors.max() < 100 * tolerance, name  # some environments reach such a tie later


def test_warp_rolls_skates_down_a_slope_as_the_cpu_back_end_does():
    poses = []
    for back_end in (CPU, WARP):
        simulation = make_simulation(NOMINAL, 2, device=back_end, decimation=2, skates=True, terrain=True)
        slope = Terrain(1.0, -0.07, smooth=1, x=1.5)
        simulation.ground.lay(select_all(simulation), torch.tensor([slope] * 2))
        simulation.set_rolling_velocity(select_all(simulation), torch.full((2,), 0.4))
        for _ in range(15):
            simulation.step(get_home_targets(simulation))
        poses.append(simulation.get_pose()[:, :7])
    assert poses[0][:, 0].min() > 0.1
    torch.testing.assert_close(poses[1], poses[0], rtol=0, atol=0.02)


@pytest.mark.parametrize("back_end", [CPU, WARP], ids=["cpu", "warp"])
def test_a_divergence_is_reported_for_its_environment_until_the_reset(back_end):
    simulation = make_simulation(NOMINAL, 3, device=back_end, decimation=1)
    simulation.physics.qvel[1, 8] = 1e9
    simulation.step(get_home_targets(simulation))
    diverged = simulation.physics.get_diverged_mask()
    assert diverged.tolist() == [False, True, False]
    simulation.reset_envs(diverged, simulation.home_qpos)
    simulation.step(get_home_targets(simulation))
    assert not simulation.physics.get_diverged_mask().any()


def test_an_overflow_is_reported_and_doubles_the_capacity(monkeypatch):
    monkeypatch.setattr(warp, "INITIAL_CAPACITY", {False: (4, 80)})
    simulation = make_simulation(NOMINAL, 4, device=WARP, decimation=1)
    physics, targets = simulation.physics, get_home_targets(simulation)
    simulation.step(targets)
    (message,) = physics.collect_warnings()
    assert "overflowed" in message and "capacity is now 8 contacts" in message
    simulation.step(targets)
    assert (physics.collect_warnings(), physics.overflows) == ([], 4)

    monkeypatch.setattr(warp, "MAX_CONSTRAINT_ROWS", 32)
    physics._allocate_data(16, 32)
    simulation.step(targets)
    with pytest.raises(WaddlerError, match=r"overflowed \(NEFC\).*--device cpu"):
        physics.collect_warnings()


@pytest.mark.parametrize(
    ("name", "message"), [("cuda", "or use --device cpu"), ("cuda:1", "cannot train on"), ("gpu", "cuda:N")]
)
def test_a_missing_device_is_refused_before_any_work(name, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["train", "--device", name, "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_auto_reports_its_choice_and_the_reason(monkeypatch):
    results = {"is_available": True, "device_count": 2, "get_device_name": "H100", "set_device": 0, "init": 0}
    for name, result in results.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, result=result: result)
    monkeypatch.setattr(warp, "count_gpus", lambda: 2)
    assert "Using H100 (cuda:1)" in choose_device("auto", local_rank=1, local_size=2).reason
    assert "CPU, since that requires 3 GPUs" in choose_device("auto", local_size=3).reason
    with pytest.raises(UsageError, match="requires 3 GPUs and torch sees 2"):
        choose_device("cuda:2")
    monkeypatch.setattr(device, "_has_warp", lambda: False)
    assert "'.[gpu]'" in choose_device("auto").reason
    assert choose_device("auto").kind == "cpu"
