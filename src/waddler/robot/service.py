"""A background thread with a context manager's lifetime."""

import threading
from collections.abc import Callable
from typing import Self


class Service:
    """Starts `target` on a thread. It must return soon after the event that it receives is set."""

    def __init__(self, target: Callable[[threading.Event], None]) -> None:
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=target, args=(self._stop_event,), daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._stop_event.is_set():
            self._stop_event.set()
            self._thread.join()
            self._release_resources()

    def _release_resources(self) -> None:
        """Called once, after the thread has ended."""
