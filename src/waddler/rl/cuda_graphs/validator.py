"""Detecting, in an eager run, the operations that a CUDA graph cannot replay.

A capture of such an operation fails with an obscure error, or succeeds and omits it.
"""

import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from waddler.sim.backends.graph_breaks import Call, listening

_aten = torch.ops.aten
_SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING_OPERATIONS = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)
_TORCH_DIRECTORY = str(Path(torch.__file__).parent)


class CaptureValidator(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._paused = False
        self._stack = ExitStack()
        self.violation = ""
        self.operations: list[object] = []

    def __enter__(self) -> Self:
        self._stack.enter_context(listening(self))
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._stack.close()

    def pause_for(self, call: Call) -> None:
        self._paused = True
        try:
            call()
        finally:
            self._paused = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if not self._paused and not self.violation:
            self.operations.append(func)
            if violation := self._find_violation(func, args, tree_leaves((args, kwargs, result))):
                frames = traceback.extract_stack()[:-1]
                caller = [frame for frame in frames if not frame.filename.startswith(_TORCH_DIRECTORY)][-1]
                self.violation = f"line {caller.lineno} of {Path(caller.filename).name} {violation}"
        return result

    def _find_violation(self, func: Any, args: Sequence, values: list[Any]) -> str:
        if func.overloadpacket in _INDEXING_OPERATIONS:
            synchronizes = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            synchronizes = not _SYNCHRONIZING_TAGS.isdisjoint(func.tags)
        if synchronizes:
            return "synchronizes on a tensor's values"
        tensors = [value for value in values if isinstance(value, Tensor)]
        # A scalar on the host is passed to the kernel as an argument.
        if any(tensor.ndim and tensor.device.type != self._device.type for tensor in tensors):
            return "moves a tensor to or from the host"
        if func.overloadpacket is _aten.lift_fresh and tensors[0].ndim:
            return "creates a tensor from Python values"
        return ""
