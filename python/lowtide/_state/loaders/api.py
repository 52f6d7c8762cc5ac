"""Gives every kind of `DataLoader` the `state_dict` interface."""

import functools
import itertools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, SequentialSampler

from lowtide._state import rng_state
from lowtide._state.loaders import adoption, hooks, sources, subclasses, tracker, workers
from lowtide._state.loaders.epoch import is_stream, max_held_back

_GENERATOR_KEY = "_lowtide_generator"


def adapter_of(loader: Any) -> "LoaderState":
    return PreparedLoaderState(loader) if "base_dataloader" in vars(loader) else LoaderState(loader)


def is_tracked_state(state: Any) -> bool:
    """False for the state of a loader that saves itself."""
    return isinstance(state, Mapping) and {"sources", "position", "workers"} <= state.keys()


class LoaderState:
    def __init__(self, loader: Any) -> None:
        self._outer = loader
        self._loader = vars(loader).get("base_dataloader", loader)
        hooks.start_tracking()
        is_new = not tracker.is_tracked(self._loader)
        self._tracker = tracker.tracker_of(self._loader)
        if self.saves_itself:
            return
        self._tracker.is_in_state = True
        for iterator in adoption.iterators_of(self._loader) if is_new else ():
            hooks.IteratorHooks(iterator, self._loader)
            self._tracker.older_iterators.append(weakref.ref(iterator))
        kind: Any = type(self._loader)
        if kind.__iter__ is not DataLoader.__iter__:
            subclasses.count_what_is_passed_on(kind)

    @property
    def saves_itself(self) -> bool:
        """torchdata's loader has a state, but loses the order of a sampler that has none."""
        loader = self._loader
        if not all(hasattr(type(loader), name) for name in ("state_dict", "load_state_dict")):
            return False
        if not type(loader).state_dict.__module__.startswith("torchdata.") or is_stream(loader):
            return True
        return any(hasattr(part, "state_dict") for name, part in sources.parts_of(loader) if name)

    @property
    def has_common_order(self) -> bool:
        """Whether one rank's position holds for every rank, as with a `DistributedSampler`."""
        loader = self._loader
        for _, part in sources.parts_of(loader):
            if {"num_replicas", "num_processes"} & vars(part).keys():
                return True
        sampler = getattr(loader._index_sampler, "sampler", loader._index_sampler)
        return isinstance(sampler, SequentialSampler)

    def generators(self) -> dict[str, rng_state.Adapter]:
        return sources.own_generators(self._loader)

    def state_dict(self, held_back: int | None = None) -> Any:
        """`held_back` counts the batches that the caller has taken, but not trained on. By
        default they are estimated."""
        known, loader = self._tracker, self._loader
        if self.saves_itself or self._is_only_known_to_torchdata():
            return self._own_state()
        if held_back is None:
            held_back = max(self._held_back(), self._held_by_a_prefetcher())
        else:
            held_back += self._held_back()
        is_wrapper_open = self._is_wrapper_open()
        epoch = known.current(is_wrapper_open=is_wrapper_open)
        if known.saved is not None and not (epoch and epoch.taken):
            return {**known.saved, "sources": sources.own_snapshot(loader)}
        known.drop_saved()
        position, seed, reports = None, known.workers_seed, known.reports
        if epoch is not None:
            position, reports = epoch.position(held_back), epoch.reports(held_back)
            is_dropped = epoch.iterator() is None and not is_wrapper_open
            if is_dropped and tracker.is_whole_epoch(loader, position["batches"]):
                position = None
        alive = [found for older in known.older_iterators if (found := older()) is not None]
        if alive and not known.epochs:
            iterator = max(alive, key=lambda found: found._num_yielded)
            position, seed = adoption.position_of(loader, iterator, held_back), iterator._base_seed
        state: dict[str, Any] = {
            "sources": sources.own_snapshot(loader),
            "position": position,
            "workers": None,
        }
        if known.prefetcher.batches:
            state["look_ahead"] = known.prefetcher.batches
        if known.prefetcher.per_step or known.is_before_training:
            state["per_step"] = known.prefetcher.per_step or 1
        if position and known.is_epoch_counted:
            state["is_counted"] = True
        if seed is not None and loader.num_workers and (position or loader.persistent_workers):
            states = workers.to_state(reports)
            state["workers"] = {"seed": seed, "count": loader.num_workers, "states": states}
        return state

    def load_state_dict(self, state: Any, *, allows_peek: bool = True) -> None:
        """With `allows_peek`, one `next(iter(loader))` does not use up the position."""
        if not is_tracked_state(state):
            self._load_own_state(state)
            return
        sources.restore_own(self._loader, state["sources"])
        self._tracker.resume(state, uses=1 + allows_peek)
        self._tracker.skips_empty_loop = state.get("is_counted", False)
        if hasattr(self._loader, "next_iter_state"):  # torchdata's
            self._loader.next_iter_state = None

    def catch_up(self) -> bool:
        """Call it after a resume's `iter(loader)`. False if the saved epoch cannot go on."""
        return hooks.catch_up(self._loader)

    def count_loops_from(self, counters: Mapping[Any, int]) -> None:
        """`counters` are the job's counts of epochs, with which it will begin its next loop."""
        self._tracker.first_counters, self._tracker.loops = dict(counters), 0

    def before_save(self, counters: Mapping[Any, int], *, is_before_training: bool) -> None:
        """Notes whether the job counts an epoch as it begins, and so will resume with the next."""
        known = self._tracker
        rises = {
            counters[key] - old for key, old in known.first_counters.items() if key in counters
        }
        known.is_epoch_counted = known.loops + 1 in rises
        known.is_before_training = is_before_training

    def skip_empty_loop(self) -> None:
        """After a save on an epoch's last batch, the next loop is the next epoch."""
        self._tracker.skips_empty_loop = True

    def undoer(self) -> Callable[[], None]:
        """A function that takes back any `load_state_dict` from now on."""
        owners = self._outer, self._loader, self._tracker
        attributes = [dict(vars(owner)) for owner in owners]
        states = sources.own_snapshot(self._loader)

        def undo() -> None:
            for owner, before in zip(owners, attributes, strict=True):
                vars(owner).clear()
                vars(owner).update(before)
            sources.restore_own(self._loader, states)

        return undo

    def _is_only_known_to_torchdata(self) -> bool:
        """As when the epoch began before the hooks were there, or from torchdata's own state."""
        loader = self._loader
        if self._tracker.epochs or self._tracker.saved or not hasattr(loader, "next_iter_state"):
            return False
        return loader._iterator is not None or loader.next_iter_state is not None

    def _held_back(self) -> int:
        """The batches that a wrapper has taken from torch's iterator, but not passed on."""
        last = self._tracker.epochs[-1] if self._tracker.epochs else None
        return max(last.taken - last.passed_on, 0) if last and last.passed_on else 0

    def _held_by_a_prefetcher(self) -> int:
        """A prefetching thread may hold any recent batch. The first batch always counts as trained,
        so that a job which is resumed again and again still makes progress."""
        known = self._tracker
        if known.prefetcher.is_in_a_thread and known.epochs:
            return max(min(max_held_back(), known.epochs[-1].taken - 1), 0)
        waiting = known.prefetcher.untrained(is_before_training=known.is_before_training)
        found_no_batch = any(epoch.is_finished for epoch in known.epochs[-1:])
        return min(max_held_back(), max(known.prefetcher.batches + waiting - found_no_batch, 0))

    def _is_wrapper_open(self) -> bool:
        """Whether the job's loop goes on, even if a wrapper has exhausted torch's iterator."""
        return any(epoch.wrapper() is not None for epoch in self._tracker.epochs[-1:])

    def _own_state(self) -> Any:
        loader, state = self._loader, self._outer.state_dict()
        # With workers, prefetching puts the generator ahead, and torchdata handles that itself.
        if not isinstance(state, dict) or loader.generator is None or loader.num_workers > 0:
            return state
        return {**state, _GENERATOR_KEY: loader.generator.get_state()}

    def _load_own_state(self, state: Any) -> None:
        """A loader draws a seed whenever it starts to iterate. The saved run drew that seed before
        the checkpoint, so the restart must advance neither the loader's generator nor torch's."""
        loader = self._loader
        generator_state = state.pop(_GENERATOR_KEY, None) if isinstance(state, dict) else None
        self._outer.load_state_dict(state)
        self._tracker.epochs = []
        self._tracker.drop_saved()

        def start_once() -> Any:
            del loader._get_iterator
            with torch.random.fork_rng(devices=[]):
                iterator = loader._get_iterator()
            if generator_state is not None and loader.generator is not None:
                loader.generator.set_state(generator_state.cpu())
            return iterator

        loader._get_iterator = start_once


class PreparedLoaderState(LoaderState):
    """accelerate's loaders wrap torch's, stay one step ahead of the job, and count the epochs."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._is_dispatcher = "split_batches" in vars(loader)
        reads_for_all = self._is_dispatcher and not loader.split_batches
        self._batches_per_step = loader.state.num_processes if reads_for_all else 1
        self._tracker.look_ahead = 2 * self._batches_per_step - 1

    def state_dict(self, held_back: int | None = None) -> Any:
        state = super().state_dict(held_back)
        if not is_tracked_state(state):
            return state
        is_last = self._is_wrapper_open()
        if is_last and self._is_dispatcher:  # it cannot run an epoch that has no batch left
            state["position"] = None
        elif held_back is None and self._held_by_a_prefetcher():  # the resumed loop will count it
            is_last = False
        return {**state, "iteration": self._outer.iteration + is_last}

    def load_state_dict(self, state: Any, *, allows_peek: bool = True) -> None:
        # A dispatcher reads only on rank 0, so on other ranks every loop would seem to be a peek.
        reads = not self._is_dispatcher or self._outer.state.process_index == 0
        super().load_state_dict(state, allows_peek=allows_peek and reads)
        if is_tracked_state(state):
            self._outer.iteration = state.get("iteration", 0)
            if not self._is_dispatcher:
                kind: Any = type(self._outer)
                _allow_an_empty_loop(kind)

    def _held_back(self) -> int:
        if self._outer.end_of_dataloader:
            return 0
        taken = self._tracker.epochs[-1].taken if self._tracker.epochs else 1
        return (taken - 1) % self._batches_per_step + 1

    def _is_wrapper_open(self) -> bool:
        """It matters only on the last batch, when accelerate has not yet counted the epoch."""
        outer = self._outer
        return bool(outer.end_of_dataloader and outer.gradient_state.active_dataloader is outer)


@functools.cache
def _allow_an_empty_loop(kind: Any) -> None:
    """An epoch that was saved on its last batch has none left. accelerate's loader then yields a
    None, in release 1.8 and earlier."""
    original = kind.__iter__

    @functools.wraps(original)
    def iterate(outer: Any) -> Any:
        known = tracker.tracker_of(outer.base_dataloader)

        def is_a_batch(batch: Any) -> bool:
            is_empty = batch is None and not any(epoch.taken for epoch in known.epochs[-1:])
            if is_empty:
                outer.end()
            return not is_empty

        return itertools.takewhile(is_a_batch, original(outer)) if known.saved else original(outer)

    kind.__iter__ = iterate
