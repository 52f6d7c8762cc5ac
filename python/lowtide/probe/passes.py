"""Tells epochs from validations: a pass over a loader is an epoch if it feeds a backward."""

from __future__ import annotations

import _weakref

from .tracker import Span, Tracker

_LOOKAHEAD = 2  # batches that frameworks fetch before their first backward
_TURNS = 10  # steps that other loaders may feed, as in a GAN, between two of the epoch's own


class Pass:
    """One iteration over a loader."""

    def __init__(self, dataset: object) -> None:
        self.dataset_id = id(dataset)
        self.dataset = _weakref.ref(dataset) if type(dataset).__weakrefoffset__ else lambda: None
        self.requests = 0
        self.pending = 0  # requests since the last step
        self.last_step = 0
        self.trains = False
        self.evaluates = False  # on the evidence so far
        self.span: Span | None = None


class Passes:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self.reset()

    def reset(self) -> None:
        self._open: set[Pass] = set()
        self._fed: list[Pass] = []  # advanced since the last backward, in order
        self._steps = 0
        self._epoch: Pass | None = None
        self._trained_on: int | None = None
        self._dataset_varies = False

    def advance(self, current: Pass, *, with_gradients: bool) -> None:
        with self._tracker:
            current.requests += 1
            if current.requests == 1 and not self._tracker.is_in("validation", explicit=True):
                self._begin(current, with_gradients)
            if current not in self._open:
                return
            current.pending += 1
            if current not in self._fed:
                self._fed.append(current)
            if current.requests == _LOOKAHEAD + 1 and not current.trains:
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
            for abandoned in [old for old in self._fed if self._was_broken_off(old)]:
                self.finish(abandoned)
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
            self._fed.clear()
            tracker.count_step()

    def finish(
        self, ended: Pass, *, exhausted: bool = False, workers_leaving: bool = False
    ) -> None:
        with self._tracker:
            if ended not in self._open:
                return
            self._open.remove(ended)
            if ended in self._fed:
                self._fed.remove(ended)
            batches = ended.requests - exhausted
            is_peek = batches == 1 and not exhausted
            if not ended.trains and batches > 0 and not is_peek:
                self._tracker.count("validation")
                self._label(ended, "validation").counted = True
            self._tracker.end(ended.span, workers_leaving=workers_leaving)

    def finish_all(self) -> None:
        for unfinished in [left for left in self._open if left.evaluates]:
            self.finish(unfinished)

    def _was_broken_off(self, old: Pass) -> bool:
        """A validation whose iterator lives on: it ran far ahead of the pass that trains."""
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
        new.evaluates = not with_gradients
        is_other_data = self._trained_on not in (None, new.dataset_id) and not self._dataset_varies
        if new.evaluates or is_other_data:
            self._label(new, "validation")
        elif not self._tracker.marks_its_own_epochs:
            self._label(new, "epoch")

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
