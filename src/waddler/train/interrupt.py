"""Converting Ctrl-C into a request for an orderly stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def catch_stop_request() -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM sets the event. A second one has its previous handler."""
    stop_requested = threading.Event()
    # Only the main thread may install signal handlers.
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.getsignal(number) for number in signals}

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def handle_signal(*_: object) -> None:
        stop_requested.set()
        restore_handlers()

    for number in signals:
        signal.signal(number, handle_signal)
    try:
        yield stop_requested
    finally:
        restore_handlers()
