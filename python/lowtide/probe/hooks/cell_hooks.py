"""Follows a notebook's cells, whose exceptions end no process."""

from __future__ import annotations

import sys

from ..cells import running_shell
from ..tracker import Tracker
from ..typedefs import Any
from .exceptions import send_failure
from .phase_detector import PhaseDetector


def install(tracker: Tracker, detector: PhaseDetector) -> None:
    shell = running_shell()
    if shell is None or tracker.follows_cells:
        return

    earlier_error = 0  # its id, since the probe must not keep its traceback alive

    def before_cell(*_: object) -> None:
        nonlocal earlier_error
        earlier_error, tracker.steps_before_cell = id(_last_error()), tracker.steps
        tracker.send_now("mark", cell_event="begin")

    def after_cell(result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        if error is None and id(_last_error()) != earlier_error:
            error = _last_error()  # `%run` and an older `%%time` show an error, and go on
        if isinstance(error, Exception) and tracker.enabled:
            send_failure(tracker, error, in_cell=True)
        with tracker:
            # The traceback keeps the iterator of a loop that an error or an interrupt has left.
            detector.close_loops(even_unfinished=error is not None)
        tracker.send_now("mark", cell_event="end")

    tracker.follows_cells = True
    shell.events.register("pre_run_cell", before_cell)
    shell.events.register("post_run_cell", after_cell)
    before_cell()


def _last_error() -> object:
    return getattr(sys, "last_value", None)
