"""Runs a script under `lowtide run --fix`, and prints the share of its processor time in fixes.

Each entry into a method of the probe's `fixes` folder is timed, with all that it calls.
"""

import functools
import runpy
import sys
import time
from collections.abc import Callable
from typing import Any

seconds_in_fixes = 0.0
depth = 0


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        global seconds_in_fixes, depth
        depth += 1
        started = time.thread_time()
        try:
            return function(*args, **kwargs)
        finally:
            depth -= 1
            if depth == 0:
                seconds_in_fixes += time.thread_time() - started

    return wrapper


def is_of_fixes(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("_lowtide_probe.fixes")


def time_entries() -> None:
    """The probe enters a fix through an import hook, a hook in torch, or the tracker."""
    for finder in sys.meta_path:
        patches = getattr(finder, "_patches", {})
        patches.update(
            {name: timed(patch) for name, patch in patches.items() if is_of_fixes(patch)}
        )
    hook = sys.modules["_lowtide_probe.patching"].Hook
    construct = hook.__init__
    hook.__init__ = lambda self, function, callback, template: construct(
        self, function, timed(callback) if is_of_fixes(callback) else callback, template
    )
    tracker = sys.modules["_lowtide_probe"]._tracker
    tracker.on_activity = timed(tracker.on_activity)
    tracker.on_step[:] = [timed(call) if is_of_fixes(call) else call for call in tracker.on_step]


if __name__ == "__main__":
    time_entries()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    total = time.process_time()
    print(f"{seconds_in_fixes:.3f} s of {total:.1f} s, {seconds_in_fixes / total:.2%}")
