from types import SimpleNamespace

import pytest
import torch
from fake_cuda import META, OtherDevice, use_taped_graphs
from tiny_runs import TINY, load_latest, make_tiny_config, resume_run

from waddler.configs.document import merge_document
from waddler.envs import env
from waddler.envs.tasks import TASKS, config_for
from waddler.rl import distillation, soap
from waddler.rl.cuda_graphs import callable as graph_callable
from waddler.rl.cuda_graphs.callable import WARMUP_CALLS, CudaGraphCallable
from waddler.train import train
from waddler.train.runner import OnPolicyRunner
from waddler.train.warm_start import build_teacher, open_pretrained_policy

CPU = torch.device("cpu")


def get_untimed(metrics):
    return {tag: value for tag, value in metrics.items() if not tag.startswith("time/")}


def test_a_run_trains_on_warp_and_moves_to_the_cpu_and_back(tmp_path, fake_evaluation):
    train(make_tiny_config(device="warp-cpu", steps=240), tmp_path)
    for steps, device in ((400, "cpu"), (560, "warp-cpu")):
        before = load_latest(tmp_path).policy["network.0.weight"]
        assert resume_run(tmp_path, steps=steps, device=device).steps == steps
        assert 0 < (load_latest(tmp_path).policy["network.0.weight"] - before).abs().max() < 0.1
    assert load_latest(tmp_path).training_state["actor_optimizer"]["state"][0]["steps"] == 7 * 4


@pytest.mark.parametrize("changes", [{}, {"network": {"memory": "lstm"}, "ppo": {"optimizer": "adam"}}])
def test_training_by_replayed_graphs_equals_training_without(monkeypatch, changes):
    def train_seven_iterations():
        runner = OnPolicyRunner(
            merge_document(
                make_tiny_config(device="warp-cpu", ppo={"schedule_steps": 0, "num_epochs": 1}), changes
            )
        )
        runner.steps = runner.env.task.steps = 10**7  # the schedules are over, so no graph holds one back
        metrics = [runner.run_iteration() for _ in range(7)]
        assert runner.collect_warnings() == []
        assert any(row["task/falls_per_minute"] for row in metrics)
        return runner, (
            runner.ppo.state_dict(),
            runner.env.privileged,
            runner.env.task.steps,
            get_untimed(metrics[-1]),
        )

    monkeypatch.setattr(env, "RANDOMIZATION_INTERVAL_TICKS", 40)
    monkeypatch.setattr(soap, "BASIS_INTERVAL", 10)
    eager = train_seven_iterations()[1]
    use_taped_graphs(monkeypatch)
    runner, replayed = train_seven_iterations()
    assert (runner.graph_collector.graph.num_replays, runner.ppo.graph.num_replays) == (
        14 - WARMUP_CALLS,
        7 - WARMUP_CALLS,
    )
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)


def test_graphs_are_captured_again_as_a_schedule_advances(monkeypatch):
    use_taped_graphs(monkeypatch)
    runner = OnPolicyRunner(
        make_tiny_config(device="warp-cpu", coarse_steps=5000, walk={"curriculum_steps": 20000})
    )
    for steps, substeps in ((0, 1), (10**6, 2)):
        runner.steps = runner.env.task.steps = steps
        replays, metrics = (
            runner.graph_collector.graph.num_replays,
            [runner.run_iteration() for _ in range(2)],
        )
        assert runner.graph_collector.graph.num_replays > replays
        assert (metrics[-1]["reward/track_vel_filtered"] > 0) == bool(steps)
        assert runner.env.plant.physics.decimation == substeps


@pytest.mark.parametrize("task", [name for name, entry in TASKS.items() if not entry.source])
def test_every_task_stays_on_its_device_and_fits_in_a_graph(task, monkeypatch):
    monkeypatch.setattr("waddler.train.runner.select_device", lambda config, distributed: META)
    monkeypatch.setattr(
        graph_callable, "get_graph_factory", lambda device: NotImplemented
    )  # it only validates
    monkeypatch.setattr(distillation, "CLONING_ENV_STEPS", 2)
    monkeypatch.setattr(distillation, "CLONING_GRADIENT_STEPS", 1)
    small = {
        "ppo": {"num_steps_per_env": [5, 5], "num_epochs": 1, "num_minibatches": 1},
        "start": {"tilt": 2.0},
    }
    config = merge_document(merge_document(config_for(task), TINY), small)
    with OtherDevice():
        runner = OnPolicyRunner(config)
        if config_for(task).ppo.scripted_start:
            runner.initialize_from_script()
        for _ in range(WARMUP_CALLS):
            runner.run_iteration()
        assert runner.collect_warnings() == []
        checkpoint = runner.make_checkpoint()
    leaves = torch.utils._pytree.tree_leaves(
        (checkpoint.policy, checkpoint.training_state, checkpoint.observations)
    )
    assert all(leaf.is_cpu for leaf in leaves if isinstance(leaf, torch.Tensor))


def test_a_teacher_on_the_cpu_teaches_on_another_device(monkeypatch):
    teacher, observations = (
        build_teacher(open_pretrained_policy("walk"), make_tiny_config(), 2),
        torch.zeros(2, 61, device="meta"),
    )
    with OtherDevice():
        assert teacher(observations, observations[:, 0] > 0).is_meta


def run_counting_function(work):
    state = SimpleNamespace(
        a=torch.tensor([1.0, 2]), b=torch.zeros(2), calls=0, rate=0.0, pair=(torch.ones(2),)
    )

    def step():
        state.a, state.b = state.a + state.b, state.a
        state.calls += 1
        work(state)

    captured = CudaGraphCallable("It", step, state, CPU)
    for _ in range(8):
        captured(key=0)
    assert (state.a.tolist(), state.calls) == ([34, 68], 8)
    return captured


def test_tensors_that_are_swapped_and_counters_survive_replays(monkeypatch):
    use_taped_graphs(monkeypatch)
    captured = run_counting_function(lambda state: None)
    assert (captured.num_replays, captured.collect_warnings()) == (8 - WARMUP_CALLS, [])


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda s: bool(s.a.any()), "of test_cuda_graphs.py synchronizes on a tensor's values"),
        (lambda s: s.a[s.a > 1], "synchronizes on a tensor's values"),
        (lambda s: s.a * torch.tensor([1.0, 2]), "creates a tensor from Python values"),
        (lambda s: s.calls % 2 and s.a + 1, "differ from one call to the next"),
        (lambda s: setattr(s, "rate", s.rate + 0.1), "rate changes in Python"),
        (lambda s: setattr(s, "pair", (s.pair[0] + 1,)), "pair.0 changes in Python"),
        (lambda s: s.calls > WARMUP_CALLS and s.a.sum().item(), "not permitted when stream is capturing"),
    ],
)
def test_work_that_a_graph_cannot_hold_runs_eagerly_with_a_warning(monkeypatch, work, reason):
    use_taped_graphs(monkeypatch)
    captured = run_counting_function(work)
    (note,) = captured.collect_warnings()
    assert captured.num_replays == 0 and "without CUDA graphs" in note and reason in note
