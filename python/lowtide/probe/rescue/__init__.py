"""Answers the watcher's alarm: through the job if it polls, or else by saving its state for it."""

from __future__ import annotations

import os
import sys
import time

from .. import package
from ..gauges import read_rank
from ..imports import AfterImport
from ..pulse import Pulse
from ..tracker import Span, Tracker
from .boundaries import Boundaries
from .cadence import Cadence
from .files import write_state
from .trainees import Trainees

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RESCUED = 75
_SHARDED = "the weights are sharded, so only a job that polls lowtide.should_stop() can be rescued"
_LONGEST_WAIT_FOR_A_POLL = 1.0  # seconds, once it is the last chance


class Rescuer:
    def __init__(self, tracker: Tracker, folder: str) -> None:
        self._tracker = tracker
        self._folder = folder
        self._trainees = Trainees()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        tracker.on_step.append(self._note_step)
        tracker.on_chance_to_stop = self._save_if_ordered
        AfterImport({"torch": self._meet_torch}).install()

    def _reset(self) -> None:
        self._steps = Cadence()
        self._polls = Cadence()
        self._boundaries = Boundaries()
        self._pulse = Pulse(in_worker=False)
        self._state_bytes = 0
        self._first_weights: str | None = None
        self._has_loaded = False
        self._is_told = False
        self._has_written = False
        self._has_tried = False
        self._last_chance: tuple[int, float] | None = None  # the step and the time that it came at

    def _meet_torch(self, torch: Any) -> None:
        with self._tracker:
            self._trainees.follow(torch, self._tracker)
            if not package.is_importable():
                self._tracker.tell(
                    notice="the job's Python cannot import lowtide, so a rescue will use "
                    "torch.save, whose memory is not bounded, and --restart has no effect"
                )

    def _note_step(self) -> None:
        self._steps.beat()
        count = self._steps.count
        if count == 1:
            self._first_weights = self._trainees.digest()
            self._has_loaded = self._trainees.were_loaded
        if count == 2 and not self._polls.count and self._trainees.are_sharded():
            self._tracker.tell(notice=_SHARDED)
        if count & (count - 1) == 0:  # an optimizer's state comes late, but soon
            self._state_bytes = self._trainees.size()
        self._update()

    def _update(self) -> None:
        self._tracker.extras["readiness"] = {
            "polls": self._polls.count,
            "told": self._is_told,
            "gap": round((self._polls if self._polls.count else self._steps).gap, 3),
            "state": self._state_bytes,
        }

    def poll(self) -> bool:
        tracker = self._tracker
        if tracker.role == "worker":
            return False
        with tracker:
            tracker.become("trainer")
            self._polls.beat(since=self._steps.first)
            self._update()
            if self._pulse.beats():
                tracker.tell()
            if tracker.order("rescue") and not self._is_told:
                self._is_told = True
                self._update()
                tracker.tell()
                sys.addaudithook(self._note_writing)
        return self._is_told

    def _note_writing(self, event: str, details: tuple[Any, ...]) -> None:
        """A job with no steps shows by this alone that it has something to resume from."""
        flags = details[2] if event == "open" else 0
        if flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND:  # not a log
            self._has_written = self._has_written or "__pycache__" not in str(details[0])

    def stop(self) -> None:
        last_weights = None
        with self._tracker:
            last_weights = self._trainees.digest()
        rescue = {
            "by_job": True,
            "saved": self._has_written or self._tracker.has_seen("save"),
            "loaded": self._has_loaded,
            "first_weights": self._first_weights,
            "last_weights": last_weights,
        }
        self._tracker.leave(_RESCUED, rescue=rescue)

    def _save_if_ordered(self, between_steps: bool) -> None:
        tracker = self._tracker
        self._boundaries.note(is_sure=between_steps)
        if not tracker.order("rescue") or not self._is_our_turn():
            return
        if not self._boundaries.is_at_one(is_last_chance=tracker.order("rescue") == "now"):
            return
        self._has_tried = True
        rank = read_rank()
        files: list[dict[str, object]] = []
        span = tracker.begin(Span("save", counted=False, explicit=True))
        try:
            if self._trainees.are_sharded():
                raise NotImplementedError(_SHARDED)
            parts = self._trainees.parts()
            write_state(parts, self._folder, "" if rank is None else f"rank-{rank}", files)
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"[:300]
            tracker.tell(rescue={"files": files, "fault": fault})
            return
        finally:
            tracker.end(span)
        tracker.leave(_RESCUED, rescue={"files": files})

    def _is_our_turn(self) -> bool:
        tracker = self._tracker
        if self._has_tried or not self._steps.count or tracker.is_in("save"):
            return False
        if tracker.order("rescue") != "now":
            # In a validation, averaged weights may stand in for the trained ones.
            return not self._polls.count and not tracker.is_in("validation")
        if not self._polls.count:
            return True
        # The job's own checkpoint is worth more than ours, so it gets a whole step to answer.
        now = time.monotonic()
        step, since = self._last_chance = self._last_chance or (self._steps.count, now)
        patience = min(2 * self._polls.gap, _LONGEST_WAIT_FOR_A_POLL)
        return self._steps.count > step and now > since + patience
