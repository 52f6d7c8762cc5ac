"""Delays signal handlers, so that a change and the registration of its undo happen together."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# The signals that jobs commonly handle by raising, or by saving a checkpoint.
_DEFERRED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@contextlib.contextmanager
def defer_signals() -> Iterator[None]:
    """Runs Python's signal handlers only after the block, so none sees a half-made change."""
    is_main = threading.current_thread() is threading.main_thread()  # handlers run only there
    handlers = {number: signal.getsignal(number) for number in _DEFERRED if is_main}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    arrived: dict[int, None] = {}
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: arrived.setdefault(number))
        yield
    finally:
        for number in reversed(handlers):
            signal.signal(number, handlers[number])
        for pending in arrived:
            # Called directly: raising the signal again would notify an event loop twice.
            if callable(handler := handlers[signal.Signals(pending)]):
                handler(pending, None)
