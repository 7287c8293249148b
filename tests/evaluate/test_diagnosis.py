import tomllib
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import onnx_fixtures
import planted
import pytest
from outside import outside

from waddler.board.joints import JOINT_NAMES
from waddler.board.robotd import RobotdConfig
from waddler.board.settings import TickSettings
from waddler.deploy_check import load
from waddler.errors import UsageError
from waddler.evaluate import Bench, Diagnosis, diagnose
from waddler.evaluate.diagnosis import write_corrected_policy
from waddler.evaluate.diagnosis.jacobian import JacobianEstimator
from waddler.evaluate.diagnosis.ranking import shortlist_hypotheses
from waddler.evaluate.runner import load_policy_model
from waddler.evaluate.wiring import IoRemapping
from waddler.policies import find_policy

BENCH = Bench(threads=1)
SHUFFLED_JOINTS = [7, 2, 12, 0, 9, 4, 13, 5, 1, 11, 8, 3, 6, 10]
BREADTH_FIRST_JOINTS = [0, 5, 9, 1, 6, 10, 2, 7, 11, 3, 8, 12, 4, 13]


def reorder_joints(path, order, scales=1.0, **options):
    """The policy's joint `k` is the board's joint `order[k]`, and its inputs are multiplied by `scales`."""
    permutation = np.eye(14)[order]
    input_matrix = np.eye(61)
    for start in (6, 20, 34):
        input_matrix[start : start + 14, start : start + 14] = permutation
    return planted.affine(path, input_matrix * scales, out=permutation.T, **options)


def transform_inputs(path, start, block):
    input_matrix = np.eye(61)
    input_matrix[start : start + len(block), start : start + len(block)] = block
    return planted.affine(path, input_matrix)


def sample_observations(count=20):
    return np.random.default_rng(0).normal(0, 0.1, (count, 61)) - np.eye(61)[5]


def sample_remapping(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.permutation(61), *rng.normal(size=(2, 61))
    return IoRemapping(*inputs, rng.permutation(14), *rng.normal(size=(2, 14)))


def run_policy(policy, observations):
    return load(find_policy(policy), len(observations)).run(observations)[0]


def test_the_jacobian_of_a_remapped_linear_policy_is_its_weights(tmp_path):
    weights = np.random.default_rng(0).normal(size=(61, 14))
    estimator = JacobianEstimator(load_policy_model(onnx_fixtures.linear(tmp_path / "p.onnx", weights)))
    remapping = sample_remapping(1)
    (jacobian,), (rest_action,) = estimator.linearize([remapping])

    def compute_action(observation):
        return remapping.actions(remapping.observations(observation) @ weights)

    expected = np.array([compute_action(x) - compute_action(np.zeros(61)) for x in np.eye(61)]).T
    assert jacobian == pytest.approx(expected, abs=1e-3)
    assert rest_action == pytest.approx(compute_action(-np.eye(61)[5]), abs=1e-3)


def test_composed_remappings_act_as_one_after_the_other():
    inner, outer = sample_remapping(1), sample_remapping(2)
    both, values = inner.compose(outer), sample_observations(1)[0]
    assert both.observations(values) == pytest.approx(inner.observations(outer.observations(values)))
    assert both.actions(values[:14]) == pytest.approx(outer.actions(inner.actions(values[:14])))


@pytest.mark.parametrize(
    ("inject_fault", "name"),
    [
        (partial(planted.legs_swapped, blocks=()), "legs_swapped"),
        (partial(planted.legs_swapped, blocks=(6, 20), actions=False), "legs_swapped"),
        (planted.absolute_positions, "home_not_subtracted"),
        (partial(planted.negated, first=0), "gyro_sign"),
        (partial(planted.negated, first=3), "gravity_sign"),
        (partial(transform_inputs, start=3, block=-np.eye(3) / 9.81), "accelerometer"),
        (partial(transform_inputs, start=0, block=np.kron(np.eye(2), np.eye(3)[[1, 2, 0]])), "imu_axes"),
        (partial(transform_inputs, start=20, block=20 * np.eye(14)), "observation_scales"),
        (partial(transform_inputs, start=6, block=np.roll(np.eye(55), 13, 0)), "observation_order"),
        (partial(transform_inputs, start=48, block=np.eye(3)[[1, 0, 2]]), "command_axes"),
        (partial(planted.affine, out=-np.eye(14)), "joint_signs"),
    ],
)
def test_the_jacobian_alone_shortlists_the_exact_inverse_of_a_fault(tmp_path, inject_fault, name):
    faulty = inject_fault(tmp_path / "p.onnx")
    observations = sample_observations()
    expected = run_policy("walk", observations)

    def is_exact(remapping):
        batch = IoRemapping.stack([remapping] * len(observations))
        actions = batch.actions(run_policy(faulty, batch.observations(observations)))
        return np.abs(actions - expected).max() < 0.01

    errors = [error for error, _ in shortlist_hypotheses(JacobianEstimator(load_policy_model(faulty)))]
    assert errors[0].name == name
    assert any(is_exact(error.remapping) for error in errors[:2])


def test_an_arbitrary_joint_order_is_inferred_and_the_corrected_file_equals_the_original(tmp_path):
    faulty = reorder_joints(tmp_path / "p.onnx", SHUFFLED_JOINTS)
    proto = onnx.load(faulty)
    onnx.helper.set_model_props(proto, {"joint_names": "a,b", "observation_names": "c", "run_path": "kept"})
    onnx.save(proto, faulty)
    diagnosis = diagnose(faulty, BENCH)
    assert diagnosis.name == "joint_order"
    assert diagnosis.message.endswith(", ".join(JOINT_NAMES[index] for index in SHUFFLED_JOINTS))
    assert diagnosis.balance_before < 0.5 and diagnosis.balance_after == 1 and diagnosis.after > 0.6

    corrected = write_corrected_policy(faulty, diagnosis, tmp_path / "corrected.onnx")
    observations = sample_observations()
    assert (run_policy(corrected, observations) == run_policy("walk", observations)).all()
    assert load_policy_model(corrected).metadata.keys() == {"run_path", "corrected_from", "correction"}


def test_two_errors_in_one_file_are_both_named(tmp_path):
    scales = np.repeat([4, 1, 20, 1], [3, 17, 14, 27])
    diagnosis = diagnose(reorder_joints(tmp_path / "p.onnx", BREADTH_FIRST_JOINTS, scales), BENCH)
    assert "another joint order" in diagnosis.message
    assert "the gyro multiplied by 0.25 and joint velocities multiplied by 0.05" in diagnosis.message
    assert diagnosis.balance_after == 1 and diagnosis.after > 0.6


def test_a_recurrent_policy_is_corrected_with_its_state_intact(tmp_path):
    remapping = sample_remapping(1)
    diagnosis = Diagnosis("test", "a message", "", 0.0, 1.0, remapping=remapping)
    original = load(find_policy("walk_lstm"))
    corrected = load(write_corrected_policy("walk_lstm", diagnosis, tmp_path / "corrected.onnx"))
    for observation in sample_observations(3):
        expected = remapping.actions(original.infer(remapping.observations(observation)))
        assert corrected.infer(observation) == pytest.approx(expected, abs=0.01)
    assert corrected.state[0].any() and corrected.state[0] == pytest.approx(original.state[0], abs=0.01)


def test_a_file_with_a_mouth_is_corrected_around_its_mouth_values(tmp_path):
    weights = np.random.default_rng(0).normal(size=(65, 15))
    original = load(onnx_fixtures.linear(tmp_path / "p.onnx", weights))
    remapping = sample_remapping(1)
    diagnosis = Diagnosis("test", "a message", "", 0.0, 1.0, remapping=remapping)
    corrected = load(write_corrected_policy(original.model, diagnosis, tmp_path / "corrected.onnx"))
    observation = sample_observations(1)[0]
    expected = remapping.actions(original.infer(remapping.observations(observation)))
    assert corrected.model.layout.num_actions == 15
    assert corrected.infer(observation) == pytest.approx(expected, abs=1e-3)


def test_the_original_file_is_never_overwritten(tmp_path):
    faulty = planted.legs_swapped(tmp_path / "p.onnx")
    content = faulty.read_bytes()
    (tmp_path / "link.onnx").symlink_to(faulty)
    with pytest.raises(UsageError, match="Choose another output path"):
        write_corrected_policy(
            faulty, Diagnosis("", "", "", 0, 1, remapping=IoRemapping()), tmp_path / "link.onnx"
        )
    assert faulty.read_bytes() == content


def test_a_gait_that_needs_the_unfiltered_tick_gets_the_settings_that_revive_it(tmp_path):
    diagnosis = diagnose(planted.with_own_filter(tmp_path / "p.onnx", scale=0.7), BENCH)
    assert diagnosis.name == "unfiltered" and diagnosis.remapping is None
    settings = tomllib.loads(diagnosis.cure[diagnosis.cure.index("[policy]") :])["policy"]
    assert settings == {"action_scale": 1.0, "legs_lowpass": 1.0, "head_lowpass": 1.0, "voltage_adapt": False}


def test_a_file_that_the_unfiltered_tick_only_half_revives_gets_the_better_remedy(tmp_path):
    diagnosis = diagnose(planted.with_own_filter(tmp_path / "p.onnx", scale=0.55), BENCH)
    assert diagnosis.name == "action_scale" and diagnosis.balance_after == 1 and diagnosis.after > 0.6


def test_a_good_gait_under_a_bad_config_is_not_blamed_on_its_training():
    diagnosis = diagnose("walk", replace(BENCH, board=RobotdConfig(TickSettings(action_scale=0.3))))
    assert diagnosis.name == "settings" and diagnosis.cure.endswith("[policy]\naction_scale = 0.9")


def test_a_missing_normalizer_is_an_unconfirmed_suspicion_with_no_corrected_file(tmp_path):
    faulty = planted.without_normaliser(tmp_path / "p.onnx")
    diagnosis = diagnose(faulty, BENCH)
    assert (diagnosis.name, diagnosis.after) == ("normaliser", None)
    assert diagnosis.as_json()["correctable"] is False
    with pytest.raises(UsageError, match="no fixed remapping"):
        write_corrected_policy(faulty, diagnosis, tmp_path / "corrected.onnx")


@pytest.mark.parametrize("scale", [0.0, 0.3])
def test_a_network_that_is_no_gait_gets_no_diagnosis(tmp_path, scale):
    weights = scale * np.random.default_rng(0).normal(size=(61, 14))
    assert diagnose(onnx_fixtures.linear(tmp_path / "p.onnx", weights), BENCH) is None


def test_the_shipped_walk_gets_no_diagnosis():
    assert diagnose("walk", BENCH) is None


def test_the_stock_gait_is_diagnosed_only_with_a_fault_although_it_tracks_poorly(tmp_path):
    stock = outside("official/velstand.onnx")
    assert diagnose(stock, BENCH) is None
    diagnosis = diagnose(
        reorder_joints(tmp_path / "p.onnx", np.r_[9:14, 5:9, 0:5], gait=stock, batch=1), BENCH
    )
    assert diagnosis.name == "legs_swapped" and diagnosis.balance_after > diagnosis.balance_before
