"""Keeps the store keys of one attempt of a job apart from those of earlier attempts.

torchrun's store outlives a restart of the ranks. TORCHELASTIC_RESTART_COUNT cannot name the
attempt, since only a node whose own rank has failed counts the restart. So rank 0 picks a random
name, and announces it in the store. The name that another rank finds there may be a dead rank 0's.
It is confirmed once that rank sees a new announcement, which only a live rank 0 can make.
"""

import itertools
import secrets
import sys
import time
import weakref
from typing import Any

from lowtide._runtime import default_store, global_rank

_KEY = "lowtide/attempt"

_attempts: weakref.WeakKeyDictionary[Any, "Attempt"] = weakref.WeakKeyDictionary()


def current_attempt() -> "Attempt":
    if (group := sys.modules["torch.distributed"].group.WORLD) not in _attempts:
        _attempts[group] = Attempt()
    return _attempts[group]


class Attempt:
    """No method waits for another rank, which may never call lowtide."""

    def __init__(self) -> None:
        self._is_rank_0 = self.is_confirmed = global_rank() == 0
        self._serials = itertools.count(1)
        self._first_seen = [secrets.token_hex(8), "0"] if self._is_rank_0 else _last_announcement()
        self._name = self._first_seen[0]
        self.first_look = time.monotonic()

    def store(self, topic: str) -> Any:
        """Until the name is confirmed, the keys may be those of an earlier attempt."""
        return default_store(f"lowtide/{self._name}/{topic}")

    def announce(self) -> None:
        """On rank 0, confirms the name to every rank that has looked for it so far."""
        if self._is_rank_0:
            default_store().set(_KEY, f"{self._name} {next(self._serials)}")

    def refresh(self) -> bool:
        """Reads rank 0's announcement. True if the name has changed, and with it the `store`."""
        if self._is_rank_0:
            return False
        announcement, old_name = _last_announcement(), self._name
        self.is_confirmed = announcement != self._first_seen
        self._name = announcement[0]
        return self._name != old_name


def _last_announcement() -> list[str]:
    """A name and a serial number. `get` would wait if rank 0 has announced nothing."""
    text: str = default_store().compare_set(_KEY, "", "unnamed 0").decode()
    return text.split()
