"""Supervised pretraining of the actor: behavior cloning of a scripted policy, and DAgger on a teacher.

From exploration noise alone, PPO learns to stand still and stays there for millions of steps.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from waddler.envs.env import RobotEnv
from waddler.envs.task import PAST_EVERY_CURRICULUM
from waddler.networks.actor import Actor
from waddler.networks.wrappers import Wrapper
from waddler.rl.soap import BETAS, Soap

LEARNING_RATE = 3e-3
BATCH_SIZE = 512

CLONING_ENV_STEPS = 80
CLONING_NOISE_STD = 0.2
CLONING_GRADIENT_STEPS = 200

DAGGER_ITERATIONS = 3
DAGGER_ENV_STEPS = 80
DAGGER_NOISE_STD = 0.1
DAGGER_GRADIENT_STEPS = 500

Teacher = Callable[[Tensor, Tensor], Tensor]
"""Maps observations, and a mask of the environments that were just reset, to actions."""


def fit_regression(
    network: torch.nn.Module,
    predict: Callable[[Tensor], Tensor],
    inputs: Tensor,
    targets: Tensor,
    num_steps: int = CLONING_GRADIENT_STEPS,
    anneal: bool = False,
) -> None:
    """Minimize the mean squared error of `predict` over the parameters of `network`."""
    optimizer = Soap(network.parameters(), LEARNING_RATE, BETAS)
    for step, indices in enumerate(torch.randint(len(inputs), (num_steps, BATCH_SIZE))):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / num_steps if anneal else 1)
        optimizer.zero_grad()
        (predict(inputs[indices]) - targets[indices]).square().mean().backward()
        optimizer.step()


@torch.no_grad()
def collect_demonstrations(env: RobotEnv, wrapper: Wrapper) -> tuple[Tensor, Tensor]:
    """Features and the scripted outputs for them. Noise on the executed actions adds recovery examples."""
    features, outputs = [], []
    for _ in range(CLONING_ENV_STEPS):
        features.append(wrapper.compute_features(env.observation))
        outputs.append(env.get_scripted_action()[:, wrapper.driven_joints])
        noise = CLONING_NOISE_STD * torch.randn(outputs[-1].shape, generator=env.plant.generator)
        env.step(wrapper.compute_action(features[-1], outputs[-1] + noise))
    return torch.cat(features), torch.cat(outputs)


def pretrain_with_behavior_cloning(env: RobotEnv, actor: Actor) -> None:
    features, outputs = collect_demonstrations(env, actor.wrapper)
    actor.update_normalizer(features)
    inputs = actor.build_stateless_inputs(features)
    fit_regression(actor.network, actor.compute_mean, inputs, outputs, CLONING_GRADIENT_STEPS)


def pretrain_with_dagger(env: RobotEnv, actor: Actor, teacher: Teacher) -> None:
    """The teacher acts in the first iteration and the actor in the others. The teacher labels all."""
    env.task.steps += PAST_EVERY_CURRICULUM  # so that the data covers every command and push
    dataset = []
    for iteration in range(DAGGER_ITERATIONS):
        dataset.append(_collect_labels(env, actor, teacher, teacher_acts=iteration == 0))
        features, outputs = map(torch.cat, zip(*dataset, strict=True))
        if iteration == 0:
            actor.update_normalizer(features)
        inputs = actor.build_stateless_inputs(features)
        fit_regression(actor.network, actor.compute_mean, inputs, outputs, DAGGER_GRADIENT_STEPS, anneal=True)
    env.task.steps -= PAST_EVERY_CURRICULUM


@torch.no_grad()
def _collect_labels(
    env: RobotEnv, actor: Actor, teacher: Teacher, teacher_acts: bool
) -> tuple[Tensor, Tensor]:
    """Features, and the outputs for which the actor's wrapper gives the teacher's actions."""
    wrapper = actor.wrapper
    reset_mask = torch.zeros(env.num_envs, dtype=torch.bool)
    zero_output = torch.zeros(env.num_envs, len(wrapper.driven_joints))
    samples = []
    for _ in range(DAGGER_ENV_STEPS):
        features = wrapper.compute_features(env.observation)
        residual = teacher(env.observation, reset_mask) - wrapper.compute_action(features, zero_output)
        labels = residual[:, wrapper.driven_joints]
        output = labels if teacher_acts else actor.compute_mean(actor.build_stateless_inputs(features))
        noise_std = DAGGER_NOISE_STD * wrapper.get_exploration_mask(features, env.task.age)
        noise = noise_std * torch.randn(zero_output.shape, generator=env.plant.generator)
        reset_mask = ~env.step(wrapper.compute_action(features, output + noise)).valid
        samples.append((features[~reset_mask], labels[~reset_mask]))
    features, outputs = map(torch.cat, zip(*samples, strict=True))
    return features, outputs
