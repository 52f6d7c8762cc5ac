"""Carries out a rescue that is due: checks the moment, meets the other ranks, and saves."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType

from ..stack import frames_of
from ..tracker import Tracker
from .ddp import RANK_TIMEOUT, DdpCoordinator
from .frameworks.base import Framework, Ranks
from .frameworks.detection import find_framework
from .moment import Moment
from .progress import Progress
from .saving import Save, describe_failure
from .timing import Wait
from .training_state import TrainingState

Result = tuple[dict[str, object], bool]  # the report for the watcher, and whether the job is saved

_MAX_BRIEF_MEETINGS = 20


class Attempt:
    def __init__(
        self,
        tracker: Tracker,
        state: TrainingState,
        progress: Progress,
        ddp: DdpCoordinator,
        folder: str,
        started: float,
        stream_saves: Callable[[Tracker], None],
    ) -> None:
        self._tracker = tracker
        self._state = state
        self._progress = progress
        self._ddp = ddp
        self._folder = folder
        self._started = started
        self._stream_saves: Callable[[Tracker], None] | None = stream_saves
        self._framework: Framework | None = None
        self._has_searched = False
        self._brief_meetings = 0

    def find_framework(self, at_boundary: Callable[[], None]) -> None:
        if not self._has_searched:
            self._has_searched = True
            self._framework = self._framework_in(Moment(_places_here()))
            if self._framework is not None:
                self._framework.attach(at_boundary)

    def _framework_in(self, moment: Moment) -> Framework | None:
        trained = set(self._state.weights())
        return find_framework(moment.frames, self._progress, trained, self._started)

    def is_boundary(self, place: str) -> bool:
        if self._framework is not None and self._framework.calls_back:
            return place == "event"
        return place in ("boundary", "forward")

    def at(
        self,
        place: str,
        *,
        is_boundary: bool,
        is_validating: bool,
        meeting: float | None,
        is_overdue: bool,
        wait: Wait,
    ) -> Result | None:
        """None if the job must go on to a better moment. `meeting` is the wait for other ranks."""
        moment = Moment(_places_here(), is_boundary=is_boundary)
        moment.is_in_step = is_boundary and place == "forward"
        self._judge(moment, is_validating=is_validating)
        framework = self._framework
        if place == "anywhere" and moment.is_in_a_save():
            return None
        if framework and not (is_overdue or framework.is_good_moment(moment)):
            return None
        save = Save(self._state, self._progress, moment, self._started)
        if obstacle := save.find_obstacle():
            return ({"obstacle": obstacle}, False) if wait.must_give_up() else None
        are_together = False
        if meeting is not None:
            self._brief_meetings += not is_boundary
            if is_boundary or self._brief_meetings <= _MAX_BRIEF_MEETINGS:
                are_together = self._meet(meeting)
            if not (are_together or is_boundary or is_overdue):
                return None
        result = self._run(
            save, are_together=are_together, adds_plain_files=wait.trigger == "memory"
        )
        if are_together and result[1] and wait.trigger == "memory":
            self._tracker.on_exit.append(self._ddp.wait_for_all_to_exit)
        return result

    def after_error(self, error: BaseException) -> Result:
        try:
            moment = Moment.of_error(error)
            self._judge(moment, is_validating=False)
            if not self._progress.updates() and (
                self._tracker.steps < 2 or not self._state.has_changed()
            ):
                return {"obstacle": "no-step"}, False
            self._framework = self._framework_in(moment)
            save = Save(self._state, self._progress, moment, self._started)
            if obstacle := save.find_obstacle():
                return {"obstacle": obstacle}, False
            # A replica needs no other rank. Shards do, and ranks tend to run out together.
            needs_all = self._ddp.is_sharded and self._ddp.is_connected()
            are_together = needs_all and self._meet(RANK_TIMEOUT)
            if self._ddp.is_sharded:
                self._framework = None  # its collectives could be matched with unfinished ones
            return self._run(save, are_together=are_together, adds_plain_files=False)
        except Exception as failure:
            return describe_failure(failure, "fault"), False

    def _judge(self, moment: Moment, *, is_validating: bool) -> None:
        optimizers = self._state.optimizer_count()
        moment.judge(self._progress, is_validating=is_validating, optimizers=optimizers)

    def _meet(self, timeout: float) -> bool:
        phase = self._tracker.begin_uncounted_save()
        try:
            return self._ddp.meet(self._progress.updates(), timeout)
        finally:
            self._tracker.end(phase)

    def _run(self, save: Save, *, are_together: bool, adds_plain_files: bool) -> Result:
        tracker, report, has_saved = self._tracker, save.report, True
        report["updates"] = self._progress.updates() or tracker.steps
        phase = tracker.begin_uncounted_save()
        try:
            try:
                if self._framework and self._stream_saves:
                    stream_saves, self._stream_saves = self._stream_saves, None
                    stream_saves(tracker)
                save.run(
                    self._folder,
                    self._framework,
                    self._ranks(are_together),
                    adds_plain_files=adds_plain_files,
                )
            except Exception as error:
                report.update(describe_failure(error, "fault"))
                has_saved = False
            if are_together and not self._ddp.have_all_saved(succeeded=has_saved) and has_saved:
                report["fault"], has_saved = "another rank failed to save", False
        finally:
            tracker.end(phase)
            if self._framework is not None:
                self._framework.detach()
            self._has_searched = False
        return report, has_saved

    def _ranks(self, are_together: bool) -> Ranks:
        distributed, ddp = sys.modules.get("torch.distributed"), self._ddp
        rank, size = 0, 1
        if distributed and distributed.is_available() and distributed.is_initialized():
            rank, size = distributed.get_rank(), distributed.get_world_size()
        else:  # the job may have destroyed its group as it failed
            rank, size = ddp.rank_and_size()
        return Ranks(
            rank,
            size,
            are_together,
            are_replicas=ddp.is_connected() and not ddp.is_sharded,
            writes_weights=not are_together or ddp.must_write(self._state.weights()),
            wait=ddp.wait_in_save if are_together else lambda _: None,
            give_up=ddp.give_up_waiting if are_together else lambda: None,
        )


def _places_here() -> list[tuple[FrameType, int]]:
    return [(frame, frame.f_lineno) for frame in frames_of(sys._getframe())]
