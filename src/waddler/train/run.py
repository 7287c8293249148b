"""The entry points: start a run, or resume one."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from waddler.configs import Config
from waddler.configs.document import flattened, read_run_config
from waddler.envs.tasks import get_task_class, resolve_task_config
from waddler.errors import UsageError, WaddlerError
from waddler.export.local_paths import remove_local_paths
from waddler.networks.checkpoint import Checkpoint
from waddler.policies import CONFIG_FILE
from waddler.rl.launch import are_restarts_enabled, init_distributed
from waddler.sim.backends.cpu import torch_threads
from waddler.train.inputs import TASK_KEY, compute_input_hashes, make_paths_absolute, verify_robot_files
from waddler.train.loop import TrainingLoop
from waddler.train.prerequisite import build_prerequisite_config, open_prerequisite_policy
from waddler.train.progress import Progress, ProgressCallback, Result
from waddler.train.run_directory import (
    create_run_directory,
    hash_task_file_copy,
    load_newest_checkpoint,
    lock_run_directory,
    save_config,
    was_created_by_launch,
)
from waddler.train.runner import OnPolicyRunner
from waddler.train.warm_start import PretrainedPolicy, inherit_architecture, open_pretrained_policy

KEYS_CHANGEABLE_ON_RESUME = (
    "minutes",
    "steps",
    "stop",
    "threads",
    "device",
    "eval_interval_steps",
    "save_interval_s",
)


def train(
    config: Config | None = None,
    out: str | Path | None = None,
    watch: ProgressCallback = lambda progress: None,
) -> Result:
    """Train into the new directory `out`, by default a dated one under `runs`. Ctrl-C ends the run cleanly.

    Under torchrun every worker calls this and gets the result. Only rank 0 writes files and calls `watch`.
    Workers that torchrun has restarted resume from the last checkpoint.
    """
    start_time = time.monotonic()
    config = make_paths_absolute(resolve_task_config(config or Config()))
    distributed = init_distributed()
    if out is None and are_restarts_enabled():
        raise UsageError("restarted workers could not find a dated directory again. Name one with --out.")
    requested = None if out is None else Path(out)
    with torch_threads(1), ExitStack() as stack:
        source = open_pretrained_policy(config.init_from) if config.init_from else None
        if source:
            config = inherit_architecture(source, config)
        prerequisite = get_task_class(config).get_prerequisite(config)
        if prerequisite and prerequisite.policy:
            open_prerequisite_policy(
                prerequisite.policy, prerequisite.task
            )  # fail before any file is written
        launch_id = distributed.launch_id
        if (
            requested
            and launch_id
            and distributed.run_on_rank_zero(lambda: was_created_by_launch(requested, launch_id))
        ):
            return resume(requested, config, watch)
        runner = OnPolicyRunner(config, distributed)
        input_hashes = compute_input_hashes(config)
        directory = distributed.run_on_rank_zero(
            lambda: create_run_directory(requested, runner.config, launch_id)
        )
        distributed.run_on_rank_zero(lambda: stack.enter_context(lock_run_directory(directory)))
        return _run_loop(TrainingLoop(runner, directory, input_hashes, start_time), watch, source)


def resume(
    run: str | Path, config: Config | None = None, watch: ProgressCallback = lambda progress: None
) -> Result:
    """Continue a run exactly. `config` is the run's own, with at most `KEYS_CHANGEABLE_ON_RESUME` changed."""
    start_time = time.monotonic()
    directory = Path(run)
    distributed = init_distributed()
    saved = read_run_config(directory)
    config = make_paths_absolute(resolve_task_config(config or saved))
    config = replace(config, ppo=replace(config.ppo, num_envs=config.ppo.num_envs or saved.ppo.num_envs))
    with torch_threads(1), ExitStack() as stack:
        distributed.run_on_rank_zero(lambda: stack.enter_context(lock_run_directory(directory)))
        checkpoint, note = load_newest_checkpoint(directory)
        if len(set(distributed.all_gather(checkpoint and checkpoint.steps))) > 1:
            raise UsageError(
                f"the machines see different checkpoints in {directory}. Put it on a shared disk."
            )
        if checkpoint and not checkpoint.resume_state:
            raise UsageError(
                f"{directory} was saved without its environment state, so it cannot be resumed exactly. "
                f"Train on from it with --init-from {directory}:latest"
            )
        _check_config_unchanged(checkpoint.config if checkpoint else saved, config, directory)
        input_hashes = compute_input_hashes(config)
        notes = [
            note,
            *(verify_robot_files(config, input_hashes, checkpoint.input_hashes) if checkpoint else ()),
        ]
        runner = OnPolicyRunner(config, distributed, checkpoint.wrappers if checkpoint else None)
        loop = TrainingLoop(runner, directory, input_hashes, start_time)
        loop.notes += notes
        source = open_pretrained_policy(config.init_from) if config.init_from and not checkpoint else None
        if checkpoint:
            _restore(loop, checkpoint, input_hashes)
        distributed.run_on_rank_zero(lambda: save_config(directory, loop.config))
        return _run_loop(loop, watch, source)


def _check_config_unchanged(stored: Config, requested: Config, directory: Path) -> None:
    """Paths are compared by name, because files may move and their content is verified by hash."""
    old, new = (
        flattened(remove_local_paths(make_paths_absolute(resolve_task_config(x))))
        for x in (stored, requested)
    )
    for key in old | new:
        if key not in KEYS_CHANGEABLE_ON_RESUME and old.get(key) != new.get(key):
            raise UsageError(
                f"{key} is {new.get(key)!r}, and the run has {old.get(key)!r}. "
                f"A resumed run may change only {', '.join(KEYS_CHANGEABLE_ON_RESUME)}. "
                f"To change more, start a new one with --init-from {directory}:latest"
            )


def _restore(loop: TrainingLoop, checkpoint: Checkpoint, input_hashes: dict[str, str]) -> None:
    """An edited task file is accepted, so that a run can continue after a bug in it is fixed."""
    stored_hash = checkpoint.input_hashes.get(TASK_KEY) or hash_task_file_copy(
        loop.run_directory, loop.config
    )
    is_task_edited = input_hashes.get(TASK_KEY, "") != stored_hash
    if is_task_edited:
        loop.notes.append(
            "The task file has changed since the checkpoint. The best policy was evaluated again under it."
        )
    loop.restore(checkpoint, restore_envs=not is_task_edited)


def _run_loop(loop: TrainingLoop, callback: ProgressCallback, source: PretrainedPolicy | None) -> Result:
    def prepare() -> tuple[dict[str, float], bool]:
        runner = loop.runner
        is_new_run = runner.steps == 0
        if is_new_run and source:
            runner.initialize_from_policy(source)
        elif is_new_run and loop.config.ppo.scripted_start:
            runner.initialize_from_script()
        metrics = runner.run_iteration() if is_new_run else {}
        return metrics, _provide_prerequisite(loop, callback, is_new_run)

    try:
        return loop.run(callback, prepare)
    except UsageError:
        raise
    except WaddlerError as error:
        raise WaddlerError(f"{error} Then continue with --resume {loop.run_directory}") from error


def _provide_prerequisite(loop: TrainingLoop, callback: ProgressCallback, is_new_run: bool) -> bool:
    """Load the actor's recovery policy, training it in a nested run if necessary. True after a Ctrl-C."""
    config, recovery, distributed = loop.config, loop.runner.actor.recovery, loop.distributed
    prerequisite = get_task_class(config).get_prerequisite(config)
    if not prerequisite or not recovery:
        return False
    directory = loop.run_directory / prerequisite.task
    has_nested_run = distributed.run_on_rank_zero((directory / CONFIG_FILE).exists)
    if recovery.is_trained and not has_nested_run and not (is_new_run and prerequisite.policy):
        return False

    def forward_progress(progress: Progress) -> None:
        callback(replace(progress, run_directory=loop.run_directory))

    was_interrupted = False
    if not prerequisite.policy:
        loop.notes.append(f"Training the prerequisite `{prerequisite.task}` first, in {directory}.")
        distributed.run_on_rank_zero(lambda: callback(loop.make_progress({}, None)))
        nested_config = build_prerequisite_config(config, prerequisite.task)
        if has_nested_run:
            result = resume(directory, nested_config, forward_progress)
        else:
            result = train(nested_config, directory, forward_progress)
        was_interrupted = result.ended_by == "interrupt"
        loop.notes.append(f"Now training `{config.task}`.")
    reference = prerequisite.policy or str(directory)
    loop.runner.load_recovery_policy(
        distributed.run_on_rank_zero(lambda: open_prerequisite_policy(reference, prerequisite.task))
    )
    return was_interrupted
