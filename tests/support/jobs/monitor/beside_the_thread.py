"""Grows while it does what the probe's thread could disturb. Prints the same, alone or watched.

It uses only the standard library, so that any Python can run it.
"""

import gc
import os
import signal
import sys
import threading
import time
import warnings
import weakref

kept = []


def grow(rounds=8):
    for _ in range(rounds):
        kept.append(b"x" * (8 << 20))
        time.sleep(0.1)
        yield


def forking():
    os.register_at_fork(after_in_parent=lambda: [None for _ in range(50)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in grow():
            if (child := os.fork()) == 0:
                os._exit(len(os.listdir("/proc/self/task")) + 10 * gc.isenabled())
            yield os.waitpid(child, 0)[1] >> 8
    yield [str(warning.message) for warning in caught]


def blocked_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    for _ in grow(4):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.01)
        yield int(signal.sigwait([signal.SIGTERM]))


def interrupts():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(24):
        try:
            kept.append(b"x" * (4 << 20))
            signal.setitimer(signal.ITIMER_REAL, 0.04)
            while True:
                pass
        except KeyboardInterrupt:
            yield "interrupted"


def tracing():
    def slow_tracer(frame, event, value):
        seen.add(frame.f_code.co_name)
        time.sleep(0.02)
        return slow_tracer

    def traced():
        own = []
        for _ in range(24):
            own.append(b"x" * (6 << 20))
        kept.append(own)
        return len(own)

    for install in (sys.settrace, sys.setprofile):
        seen = set()
        install(slow_tracer)
        count = traced()
        install(None)
        yield count, sorted(seen)


def finalizers():
    class Garbage:
        def __del__(self):
            threads.add(threading.get_ident())

    threads, states = set(), set()
    for _ in grow(16):
        for _ in range(2000):
            garbage = Garbage()
            garbage.itself = garbage
            states.add(gc.isenabled())
    yield threads == {threading.get_ident()}, states


def lifetimes():
    class Value:
        pass

    def work():
        value = Value()
        list(grow(4))
        reference = weakref.ref(value)
        del value
        left = Value()
        list(grow(4))
        return reference() is None, weakref.ref(left)

    gc.disable()
    for _ in range(3):
        was_freed, reference = work()
        yield was_freed, reference() is None
    gc.enable()


def process_state():
    states = set()
    for _ in grow(16):
        for _ in range(300):
            states.add((threading.active_count(), len(os.listdir("/proc/self/fd"))))
    yield states, gc.callbacks, sys.getswitchinterval()


for observation in (
    lifetimes,
    tracing,
    forking,
    blocked_signals,
    interrupts,
    finalizers,
    process_state,
):
    print(observation.__name__, list(observation()), flush=True)
