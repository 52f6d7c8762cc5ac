"""The probe's one thread, which keeps out of the way of signals, forks, exits and collections.

It is started with `_thread`, so `threading` does not list it, nor give it a tracer.
"""

from __future__ import annotations

import atexit
import sys
from _thread import allocate_lock, get_ident  # gevent replaces these
from time import monotonic, sleep

from .collector import NoCollections
from .import_hook import StandardImportsOnly
from .main_thread import PendingCall
from .system import (
    call_around_fork,
    call_in_forked_child,
    has_thread_ended,
    own_thread_id,
    start_thread_without_signals,
)
from .typedefs import Callable, FrameType

_MAX_WAIT = 5.0  # seconds for which a fork or the exit waits for the thread
_WARNS_OF_THREADS_AT_FORK = sys.version_info >= (3, 12)


class QuietThread:
    """Calls `work` again and again. That returns the seconds to sleep, or None to end the thread.

    A forked child has no thread until it calls `start` itself.
    """

    def __init__(self, work: Callable[[], float | None], first_sleep: float) -> None:
        self._work = work
        # Bound now: `with` would make two method objects, and either could trigger a collection.
        guard = NoCollections()
        self._hold_collections, self._allow_collections = guard.__enter__, guard.__exit__
        self._sleep = (True, first_sleep)  # the arguments of `acquire`
        self._after_fork: PendingCall | None = None
        self._forks: list[object] = []  # one item for each fork in progress
        self._reset()
        atexit.register(self.stop)
        # The forks are counted by C alone, which no Ctrl-C can cut short.
        count_fork = map(self._forks.append, iter(object, None)).__next__
        call_around_fork([count_fork, self._before_fork], self._forks.pop)
        call_in_forked_child(self._reset)

    def _reset(self) -> None:
        self.main_thread = get_ident()
        self.ident: int | None = None
        self._system_id = 0
        self._is_wanted = False
        self._wake = allocate_lock()  # released to end the thread
        self._running = allocate_lock()
        self._is_working = False
        self._forks.clear()
        self._forking_frame: FrameType | None = None
        self._interrupt: BaseException | None = None  # raised while a fork waited for the thread

    def start(self) -> None:
        self._is_wanted = True
        if not self._running.acquire(False):
            return
        self._wake.acquire(False)
        try:
            start_thread_without_signals(self._run)
        except RuntimeError:  # a limit on threads, or an interpreter that allows none
            self._running.release()

    def stop(self) -> None:
        self._is_wanted = False
        self._join()

    def _join(self) -> None:
        if self._wake.locked():
            self._wake.release()
        _wait_until(lambda: not self._running.locked(), _MAX_WAIT)

    def _run(self) -> None:
        try:
            self.ident, self._system_id = get_ident(), own_thread_id()
            is_told_to_end = self._wake.acquire  # bound once: binding could trigger a collection
            while not is_told_to_end(*self._sleep) and self._work_once():
                pass
        except BaseException:
            self._is_wanted = False  # Python would print the error among the job's output
        finally:
            self.ident = None
            self._running.release()

    def _work_once(self) -> bool:
        """A collection in this thread would run the job's finalizers here, which Tk forbids."""
        self._is_working = True
        try:
            if self._forks:
                return True
            self._hold_collections()
            try:
                seconds = self._work()
                self._sleep = (True, seconds or 0)
            finally:
                self._allow_collections()
        finally:
            self._is_working = False
        self._is_wanted = self._is_wanted and seconds is not None
        return seconds is not None

    def _before_fork(self) -> None:
        if not self._is_wanted:
            return
        try:
            self._make_way_for_fork()
        except BaseException as error:  # Python would swallow a Ctrl-C raised in an at-fork handler
            self._interrupt = error
            self._make_way_for_fork()
        if get_ident() == self.main_thread and (self._interrupt or not self._running.locked()):
            try:
                with StandardImportsOnly():
                    self._after_fork = self._after_fork or PendingCall(self._once_fork_returns)
            except (ImportError, AttributeError):  # no ctypes, so the thread could do nothing
                return
            self._forking_frame = sys._getframe().f_back
            self._after_fork.schedule()

    def _make_way_for_fork(self) -> None:
        """The child must inherit no lock that the thread holds, nor a raised gc threshold."""
        if _WARNS_OF_THREADS_AT_FORK and get_ident() == self.main_thread:
            self._join()
            _wait_until(lambda: has_thread_ended(self._system_id), 0.1)
        else:
            _wait_until(lambda: not self._is_working, _MAX_WAIT)

    def _once_fork_returns(self) -> bool:
        """Python 3.13 counts the threads after it has run the handlers, ours and the job's."""
        caller = frame = sys._getframe().f_back
        while frame is not None and frame is not self._forking_frame:
            frame = frame.f_back
        if frame is not None and frame is not caller and self._after_fork is not None:
            self._after_fork.schedule()
            return False
        interrupt, self._interrupt, self._forking_frame = self._interrupt, None, None
        if self._is_wanted:
            self.start()
        if interrupt is not None:
            raise interrupt
        return False


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Polls, since a Ctrl-C that came just as a lock was taken would leave it held."""
    deadline = monotonic() + seconds
    while not condition() and monotonic() < deadline:
        sleep(0.0001)
