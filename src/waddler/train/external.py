"""A task as other learning libraries expect it, and the export of their networks to an ONNX file."""

from collections.abc import Callable
from pathlib import Path

from torch import Tensor, nn

from waddler.configs import Config
from waddler.envs.env import RobotEnv
from waddler.export.graph import build_onnx_model
from waddler.export.ownership import check_replaceable, is_waddler_policy
from waddler.export.parity import check_parity
from waddler.files import write_atomically
from waddler.networks.wrappers import Wrapper, build_wrapper, get_wrapper_specs
from waddler.train.config_resolution import resolve_config
from waddler.train.inputs import compute_input_hashes

NUM_PARITY_OBSERVATIONS = 64


class ExternalTrainerEnv:
    """It applies the wrapper itself, and resets an environment in the step that ends its episode.

    A network maps `features` to one output for each of `wrapper.driven_joints`.
    """

    def __init__(self, config: Config | None = None) -> None:
        self.config = resolve_config(config or Config())
        self.env = RobotEnv(self.config, self.config.ppo.num_envs)
        self.wrapper = build_wrapper(get_wrapper_specs(self.config))
        self.features = self.wrapper.compute_features(self.env.observation)
        self.output_mirror = self.wrapper.build_output_mirror()

    def step_with_reset(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the rewards, the mask of ended episodes, and the mask of truncated ones."""
        result = self.env.step(self.wrapper.compute_action(self.features, outputs))
        truncated = result.truncated | ~result.valid
        done = result.terminated | truncated
        if done.any():
            self.env.reset(done)
        self.features = self.wrapper.compute_features(self.env.observation)
        return result.reward, done, truncated

    def export_network(self, network: nn.Module, path: str | Path) -> None:
        """Write `network`, which must normalize its own input, as a checked file for the board."""
        check_replaceable(Path(path), is_waddler_policy(Path(path)))
        policy = _WrappedNetwork(self.wrapper, network)
        input_hashes = compute_input_hashes(self.config)
        graph = build_onnx_model(policy, self.config, self.env.task.steps, input_hashes=input_hashes)
        check_parity(graph, policy, self.env.observation[:NUM_PARITY_OBSERVATIONS].clone())
        write_atomically(Path(path), graph)


class _WrappedNetwork(nn.Module):
    def __init__(self, wrapper: Wrapper, network: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.wrapper = wrapper
        self.network = network

    def forward(self, observation: Tensor) -> Tensor:
        features = self.wrapper.compute_features(observation)
        return self.wrapper.compute_action(features, self.network(features))
