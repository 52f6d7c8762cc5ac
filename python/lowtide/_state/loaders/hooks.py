"""Hooks torch's loader iterators, so that each loader's tracker sees what they do."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter, _DatasetKind

from lowtide._errors import warn
from lowtide._state import rng_state
from lowtide._state.loaders import consumers, positions, sources, workers
from lowtide._state.loaders.epoch import Epoch, StreamChangedError, is_stream, try_fetch
from lowtide._state.loaders.replay import Position
from lowtide._state.loaders.tracker import is_whole_epoch, tracker_of

_all_workers_report = False


def start_tracking(*, all_workers_report: bool = False) -> None:
    """Follows every loader from now on, since an epoch's order cannot be asked for afterwards.

    Args:
        all_workers_report: The workers of every loader send their generators' states. It is for
            frameworks, which start their loaders before lowtide can tell which will be saved.
    """
    global _all_workers_report
    _all_workers_report |= all_workers_report
    _hook_iterators()


@functools.cache
def _hook_iterators() -> None:
    original = _BaseDataLoaderIter.__init__

    @functools.wraps(original)
    def init(self: Any, loader: Any) -> None:
        IteratorHooks(self, loader).start(original)

    _BaseDataLoaderIter.__init__ = init  # type: ignore[method-assign]


def catch_up(loader: Any) -> bool:
    """Takes a resumed loader's new iterator to the saved batch. False if it cannot get there."""
    tracker = tracker_of(loader)
    for epoch in tracker.epochs[-1:]:
        if (iterator := epoch.iterator()) is not None:
            try:
                epoch.catch_up(loader, iterator._next_data.__self__._fetch)
            except StreamChangedError as error:
                warn(str(error))
                return False
    return not (tracker.has_lost_place or any(e.has_lost_place for e in tracker.epochs[-1:]))


class IteratorHooks:
    """Stands in front of three methods of one iterator. It refers to the iterator weakly, so that
    the workers still end as soon as a loop drops it."""

    def __init__(self, iterator: Any, loader: Any) -> None:
        self._iterator: Callable[[], Any] = weakref.ref(iterator)
        self._loader: Callable[[], Any] = weakref.ref(loader)
        self._tracker = tracker_of(loader)
        self._resumes = self._tracker.resumes
        self._epoch: Epoch | None = None
        self._saved: Position | None = None  # until the `_reset` that ends the start of workers
        self._reports: workers.Reports | None = None
        self._state: positions.State | None = None  # the resumed one, until the first batch
        vars(iterator).update(
            _reset=self._reset, _next_index=self._next_index, _next_data=self._next_data
        )

    def start(self, base_init: Callable[..., None]) -> None:
        """Runs in place of the base class's `__init__`, so before any worker has started."""
        iterator, loader, tracker = self._iterator(), self._loader(), self._tracker
        state, saved = tracker.take_saved(loader)
        self._state = state if saved else None
        had_workers = bool(state and state["workers"] and loader.persistent_workers)
        at_iter = sources.snapshot(loader)
        with sources.preserved(loader) if saved or had_workers else contextlib.nullcontext():
            base_init(iterator, loader)
        if getattr(loader, "next_iter_state", None) is not None:
            tracker.epochs = []  # torchdata continues an epoch itself
        elif loader.num_workers:
            self._saved = saved
            self._prepare_workers(
                loader, state["workers"] if state and (saved or had_workers) else None
            )
        else:
            if is_stream(loader):  # it is opened after `base_init` has drawn a seed
                at_iter = sources.snapshot(loader)
            if is_stream(loader) and saved:
                iterator._dataset_kind = _DatasetKind.Map  # leaves the opening to the replay
            if saved:
                self._loader = lambda: loader  # the replay needs it, even if the job drops it
            tracker.workers_seed = tracker.reports = None
            self._epoch = tracker.begin(loader, iterator, at_iter, saved)

    def _prepare_workers(self, loader: Any, old: dict[str, Any] | None) -> None:
        """`old` describes the saved workers, if the new ones are to take their place."""
        iterator, tracker, reports = self._iterator(), self._tracker, workers.Reports()
        if old is not None:
            saved, states = self._saved, old["states"]
            reads_again = saved is not None and (is_stream(loader) or not saved["batches"])
            if saved and reads_again:
                states = saved["workers_at_start"] or {}
            if states is not None and old["count"] == loader.num_workers:
                iterator._base_seed, reports = old["seed"], workers.from_state(states)
                loader.worker_init_fn = workers.RestoringInit(loader.worker_init_fn, dict(reports))
            else:  # the old seed would repeat noise that has been drawn
                iterator._base_seed = rng_state.derived_seed(old["seed"], "next")
        if self._will_be_saved:
            iterator._collate_fn = workers.ReportingCollate(iterator._collate_fn)
            self._reports = reports
        tracker.workers_seed = iterator._base_seed

    @property
    def _will_be_saved(self) -> bool:
        return self._tracker.is_in_state or _all_workers_report

    def _original(self, name: str) -> Callable[..., Any]:
        iterator = self._iterator()
        return functools.partial(getattr(type(iterator), name), iterator)

    def _reset(self, loader: Any, first_iter: bool = False, **options: Any) -> None:
        while isinstance(loader.worker_init_fn, workers.RestoringInit):  # the workers have it now
            loader.worker_init_fn = loader.worker_init_fn.worker_init_fn
        if not first_iter and self._tracker.uses_left:
            self._start_again(loader)
            return
        if not first_iter:
            self._tracker.drop_saved()
            self._state = None
        saved, self._saved = self._saved, None
        if options.get("prime_prefetch", True):  # false if torchdata continues an epoch itself
            self._tracker.reports, at_iter = self._reports, sources.snapshot(loader)
            self._epoch = self._tracker.begin(loader, self._iterator(), at_iter, saved)
        with sources.preserved(loader) if saved else contextlib.nullcontext():
            self._original("_reset")(loader, first_iter, **options)

    def _next_index(self) -> Any:
        loader, draw = self._loader(), self._original("_next_index")
        if loader is None or self._epoch is None:
            return draw()
        return self._epoch.next_index(loader, draw)

    def _next_data(self) -> Any:
        loader, epoch, tracker = self._loader(), self._epoch, self._tracker
        if loader is not None and self._resumes != tracker.resumes and tracker.uses_left:
            return self._start_again(loader)._next_data()
        if loader is None or epoch is None:  # a loader that the job has dropped cannot be saved
            return self._fetch()
        state, self._state = self._state, None
        if state and epoch.batches and consumers.is_in_a_cycle(self._iterator()):
            return self._start_cycle(loader, state)._next_data()
        try:
            return self._next_batch(loader, epoch)
        except StreamChangedError as error:
            warn(str(error))
            tracker.has_lost_place = True
        except StopIteration:
            if epoch.put_off:
                return epoch.put_off.popleft()
            if not (state and tracker.skips_empty_loop):
                raise
        return self._start_new_epoch(loader)._next_data()

    def _next_batch(self, loader: Any, epoch: Epoch) -> Any:
        tracker = self._tracker
        epoch.will_be_saved = self._will_be_saved
        tracker.prefetcher.before_batch()
        try:
            batch = epoch.next_batch(loader, self._fetch)
        finally:
            if tracker.saved and (
                tracker.is_under_way(epoch)
                or epoch.is_finished
                or is_whole_epoch(loader, epoch.batches)
            ):
                tracker.drop_saved()
        tracker.prefetcher.after_batch()
        return batch

    def _fetch(self) -> Any:
        sent = self._original("_next_data")()
        return sent if self._epoch is None else self._epoch.without_report(sent)

    def _start_again(self, loader: Any) -> Any:
        """Makes an iterator from before the resume as if it were made now."""
        iterator = self._iterator()
        if loader.num_workers:
            iterator._shutdown_workers()
        no_state = [None] if hasattr(loader, "next_iter_state") else []  # torchdata's argument
        type(iterator).__init__(iterator, loader, *no_state)
        return iterator

    def _start_new_epoch(self, loader: Any) -> Any:
        self._tracker.drop_saved()
        if not (loader.num_workers and loader.persistent_workers):
            return self._start_again(loader)
        self._reset(loader)
        return self._iterator()

    def _start_cycle(self, loader: Any, state: positions.State) -> Any:
        """A cycle must get the whole epoch, so the batches that are done follow the others."""
        position, tracker = state["position"], self._tracker
        tracker.resume(positions.rewound({**state, "position": position | {"order": None}}), uses=1)
        iterator = self._start_again(loader)
        with sources.preserved(loader):
            sources.restore(loader, position["at_first_draw"])
            done = [try_fetch(iterator._next_data) for _ in range(position["batches"])]
        tracker.drop_saved()
        tracker.prefetcher.start_epoch()
        tracker.epochs[-1].taken = 0
        tracker.epochs[-1].put_off.extend(batch for found in done for batch in found)
        return iterator
