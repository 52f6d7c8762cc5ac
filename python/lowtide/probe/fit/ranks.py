"""Lets the ranks of a job talk through torch.distributed's key-value store.

An extra collective would not do, since it could be matched with one of the job's.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from ..memory_stats import MiB

_PIECE = 4 * MiB  # the store refuses values above 8 MiB
_LONGEST_PAUSE = 0.01  # seconds
_LONG_WAIT = 0.2
_TIMEOUT = 1800.0
_MAX_WAIT_FOR_OTHER_RANKS = 200  # steps; a rank that only generates or evaluates never counts any


def _store_of(distributed: Any, name: str) -> Any:
    """Do not keep the result: the store must be freed before the job's next process group."""
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives them
    store = distributed.distributed_c10d._get_default_store()
    return distributed.PrefixStore(f"lowtide/fit/{restarts}/{name}", store)


class RankMessages:
    """Carries bytes between the ranks of a process group, in the order of the calls."""

    def __init__(self, distributed: Any, on_long_wait: Callable[[], None]) -> None:
        self._distributed = distributed
        self._on_long_wait = on_long_wait
        self._counts: Counter[tuple[str, bool]] = Counter()

    def exchange(self, group: Any, message: bytes) -> list[bytes]:
        """Waits for every rank, and returns each one's message."""
        store, ranks = self._next_store(group, "all"), range(group.size())
        _put(store, str(group.rank()), message)
        self._await(store, [str(rank) for rank in ranks])
        pieces = [_pieces(store, str(rank)) for rank in ranks]
        messages = [b"".join(map(store.get, keys)) for keys in pieces]
        if group.rank():
            store.set(f"read/{group.rank()}", b"1")
            return messages
        # The first rank may host the store, so it must not run ahead and exit.
        receipts = [f"read/{rank}" for rank in ranks[1:]]
        self._await(store, receipts)
        for key in (*map(str, ranks), *receipts, *(key for keys in pieces for key in keys)):
            store.delete_key(key)
        return messages

    def send(self, group: Any, receiver: int, message: bytes) -> None:
        _put(self._next_store(group, f"{group.rank()}>{receiver}"), "sent", message)

    def expect(self, group: Any, sender: int) -> Callable[[], bytes]:
        """Returns a function that waits for the next message from `sender`."""
        name = self._next_name(group, f"{sender}>{group.rank()}", is_expected=True)

        def receive() -> bytes:
            store = _store_of(self._distributed, name)
            self._await(store, ["sent"])
            keys = _pieces(store, "sent")
            message = b"".join(map(store.get, keys))
            for key in ("sent", *keys):
                store.delete_key(key)
            return message

        return receive

    def _next_store(self, group: Any, route: str) -> Any:
        return _store_of(self._distributed, self._next_name(group, route))

    def _next_name(self, group: Any, route: str, *, is_expected: bool = False) -> str:
        # The parts of a split group share a name.
        name = f"{group.group_name}/{self._distributed.get_global_rank(group, 0)}/{route}"
        self._counts[name, is_expected] += 1  # a rank may send to itself
        return f"{name}/{self._counts[name, is_expected]}"

    def _await(self, store: Any, keys: list[str]) -> None:
        """The store's own wait would hold up signal handlers, and other threads' use of it."""
        start, is_long = monotonic(), False
        while keys and not store.check(keys):
            waited = monotonic() - start
            if waited > _TIMEOUT:
                raise RuntimeError(f"another rank did not join a collective in {_TIMEOUT:.0f} s")
            if waited > _LONG_WAIT and not is_long:
                is_long = True
                self._on_long_wait()
            sleep(min(0.0002 + waited / 8, _LONGEST_PAUSE))


def _put(store: Any, key: str, message: bytes) -> None:
    starts = range(0, len(message), _PIECE)
    for number, start in enumerate(starts):
        store.set(f"{key}/{number}", message[start : start + _PIECE])
    store.set(key, str(len(starts)))


def _pieces(store: Any, key: str) -> list[str]:
    return [f"{key}/{number}" for number in range(int(store.get(key)))]


class CommonLastStep:
    """Ends all ranks on the same step, once each has seen enough. No rank waits for another."""

    def __init__(self, distributed: Any) -> None:
        self._distributed = distributed
        self._ready_since: int | None = None
        self._last_step: int | None = None

    def is_reached(self, step: int, *, has_seen_enough: bool) -> bool:
        """Call it at each step."""
        distributed = self._distributed
        is_shared = distributed.is_available() and distributed.is_initialized()
        if (
            not is_shared
            or distributed.get_world_size() == 1
            or distributed.get_backend() == "fake"
        ):
            return has_seen_enough
        if self._last_step is None and (has_seen_enough or self._ready_since is not None):
            try:
                self._last_step = self._agree(step)
            except RuntimeError:  # the rank that hosted the store has ended
                self._last_step = step
        return self._last_step is not None and step >= self._last_step

    def _agree(self, step: int) -> int | None:
        """A rank posts its step before it looks. So once all have posted, none can have gone
        further than the highest post without learning of the end at its next step."""
        store = _store_of(self._distributed, "end")
        keys = [str(rank) for rank in range(self._distributed.get_world_size())]
        self._ready_since = self._ready_since or step
        store.set(keys[self._distributed.get_rank()], str(step))
        if not store.check(keys):
            return step if step > self._ready_since + _MAX_WAIT_FOR_OTHER_RANKS else None
        last_step = max(int(store.get(key)) for key in keys) + 1
        return int(store.compare_set("last step", "", str(last_step)))
