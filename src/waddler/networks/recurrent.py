"""Recurrent encoders for the actor. The board stores their state in `h` and `c`, and zeroes it on a reset."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from waddler.configs import NetworkConfig


class RecurrentEncoder(nn.Module, ABC):
    """Appends columns to the actor's input. The observation and its mirror image have separate states."""

    size: int
    """The number of appended columns, which is also the width of `h` and of `c` for one view."""

    @abstractmethod
    def forward(self, inputs: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The appended columns and the next `h` and `c`. Each has one row per view per environment."""

    def step(self, views: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The MLP's input and the next state.

        `views` is (num_envs, num_views, columns). `state` stacks `h` and `c`: (2, num_envs, num_views, size).
        """
        num_views = views.shape[1]
        rows = views.reshape(-1, views.shape[-1])
        encoding, *next_state = self(rows, state[0].reshape(-1, self.size), state[1].reshape(-1, self.size))
        inputs = torch.cat([views, encoding.reshape(-1, num_views, self.size).to(views.dtype)], 2)
        return inputs, torch.stack(next_state).reshape(2, -1, num_views, self.size)

    def unroll(self, views: Tensor, state: Tensor, valid: Tensor) -> Tensor:
        """The MLP's input at each step of a rollout that began in `state`. An invalid step resets it."""
        inputs = []
        for step_views, step_valid in zip(views, valid, strict=True):
            step_inputs, state = self.step(step_views, state)
            inputs.append(step_inputs)
            state = state * step_valid[:, None, None]
        return torch.stack(inputs)


class LstmEncoder(RecurrentEncoder):
    """An LSTM cell with the gate order of `nn.LSTMCell`, whose `c` stays in float32 under autocast."""

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.gates = nn.Linear(input_size + size, 4 * size)

    def forward(self, inputs: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gates = self.gates(torch.cat([inputs, h.to(inputs.dtype)], 1)).float()
        input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4, 1)
        c = forget_gate.sigmoid() * c + input_gate.sigmoid() * cell_gate.tanh()
        h = output_gate.sigmoid() * c.tanh()
        return h, h, c


class HistoryEncoder(RecurrentEncoder):
    """Frame stacking, as differences from the current frame. `h` holds the frames; `c` is 1 once it does."""

    def __init__(self, input_size: int, num_frames: int) -> None:
        super().__init__()
        self._num_past_frames = num_frames - 1
        self.size = input_size * self._num_past_frames

    def forward(self, inputs: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        current = inputs.float().repeat(1, self._num_past_frames)
        past = torch.where(c > 0, h, current)  # after a reset, the first frame fills the history
        return past - current, torch.cat([inputs.float(), past], 1)[:, : self.size], torch.ones_like(c)


def build_encoder(config: NetworkConfig, input_size: int) -> RecurrentEncoder | None:
    if config.memory == "lstm":
        return LstmEncoder(input_size, config.lstm)
    return HistoryEncoder(input_size, config.frames) if config.memory == "history" else None
