"""How ranks agree on the step to stop at, with no collective: its result would wait for the GPU.

They share one number in their store: the last call that any rank has been told to go on from, or
minus the first call to stop at. A rank that wants to stop picks a call that no rank has passed.
"""

import contextlib
import sys
import time
import weakref
from typing import Any

from lowtide._attempt import current_attempt
from lowtide._runtime import default_store, global_rank, world_size

_agreements: weakref.WeakKeyDictionary[Any, "_Agreement"] = weakref.WeakKeyDictionary()


def agree_to_stop(wants_to_stop: bool) -> bool:
    if (group := sys.modules["torch.distributed"].group.WORLD) not in _agreements:
        _agreements[group] = _Agreement()
    return _agreements[group].ask(wants_to_stop)


class _Agreement:
    def __init__(self) -> None:
        self._store = _meet_all_ranks()
        self._calls = self._number = 0

    def ask(self, wants_to_stop: bool) -> bool:
        self._calls += 1
        with contextlib.suppress(RuntimeError):  # the rank that held the store has finished
            while self._number >= 0 and (wants_to_stop or self._number < self._calls):
                proposal = -(self._number + 1) if wants_to_stop else self._calls
                change = str(self._number), str(proposal)
                self._number = int(self._store.compare_set("number", *change))
        return 0 < -self._number <= self._calls


def _meet_all_ranks() -> Any:
    """Returns a store that no earlier attempt of the job has written to."""
    attempt, started = current_attempt(), time.monotonic()

    def pause() -> None:
        if (waited := time.monotonic() - started) > default_store().timeout.total_seconds():
            raise TimeoutError("not every rank has called lowtide.should_stop()")
        time.sleep(min(waited, 0.1))
        attempt.announce()
        attempt.refresh()

    while not attempt.is_confirmed:
        pause()
    store = attempt.store("stop")
    store.add("number", 0)  # creates the key, as `compare_set` needs
    store.add("ranks", 1)
    while global_rank() == 0 and store.add("ranks", 0) < world_size():
        pause()
    return store
