"""Checks of a file's ONNX metadata. The board reads only `layout` and `mouth`, and ignores the rest."""

import re
from collections.abc import Iterator

import numpy as np

from waddler.board.layout import PolicyLayout
from waddler.board.reading import is_number, parse_json
from waddler.board.robotd import RobotdConfig, format_toml_lines
from waddler.deploy_check.contract import OLDER_FORMAT, ONE_FILE, Model
from waddler.deploy_check.findings import Finding

HOME_TOLERANCE = 0.01
"""rad. Exporters round the pose to three decimals."""
MIN_HARMLESS_CLIP = 50.0
"""No observation reaches this magnitude in operation."""
_REEXPORT = "Correct the metadata, or export the file again."

_BOARD_TERMS = {
    "base_ang_vel": "ang_vel angular_velocity base_angular_velocity imu_ang_vel gyro imu_gyro",
    "projected_gravity": "gravity gravity_vector imu_projected_gravity",
    "joint_pos": "joint_pos_rel joint_positions dof_pos",
    "joint_vel": "joint_vel_rel joint_velocities dof_vel",
    "actions": "action last_action last_actions previous_action previous_actions",
    "command": "commands twist twist_command velocity_command velocity_commands",
    "head_command": "head_pose",
    "body_command": "body_pose",
    "mouth_command": "mouth",
}
"""The board's observation terms in order, by mjlab's names, each with its synonyms."""
_SENSOR_TERM_COUNT = 5
"""The terms before the command block. A skill may give the command block any names."""
_UNAVAILABLE_TERMS = (
    "base_lin_vel imu_lin_vel base_lin_acc imu_lin_acc accelerometer raw_accelerometer height_scan"
)


def check_format(model: Model) -> Iterator[Finding]:
    if model.external_files:
        message = (
            f"the weights are in a second file ({', '.join(model.external_files)}), which the board's "
            "download and its SHA-256 both leave out"
        )
        yield Finding("external_weights", message, ONE_FILE)
    for message in model.header.list_version_errors():
        yield Finding("too_new", message, OLDER_FORMAT)


def check_joints(metadata: dict[str, str], layout: PolicyLayout) -> Iterator[Finding]:
    """The board applies its own joint order and HOME, whatever the file declares."""
    names = [name.rpartition("/")[2] for name in parse_list(metadata.get("joint_names", ""))]
    # Exporters list every joint of the model, driven or not.
    ignored_names = () if layout.mouth_index is not None else ("mouth",)
    driven = [
        i for i, name in enumerate(names) if name not in ignored_names and not name.startswith("passive")
    ]
    driven_names, expected_names = tuple(names[i] for i in driven), layout.joint_names
    if names and driven_names != expected_names:
        problem = f"lists {len(driven_names)} joints, and the graph drives {layout.num_actions}"
        if len(driven_names) == layout.num_actions:
            index = next(i for i, name in enumerate(driven_names) if name != expected_names[i])
            problem = (
                f"has {driven_names[index]!r} at index {index}, where the board has {expected_names[index]}"
            )
        cause = "The policy would drive the wrong servos. Train it with the board's joints, in their order."
        yield Finding("metadata", f"the metadata's joint_names {problem}", cause)
    elif "default_joint_pos" in metadata:
        pose = parse_numbers(metadata["default_joint_pos"])
        pose = [pose[i] for i in driven] if len(pose) == len(names) else pose
        if len(pose) != layout.num_actions:
            message = f"the metadata's default_joint_pos is not {layout.num_actions} numbers"
            yield Finding("metadata", message, _REEXPORT)
        elif (errors := np.abs(np.subtract(pose, layout.home))).max() > HOME_TOLERANCE:
            index = int(errors.argmax())
            message = (
                f"the metadata's default_joint_pos has {expected_names[index]} at {pose[index]:g} rad, "
                f"where the board's HOME has {layout.home[index]:g}"
            )
            yield Finding(
                "metadata", message, "Every offset would be wrong. Train it around the board's HOME."
            )


def check_observation_terms(metadata: dict[str, str]) -> Iterator[Finding]:
    """Compare the terms that mjlab's exporter declares with the board's, which are raw and in fixed order."""
    names = parse_list(metadata.get("observation_names", ""))
    if problem := _find_term_order_error(names):
        cause = (
            f"The board's observation is {', '.join(list(_BOARD_TERMS)[:-1])}, in that order. Train with "
            "those terms. If the graph already converts them, correct the metadata."
        )
        yield Finding("metadata", f"the metadata's observation_names has {problem}", cause)

    def list_terms(key: str) -> list[tuple[str, str]]:
        values = _split_terms(metadata.get(key, ""))
        labels = names if len(names) == len(values) else [f"term {index}" for index in range(len(values))]
        return list(zip(labels, values, strict=True))

    scaled = [
        f"{name} by {text}"
        for name, text in list_terms("observation_terms_scale")
        if any(scale != 1 for scale in parse_numbers(text))
    ]
    if scaled:
        cause = "The board scales no observation. Fold the scales into the graph, and declare them as 1."
        yield Finding("metadata", f"the metadata's observation_terms_scale scales {', '.join(scaled)}", cause)
    for name, text in list_terms("observation_terms_history_length"):
        if max(parse_numbers(text), default=0) > 1:
            message = f"the metadata's observation_terms_history_length stacks {text} frames of {name}"
            yield Finding("metadata", message, "The board gives one frame. Use an LSTM for memory.")
    for name, text in list_terms("observation_terms_clip"):
        if any(abs(bound) < MIN_HARMLESS_CLIP for bound in parse_numbers(text)):
            message = f"the metadata's observation_terms_clip limits {name} to {text}"
            yield Finding("metadata", message, "The board clips nothing. Put the clip in the graph.", "warn")


def _find_term_order_error(names: list[str]) -> str | None:
    """Terms with unrecognized names are assumed to be in the right position."""
    expected_names = list(_BOARD_TERMS)
    indices = {
        alias: index
        for index, (name, synonyms) in enumerate(_BOARD_TERMS.items())
        for alias in (name, *synonyms.split())
    }
    previous_index = -1
    for position, name in enumerate(names):
        if name in _UNAVAILABLE_TERMS.split():
            return f"{name!r}, which the board does not observe"
        if (index := indices.get(name)) is None:
            continue
        is_sensor = min(index, position) < _SENSOR_TERM_COUNT
        if (is_sensor and index != position) or index < previous_index:
            expected = expected_names[min(position, len(expected_names) - 1)]
            return f"{name!r} at index {position}, where the board has {expected}"
        previous_index = index
    return None


def get_declared_control_hz(metadata: dict[str, str]) -> int | None:
    """The `control_hz` that Waddler writes into a file trained for another rate than the board's default."""
    numbers = parse_numbers(metadata.get("control_hz", ""))
    return round(numbers[0]) if len(numbers) == 1 and 1 <= numbers[0] <= 1000 else None


def get_declared_action_scale(metadata: dict[str, str]) -> float | None:
    """The action scale that the file needs on the board, if its metadata determines one.

    The official trainer always writes 1.0, and the stock robot runs its files at 0.9 or 0.8. So 1.0 counts
    only beside Waddler's `board_settings`.
    """
    scales = parse_numbers(metadata.get("action_scale", ""))
    if not scales or max(scales) - min(scales) > 1e-6:
        return None
    return None if scales[0] == 1 and "board_settings" not in metadata else scales[0]


def check_settings(metadata: dict[str, str], config: RobotdConfig, in_walk_slot: bool) -> Iterator[Finding]:
    """Differences between the tick that the file was trained for and the one that it would get."""
    if (hz := get_declared_control_hz(metadata)) not in (None, config.hz):
        message = f"the file was trained at {hz} ticks a second, and the board runs {config.hz}"
        yield Finding("control_rate", message, f"Train it again with --control-hz {config.hz}.")
    if "action_scale" in metadata:
        scales = parse_numbers(metadata["action_scale"])
        if not scales or max(scales) - min(scales) > 1e-6:
            message = "the metadata's action_scale is not one number, and the board has one for all joints"
            yield Finding("metadata", message, "Fold the scales into the graph's last layer.")
    board_settings, action_scale = vars(config.tick), get_declared_action_scale(metadata)
    trained_settings = {} if action_scale is None else {"action_scale": action_scale}
    try:
        declared = parse_json(metadata.get("board_settings", "{}"))
    except ValueError:
        declared = None
    if isinstance(declared, dict) and all(is_number(v) or isinstance(v, bool) for v in declared.values()):
        trained_settings |= {key: value for key, value in declared.items() if key in board_settings}
    else:
        yield Finding("metadata", "the metadata's board_settings is not a JSON object of numbers", _REEXPORT)
    if not in_walk_slot:  # Other slots have scales of their own.
        trained_settings.pop("action_scale", None)
    differing = {
        key: value for key, value in trained_settings.items() if abs(value - board_settings[key]) > 1e-6
    }
    if differing:
        parts = ", ".join(f"{key} {value} (board: {board_settings[key]})" for key, value in differing.items())
        cause = (
            "The board ignores metadata, and `waddler eval` shows whether that matters. These lines "
            f"of robotd.toml match it, and apply to every network:\n{format_toml_lines(differing)}"
        )
        yield Finding("settings", f"the file says it was trained for {parts}", cause, "warn")


def parse_list(text: str) -> list[str]:
    """The items of a list written as CSV, as JSON, or as the repr of a Python, numpy or torch sequence."""
    without_wrappers = re.sub(r"\b(?:dtype|device)=[^\s,)]*|\b(?:np\.\w+|array|tensor)\(", " ", text)
    return re.findall(r"""[^\s,;()\[\]'"]+""", without_wrappers)


def parse_numbers(text: str) -> list[float]:
    """The finite numbers of a list, or none if it holds anything else."""
    try:
        numbers = [float(item) for item in parse_list(text)]
    except ValueError:
        return []
    return numbers if all(map(is_number, numbers)) else []


def _split_terms(text: str) -> list[str]:
    """One string per term. A term's own values are separated by semicolons, or enclosed in brackets."""
    text = text.strip()
    inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    return [term.strip() for term in re.findall(r"\s*+[\[(][^][()]*+[\])]|[^,]+", inner) if term.strip()]
