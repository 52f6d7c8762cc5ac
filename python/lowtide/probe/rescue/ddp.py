"""Halts all ranks of a DistributedDataParallel or FSDP job on the same step.

The ranks agree through torch.distributed's key-value store, because an extra collective could be
matched with one of the job's. They count syncs: the backwards that average gradients or, for
sharded weights, the updates. No rank can finish a sync that another has not begun, so every rank
learns in time of a halt that is announced for after the next sync.
"""

from __future__ import annotations

import sys
import time

from ..launches import store_of_this_launch
from ..patching import call_around
from ..typedefs import Any, Function, Iterable, MutableMapping

RANK_TIMEOUT = 15.0  # seconds
_SAVE_TIMEOUT = 600.0
_STORE_POLL_INTERVAL = 0.02


class DdpCoordinator:
    """The store raises RuntimeError once the process that hosts it has exited."""

    def __init__(self) -> None:
        self._models: MutableMapping[int, Any] = {}  # the DDP wrappers by id, held weakly
        self.reset()

    def reset(self) -> None:
        self._models.clear()
        self._store: Any = None
        self._world_size = 0
        self._rank = 0
        self.backwards_per_sync = 1
        self._backwards_since_sync = 0
        self._syncs = 0
        self._last_checked_sync = 0
        self._halt_at_sync: int | None = None
        self.trigger: str | None = None  # of the halt that was announced
        self.is_sharded = False
        self.all_have_loaders = True  # accurate only once a halt is announced

    def hook_torch(self, torch: Any) -> None:
        from weakref import WeakValueDictionary

        self._models = WeakValueDictionary()

        def on_new_model(model: Any, /, *_: object, **__: object) -> Function:
            def add(outcome: object) -> None:
                if outcome is None:
                    self._models[id(model)] = model

            return add

        def after_destroying_group(_: object) -> None:
            if self._halt_at_sync is None and not torch.distributed.is_initialized():
                self.reset()  # release the store, or the job's next group would connect to it

        if torch.distributed.is_available():
            call_around(torch.nn.parallel.DistributedDataParallel.__init__, on_new_model)
            call_around(torch.distributed.destroy_process_group, lambda *_: after_destroying_group)

    def on_step(self, *, has_loader: bool) -> None:
        if not self._models or self.is_sharded:
            return
        self._backwards_since_sync += 1
        if any(
            model.require_backward_grad_sync and model.require_forward_param_sync
            for model in self._models.values()
        ):
            self.backwards_per_sync, self._backwards_since_sync = self._backwards_since_sync, 0
            self._syncs += 1
            if self._syncs == 1:
                self._connect(has_loader)

    def on_update(self, *, has_loader: bool) -> None:
        if self.is_sharded:
            self._syncs += 1
            if self._syncs == 1:
                self._connect(has_loader)

    def _connect(self, has_loader: bool) -> None:
        """Connects to the store only if every rank holds the whole model, or a shard of it."""
        distributed = sys.modules["torch.distributed"]
        world_size = distributed.get_world_size() if distributed.is_initialized() else 1
        if world_size > 1 and all(
            model.process_group.size() == world_size and not model.parameters_to_ignore
            for model in self._models.values()
        ):
            self._store = store_of_this_launch(distributed)
            self._world_size, self._rank = world_size, distributed.get_rank()
            self._store.add("loaders", int(has_loader))

    def rank_and_size(self) -> tuple[int, int]:
        return self._rank, max(self._world_size, 1)

    def is_connected(self) -> bool:
        return self._store is not None and (self.is_sharded or bool(self._models))

    def listen(self, trigger: str | None) -> None:
        """Announces a halt if there is a trigger. Otherwise checks for one, once per sync."""
        if self._halt_at_sync is None and (trigger or self._last_checked_sync < self._syncs):
            self._last_checked_sync = self._syncs
            try:
                if trigger or self._store.check(["halt"]):
                    announced = self._store.compare_set("halt", "", f"{self._syncs + 1} {trigger}")
                    sync, self.trigger = announced.decode().split()
                    self._halt_at_sync = int(sync)
                    self.all_have_loaders = self._store.add("loaders", 0) == self._world_size
            except RuntimeError:
                self._store = None

    def is_halt_due(self) -> bool:
        return self._halt_at_sync is not None and self._syncs >= self._halt_at_sync

    def meet(self, updates: int, timeout: float) -> bool:
        """Whether all ranks have halted after that many updates. All that wait get one answer.

        A rank that waits in vain leaves again, since another may need it for a collective."""
        key, everyone = f"halted after {updates}", self._world_size

        def change_count(by: int) -> int:
            while (count := int(self._store.compare_set(key, "", "0 0").split()[0])) < everyone:
                old, new = self._store.get(key), f"{count + by} {self._rank}"
                if (
                    int(old.split()[0]) == count
                    and self._store.compare_set(key, old, new) == new.encode()
                ):
                    return count + by
            return count

        try:
            deadline = time.monotonic() + timeout
            change_count(1)
            while int(self._store.get(key).split()[0]) < everyone and time.monotonic() < deadline:
                time.sleep(_STORE_POLL_INTERVAL)
            return change_count(-1) == everyone
        except RuntimeError:
            return False

    def wait_in_save(self, point: str) -> None:
        if not self._barrier(point, _SAVE_TIMEOUT, unless="broken"):
            raise RuntimeError("another rank has failed to save")

    def give_up_waiting(self) -> None:
        """Ends the other ranks' `wait_in_save`."""
        self._store.add("broken", 1)

    def must_write(self, weight_ids: Iterable[int]) -> bool:
        """Rank 0 writes, as does a rank with weights outside DDP, like a slice of a classifier."""
        if self.is_sharded:
            return self._rank == 0
        replicated = {id(w) for model in self._models.values() for w in model.parameters()}
        return self._rank == 0 or not replicated.issuperset(weight_ids)

    def have_all_saved(self, *, succeeded: bool) -> bool:
        """Waits for the writers, because a launcher ends all ranks as soon as one exits."""
        try:
            self._store.add("failed", int(not succeeded))
            return self._barrier("finished", _SAVE_TIMEOUT) and not self._store.add("failed", 0)
        except RuntimeError:
            return False

    def wait_for_all_to_exit(self) -> None:
        """Keeps the launcher from ending the ranks that are still cleaning up."""
        try:
            self._barrier("cleaned up", RANK_TIMEOUT)
            if self._rank == 0:  # this process may host the store, so it exits last
                self._barrier("gone", 1)
            else:
                self._store.add("gone", 1)
        except RuntimeError:
            pass

    def _barrier(self, key: str, timeout: float, unless: str | None = None) -> bool:
        """Returns whether all ranks arrived in time."""
        self._store.add(key, 1)
        deadline = time.monotonic() + timeout
        while self._store.add(key, 0) < self._world_size:
            if time.monotonic() >= deadline or (unless and self._store.add(unless, 0)):
                return False
            time.sleep(_STORE_POLL_INTERVAL)
        return True
