"""Answers the watcher's alarm: through the job if it polls, or else by saving its state for it."""

from __future__ import annotations

import os
import sys

from .. import package
from ..gauges import read_rank
from ..imports import AfterImport
from ..pulse import Pulse
from ..tracker import Span, Tracker
from .boundaries import Boundaries
from .cadence import Cadence
from .files import write_state
from .last_chance import LastChance
from .replicas import Replicas
from .trainees import Trainees

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RESCUED = 75
_SHARDED = "the weights are sharded, so only a job that polls lowtide.should_stop() can be rescued"


class Rescuer:
    def __init__(self, tracker: Tracker, folder: str) -> None:
        self._tracker = tracker
        self._folder = folder
        self._trainees = Trainees()
        self._replicas = Replicas()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        tracker.on_step.append(self._note_step)
        tracker.on_chance_to_stop = self._save_if_ordered
        AfterImport({"torch": self._meet_torch}).install()

    def _reset(self) -> None:
        self._steps = Cadence()
        self._polls = Cadence()
        self._boundaries = Boundaries()
        self._replicas.reset()
        self._pulse = Pulse(in_worker=False)
        self._state_bytes = 0
        self._first_weights: str | None = None
        self._has_loaded = False
        self._is_told = False
        self._has_written = False
        self._has_tried = False
        self._last_chance: LastChance | None = None

    def _meet_torch(self, torch: Any) -> None:
        with self._tracker:
            self._trainees.follow(torch, self._tracker)
            self._replicas.follow(torch)
            if not package.is_importable():
                self._tracker.tell(
                    notice="the job's Python cannot import lowtide, so a rescue will use "
                    "torch.save, whose memory is not bounded, and --restart has no effect"
                )

    def _note_step(self) -> None:
        self._steps.beat()
        self._replicas.note_step(has_loader=self._boundaries.has_seen_a_loader())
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
            "gap": round(self._gap(), 3),
            "state": self._state_bytes,
        }

    def _gap(self) -> float:
        """The time between two chances to stop."""
        if self._polls.count:
            return self._polls.gap
        return self._steps.gap * self._replicas.accumulation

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
        order = tracker.order("rescue")
        if self._replicas.are_in_step() and not self._polls.count:
            self._halt_with_replicas(order, between_steps)
        elif order and self._is_our_turn() and self._is_between_steps():
            self._save_and_leave()

    def _is_between_steps(self) -> bool:
        return self._boundaries.is_at_one(is_last_chance=self._tracker.order("rescue") == "now")

    def _halt_with_replicas(self, order: object, between_steps: bool) -> None:
        """A rank that left alone would break the collective that the others are in."""
        tracker, replicas = self._tracker, self._replicas
        if self._has_tried or tracker.is_in("save") or not tracker.is_main_thread():
            return
        is_due = replicas.is_halt_due(is_wanted=bool(order))
        if not replicas.all_have_loaders:  # this rank may owe the others their batch
            self._boundaries.forget_loaders()
            if between_steps:
                return
        if order == "now":
            self._note_last_chance()
        is_late = self._last_chance is not None and self._last_chance.has_waited()
        is_time = is_late or (is_due and not tracker.is_in("validation"))
        if not (is_time and replicas.are_in_step() and self._is_between_steps()):
            return
        self._has_tried = True
        span = tracker.begin(Span("save", counted=False, explicit=True))  # the watcher waits too
        try:
            is_together = replicas.gather(is_patient=is_due)
        finally:
            tracker.end(span)
        if not is_together:
            self._save_and_leave()
            return
        files = self._save() if replicas.must_write(self._trainees.weights()) else []
        if replicas.have_all_saved(is_saved=files is not None):
            tracker.before_exit.append(replicas.part)
            tracker.leave(_RESCUED, rescue={"files": files})

    def _save_and_leave(self) -> None:
        self._has_tried = True
        if (files := self._save()) is not None:
            self._tracker.leave(_RESCUED, rescue={"files": files})

    def _save(self) -> list[dict[str, object]] | None:
        """Returns the files, or None once it has told the watcher why it failed."""
        tracker = self._tracker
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
            return None
        finally:
            tracker.end(span)
        return files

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
        chance = self._note_last_chance()
        return self._steps.count > chance.step and chance.has_waited(2 * self._polls.gap)

    def _note_last_chance(self) -> LastChance:
        self._last_chance = self._last_chance or LastChance(self._steps.count)
        return self._last_chance
