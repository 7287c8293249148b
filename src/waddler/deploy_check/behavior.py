"""Open-loop checks of a network on synthetic observations. The board itself only runs it once on zeros."""

import time
from collections.abc import Iterator

import numpy as np

from waddler.board.arrays import Array
from waddler.board.joints import JOINTS
from waddler.board.observation import COMMAND, GRAVITY, GYRO, LOOK, OBSERVATIONS, POSITIONS, TWIST, VELOCITIES
from waddler.board.settings import TICK
from waddler.deploy_check.findings import Finding
from waddler.deploy_check.network import InferenceFailed, Network, expand_observations

MAX_UPRIGHT_ACTION, MAX_ACTION = 10.0, 100.0
"""Actions are approximately in rad, and no joint has a range of more than 6."""
SCENE_TICKS, STATE_GROWTH_TICKS = 100, 1000
_NORMALIZER_CAUSE = (
    "Training diverged, or the normalizer is missing from the graph or divides by almost zero."
)


def generate_scene(network: Network, seed: int, swing: float, tilt: float, commanded: bool = False) -> Array:
    """Two seconds of observations: joints oscillating by up to `swing` rad, and the trunk by `tilt` rad."""
    rng, times = np.random.default_rng(seed), np.arange(SCENE_TICKS)[:, None] * TICK

    def sample_sinusoids(max_amplitude: float, max_hz: float, count: int) -> tuple[Array, Array]:
        amplitude = max_amplitude * rng.uniform(0.5, 1, count)
        frequency = 2 * np.pi * max_hz * rng.uniform(0.5, 1, count)
        phase = frequency * times + rng.uniform(0, 2 * np.pi, count)
        return amplitude * np.sin(phase), amplitude * frequency * np.cos(phase)

    observations = np.zeros((SCENE_TICKS, OBSERVATIONS), np.float32)
    observations[:, POSITIONS], observations[:, VELOCITIES] = sample_sinusoids(swing, 2.0, JOINTS)
    angles, observations[:, GYRO] = sample_sinusoids(tilt, 1.0 if tilt < 1 else 0.4, 3)
    roll, pitch = angles[:, 0], angles[:, 1]
    observations[:, GRAVITY] = np.c_[
        np.sin(pitch), -np.sin(roll) * np.cos(pitch), -np.cos(roll) * np.cos(pitch)
    ]
    if commanded:
        observations[:, COMMAND][:, TWIST] = sample_sinusoids(1.0, 0.5, 3)[0] * (0.3, 0.2, 1.0)
        observations[:, COMMAND][:, LOOK] = sample_sinusoids(1.0, 0.5, 4)[0] * (0.2, 0.2, 0.6, 0.3)
    return expand_observations(observations, network.model.layout)


def measure_inference_cost(network: Network) -> float:
    """Seconds of this thread's CPU time per inference, which other processes do not inflate."""
    observations = generate_scene(network, 0, 0.15, 0.1)
    start, run_count = time.thread_time(), 0
    for observation in observations:
        network.run(observation[None])
        run_count += 1
        if run_count >= 3 and time.thread_time() - start > 0.1:
            break
    return (time.thread_time() - start) / run_count


def check_behavior(network: Network, is_gait: bool) -> Iterator[Finding]:
    """Only a gait is given commands: the board gives a skill none from its clients."""
    try:
        yield from _check_determinism(network)
        yield from _check_input_sensitivity(network)
        if network.state:
            yield from _check_state_growth(network)
        yield from _check_action_magnitude(network, is_gait)
    except InferenceFailed as error:
        message = "inference fails on plausible observations, which would freeze the robot"
        cause = f"{_NORMALIZER_CAUSE} Or the graph takes a root or logarithm of a negative input."
        yield Finding("non_finite", message, cause, board_message=str(error))


def _roll_out(network: Network, observations: Array, feedback: bool = False) -> Array:
    """The actions from a reset state. With `feedback`, each is the next observation's last action."""
    network.reset()
    actions: list[Array] = []
    for observation in observations.copy():
        if feedback and actions:
            observation[network.model.layout.last_action] = actions[-1]
        actions.append(network.infer(observation))
        if feedback and np.abs(actions[-1]).max() > MAX_ACTION:  # Feeding it back would only overflow.
            break
    return np.array(actions)


def _check_determinism(network: Network) -> Iterator[Finding]:
    if not network.model.random_nodes:
        return
    nodes, observations = ", ".join(network.model.random_nodes[:5]), generate_scene(network, 7, 0.15, 0.1)
    difference = np.abs(_roll_out(network, observations) - _roll_out(network, observations)).max()
    remedy = "Export the mean action, in evaluation mode: no sampling and no dropout."
    if difference > 0:
        message = (
            f"the random node {nodes} changes the actions by up to {difference:.2g} for equal observations"
        )
        yield Finding("random_node", message, f"The export kept its exploration noise. {remedy}")
    else:
        message = f"the graph has the random node {nodes}, though it changed no action in {SCENE_TICKS} ticks"
        yield Finding("random_node", message, remedy, "warn")


def _check_action_magnitude(network: Network, is_gait: bool) -> Iterator[Finding]:
    """The scenes do not respond to the actions, so only the first tick from rest can fail a policy."""
    scenes = (
        ("on the first tick from rest", generate_scene(network, 0, 0.0, 0.0)[:1], MAX_ACTION),
        ("while standing", generate_scene(network, 1, 0.01, 0.01), MAX_UPRIGHT_ACTION),
        ("while walking", generate_scene(network, 2, 0.15, 0.1, is_gait), MAX_UPRIGHT_ACTION),
        ("while falling", generate_scene(network, 3, 0.4, np.pi), MAX_ACTION),
    )
    findings = []
    for situation, observations, limit in scenes:
        peaks = np.abs(_roll_out(network, observations, feedback=True)).max(axis=0)
        if peaks.max() <= limit:
            continue
        message = (
            f"the action for {network.model.layout.joint_names[peaks.argmax()]} reaches {peaks.max():.3g} "
            f"{situation}; the expected maximum is {limit:g}, and the board has no action clip"
        )
        if len(observations) == 1:
            cause = f"{_NORMALIZER_CAUSE} Or its actions are not in radians."
            findings.append(Finding("absurd_actions", message, cause))
        else:
            cause = (
                "These observations are synthetic and do not respond to the actions, so a working policy "
                "can do this too. `waddler eval` decides, in closed loop."
            )
            findings.append(Finding("absurd_actions", message, cause, "warn"))
    yield from findings[:1]


def _check_input_sensitivity(network: Network) -> Iterator[Finding]:
    baseline, perturbed = (generate_scene(network, seed, 0.15, 0.1, commanded=True)[:20] for seed in (4, 5))
    reference, sensor_count = _roll_out(network, baseline), network.model.layout.last_action.start

    def gives_same_actions(observations: Array) -> bool:
        # Relative, so that the small actions of a barely trained network count as a response.
        return bool((np.abs(_roll_out(network, observations) - reference) <= 1e-6 * np.abs(reference)).all())

    perturbed[:, sensor_count:] = baseline[:, sensor_count:]
    if not gives_same_actions(perturbed):
        return
    perturbed[:, sensor_count:] += 0.1
    if gives_same_actions(perturbed):
        cause = "The export froze its example input, or the weights are zero or saturated. Export it again."
        yield Finding("ignores_input", "the actions are the same whatever the observation", cause)
    else:
        message = "the actions do not depend on the IMU or the joints, so the policy cannot balance"
        yield Finding("ignores_sensors", message, "Only a scripted move should be open-loop.", "warn")


def _check_state_growth(network: Network) -> Iterator[Finding]:
    """Under a constant input a bounded state converges or cycles. One that keeps its growth rate is not."""
    observation = generate_scene(network, 6, 0.02, 0.02)[0]
    network.reset()
    peak, peaks = np.zeros((2, *network.state[0].shape)), []
    for tick in range(1, STATE_GROWTH_TICKS + 1):
        observation[network.model.layout.last_action] = network.infer(observation).clip(
            -MAX_ACTION, MAX_ACTION
        )
        np.maximum(peak, np.abs(network.state), out=peak)
        if tick in (STATE_GROWTH_TICKS // 4, STATE_GROWTH_TICKS // 2, STATE_GROWTH_TICKS):
            peaks.append(peak.copy())
        if peak.max() > 1e9:
            peaks = [0 * peak, peak / 3, peak]
            break
    early_growth, late_growth = peaks[1] - peaks[0], peaks[2] - peaks[1]
    # Linear growth doubles from one interval to the next, which is twice as long.
    growing = (late_growth > 1.8 * early_growth) & (early_growth > 0.1 * peaks[2]) | (late_growth > 1e3)
    if (growing := growing & (late_growth > 0.01)).any():
        message = (
            f"the recurrent state grows without bound: {peaks[2][growing].max():.3g} after "
            f"{tick * TICK:g} s of standing still, and not slowing"
        )
        cause = "The board never resets it while a gait runs. Train on longer episodes, or bound the state."
        yield Finding("unbounded_state", message, cause)
