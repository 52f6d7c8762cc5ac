"""Follows one pass over a loader, or continues a saved one."""

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, cast

from torch.utils.data import IterableDataset
from torch.utils.data.dataloader import _DatasetKind

from lowtide._errors import warn
from lowtide._runtime import world_size
from lowtide._state.loaders import replay, sources, workers
from lowtide._state.loaders.replay import Position
from lowtide._state.loaders.samples import SampleSet, digest_of, samples_in
from lowtide._state.loaders.sources import Snapshot
from lowtide._state.loaders.workers import Reports

_CHECKED_BATCHES = 4


class StreamChangedError(Exception):
    """A stream that was read again has not arrived at the batch where it was saved."""


def max_held_back() -> int:
    """How many batches a wrapper may have taken but not passed on. One may serve every rank."""
    return 32 + world_size()


def is_stream(loader: Any) -> bool:
    return isinstance(loader.dataset, IterableDataset)


class Epoch:
    """What the two kinds of dataset share.

    Args:
        saved: The position to continue from.
        reports: The workers' latest generator states, if they send any. With persistent workers,
            the next epoch shares the dict.
    """

    def __init__(
        self, iterator: Any, at_iter: Snapshot, saved: Position | None, reports: Reports | None
    ) -> None:
        self.iterator = weakref.ref(iterator)
        self.batches = saved["batches"] if saved else 0
        self.taken = 0  # batches handed out by this process
        self.passed_on = 0  # how many of those a subclass's `__iter__` has yielded
        self.wrapper: Callable[[], Any] = lambda: None  # that `__iter__`'s result, until it ends
        self.is_finished = False
        self.has_lost_place = False  # it could not go on from `saved`, and began again
        self.will_be_saved = False
        self.put_off = collections.deque[Any]()  # batches to hand out after the last
        self._saved = saved
        self._at_iter = saved["at_iter"] if saved else at_iter
        self._at_first_draw = saved["at_first_draw"] if saved else None
        self._reports = reports
        self._first_reports = None if reports is None else dict(reports)
        self._replaced_reports = collections.deque[tuple[int, bytes | None]](maxlen=max_held_back())

    def position(self, held_back: int) -> Position:
        """Counts the last `held_back` batches as not handed out."""
        at_start = workers.to_state(self._first_reports)
        return {
            "at_iter": self._at_iter,
            "at_first_draw": self._at_first_draw,
            "workers_at_start": self._saved["workers_at_start"] if self._saved else at_start,
            "batches": self.batches - min(held_back, self.taken),
        }

    def reports(self, held_back: int) -> Reports | None:
        if self._reports is None:
            return None
        earlier = self._reports | dict(list(self._replaced_reports)[::-1][:held_back])
        return {worker: report for worker, report in earlier.items() if report}

    def catch_up(self, loader: Any, fetch: Callable[[], Any]) -> None:
        """Goes to the saved position now, and not with the first batch."""
        raise NotImplementedError

    def next_index(self, loader: Any, draw: Callable[[], Any]) -> Any:
        return draw()

    def next_batch(self, loader: Any, fetch: Callable[[], Any]) -> Any:
        """A batch that raises counts too, since a loop that goes on has skipped it. One that was
        interrupted, as by Ctrl-C, does not."""
        try:
            batch = fetch()
        except StopIteration:
            self.is_finished = True
            raise
        except Exception:
            self._count([])
            raise
        self._count([batch])
        return batch

    def _count(self, found: list[Any]) -> None:
        self.taken += 1
        self.batches += 1

    def without_report(self, sent: Any) -> Any:
        if self._reports is None:
            return sent
        batch, worker, report = sent
        self._replaced_reports.append((worker, self._reports.get(worker)))
        self._reports[worker] = report
        return batch


class SampledEpoch(Epoch):
    """An epoch of a map-style dataset."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        saved = self._saved
        self._done = SampleSet.from_state(saved) if saved else SampleSet()
        self._recent = collections.deque[list[Any]](maxlen=max_held_back())
        self._in_flight: dict[int, list[Any]] = {}  # by torch's number for the task
        self._has_drawn_all = False
        self._left: Iterator[Any] | None = None
        self._lock = threading.RLock()  # a thread may take batches while the job saves

    def position(self, held_back: int) -> Position:
        with self._lock:
            held = list(self._recent)[::-1][:held_back]
            return {
                **super().position(len(held)),
                **self._done.without(held).to_state(),
                "prefetched": len(held) + len(self._in_flight) + self._has_drawn_all,
                "order": self._saved and self._saved["order"],
            }

    def catch_up(self, loader: Any, fetch: Callable[[], Any]) -> None:
        if not self._saved or self._left is not None:
            return
        self._left, self.has_lost_place = replay.indexes_left(loader, self._saved)
        if self.has_lost_place:
            self.batches, self._done = 0, SampleSet()
        if loader.num_workers:  # each batch goes to the worker that it would have gone to
            turns = cast(Any, self.iterator())._worker_queue_idx_cycle
            for _ in range(self.batches % loader.num_workers):
                next(turns)

    def next_index(self, loader: Any, draw: Callable[[], Any]) -> Any:
        # torch's samplers draw their order at the first `next`, not at `iter`.
        self._at_first_draw = self._at_first_draw or sources.snapshot(loader)
        self.catch_up(loader, draw)
        try:
            index = draw() if self._left is None else next(self._left)
        except StopIteration:
            self._has_drawn_all = True
            raise
        self._in_flight[getattr(self.iterator(), "_send_idx", 0)] = samples_in(index)
        return index

    def _count(self, found: list[Any]) -> None:
        unfinished = getattr(self.iterator(), "_task_info", ())
        with self._lock:
            super()._count(found)
            for task in [task for task in self._in_flight if task not in unfinished]:
                self._recent.append(self._in_flight.pop(task))
                self._done.add(self._recent[-1])


class StreamedEpoch(Epoch):
    """An epoch of an `IterableDataset`, which can only be read again up to the saved batch."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        saved = self._saved
        self._first_batch = saved["first_batch"] if saved else None
        self._must_skip = saved is not None
        self._unskipped: list[Any] = []
        # For each recent batch, the generators that it was drawn with, and its digest.
        recent = (saved and saved["last_batches"]) or ()
        self._recent = collections.deque[Any](recent, maxlen=max_held_back() + _CHECKED_BATCHES)
        self._before_batch: Snapshot | None = None

    def position(self, held_back: int) -> Position:
        recent = list(self._recent)
        last = recent[: max(len(recent) - min(held_back, self.taken), 0)][-_CHECKED_BATCHES:]
        checks = {"first_batch": self._first_batch, "last_batches": last}
        return {**super().position(held_back), **checks}

    def catch_up(self, loader: Any, fetch: Callable[[], Any]) -> None:
        if self._must_skip:
            self._must_skip = False
            self._unskipped = self._skip(loader, fetch)

    def next_batch(self, loader: Any, fetch: Callable[[], Any]) -> Any:
        self.catch_up(loader, fetch)
        if self._unskipped:
            self._before_batch = self._at_first_draw
            return super().next_batch(loader, self._unskipped.pop)
        self._at_first_draw = self._at_first_draw or sources.snapshot(loader)
        if self.will_be_saved and loader.num_workers == 0:
            self._before_batch = sources.snapshot(loader)
        return super().next_batch(loader, fetch)

    def _count(self, found: list[Any]) -> None:
        super()._count(found)
        if self.batches == 1 and found:
            self._first_batch = digest_of(found)
        if self.will_be_saved:
            self._recent.append([self._before_batch, digest_of(found)])

    def _skip(self, loader: Any, fetch: Callable[[], Any]) -> list[Any]:
        """Returns the stream's first batch if that is to be handed out after all."""
        with sources.preserved(loader):
            sources.restore(loader, self._at_iter)
            if loader.num_workers == 0:
                self._open_stream()
            sources.restore(loader, self._at_first_draw)
            if self.batches == 0 and self._at_first_draw is None:
                return []
            first = try_fetch(fetch)
            if self.batches and first and self._first_batch not in (None, digest_of(first)):
                warn("a loader's stream now begins with other samples, so none are skipped")
                self.batches, self.has_lost_place = 0, True
                self._recent.clear()
            self._skip_after_first(loader, fetch)
        return [] if self.batches else first

    def _skip_after_first(self, loader: Any, fetch: Callable[[], Any]) -> None:
        """Training drew from the generators between the saved run's batches. The last batches get
        those states back, so they differ only if the stream holds other samples by then."""
        checks = dict(enumerate(self._recent, self.batches - len(self._recent)))
        for number in range(1, self.batches):
            generators, digest = checks.get(number, (None, None))
            sources.restore(loader, generators)
            found = try_fetch(fetch)
            if digest is not None and digest != digest_of(found):
                raise StreamChangedError(
                    "a loader's stream now comes in another order, so no samples are skipped. If "
                    "it shuffles, give it a seeded generator that training does not draw from"
                )

    def _open_stream(self) -> None:
        iterator: Any = self.iterator()
        iterator._dataset_kind = _DatasetKind.Iterable
        options = iterator._auto_collation, iterator._collate_fn, iterator._drop_last
        create: Any = _DatasetKind.create_fetcher
        iterator._dataset_fetcher = create(iterator._dataset_kind, iterator._dataset, *options)


def try_fetch(fetch: Callable[[], Any]) -> list[Any]:
    """The batch, or nothing after an error. The saved run has met that error, and gone on."""
    with contextlib.suppress(Exception):
        return [fetch()]
    return []
