"""Brings the ranks of a DistributedDataParallel job to a halt on the same step.

They agree through torch.distributed's store, since a collective of ours could cross with one of the
job's. The clock is the count of backwards that average gradients. No rank can finish one that
another has not begun, so a halt that is announced for after the next is seen by all in time.
"""

from __future__ import annotations

import os
import sys
import time

from ..wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, MutableMapping
    from typing import Any

    from ..wrapping import Function

_LONGEST_WAIT_FOR_A_RANK = 15.0  # seconds
_LONGEST_WAIT_FOR_A_WRITER = 600.0
_BETWEEN_LOOKS = 0.02


class Replicas:
    def __init__(self) -> None:
        self._wrappers: MutableMapping[int, Any] = {}  # by id, and weakly
        self.reset()

    def reset(self) -> None:
        self._wrappers.clear()
        self._store: Any = None
        self._ranks = 0
        self._rank = 0
        self.accumulation = 1  # the backwards that the last averaging covered
        self._unaveraged = 0
        self._clock = 0
        self._looked_at = 0
        self._halt: int | None = None
        self.all_have_loaders = True  # known once a halt is

    def follow(self, torch: Any) -> None:
        from weakref import WeakValueDictionary

        self._wrappers = WeakValueDictionary()

        def make(original: Function, made: Any, /, *args: Any, **kwargs: Any) -> None:
            original(made, *args, **kwargs)
            self._wrappers[id(made)] = made

        def destroy(original: Function, /, *args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            if self._halt is None and not torch.distributed.is_initialized():
                self.reset()  # a store that we kept would be met by the job's next group

        wrap(torch.nn.parallel.DistributedDataParallel, "__init__", make)
        wrap(torch.distributed, "destroy_process_group", destroy)

    def note_step(self, *, has_loader: bool) -> None:
        wrappers = self._wrappers
        if not wrappers:
            return
        self._unaveraged += 1
        if any(
            one.require_backward_grad_sync and one.require_forward_param_sync
            for one in wrappers.values()
        ):
            self.accumulation, self._unaveraged = self._unaveraged, 0
            self._clock += 1
            if self._clock == 1:
                self._connect(has_loader)

    def _connect(self, has_loader: bool) -> None:
        """Only if every rank holds the whole model."""
        distributed = sys.modules["torch.distributed"]
        ranks = distributed.get_world_size() if distributed.is_initialized() else 1
        if ranks > 1 and all(
            one.process_group.size() == ranks and not one.parameters_to_ignore
            for one in self._wrappers.values()
        ):
            # torchrun keeps its store when it starts the ranks again.
            prefix = "lowtide/" + os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            store = distributed.distributed_c10d._get_default_store()
            self._store = distributed.PrefixStore(prefix, store)
            self._ranks, self._rank = ranks, distributed.get_rank()
            self._store.add("loaders", int(has_loader))

    def are_in_step(self) -> bool:
        return self._store is not None and bool(self._wrappers)

    def is_halt_due(self, *, is_wanted: bool) -> bool:
        """Announces one if it `is_wanted`. Asks the store at most once for each averaging."""
        if self._halt is None and (is_wanted or self._looked_at < self._clock):
            self._looked_at = self._clock
            try:
                if is_wanted or self._store.check(["halt"]):
                    self._halt = int(self._store.compare_set("halt", "", str(self._clock + 1)))
                    self.all_have_loaders = self._store.add("loaders", 0) == self._ranks
            except RuntimeError:  # its host has ended
                self._store = None
        return self._halt is not None and self._clock >= self._halt

    def gather(self, *, is_patient: bool) -> bool:
        """Whether all ranks have halted here. All get the same answer."""
        try:
            self._store.add("halted", 1)
            patience = _LONGEST_WAIT_FOR_A_RANK if is_patient else 0
            plan = "together" if self._await_all("halted", patience) else "alone"
            return bool(self._store.compare_set("plan", "", plan) == b"together")
        except RuntimeError:
            return False

    def must_write(self, trained: Iterable[int]) -> bool:
        """Weights outside the wrappers, such as a slice of a classifier, may be this rank's own."""
        copied = {id(weight) for one in self._wrappers.values() for weight in one.parameters()}
        return self._rank == 0 or not copied.issuperset(trained)

    def have_all_saved(self, *, is_saved: bool) -> bool:
        """Waits for the writers, which a launcher would end once any rank had left."""
        try:
            self._store.add("failed", int(not is_saved))
            self._store.add("through", 1)
            are_through = self._await_all("through", _LONGEST_WAIT_FOR_A_WRITER)
            return are_through and not self._store.add("failed", 0)
        except RuntimeError:
            return False

    def part(self) -> None:
        """At exit, for the same reason: the others may still be cleaning up."""
        try:
            self._store.add("cleaned up", 1)
            self._await_all("cleaned up", _LONGEST_WAIT_FOR_A_RANK)
            self._store.add("gone", 1)
            if self._rank == 0:  # the store may live in it
                self._await_all("gone", 1)
        except RuntimeError:
            pass

    def _await_all(self, counter: str, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._store.add(counter, 0) < self._ranks:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_BETWEEN_LOOKS)
        return True
