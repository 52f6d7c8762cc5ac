"""Knows which epoch each loader is in, and holds a resumed state until a loop uses it.

Nothing is stored on a loader, so it is pickled and copied as before.
"""

import weakref
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from lowtide._errors import warn
from lowtide._state.loaders import sources
from lowtide._state.loaders.consumers import LookAhead
from lowtide._state.loaders.epoch import Epoch, SampledEpoch, StreamedEpoch, is_stream
from lowtide._state.loaders.replay import Position, length_of
from lowtide._state.loaders.workers import Reports

_trackers: Any = WeakIdKeyDictionary()


class Tracker:
    def __init__(self) -> None:
        self.epochs: list[Epoch] = []  # the newest, after any that it has interrupted
        self.older_iterators: list[weakref.ref[Any]] = []  # made before the hooks were there
        self.is_in_state = False
        self.look_ahead = 0  # batches that accelerate takes before it passes on the first
        self.prefetcher = LookAhead()
        self.skips_empty_loop = False  # the one that follows a save on the last batch
        self.has_lost_place = False  # the resumed epoch had to begin again
        self.loops = 0  # loops over the loader that have ended since the job called `resume`
        self.first_counters: dict[Any, int] = {}  # the job's counts of epochs at that call
        self.is_epoch_counted = False  # the state being saved has counted the running epoch
        self.is_before_training = False  # the state being saved is that of step 0
        self.workers_seed: int | None = None
        self.reports: Reports | None = None
        self.resumes = 0
        self.saved: dict[str, Any] | None = None
        self.uses_left = 0  # how many new iterators may still start from `saved`

    def resume(self, state: dict[str, Any], uses: int) -> None:
        self.saved, self.uses_left, self.skips_empty_loop = state, uses, False
        self.has_lost_place = False
        self.prefetcher.saved = state.get("look_ahead", 0)
        self.prefetcher.per_step = state.get("per_step", 0)
        if not state.get("is_rewound"):  # a rewound state affects only the next loop
            self.epochs, self.older_iterators = [], []
            self.resumes += 1

    def take_saved(self, loader: Any) -> tuple[dict[str, Any] | None, Position | None]:
        """The resumed state and its position, for a new iterator."""
        if self.saved is None or self.uses_left == 0:
            self.drop_saved()
            return None, None
        self.uses_left -= 1
        position = self.saved["position"]
        had_workers = self.saved["workers"]["count"] if self.saved["workers"] else 0
        if position and is_stream(loader) and had_workers != loader.num_workers:
            warn("a loader's stream is split between other workers now, so no samples are skipped")
            position, self.has_lost_place = None, True
        if position and position["at_iter"] and is_whole_epoch(loader, position["batches"]):
            # The job may have called `set_epoch` for the next epoch, rather than finish this one.
            known = position["at_iter"]["own"], self.saved["sources"]
            if sources.epochs_in(sources.own_snapshot(loader)) not in map(sources.epochs_in, known):
                position = None
        return self.saved, position

    def drop_saved(self) -> None:
        self.saved, self.uses_left = None, 0

    def is_under_way(self, epoch: Epoch) -> bool:
        """False if it may be only a peek at the data, as in `next(iter(loader))`."""
        return epoch.taken > 1 + self.look_ahead

    def begin(self, loader: Any, iterator: Any, at_iter: Any, saved: Position | None) -> Epoch:
        self.loops += sum(self._was_a_loop(loader, epoch) for epoch in self.epochs[-1:])
        others = [epoch for epoch in self.epochs if epoch.iterator() not in (None, iterator)]
        self.epochs = [e for e in others if self.is_under_way(e) and not e.is_finished]
        self.prefetcher.start_epoch()
        kind = StreamedEpoch if is_stream(loader) else SampledEpoch
        self.epochs.append(kind(iterator, at_iter, saved, self.reports))
        return self.epochs[-1]

    def _was_a_loop(self, loader: Any, epoch: Epoch) -> bool:
        if not epoch.taken:
            return epoch.is_finished and not self.skips_empty_loop
        is_whole = epoch.is_finished or is_whole_epoch(loader, epoch.batches)
        return is_whole or self.is_under_way(epoch)

    def current(self, *, is_wrapper_open: bool) -> Epoch | None:
        """The epoch that the job is in, or has left with `break`."""
        if not self.epochs:
            return None
        last = self.epochs[-1]
        if is_wrapper_open:
            return last
        for epoch in reversed(self.epochs):
            if epoch.iterator() is not None and not epoch.is_finished:
                return epoch
        return last if self.is_under_way(last) and not last.is_finished else None


def is_whole_epoch(loader: Any, batches: int) -> bool:
    return batches == length_of(loader if is_stream(loader) else loader._index_sampler)


def is_tracked(loader: Any) -> bool:
    return loader in _trackers


def tracker_of(loader: Any) -> Tracker:
    # accelerate's `skip_first_batches` makes a new loader, which stands in for the job's own.
    inner = sources.without_skipping(loader._index_sampler)
    if inner is not loader._index_sampler and loader not in _trackers:
        for other in [other for other in _trackers if other._index_sampler is inner][:1]:
            _trackers[loader] = _trackers[other]
    tracker: Tracker = _trackers.setdefault(loader, Tracker())
    return tracker
