"""Graph breaks: a sequence of CUDA graphs, with the calls that torch cannot capture between them."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Protocol

import torch

Call = Callable[[], object]


class Listener(Protocol):
    def pause_for(self, call: Call) -> None: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def between_graphs(call: Call) -> None:
    """Run `call` now or, during a capture, at this point of every replay. It must operate in place."""
    if listener := _listener.get():
        listener.pause_for(call)
    else:
        call()


@contextlib.contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class GraphSequence:
    """CUDA graphs and calls that are replayed in order.

    Warp's step stays a separate graph: capturing its solver's loop ends the stream's capture and begins
    another, which torch's allocator does not track.
    """

    def __init__(self) -> None:
        self._segments: list[Call] = []
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Python runs, but nothing is computed until `replay`."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), listening(self), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            self._begin()
            try:
                yield
                self._end()
            except BaseException:
                self._abort()
                raise

    def pause_for(self, call: Call) -> None:
        self._end()
        self._segments.append(call)
        self._begin()

    def replay(self) -> None:
        """Enqueues the graphs without synchronizing."""
        for segment in self._segments:
            segment()

    def _begin(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        # In a stricter mode, NCCL's watchdog thread would invalidate the capture.
        self._graph.capture_begin(self._pool, capture_error_mode="thread_local")

    def _end(self) -> None:
        self._graph.capture_end()
        self._segments.append(self._graph.replay)

    def _abort(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._end()
        with contextlib.suppress(RuntimeError):  # only a completed capture releases the random generator
            self._pool = torch.cuda.graph_pool_handle()
            self._begin()
            self._end()
        self._segments.clear()
