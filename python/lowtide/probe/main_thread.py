"""Reaches the main thread from another, through the interpreter's pending calls.

A pending call runs between two of the main thread's instructions, as a signal's handler does, but
interrupts no system call.
"""

from __future__ import annotations

from _thread import allocate_lock  # by name, since gevent replaces it

from .typedefs import Callable

_MAX_PAUSE = 4.0  # seconds; the paused thread may hold a lock that the probe turns out to need


def has_subinterpreters() -> bool:
    """`sys._current_frames` then makes objects for their frames too, which corrupts the heap."""
    import ctypes

    getter = ctypes.PYFUNCTYPE(ctypes.c_void_p)
    newest, main = (getter((f"PyInterpreterState_{n}", ctypes.pythonapi)) for n in ("Head", "Main"))
    return bool(newest() != main())


class PendingCall:
    """Has the main thread call `function`, which must return False.

    The interpreter's own `PyObject_IsTrue` makes the call. A ctypes callback would swallow a
    KeyboardInterrupt, whereas this hands it to the job.
    """

    def __init__(self, function: Callable[[], bool]) -> None:
        import ctypes

        self._target = type("Target", (), {"__bool__": staticmethod(function)})()
        signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
        self._add = signature(("Py_AddPendingCall", ctypes.pythonapi))
        self._is_true = ctypes.cast(
            signature(("PyObject_IsTrue", ctypes.pythonapi)), ctypes.c_void_p
        )
        # The queue only borrows the object, and the call may come after the probe has gone.
        ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(self._target)

    def schedule(self) -> bool:
        """False if the interpreter's queue is full."""
        return bool(self._add(self._is_true, id(self._target)) == 0)


class MainThreadPause:
    """Within `with pause:`, the main thread gets no further than the call of C that it is in."""

    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._queued: list[object] = []  # the lock, while a call is pending
        # Each `next` is `queued.pop().acquire(True, _MAX_PAUSE) in ()`. It is all C, so that no
        # debugger, profiler or compiler finds a frame in the main thread.
        arguments = (self._queued.pop, True.__bool__, _MAX_PAUSE.__float__)
        waits = map(type(self._lock).acquire, *(iter(get, None) for get in arguments))
        self._call = PendingCall(map(().__contains__, waits).__next__)

    def __enter__(self) -> None:
        self._lock = allocate_lock()
        self._lock.acquire()
        try:
            self._queued[0] = self._lock  # a main thread that is blocked must not fill the queue
        except IndexError:
            self._queued.append(self._lock)
            if not self._call.schedule():
                self._queued.clear()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
