"""Changes that are sure to be undone."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# Those that people handle by raising, or by saving a checkpoint.
_DEFERRED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Python's signal handlers wait for the block's end, so none meets a half-made change."""
    is_main = threading.current_thread() is threading.main_thread()  # they only run there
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
        for waiting in arrived:
            # Not raised again, or an event loop's wakeup descriptor would hear of it twice.
            if callable(handler := handlers[signal.Signals(waiting)]):
                handler(waiting, None)
