"""Rollout collection on Warp: `CYCLE` environment steps are captured once and replayed."""

from dataclasses import replace

import torch
from torch import Tensor

from waddler.envs.queued import CYCLE, GraphSafeEnv
from waddler.networks.actor import Actor
from waddler.rl.cuda_graphs.callable import CudaGraphCallable
from waddler.rl.cuda_graphs.stages import get_schedule_stage
from waddler.rl.rollout_storage import PER_STEP_FIELDS, RolloutStorage, collect_rollout
from waddler.sim.device import Device


class GraphCollector:
    def __init__(self, env: GraphSafeEnv, actor: Actor, recurrent_state: Tensor, device: Device) -> None:
        self._env = env
        self._recurrent_state = recurrent_state
        self._device = device
        self.graph = CudaGraphCallable(
            "Collection", lambda: collect_rollout(env, actor, recurrent_state, CYCLE), env, device.tensors
        )

    @torch.no_grad()
    def collect(self, num_steps: int, steps: int, schedule_steps: int) -> RolloutStorage:
        """`num_steps` is rounded to whole cycles. `steps` and `schedule_steps` give the schedule stage."""
        env = self._env
        stage = get_schedule_stage(steps, schedule_steps)
        initial_state = self._recurrent_state.clone()
        num_cycles = max(1, round(num_steps / CYCLE))
        chunks: dict[str, list[Tensor]] = {name: [] for name in PER_STEP_FIELDS}
        term_names: tuple[str, ...] = ()
        term_means = []
        for _ in range(num_cycles):
            with self._device.as_default(), env.cycle():
                rollout = self.graph((stage, env.plant.physics.decimation, env.plant.physics.capacity))
            for name in PER_STEP_FIELDS:
                chunks[name].append(getattr(rollout, name)[:CYCLE].clone())
            term_names += rollout.term_names
            term_means.append(rollout.term_means / num_cycles)
        chunks["privileged"].append(rollout.privileged[CYCLE:])
        return replace(
            rollout,
            **{name: torch.cat(tensors) for name, tensors in chunks.items()},
            std=rollout.std.clone(),
            initial_state=initial_state,
            term_names=term_names,
            term_means=torch.cat(term_means),
        )
