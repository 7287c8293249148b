"""Saving and restoring the state of an environment as tensors and plain values, with strict keys.

A class lists the attributes that a resume restores in `state_keys`. Those of its base classes are included.
An object that lists none, such as a helper of a user's task, has all of its attributes saved. A class that
users subclass also lists its other attributes in `constant_keys`, so that those of the subclass are found.
"""

import random
from collections import deque
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from waddler.errors import UsageError

Snapshot = tuple[str, Any]
"""The kind of a value, and its content."""

STATELESS: Snapshot = ("nothing", None)
_STATELESS_MODULES = ("mujoco", "warp", "waddler.configs", "waddler.board.settings")


def collect_declared_keys(value: Any, declaration: str) -> list[str]:
    """The names that the class of `value` and its bases list in the class attribute `declaration`."""
    return [key for base in reversed(type(value).__mro__) for key in vars(base).get(declaration, ())]


def list_undeclared_keys(value: Any) -> list[str]:
    """The attributes of `value` that are saved although no class lists them in `state_keys`."""
    if hasattr(value, "state_keys") and not hasattr(value, "constant_keys"):
        return []
    declared = collect_declared_keys(value, "state_keys") + collect_declared_keys(value, "constant_keys")
    return [key for key in vars(value) if key not in declared]


def list_state_keys(value: Any) -> list[str]:
    """The attributes of `value` that a snapshot holds. An optional one that is not set is left out."""
    declared = [key for key in collect_declared_keys(value, "state_keys") if hasattr(value, key)]
    return declared + list_undeclared_keys(value)


def has_state(value: Any) -> bool:
    """Whether the attributes of `value` can hold state."""
    stateless = isinstance(value, type | ModuleType) or type(value).__module__.startswith(_STATELESS_MODULES)
    return not stateless and bool(getattr(value, "__dict__", None))


def take_snapshot(value: Any, visited_ids: set[int] | None = None) -> Snapshot:
    """The snapshot shares tensors with `value`, so that saving it preserves their strides and aliasing."""
    visited_ids = set() if visited_ids is None else visited_ids
    if isinstance(value, np.ndarray | np.generic):
        return "array", torch.from_numpy(np.array(value))
    if isinstance(value, Tensor):
        return "tensor", value.clone() if _has_external_storage(value) else value
    if value is None or type(value) in (bool, int, float, str):
        return "plain", value
    if isinstance(value, torch.Generator):
        return "random", value.get_state()
    if isinstance(value, np.random.Generator):
        return "random", value.bit_generator.state
    if isinstance(value, random.Random):
        return "random", value.getstate()
    if isinstance(value, list | tuple | deque):
        return "items", [take_snapshot(item, visited_ids) for item in value]
    if isinstance(value, set) and all(type(item) in (bool, int, float, str) for item in value):
        return "set", list(value)
    if isinstance(value, dict):
        return "entries", {key: take_snapshot(item, visited_ids) for key, item in value.items()}
    if isinstance(value, torch.nn.Module):
        return "module", value.state_dict()
    if id(value) in visited_ids or not has_state(value):
        return STATELESS
    visited_ids.add(id(value))
    return "object", {key: take_snapshot(getattr(value, key), visited_ids) for key in list_state_keys(value)}


def restore_snapshot(value: Any, saved: Snapshot, path: str = "env") -> Any:
    """Load `saved` into `value`. Returns `value`, or its replacement. `path` names it in errors."""
    kind, content = saved
    if kind == "plain":
        return content
    if kind == "set":
        return set(content)
    if kind == "array":
        if not (isinstance(value, np.ndarray) and value.shape == content.shape):
            return content.numpy()[()]
        if not np.array_equal(value, content.numpy()):  # MuJoCo's derived arrays are read-only
            value[...] = content.numpy()
    elif kind == "tensor":
        if not (isinstance(value, Tensor) and _has_external_storage(value) and value.shape == content.shape):
            return content
        if not value.equal(content):
            value.copy_(content)
    elif kind == "random":
        _restore_generator(value, content)
    elif kind == "items":
        return _restore_items(value, content, path)
    elif kind == "entries":
        value = value if isinstance(value, dict) else {}
        entries = {key: restore_snapshot(value.get(key), x, f"{path}[{key!r}]") for key, x in content.items()}
        value.clear()
        value.update(entries)
    elif kind == "module":
        value.load_state_dict(content)
    elif kind == "object":
        _restore_attributes(value, content, path)
    return value


def _restore_attributes(value: Any, content: dict[str, Snapshot], path: str) -> None:
    if not hasattr(value, "__dict__"):
        raise _make_mismatch_error(f"holds an object at {path}, where the environment has {value!r}")
    keys = list_state_keys(value)
    if missing := [key for key in keys if key not in content]:
        raise _make_mismatch_error(f"lacks {', '.join(f'{path}.{key}' for key in missing)}")
    # A user's class may create an attribute late in a run. A built-in one never does.
    unexpected = [key for key in content if key not in keys]
    if unexpected and type(value).__module__.startswith("waddler."):
        raise _make_mismatch_error(f"has the unknown {', '.join(f'{path}.{key}' for key in unexpected)}")
    for key, item in content.items():
        vars(value)[key] = restore_snapshot(getattr(value, key, None), item, f"{path}.{key}")


def _make_mismatch_error(problem: str) -> UsageError:
    return UsageError(
        f"the checkpoint's state {problem}. Resume with the task file and the version of Waddler that "
        "trained the run, or start a new run from it with --init-from."
    )


def _has_external_storage(tensor: Tensor) -> bool:
    """Whether numpy or MuJoCo owns its memory, so that it must be written in place and never replaced."""
    return not tensor.untyped_storage().resizable()


def _restore_generator(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.setstate(state)


def _restore_items(value: Any, content: list[Snapshot], path: str) -> Any:
    current = list(value) if isinstance(value, list | tuple | deque) else []
    items = [
        restore_snapshot(current[index] if index < len(current) else None, item, f"{path}[{index}]")
        for index, item in enumerate(content)
    ]
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(items)
    if not isinstance(value, list | deque):
        return items
    value.clear()
    value.extend(items)
    return value
