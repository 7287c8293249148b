import numpy as np
import onnxruntime
import pytest
from onnx_fixtures import linear, lstm, node, save, tensor

from waddler.board.controller import Controller
from waddler.board.joints import HOME
from waddler.board.layout import MOUTH_LAYOUT
from waddler.board.signals import Request, Sensors
from waddler.board.tick import LEVEL_IMU
from waddler.deploy_check import InferenceFailed, PolicyBank, PolicyRefused, load
from waddler.errors import UsageError

OBS = np.full(61, 0.2, np.float32)


@pytest.fixture
def recurrent(tmp_path):
    return lstm(tmp_path / "lstm.onnx")


@pytest.fixture
def feed_forward(tmp_path):
    return linear(tmp_path / "plain.onnx")


@pytest.fixture
def expected_actions(recurrent):
    """The LSTM's first actions, from ONNX Runtime alone."""
    session, h, c = onnxruntime.InferenceSession(recurrent), *np.zeros((2, 1, 1, 2), np.float32)
    actions = []
    for _ in range(3):
        action, h, c = session.run(["actions", "h_out", "c_out"], {"obs": OBS[None], "h_in": h, "c_in": c})
        actions.append(action[0].tolist())
    assert actions[0] != actions[1] != actions[2]
    return actions


def infer(bank, slot, observation=OBS):
    actions, failed = bank.run(
        Request(observation[None], np.array([bank.slots.index(slot)]), np.zeros(1, bool))
    )
    if failed[0]:
        raise InferenceFailed(bank.error)
    return actions[0]


def run_slots(bank, *slots):
    return [infer(bank, slot).tolist() for slot in slots]


def test_feed_forward_gives_the_same_for_any_slot_and_after_a_reset(feed_forward):
    bank = PolicyBank({"walk": feed_forward})
    before = run_slots(bank, "walk", "stand", "roulade")
    bank.reset()
    assert before + run_slots(bank, "walk") == [OBS[:14].tolist()] * 4


def test_state_starts_clean_survives_absent_slots_and_replays_after_a_reset(recurrent, expected_actions):
    bank = PolicyBank({"walk": recurrent})
    assert run_slots(bank, "walk", "stand", "kick_left") == expected_actions
    bank.reset()
    assert run_slots(bank, "walk", "walk") == expected_actions[:2]


def test_every_switch_starts_fresh(recurrent, feed_forward, expected_actions):
    bank = PolicyBank({"walk": recurrent, "stand": recurrent, "roulade": feed_forward})
    assert run_slots(bank, "walk", "stand", "walk", "stand") == [expected_actions[0]] * 4
    assert run_slots(bank, "roulade", "stand", "stand")[1:] == expected_actions[:2]


def test_a_dynamic_batch_copy_gives_the_same_action(tmp_path, expected_actions):
    assert (
        run_slots(PolicyBank({"walk": lstm(tmp_path / "d.onnx", batch="n")}), "walk") == expected_actions[:1]
    )


def test_a_non_finite_observation_never_reaches_the_runtime_and_clears_state(
    recurrent, expected_actions, monkeypatch
):
    bank = PolicyBank({"walk": recurrent})
    run_slots(bank, "walk")
    with monkeypatch.context() as patch, pytest.raises(InferenceFailed, match=r": non-finite observation$"):
        patch.setattr(bank.networks["walk"].model.session, "run", lambda *_: pytest.fail("it ran"))
        infer(bank, "walk", np.where(np.arange(61) == 60, np.nan, OBS))
    assert bank.active[0] == -1
    assert run_slots(bank, "walk") == expected_actions[:1]


def test_a_bad_c_leaves_no_h_behind(recurrent, expected_actions, monkeypatch):
    bank, h = PolicyBank({"walk": recurrent}), np.ones((1, 1, 2), np.float32)
    with monkeypatch.context() as patch, pytest.raises(InferenceFailed, match="non-finite state"):
        patch.setattr(
            bank.networks["walk"].model.session, "run", lambda *_: [np.zeros((1, 14)), h, h * np.nan]
        )
        run_slots(bank, "walk")
    assert not np.any(bank.networks["walk"].state)
    assert run_slots(bank, "walk") == expected_actions[:1]


def test_a_swap_keeps_only_the_active_slots_state_and_only_for_the_same_bytes(
    recurrent, feed_forward, expected_actions
):
    def swap_bank(**slots):
        new = PolicyBank({"walk": recurrent, **slots})
        new.carry_over(old)
        return new

    old = PolicyBank({"walk": recurrent, "stand": recurrent})
    run_slots(old, "stand", "walk")
    assert run_slots(swap_bank(stand=feed_forward), "walk") == [expected_actions[1]]
    assert run_slots(swap_bank(stand=recurrent), "stand") == [expected_actions[0]]
    lstm(recurrent, seed=1)
    assert run_slots(swap_bank(), "walk") == run_slots(PolicyBank({"walk": recurrent}), "walk")


def test_one_bad_slot_fails_the_load_and_walk_is_required(tmp_path, feed_forward):
    with pytest.raises(PolicyRefused):
        PolicyBank({"walk": feed_forward, "stand": linear(tmp_path / "bad.onnx", batch=2)})
    with pytest.raises(UsageError, match="walk slot"):
        PolicyBank({"stand": feed_forward})
    with pytest.raises(UsageError, match="Did you mean 'stand'"):
        PolicyBank({"walk": feed_forward, "stnad": feed_forward})


@pytest.mark.parametrize("batch", [1, "n"])
def test_robots_in_a_batch_keep_their_own_state_slots_and_failures(tmp_path, batch):
    policies = {
        "walk": lstm(tmp_path / "w.onnx", batch=batch),
        "stand": linear(tmp_path / "s.onnx", bias=2.0, batch=batch, then="Sqrt"),
    }
    random, bank = np.random.default_rng(0), PolicyBank(policies, robots=4)
    single_banks, failures = [PolicyBank(policies) for _ in range(4)], 0
    for _ in range(60):
        observations = random.normal(size=(4, 61)).astype(np.float32)
        observations[random.random(4) < 0.05, 20] = np.inf
        request = Request(observations, random.choice([-1, 0, 0, 0, 0, 1, 2], 4), random.random(4) < 0.1)
        actions, failed = bank.run(request)
        for row, single in enumerate(single_banks):
            action, failure = single.run(Request(*(part[[row]] for part in request[:3])))
            np.testing.assert_allclose(actions[row], action[0], atol=1e-5)
            assert failed[row] == failure[0]
        failures += failed.sum()
    assert failures > 5


def test_a_dynamic_batch_that_mixes_its_rows_is_run_row_by_row(tmp_path):
    nodes = [
        node("MatMul", ["obs", "weights"], ["own"]),
        node("ReduceMean", ["own"], ["mean"], axes=[0]),
        node("Add", ["own", "mean"], ["a"]),
    ]
    tensors = [tensor("obs", ["n", 61])], [tensor("a", ["n", 14])]
    network = load(save(tmp_path / "p.onnx", nodes, *tensors, {"weights": np.eye(61, 14)}), robots=2)
    assert network.run(np.outer([1, 3], np.ones(61)))[0][:, 0].tolist() == [2, 6]


def test_a_mouth_network_given_61_values_observes_a_closed_mouth(tmp_path):
    weights = np.zeros((65, 15))
    weights[[15, 30, 45, 64, 16], [0, 1, 2, 3, 10]] = 1
    network = load(linear(tmp_path / "p.onnx", weights))
    closed = np.radians(-5)
    np.testing.assert_allclose(
        network.infer(np.arange(61)), [closed, 0, closed, closed, *[0] * 5, 15, *[0] * 4]
    )
    assert network.infer(np.arange(65))[[0, 3, 10]].tolist() == [15, 64, 16]


@pytest.mark.parametrize("owns_mouth", [False, True])
def test_both_layouts_run_in_one_bank_and_only_an_owner_drives_the_mouth(tmp_path, owns_mouth):
    weights = np.zeros((65, 15))
    weights[[15, 30, 45, 64], range(4)] = 1  # The first four actions report the mouth's observations.
    weights[5, 9] = -0.25
    skill = linear(tmp_path / "skill.onnx", weights, metadata=MOUTH_LAYOUT.get_metadata(owns_mouth))
    bank = PolicyBank({"walk": linear(tmp_path / "walk.onnx"), "kick_left": skill}, robots=2)
    controller = Controller(bank.config, 2, bank.networks, driving=True)
    sensors = Sensors(
        np.tile(LEVEL_IMU, (2, 1)), np.tile(HOME, (2, 1)), np.zeros((2, 14)), 0.1, mouth_velocity=2.0
    )
    controller.intents.mouth(1.0)
    for _ in range(2):
        controller.act(*bank.run(controller.observe(sensors)))
    controller.do("kick_left", np.array([False, True]))
    actions, failed = bank.run(controller.observe(sensors))
    output, opened = controller.act(actions, failed), np.radians(30)
    np.testing.assert_allclose(actions[1, :4], [0.1, 2.0, opened / 0.9, opened], rtol=1e-6)
    np.testing.assert_allclose(output.mouth, [opened, 0.9 * 0.25 if owns_mouth else opened], rtol=1e-6)
    assert actions[0, 5] == -1
