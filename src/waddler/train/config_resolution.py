"""From the user's config to the one that is saved, and to the schedules that training follows."""

from dataclasses import replace

from waddler.configs import Config
from waddler.configs.document import validate
from waddler.configs.learner import REFERENCE_NUM_ENVS
from waddler.envs.tasks import get_task_class, resolve_task_config
from waddler.errors import UsageError
from waddler.rl.distributed import SINGLE_PROCESS, DistributedContext
from waddler.sim.backends.cpu import available_threads
from waddler.sim.device import CPU, Device, choose_device

GPU_NUM_ENVS = 4096
REFERENCE_NUM_THREADS = 2
NUM_ENVS_MULTIPLE = 128
MIN_MINIBATCH_SIZE = 8


def select_device(config: Config, distributed: DistributedContext) -> Device:
    device = choose_device(config.device, distributed.local_rank, distributed.local_world_size)
    if len(set(distributed.all_gather(device.kind))) > 1:
        raise UsageError("only some of the machines can use a GPU. Give --device cuda or --device cpu.")
    return device


def resolve_config(
    config: Config, device: Device = CPU, distributed: DistributedContext = SINGLE_PROCESS
) -> Config:
    """A validated config with explicit `threads` and `ppo.num_envs`, so that it reproduces the run."""
    config = validate(resolve_task_config(config))
    threads = config.threads or available_threads()
    default_num_envs = max(
        _get_default_num_envs(threads, device, distributed), get_task_class(config).min_num_envs
    )
    ppo = replace(
        config.ppo, num_envs=distributed.run_on_rank_zero(lambda: config.ppo.num_envs or default_num_envs)
    )
    resolved = validate(replace(config, threads=threads, ppo=ppo))
    local_num_samples = ppo.num_envs // distributed.world_size * min(ppo.num_steps_per_env)
    if local_num_samples < MIN_MINIBATCH_SIZE * ppo.num_minibatches:
        raise UsageError(
            f"{ppo.num_envs} environments are too few for {distributed.world_size} workers with "
            f"{ppo.num_minibatches} minibatches. Start fewer workers, or raise ppo.num_envs."
        )
    return resolved


def _get_default_num_envs(threads: int, device: Device, distributed: DistributedContext) -> int:
    """It grows with the square root of the compute, since a larger batch learns less per sample."""
    if device.is_gpu:
        num_envs = GPU_NUM_ENVS * distributed.world_size**0.5
    else:
        total_threads = threads * distributed.world_size / distributed.local_world_size
        num_envs = REFERENCE_NUM_ENVS * max(total_threads / REFERENCE_NUM_THREADS, 1) ** 0.5
    return NUM_ENVS_MULTIPLE * round(num_envs / NUM_ENVS_MULTIPLE)


def scale_schedules(config: Config) -> Config:
    """`config` with its schedule lengths scaled for `ppo.num_envs`, and shortened when fine-tuning."""
    is_fine_tuning = bool(config.init_from)
    ppo = config.fine_tune.apply_to(config.ppo) if is_fine_tuning else config.ppo

    def scale_curriculum(steps: int) -> int:
        return ppo.scale_schedule(min(steps, config.fine_tune.curriculum_steps) if is_fine_tuning else steps)

    return replace(
        get_task_class(config).scale_schedules(config, scale_curriculum),
        coarse_steps=0 if is_fine_tuning else ppo.scale_schedule(config.coarse_steps),
        ppo=replace(ppo, schedule_steps=ppo.scale_schedule(ppo.schedule_steps)),
    )
