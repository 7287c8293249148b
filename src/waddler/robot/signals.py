"""Converting the signals that would terminate or suspend the process into a request to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP, signal.SIGQUIT)


@contextlib.contextmanager
def capture_stop_signals() -> Iterator[list[signal.Signals]]:
    """Yields a list to which each signal is appended. It stays empty outside the main thread."""
    received: list[signal.Signals] = []

    def record_signal(number: int, _: object) -> None:
        received.append(signal.Signals(number))

    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, record_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
