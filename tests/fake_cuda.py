"""Fakes of a GPU: graphs with CUDA's semantics, and a second device that rejects CPU tensors."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from waddler.rl.cuda_graphs import callable as graph_callable
from waddler.sim.backends.graph_breaks import GraphSequence
from waddler.sim.backends.warp import WarpPhysics
from waddler.sim.device import Device

aten = torch.ops.aten


class TapedGraph(TorchDispatchMode):
    """A capture changes nothing. A replay runs the same operations on the same tensors, with no Python."""

    def capture_begin(self, pool, capture_error_mode):
        self._tape, self._undo = [], []
        self.__enter__()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        for spec, value in [
            *zip(func._schema.arguments, args, strict=False),
            *_get_named_arguments(func, kwargs),
        ]:
            if spec.alias_info and spec.alias_info.is_write:
                self._undo += [(x.detach().copy_, x.detach().clone()) for x in tree_leaves(value)]
            if isinstance(value, torch.Generator):
                self._undo.append((value.set_state, value.get_state()))
        result = func(*args, **kwargs)
        if func.namespace == "aten" and not func.is_view and torch.Tag.inplace_view not in func.tags:
            self._tape.append((func, _detach_all(args), kwargs, _detach_all(result)))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)
        for undo, value in reversed(self._undo):
            undo(value)

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self._tape:
            for buffer, value in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if buffer is not None and buffer.data_ptr() != value.data_ptr():
                    buffer.copy_(value)


def _get_named_arguments(func, kwargs):
    return [(spec, kwargs[spec.name]) for spec in func._schema.arguments if spec.name in kwargs]


def _detach_all(values):
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, values)


def use_taped_graphs(monkeypatch):
    monkeypatch.setattr(graph_callable, "get_graph_factory", lambda device: GraphSequence)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", TapedGraph)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    for name in ("graph_pool_handle", "Stream", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)


class OtherDevice(TorchDispatchMode):
    """Makes `meta` as strict as CUDA about CPU tensors, and returns placeholders for its missing values."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if not any(x.is_meta for x in tensors):
            return func(*args, **kwargs)
        if func is aten._local_scalar_dense.default:
            return 1 if args[0].dtype == torch.bool else 0.5 if args[0].is_floating_point() else 0
        if func is aten.nonzero.default:
            return args[0].new_empty(args[0].numel() - 1, 1, dtype=torch.int64)
        if func is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return torch.full(args[0].shape, 0.01, device="cpu").to(args[0].dtype)
        if func is not aten.copy_.default:
            assert all(x.is_meta or not x.ndim for x in tensors), f"{func} mixes devices"
        return func(*args, **kwargs)


class _StubPhysics(WarpPhysics):
    def __init__(self, model, num_envs):
        with torch.device("cpu"):
            super().__init__(model, num_envs, torch.device("cpu"))
        for tensors in (vars(self), self._views._tensors):
            tensors |= {name: x.to("meta") for name, x in tensors.items() if isinstance(x, torch.Tensor)}

    def launch(self, function):
        pass

    def _commit_model_fields(self):
        pass


class Meta(Device):
    def create_physics(self, model, num_envs, threads):
        return _StubPhysics(model, num_envs)


META = Meta(torch.device("meta"), warp=True)
