"""The PPO update with fixed shapes and no host synchronization, captured as CUDA graphs."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from waddler.rl.advantages import ValueTargets
from waddler.rl.cuda_graphs.callable import CudaGraphCallable
from waddler.rl.cuda_graphs.stages import get_schedule_stage
from waddler.rl.distributed import DistributedContext
from waddler.rl.ppo import PPO, UpdateBatch, compute_gradients
from waddler.rl.soap import Soap
from waddler.sim.backends.graph_breaks import between_graphs


class GraphSoap(Soap):
    """`enqueue_step` equals `step`, with the step count, the learning rate and the QR outside the graph."""

    @torch.no_grad()
    def enqueue_step(self) -> None:
        parameters = self._get_parameters_with_gradients()
        step_size = parameters[0].new_empty(())
        between_graphs(partial(self._advance_states_in_place, parameters, step_size))
        for parameter in parameters:
            parameter.sub_(self._compute_update(parameter, step_size))

    @torch.no_grad()
    def _advance_states_in_place(self, parameters: list[Tensor], step_size: Tensor) -> None:
        for parameter in parameters:
            state = self.state[parameter]
            static_buffers = dict(state)
            bias_correction = self._advance_state(parameter)
            for name, buffer in static_buffers.items():
                if isinstance(buffer, Tensor) and state[name] is not buffer:
                    state[name] = buffer.copy_(state[name])
        step_size.fill_(bias_correction * self.param_groups[0]["lr"])


class GraphPPO(PPO):
    soap_type = GraphSoap

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._batch: list[UpdateBatch] = []
        self.graph = CudaGraphCallable(
            "The update", lambda: PPO._optimize(self, *self._batch), self._batch, self.device
        )

    def collect_warnings(self) -> list[str]:
        return self.graph.collect_warnings()

    def _get_critic_context(self) -> DistributedContext:
        return self._distributed

    def _select_samples(self, valid: Tensor) -> Tensor:
        """Shapes are fixed, so random valid samples are repeated in place of the invalid ones."""
        indices = super()._select_samples(valid)
        repeats = torch.randint(len(indices), (valid.numel() - len(indices),), device=indices.device)
        return torch.cat([indices, indices[repeats]])

    def _optimize(self, batch: UpdateBatch) -> Tensor:
        self._batch[:] = [batch]
        return self.graph(get_schedule_stage(batch.steps, self.config.schedule_steps))

    def _update_networks(self, batch: UpdateBatch, targets: ValueTargets) -> Tensor:
        self._update_critic(batch, targets)
        return self._update_actor(batch, targets.advantages)

    @staticmethod
    def _step_optimizer(
        loss: Tensor, optimizer: Optimizer, distributed: DistributedContext, num_samples: int
    ) -> None:
        """A graph cannot skip a step, so the gradients are zeroed if they or the loss are not finite."""
        optimizer.zero_grad(set_to_none=False)
        loss, gradients = compute_gradients(loss, optimizer, distributed, num_samples)
        is_invalid = ~(loss + torch.stack(torch._foreach_norm(gradients)).sum()).isfinite()
        for gradient in gradients:
            gradient.masked_fill_(is_invalid, 0)
        if isinstance(optimizer, GraphSoap):
            optimizer.enqueue_step()
        else:
            between_graphs(optimizer.step)
