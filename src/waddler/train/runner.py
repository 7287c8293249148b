"""The environment, the networks and PPO of one worker, advanced one iteration at a time."""

import io
import math
import time
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from waddler.configs import Config
from waddler.envs.env import RobotEnv
from waddler.envs.queued import GraphSafeEnv
from waddler.errors import UsageError, WaddlerError
from waddler.networks.actor import Actor
from waddler.networks.checkpoint import Checkpoint
from waddler.networks.critic import Critic
from waddler.networks.wrappers import WrapperSpecs
from waddler.rl.cuda_graphs import GraphCollector, GraphPPO
from waddler.rl.distillation import pretrain_with_behavior_cloning, pretrain_with_dagger
from waddler.rl.distributed import SINGLE_PROCESS, DistributedContext
from waddler.rl.ppo import PPO
from waddler.rl.rollout_storage import RolloutStorage, collect_rollout
from waddler.sim.device import CPU
from waddler.train.config_resolution import resolve_config, scale_schedules, select_device
from waddler.train.warm_start import PretrainedPolicy, build_teacher, copy_weights

NUM_STORED_OBSERVATIONS = 256


class OnPolicyRunner:
    """One worker: its part of the environments, and a replica of the networks. `steps` counts all workers."""

    def __init__(
        self,
        config: Config,
        distributed: DistributedContext = SINGLE_PROCESS,
        wrapper_specs: WrapperSpecs | None = None,
    ) -> None:
        """`wrapper_specs` are those of the checkpoint that will be restored, if any."""
        self.distributed = distributed
        self.device = device = select_device(config, distributed)
        self.config = resolve_config(config, device, distributed)
        local_config = replace(
            scale_schedules(self.config),
            seed=distributed.get_local_seed(config.seed),
            threads=max(1, self.config.threads // distributed.local_world_size),
        )
        num_envs = self.config.ppo.num_envs
        env_type, ppo_type = (GraphSafeEnv, GraphPPO) if device.warp else (RobotEnv, PPO)
        torch.manual_seed(local_config.seed)
        with device.as_default():
            self.env = env_type(local_config, distributed.get_local_num_envs(num_envs), device)
            self.env.task.global_num_envs = num_envs
            self.actor = Actor(self.config, wrapper_specs)
            self.critic = Critic(self.config.network, *self.env.privileged_mirror)
            self.recurrent_state = self.actor.get_initial_state(self.env.num_envs)
        self.ppo = ppo_type(
            self.actor,
            self.critic,
            local_config.ppo,
            self.env.estimated_columns,
            local_config.threads,
            distributed,
        )
        self.graph_collector = None
        if isinstance(self.env, GraphSafeEnv):
            self.graph_collector = GraphCollector(self.env, self.actor, self.recurrent_state, device)
        self._critic_warmup_end = 0
        self._finish_initialization()

    def initialize_from_script(self) -> None:
        with self.device.as_default():
            pretrain_with_behavior_cloning(self.env, self.actor)
        self._finish_initialization()

    def initialize_from_policy(self, source: PretrainedPolicy) -> None:
        """Copy the weights of a compatible checkpoint. Any other policy is distilled with DAgger."""
        if not (isinstance(source, Checkpoint) and copy_weights(source, self.config, self.ppo)):
            teacher = build_teacher(source, self.config, self.env.num_envs)
            with self.device.as_default():
                pretrain_with_dagger(self.env, self.actor, teacher)
        fine_tune = self.config.fine_tune
        self.actor.log_std.data.clamp_(max=math.log(fine_tune.init_action_std))
        self._finish_initialization()
        self._critic_warmup_end = self.steps + self.config.ppo.scale_schedule(fine_tune.critic_warmup_steps)

    def load_recovery_policy(self, checkpoint: Checkpoint) -> None:
        for actor in (self.actor, self.ppo.ema_actor):
            assert actor.recovery
            actor.recovery.policy.load_state_dict(checkpoint.policy)

    def _finish_initialization(self) -> None:
        self.ppo.broadcast_parameters()
        self.ppo.ema_actor.load_state_dict(self.actor.state_dict())
        self.steps = self.env.task.steps

    def run_iteration(self) -> dict[str, float]:
        """Collect a rollout and update the networks. Returns metrics by TensorBoard tag."""
        start_time = time.perf_counter()
        rollout = self._collect_rollout()
        if not rollout.privileged.sum().isfinite():
            raise WaddlerError(
                f"the {self.config.task} task's critic observations or commands are not finite. Correct them."
            )
        collection_end_time = time.perf_counter()
        num_samples = len(rollout.rewards) * self.config.ppo.num_envs
        ppo_metrics = self.ppo.update(rollout, self.steps, num_samples, self.steps < self._critic_warmup_end)
        self.steps += num_samples
        groups = {
            "reward": self._get_reward_metrics(rollout),
            "task": self._get_task_metrics(rollout),
            "ppo": ppo_metrics,
            "time": {
                "collect": collection_end_time - start_time,
                "update": time.perf_counter() - collection_end_time,
            },
        }
        return {f"{group}/{name}": x for group, metrics in groups.items() for name, x in metrics.items()}

    def _collect_rollout(self) -> RolloutStorage:
        ppo = self.ppo.config
        num_steps = round(ppo.interpolate(ppo.num_steps_per_env, self.steps))
        if self.graph_collector:
            return self.graph_collector.collect(num_steps, self.steps, ppo.schedule_steps)
        return collect_rollout(self.env, self.actor, self.recurrent_state, num_steps)

    def _get_reward_metrics(self, rollout: RolloutStorage) -> dict[str, float]:
        """Per second. `total_adjustment` is what `Task.total` adds to the sum of the terms."""
        terms = rollout.get_term_means()
        total = float(rollout.rewards.mean()) * self.config.control_hz
        return terms | {"total_adjustment": total - sum(terms.values()), "total": total}

    def _get_task_metrics(self, rollout: RolloutStorage) -> dict[str, float]:
        metrics = {"falls_per_minute": float(rollout.terminated.float().mean()) * 60 * self.config.control_hz}
        with self.device.as_default():
            metrics |= self.env.task.report()
        metrics["diverged"] = self.env.diverged
        if self.device.warp:
            metrics["overflows"] = self.env.plant.physics.overflows
        return metrics

    def collect_warnings(self) -> list[str]:
        """Messages for the user since the last call. Call it after each iteration."""
        collector_warnings = self.graph_collector.graph.collect_warnings() if self.graph_collector else []
        return self.env.plant.physics.collect_warnings() + collector_warnings + self.ppo.collect_warnings()

    def make_checkpoint(self) -> Checkpoint:
        """Without a resume state. On the CPU it shares the networks' tensors until they are next updated."""
        tensors = (
            self.ppo.ema_actor.state_dict(),
            self.ppo.state_dict(),
            self.env.observation[:NUM_STORED_OBSERVATIONS].clone(),
        )
        if self.device.tensors != CPU.tensors:
            tensors = tree_map_only(Tensor, Tensor.cpu, tensors)
        return Checkpoint(self.config, self.steps, *tensors, wrappers=self.actor.wrapper_specs)

    def gather_resume_state(self) -> dict[str, Any]:
        """A collective call. Warp's environments are omitted, since a GPU run is not reproducible anyway."""
        ranks = []
        if not self.device.warp:
            local_state = {
                "env": self.env.get_snapshot(),
                "recurrent_state": self.recurrent_state,
                "rng_state": torch.get_rng_state(),
            }
            # Unlike pickle, torch.save preserves which tensors are views of which.
            content = io.BytesIO()
            if not self.distributed.is_main_process:
                torch.save(local_state, content)
            other_ranks = self.distributed.all_gather(content.getvalue())[1:]
            ranks = [local_state, *(torch.load(io.BytesIO(x), weights_only=True) for x in other_ranks)]
        return {"critic_warmup_end": self._critic_warmup_end, "ranks": ranks}

    def restore(self, checkpoint: Checkpoint, restore_envs: bool = True) -> bool:
        """Returns whether the environments were restored: not on Warp, nor with another world size."""
        try:
            self.ppo.ema_actor.load_state_dict(checkpoint.policy)
            self.ppo.load_state_dict(checkpoint.training_state)
        except RuntimeError as error:
            raise UsageError(
                f"the checkpoint's networks do not fit the {self.config.task} task, whose critic "
                "observations have changed. Restore the task file, or start a new run with --init-from."
            ) from error
        state = checkpoint.resume_state["runner"]
        self.steps = checkpoint.steps
        self._critic_warmup_end = state["critic_warmup_end"]
        if not restore_envs or self.device.warp or len(state["ranks"]) != self.distributed.world_size:
            self.env.task.steps = self.steps
            return False
        local_state = state["ranks"][self.distributed.rank]
        self.env.load_snapshot(local_state["env"])
        self.recurrent_state = local_state["recurrent_state"]
        torch.set_rng_state(local_state["rng_state"])
        return True
