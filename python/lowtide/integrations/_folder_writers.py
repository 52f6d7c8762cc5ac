"""Lets the ranks of an unchanged job write one hidden folder, which rank 0 commits.

Nobody knows beforehand which ranks will come to a save: many scripts save on rank 0 alone. A
collective would then hang, or pair up with one of the job's. So the ranks meet in the process
group's store, where every wait can time out. A rank that misses the others writes in place.
"""

import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lowtide._errors import Error
from lowtide._runtime import default_store, global_rank, world_size

_CLOSED = 2**30  # added to the count of ranks that have joined, once no more may
_WAIT_FOR_RANK_0 = 60.0  # seconds
_WAIT_FOR_A_WRITE = 3600.0

_meetings: Counter[Path] = Counter()


class _EarlierSaves:
    """What earlier saves have shown, so that a wait in vain is not repeated."""

    has_met_rank_0 = False
    has_missed_rank_0 = False
    others_expected: int | None = None


class FolderWriters:
    """One save. In a single process, no method does anything."""

    def __init__(self, target: Path) -> None:
        self.is_alone = world_size() == 1
        self.is_leader = global_rank() == 0
        self._has_joined = False
        _meetings[target] += 1
        self._name = f"{_meetings[target]}/{target}"

    @property
    def _store(self) -> Any:
        """The store outlives a restart, so the probe counts launches in it (probe/launches.py). The
        count is read anew each time, since rank 0 may not have raised it yet."""
        launch = default_store().add("lowtide/launches", 0)
        return default_store(f"lowtide/{launch}/{self._name}")

    # Rank 0

    def invite(self, folder: Path | None) -> None:
        if not self.is_alone:
            self._store.set("folder", os.fsencode(folder or "").hex())

    def await_others(self, grace: float) -> None:
        """Gives absent ranks `grace` seconds to join, and waits until all who did have written."""
        if self.is_alone:
            return
        expected = _EarlierSaves.others_expected
        expected = world_size() - 1 if expected is None else expected
        _wait(lambda: self._count("joined") >= expected, grace)
        _EarlierSaves.others_expected = joined = self._store.add("joined", _CLOSED) - _CLOSED
        has_ended = _wait(lambda: self._count("left") >= joined, _WAIT_FOR_A_WRITE)
        if not has_ended or self._count("failed"):
            raise Error("another rank failed to write its part, so the checkpoint is dropped")

    def announce_end(self) -> None:
        if not self.is_alone:
            self._store.set("over", "")

    # The other ranks

    def join(self) -> Path | None:
        """The folder to write in. None if this rank must write in place."""
        is_hopeless = _EarlierSaves.has_missed_rank_0 and not _EarlierSaves.has_met_rank_0
        if not _wait(lambda: self._store.check(["folder"]), 0 if is_hopeless else _WAIT_FOR_RANK_0):
            _EarlierSaves.has_missed_rank_0 = True
            return None
        _EarlierSaves.has_met_rank_0 = True
        name = os.fsdecode(bytes.fromhex(self._store.get("folder").decode()))
        if not name:
            return None
        if self._store.add("joined", 1) > _CLOSED:
            self._await_commit()
            return None
        self._has_joined = True
        return Path(name) if os.path.isdir(name) else None  # this node may have a disk of its own

    def leave(self, *, has_failed: bool) -> None:
        """Returns once the folder is in place, since the job may go on to write in it."""
        if self._has_joined:
            self._has_joined = False
            self._store.add("failed", int(has_failed))
            self._store.add("left", 1)
            if not has_failed:
                self._await_commit()

    def _await_commit(self) -> None:
        _wait(lambda: self._store.check(["over"]), _WAIT_FOR_A_WRITE)

    def _count(self, key: str) -> int:
        return int(self._store.add(key, 0))


def _wait(is_ready: Callable[[], bool], seconds: float) -> bool:
    """Polls, because the store's own wait logs an error when it times out."""
    started = time.monotonic()
    while not is_ready():
        waited = time.monotonic() - started
        if waited >= seconds:
            return False
        time.sleep(min(0.002 + waited / 20, 0.25))
    return True
