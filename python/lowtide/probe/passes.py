"""Tells epochs from validations: a pass over a loader is an epoch if it feeds a backward."""

from __future__ import annotations

import _thread
import _weakref
import sys

from .inference import Inference
from .tracker import Span, Tracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LOOKAHEAD = 2  # batches that frameworks fetch before their first backward
_LONGEST_ACCUMULATION = 256  # and those that they may fetch before any model runs
_TURNS = 10  # steps that other loaders may feed, as in a GAN, between two of the epoch's own


class Pass:
    """One iteration over a loader."""

    def __init__(self, dataset: object) -> None:
        self.dataset_id = id(dataset)
        self.dataset = _weakref.ref(dataset) if type(dataset).__weakrefoffset__ else lambda: None
        self.requests = 0
        self.pending = 0  # requests since the last step
        self.steps = 0
        self.last_step = 0
        self.trains = False
        self.evaluates = False  # on the evidence so far
        self.began_without_gradients = False
        self.is_unused = False  # it is known that no module has run since it began
        self.is_relayed = False  # by a generator, which may be a batch behind
        self.ran_out = False
        self.awaits_step = False  # it ran out, but the job may be about to train on it
        self.span: Span | None = None

    def is_inference(self) -> bool:
        return self.began_without_gradients and not self.trains and not self.is_unused

    def is_over(self, with_gradients: bool) -> bool:
        """Given that the job has turned to something else. One that counts its batches never lets
        the loader run out, and may keep the iterator."""
        return self.ran_out or (with_gradients and self.is_inference())


class _PerThread(_thread._local):
    fetching: Pass | None = None  # what a dataset loads or iterates is not a phase of the job


class Passes:
    def __init__(self, tracker: Tracker) -> None:
        self.thread = _PerThread()
        self.on_batch: Callable[[], None] = lambda: None
        self._tracker = tracker
        tracker.module_calls.listener = self._hear
        self.reset()

    def reset(self) -> None:
        self._open: set[Pass] = set()
        self._fed: list[Pass] = []  # advanced since the last backward, in order
        self._steps = 0
        self._epoch: Pass | None = None
        self._trained_on: int | None = None
        self._dataset_varies = False
        self._only_read: int | None = None  # a dataset whose pass fed no model
        self._steps_owed = 0  # for batches that were read ahead when the loader ran out
        self._inference = Inference(self._tracker)

    def is_watching(self) -> bool:
        tracker = self._tracker
        return tracker.is_on and tracker.role != "worker" and self.thread.fetching is None

    def advance(self, current: Pass, *, with_gradients: bool) -> None:
        with self._tracker:
            self.on_batch()
            self._close_those_before(current, with_gradients)
            self._steps_owed = 0
            # What runs just before a validation's loader, such as a warm-up, is part of that.
            self._inference.end(
                counts=current.trains or self._looks_like_training(current, with_gradients)
            )
            current.requests += 1
            if current.requests == 1 and not self._tracker.is_in("validation", explicit=True):
                self._begin(current, with_gradients)
            if current not in self._open:
                return
            current.pending += 1
            if current not in self._fed:
                self._fed.append(current)
            if not (current.trains or current.evaluates) and current.requests > (
                _LONGEST_ACCUMULATION if self._may_be_read_ahead(current) else _LOOKAHEAD
            ):
                current.evaluates = True
                self._label(current, "validation")
            if current.evaluates:
                self._tracker.tick("validation")
            elif current.pending > _LOOKAHEAD:  # otherwise the next step will do
                self._tracker.tick()

    def step(self) -> None:
        """Called before each backward."""
        tracker = self._tracker
        leader = None
        with tracker:
            self._inference.end(counts=False)  # it made this step's targets
            for abandoned in [old for old in self._fed if self._was_broken_off(old)]:
                self._close(abandoned)
            leader = self._find_new_epoch()
        tracker.stop_if_asked(before_epoch=leader is not None, between_steps=False)
        with tracker:
            self._steps += 1
            for fed in self._fed.copy():
                if fed is leader:
                    self._begin_epoch(fed)
                elif not fed.trains:
                    tracker.end(fed.span)
                fed.trains, fed.evaluates, fed.pending, fed.last_step = True, False, 0, self._steps
                fed.steps += 1
                if fed.awaits_step:
                    fed.awaits_step, self._steps_owed = False, fed.requests - 1
            self._fed.clear()
            self._inference.allow_another()
            tracker.count_step()
            if self._steps_owed:
                self._steps_owed -= 1
                if not self._steps_owed:
                    tracker.module_calls.listen()

    def finish(
        self, ended: Pass, *, exhausted: bool = False, workers_leaving: bool = False
    ) -> None:
        """Its loader has run out, or its iterator is dropped."""
        with self._tracker:
            if ended not in self._open:
                return
            if exhausted and not ended.ran_out:
                self._run_out(ended)
            # An epoch's end is measured with its workers, even if that is a batch early.
            is_behind = self._steps_owed and not workers_leaving if ended.trains else True
            is_still_handed_out = exhausted and ended.is_relayed and is_behind
            if not (ended.awaits_step or is_still_handed_out):
                self._close(ended, workers_leaving=workers_leaving)
            elif workers_leaving:
                self._tracker.mark(workers_leaving=True)

    def finish_all(self) -> None:
        for unfinished in [left for left in self._open if left.evaluates or left.ran_out]:
            self._close(unfinished)
        self._inference.end(counts=True)

    def note_file(self, phase: str) -> None:
        """Called before each save and load."""
        with self._tracker:
            if phase == "save":
                self._inference.end(counts=True)
            torch = sys.modules.get("torch")
            with_gradients = bool(self._fed and torch and torch.is_grad_enabled())
            # The job may restore its generators between reading a batch and training on it.
            for old in [old for old in self._fed if old.is_over(with_gradients)]:
                if phase == "save" or not old.awaits_step:
                    self._close(old)
            if phase == "save":
                self._close_spent_epoch()
                self._inference.allow_another()

    def _run_out(self, ended: Pass) -> None:
        ended.ran_out = True
        batches = ended.requests - 1
        ended.awaits_step = batches > 0 and self._may_be_read_ahead(ended)
        if ended.trains and ended.is_relayed:
            self._steps_owed = max(min(ended.pending, batches - ended.steps), 0)
        elif batches > 0 and not (ended.trains or ended.awaits_step):
            self._label(ended, "validation")

    def _close(self, ended: Pass, *, workers_leaving: bool = False) -> None:
        if ended not in self._open:
            return
        self._open.remove(ended)
        if ended in self._fed:
            self._fed.remove(ended)
        batches = ended.requests - ended.ran_out
        is_peek = batches == 1 and not ended.ran_out and not ended.is_inference()
        if ended.trains:
            self._tracker.module_calls.listen()
        elif batches > 0 and not is_peek:
            self._tracker.count("validation")
            self._label(ended, "validation").counted = True
            if ended.is_unused:
                self._only_read = ended.dataset_id
        self._tracker.end(ended.span, workers_leaving=workers_leaving)

    def _close_those_before(self, current: Pass, with_gradients: bool) -> None:
        for old in [old for old in self._fed if old is not current and old.is_over(with_gradients)]:
            if old.ran_out or old.dataset_id != self._trained_on:
                self._close(old)
        self._close_spent_epoch()

    def _close_spent_epoch(self) -> None:
        if self._epoch is not None and self._epoch.ran_out:
            self._close(self._epoch)

    def _may_be_read_ahead(self, fresh: Pass) -> bool:
        """As for gradient accumulation: it may be training data, and no model has run yet."""
        if fresh.trains or fresh.evaluates or not fresh.is_unused:
            return False
        if self._trained_on is None:
            return fresh.dataset_id != self._only_read
        return fresh.dataset_id == self._trained_on

    def _hear(self, module: Any) -> bool:
        if self.thread.fetching is not None:  # a dataset's transform
            return True
        for fed in self._fed:
            fed.is_unused = False
        is_between_steps = self._epoch is not None and not self._fed and not self._steps_owed
        return is_between_steps and self._tracker.is_main_thread() and self._inference.hear(module)

    def _was_broken_off(self, old: Pass) -> bool:
        """A validation whose iterator lives on: it ran far ahead of the pass that trains."""
        if old.ran_out:
            return not old.awaits_step
        return old.evaluates and any(old.pending > other.pending + 1 for other in self._fed)

    def _find_new_epoch(self) -> Pass | None:
        fresh = [new for new in self._fed if not new.trains]
        if not fresh or self._tracker.marks_its_own_epochs:
            return None
        # Of two passes over the same data, the earlier was a look whose iterator was kept.
        leader = [new for new in fresh if new.dataset_id == fresh[0].dataset_id][-1]
        epoch = self._epoch
        if epoch is None or epoch not in self._open:
            return leader
        # A second loader that restarts while the first goes on begins no epoch.
        takes_turns = self._steps - epoch.last_step < (_TURNS if epoch.requests > 1 else 2)
        goes_on = epoch in self._fed or (takes_turns and leader.dataset_id != epoch.dataset_id)
        return None if goes_on else leader

    def _begin(self, new: Pass, with_gradients: bool) -> None:
        """Guesses the name, so that a peak in the first batch is put in the right phase."""
        self._tracker.become("trainer")
        self._open.add(new)
        new.evaluates = new.began_without_gradients = not with_gradients
        new.is_unused = self._tracker.module_calls.listen()
        if not self._looks_like_training(new, with_gradients):
            self._label(new, "validation")
        elif not self._tracker.marks_its_own_epochs:
            self._label(new, "epoch")

    def _looks_like_training(self, new: Pass, with_gradients: bool) -> bool:
        is_other_data = self._trained_on not in (None, new.dataset_id) and not self._dataset_varies
        return with_gradients and not is_other_data

    def _begin_epoch(self, new: Pass) -> None:
        if self._epoch is not None:
            self._tracker.end(self._epoch.span)
        self._epoch = new
        self._tracker.inquiry.dataset = new.dataset
        self._dataset_varies = self._trained_on not in (None, new.dataset_id)
        self._trained_on = new.dataset_id
        span = self._label(new, "epoch")
        span.counted = True
        self._tracker.count("epoch")
        self._tracker.mark()

    def _label(self, labelled: Pass, name: str) -> Span:
        if labelled.span is None:
            labelled.span = self._tracker.begin(Span(name, counted=False))
        elif labelled.span.name != name:
            labelled.span.name = name
            self._tracker.mark()
        return labelled.span
