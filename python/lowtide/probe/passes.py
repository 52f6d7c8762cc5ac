"""Tells epochs from validations: a pass over a loader is an epoch if it feeds a backward."""

from __future__ import annotations

from .tracker import Span, Tracker

_LOOKAHEAD = 2  # batches that frameworks fetch before their first backward


class Pass:
    """One iteration over a loader."""

    def __init__(self, dataset: object) -> None:
        self.dataset_id = id(dataset)
        self.requests = 0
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
            if current not in self._fed:
                self._fed.append(current)
            if current.requests == _LOOKAHEAD + 1 and not current.trains:
                current.evaluates = True
                self._label(current, "validation")
            self._tracker.tick()

    def step(self) -> None:
        """Called before each backward."""
        tracker = self._tracker
        fresh: list[Pass] = []
        with tracker:
            # A validation that was broken off, but whose iterator lives on.
            for abandoned in [old for old in self._fed[:-1] if old.evaluates]:
                self.finish(abandoned)
            fresh = [new for new in self._fed if not new.trains]
        # A second loader that restarts while the first goes on begins no epoch.
        begins_epoch = bool(fresh) and self._epoch not in self._fed
        begins_epoch = begins_epoch and not tracker.marks_its_own_epochs
        tracker.stop_if_asked(before_epoch=begins_epoch)
        with tracker:
            for new in fresh:
                new.trains, new.evaluates = True, False
            if begins_epoch:
                self._begin_epoch(fresh.pop(0))
            for companion in fresh:
                tracker.end(companion.span)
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
            is_peek = batches == 1 and not exhausted and not ended.evaluates
            if not ended.trains and batches > 0 and not is_peek:
                self._tracker.count("validation")
                self._label(ended, "validation").counted = True
            self._tracker.end(ended.span, workers_leaving=workers_leaving)

    def finish_all(self) -> None:
        for unfinished in [left for left in self._open if left.evaluates]:
            self.finish(unfinished)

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
