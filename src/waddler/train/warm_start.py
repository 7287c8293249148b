"""Initialization from the trained policy that `init_from` names."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from waddler.board.layout import MOUTH_LAYOUT
from waddler.configs import Config, NetworkConfig
from waddler.deploy_check import Model, PolicyRefused, load
from waddler.envs.tasks import TASKS, config_for, get_task_class, resolve_task_config
from waddler.errors import UsageError, WaddlerError
from waddler.export import export_checkpoint
from waddler.networks.checkpoint import CHECKPOINT_NAMES, Checkpoint, checkpoint_path, load_checkpoint
from waddler.networks.wrappers import WRAPPERS
from waddler.networks.wrappers.mouth import insert_mouth
from waddler.policies import CHECKPOINT_FILE, POLICY_FILE, find_policy
from waddler.rl.distillation import Teacher
from waddler.rl.ppo import PPO

PretrainedPolicy = Checkpoint | Model
"""A checkpoint has weights to copy. An ONNX file can only be distilled."""

ACTOR_ARCHITECTURE_FIELDS = ("actor", "memory", "frames", "lstm", "activation", "symmetric", "drives_mouth")


def split_checkpoint_name(reference: str) -> tuple[str, str]:
    """`RUN` and `latest` for `RUN:latest`, and likewise for `best`. Otherwise the second value is empty."""
    run, _, name = reference.rpartition(":")
    return (run, name) if run and name in CHECKPOINT_NAMES else (reference, "")


def open_pretrained_policy(reference: str) -> PretrainedPolicy:
    """`RUN`, `RUN:best`, `RUN:latest`, a checkpoint, a bundle, a shipped policy or an ONNX file."""
    run, checkpoint_name = split_checkpoint_name(reference)
    if checkpoint_name:
        return load_checkpoint(checkpoint_path(Path(run), checkpoint_name))
    if Path(reference).suffix == ".pt":
        return load_checkpoint(Path(reference))
    file = find_policy(reference)
    if file.name == POLICY_FILE and file != Path(reference):
        for path in (checkpoint_path(file.parent, "best"), file.with_name(CHECKPOINT_FILE)):
            if path.exists():
                return load_checkpoint(path)
    try:
        return load(file).model
    except PolicyRefused as error:
        raise UsageError(f"cannot start from {reference}: {error.plain}. {error.cause}") from error


def _get_base_task(name: str) -> str:
    """Empty if the task has none, or is a user's task that is not loaded."""
    return get_task_class(config_for(name)).base_task if name in TASKS else ""


def is_compatible_task(first: str, second: str) -> bool:
    """Whether a critic of one task is valid for the other."""
    return first == second or _get_base_task(first) == second or _get_base_task(second) == first


def inherit_architecture(source: PretrainedPolicy, config: Config) -> Config:
    """Network fields at the task's defaults take the values of a checkpoint of a compatible task.

    A run that starts from a task derived from its own becomes that task, so that it keeps its abilities.
    """
    source_task = source.config.task if isinstance(source, Checkpoint) else source.metadata.get("task", "")
    defaults = config_for(config.task)
    if _get_base_task(source_task) == config.task and get_task_class(config) is get_task_class(defaults):
        config = resolve_task_config(replace(config, task=source_task))
        defaults = config_for(source_task)
    if not isinstance(source, Checkpoint) or not is_compatible_task(source_task, config.task):
        return config
    inherited = {
        name: getattr(source.config.network, name)
        for name, value in vars(config.network).items()
        if value == getattr(defaults.network, name)
    }
    return replace(config, network=replace(config.network, **inherited))


def has_same_actor_architecture(first: NetworkConfig, second: NetworkConfig) -> bool:
    return all(getattr(first, name) == getattr(second, name) for name in ACTOR_ARCHITECTURE_FIELDS)


def copy_weights(source: Checkpoint, config: Config, ppo: PPO) -> bool:
    """Copy the actor and, if they fit, the critic and the state estimator. False for another actor."""
    source_wrapper, wrapper = (WRAPPERS[x["policy"].name] for x in (source.wrappers, ppo.actor.wrapper_specs))
    # Wrappers with the same parameters have the same features and outputs.
    is_same_interface = source_wrapper.parameters_type is wrapper.parameters_type
    if not (is_same_interface and has_same_actor_architecture(source.config.network, config.network)):
        return False
    if is_compatible_task(source.config.task, config.task):
        _load_if_shapes_match(ppo.critic, source.training_state.get("critic", {}))
        _load_if_shapes_match(ppo.state_estimator, source.training_state.get("state_estimator", {}))
    is_same_structure = source.config.network.use_recovery_policy == config.network.use_recovery_policy
    ppo.actor.load_state_dict(source.policy, strict=is_same_structure)
    return True


def _load_if_shapes_match(module: nn.Module, state: dict[str, Tensor]) -> None:
    expected, actual = ({name: x.shape for name, x in each.items()} for each in (module.state_dict(), state))
    if actual == expected:
        module.load_state_dict(state)


def build_teacher(source: PretrainedPolicy, config: Config, num_envs: int) -> Teacher:
    """The policy as the board runs it, in ONNX Runtime on the CPU, in the layout of `config`.

    Unless the policy drives the mouth, the teacher's mouth follows its command.
    """
    network = load(export_checkpoint(source).model() if isinstance(source, Checkpoint) else source, num_envs)
    adds_mouth = config.network.drives_mouth and not network.model.owns_mouth

    def compute_actions(observation: Tensor, reset_mask: Tensor) -> Tensor:
        inputs = observation.numpy(force=True)
        network.reset(reset_mask.numpy(force=True))
        outputs, failed = network.run(inputs[:, MOUTH_LAYOUT.legacy_columns] if adds_mouth else inputs)
        if failed.any():
            raise WaddlerError(f"{network.error}. See `waddler check` on that file, and replace it.")
        actions = torch.as_tensor(outputs, device=observation.device)
        return (
            insert_mouth(actions, observation[:, -1:] / config.tick.action_scale) if adds_mouth else actions
        )

    return compute_actions
