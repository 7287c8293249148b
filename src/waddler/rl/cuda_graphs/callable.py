"""Running a function as CUDA graphs, without changes to that function.

A graph replays the same kernels on the same memory. So each tensor in the function's state is pinned to a
static buffer, whatever is later assigned to its attribute, and Python scalars keep their captured values.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from waddler.envs.snapshot import has_state
from waddler.rl.cuda_graphs.validator import CaptureValidator
from waddler.sim.backends.graph_breaks import GraphSequence

T = TypeVar("T")

WARMUP_CALLS = 3
"""Eager calls before a capture. The first does lazy initialization; the others are validated and compared."""


class Binding(NamedTuple):
    """A dict or a list, one of its keys, and the value that was found there."""

    container: Any
    key: Any
    value: Any


Bindings = dict[tuple, Binding]
"""By the path from the root of the state."""


class Graphs(Protocol):
    def recording(self) -> AbstractContextManager: ...
    def replay(self) -> None: ...


def get_graph_factory(device: torch.device) -> Callable[[], Graphs] | None:
    return GraphSequence if device.type == "cuda" else None


class CudaGraphCallable(Generic[T]):
    """`function` may modify the tensors in `state` and increment its integers.

    Its result is valid until the next call. If it cannot be captured, it runs eagerly.
    """

    def __init__(self, name: str, function: Callable[[], T], state: object, device: torch.device) -> None:
        self._name = name
        self._function = function
        self._state = state
        self._device = device
        self._graph_factory = get_graph_factory(device)
        self._graphs: Graphs | None = None
        self._signature: object = None
        self._num_calls = 0
        self._operations: list[object] = []
        self._assigned_paths: set[tuple] = set()
        self._warnings: list[str] = []
        self.num_replays = 0

    def __call__(self, key: Hashable) -> T:
        """A new `key` means that captured Python values have changed, and triggers a new capture."""
        if self._graph_factory is None:
            return self._function()
        bindings = _find_bindings(self._state)
        shapes = [(path, x.shape, x.dtype) for path, (_, _, x) in bindings.items() if isinstance(x, Tensor)]
        self._num_calls += 1
        if (key, shapes) != self._signature or self._num_calls <= WARMUP_CALLS:
            self._signature = (key, shapes)
            self._graphs = None
            return self._run_eagerly(bindings)
        if self._graphs is None:
            self._graphs = self._capture(bindings)
        if self._graphs is None:
            return self._function()
        _copy_to_static_buffers(self._static_buffers, bindings)
        self._graphs.replay()
        self.num_replays += 1
        for path, increment in self._increments.items():
            container, name, count = bindings[path]
            container[name] = count + increment
        return self._result

    def collect_warnings(self) -> list[str]:
        """The reason for running eagerly, returned once."""
        warnings, self._warnings = self._warnings, []
        return warnings

    def _run_eagerly(self, before: Bindings) -> T:
        """This loads the kernels for new shapes, which a capture must not, and finds the assigned paths."""
        if 1 < self._num_calls <= WARMUP_CALLS:
            with CaptureValidator(self._device) as validator:
                result = self._function()
            if validator.violation:
                self._disable_graphs(validator.violation)
            elif self._operations not in ([], validator.operations):
                self._disable_graphs("its operations differ from one call to the next")
            self._operations = validator.operations
        else:
            result = self._function()
        for path, binding in _find_bindings(self._state).items():
            if path not in before or before[path].value is not binding.value:
                self._assigned_paths.add(path)
        return result

    def _capture(self, before: Bindings) -> Graphs | None:
        assert self._graph_factory
        for path in self._assigned_paths & before.keys():
            container, key, value = before[path]
            # The static buffer will be written to, so it must not be a view of another tensor.
            if isinstance(value, Tensor) and not isinstance(container, _TupleItems):
                before[path] = Binding(container, key, value.clone())
        _apply_bindings(before)
        self._static_buffers = {path: x for path, (_, _, x) in before.items() if isinstance(x, Tensor)}
        try:
            graphs = self._graph_factory()
            with graphs.recording():
                self._result = self._function()
                after = _find_bindings(self._state)
                self._increments = _get_integer_increments(before, after)
                _copy_to_static_buffers(self._static_buffers, after)
        except RuntimeError as error:
            self._disable_graphs(str(error).splitlines()[0])
            return None
        finally:
            _apply_bindings(before)  # a capture computes nothing
        return graphs

    def _disable_graphs(self, reason: str) -> None:
        self._graph_factory = None
        self._warnings.append(f"{self._name} runs without CUDA graphs, and so more slowly: {reason}.")


def _find_bindings(state: object) -> Bindings:
    bindings: Bindings = {}
    visited: set[int] = set()

    def visit(value: Any, path: tuple) -> None:
        if id(value) in visited:
            return
        visited.add(id(value))
        for binding in _iterate_children(value):
            bindings[(*path, binding.key)] = binding
            if not isinstance(binding.value, Tensor):
                visit(binding.value, (*path, binding.key))

    visit(state, ())
    return bindings


class _TupleItems(list):
    """The container of a tuple's items, which cannot be assigned in the tuple itself."""


def _iterate_children(value: Any) -> Iterator[Binding]:
    if isinstance(value, list | tuple):
        items = value if isinstance(value, list) else _TupleItems(value)
        yield from (Binding(items, index, item) for index, item in enumerate(items))
    elif isinstance(value, dict) or has_state(value):
        entries = value if isinstance(value, dict) else vars(value)
        yield from (Binding(entries, name, item) for name, item in entries.items())


def _apply_bindings(bindings: Bindings) -> None:
    for container, key, value in bindings.values():
        container[key] = value


def _get_integer_increments(before: Bindings, after: Bindings) -> dict[tuple, int]:
    """The change of each integer. Raises `RuntimeError` for any other change that a replay would omit."""
    increments = {}
    for path in before.keys() | after.keys():
        old, new = (bindings[path].value if path in bindings else None for bindings in (before, after))
        if old is new:
            continue
        if path in before and isinstance(before[path].container, _TupleItems):
            is_replayable = False
        elif isinstance(old, Tensor) and isinstance(new, Tensor):
            is_replayable = (old.shape, old.dtype) == (new.shape, new.dtype)
        elif type(old) is int and type(new) is int:
            is_replayable = True
            increments[path] = new - old
        else:
            is_replayable = type(old) is type(new) and (not isinstance(old, float | bool | str) or old == new)
        if not is_replayable:
            raise RuntimeError(f"{'.'.join(map(str, path))} changes in Python. Keep it in one tensor")
    return {path: increment for path, increment in increments.items() if increment}


@torch.no_grad()
def _copy_to_static_buffers(static_buffers: dict[tuple, Tensor], bindings: Bindings) -> None:
    """Copy newly assigned tensors into the buffers that the graphs use, and bind those buffers again."""
    # All are read before any is written, because one path's new value may be another's buffer.
    assigned = {
        path: bindings[path].value.clone()
        for path, buffer in static_buffers.items()
        if bindings[path].value is not buffer
    }
    for path, value in assigned.items():
        container, key, _ = bindings[path]
        container[key] = static_buffers[path].copy_(value)
