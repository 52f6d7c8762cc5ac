"""Carries out a planned load, so that a failure leaves the target as it was.

1. Verify what will go into live tensors, and read what goes into new ones. Nothing changes yet.
2. Run the steps, such as `load_state_dict`. They can fail, and are then undone.
3. Fill the live tensors. That cannot be undone without a copy, so it is last, and signals wait.
"""

import contextlib
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from lowtide._errors import CorruptError, UsageError
from lowtide._io.loading.spill_file import SpillFile, disk_folder
from lowtide._io.loading.step_watcher import StepWatcher
from lowtide._io.loading.stored import FileEntry, ReadQueue, StoredTensor, crc_error
from lowtide._io.loading.undo import UndoLog, memory_of
from lowtide._signals import defer_signals
from lowtide._state import composites

OVERWRITTEN = "; the target is partly overwritten"
UNCHANGED = "; nothing was changed"

# A block that raises on every rank if it raises on one.
Together = Callable[[], AbstractContextManager[object]]


class Step(NamedTuple):
    run: Callable[[], object]
    changes: Any  # the object whose attributes and items an undo restores
    undo: Callable[[], object] | None  # for any other change


class Transaction:
    def __init__(self, saved: Any, new_reads: ReadQueue, live_reads: ReadQueue) -> None:
        self._saved, self._new_reads, self._live_reads = saved, new_reads, live_reads
        self._backup: SpillFile | None = None
        self.steps: list[Step] = []
        self.after_filling: list[Callable[[], object]] = []  # only if a step will follow
        self.largest_array = 0
        self.is_filled = False
        self.has_overwritten = False  # live tensors, in a way that cannot be undone

    def run(self, together: Together, *, verify_first: bool) -> None:
        with together():
            self._read(self._new_reads.run, UNCHANGED)
            if verify_first:
                self._read(self._live_reads.verify, UNCHANGED)
        log = UndoLog(self.largest_array)
        with contextlib.ExitStack() as at_end, contextlib.ExitStack() as on_failure:
            at_end.callback(self._close_backup)
            on_failure.callback(defer_signals()(log.undo))
            with together():
                if not verify_first:
                    self._fill_before_steps(log, wants_backup=False)
                self._run_steps(log)
            at_end.enter_context(defer_signals())
            self.has_overwritten = True  # as far as the other ranks can tell
            with together():
                self._fill()
            on_failure.pop_all()

    def _close_backup(self) -> None:
        if self._backup is not None:
            self._backup.close()

    def _run_steps(self, log: UndoLog) -> None:
        if not self.steps:
            return
        for step in self.steps:
            log.note(step.changes)
        to_fill: set[Hashable] = set(map(memory_of, self._live_reads.targets()))
        watcher = StepWatcher(to_fill, lambda: self._fill_before_steps(log, wants_backup=True), log)
        for step in self.steps:
            if step.undo:
                log.add(step.undo)
            with watcher:
                step.run()

    def _fill_before_steps(self, log: UndoLog, *, wants_backup: bool) -> None:
        """A step may yet fail, so the old values wait on disk, if there is room for them."""
        if self.is_filled:
            return
        if targets := self._live_reads.targets():
            if wants_backup and self._backup is None:
                with contextlib.suppress(OSError, UsageError):
                    self._backup = SpillFile(targets, disk_folder(None))
                    log.add(self._backup.read_back, targets)
            self.has_overwritten = self._backup is None
        self._fill()
        for action in self.after_filling:
            action()

    def _fill(self) -> None:
        if not self.is_filled:
            self._read(self._live_reads.run, UNCHANGED if self._backup else OVERWRITTEN)
            self.is_filled = True

    def _read(self, read: Callable[[], list[FileEntry]], outcome: str) -> None:
        try:
            damaged = read()
        except CorruptError as error:
            raise CorruptError(f"{error}{outcome}") from None
        if damaged:
            values = composites.walk(self._saved, "state")
            keys = {value.entry: key for key, value in values if isinstance(value, StoredTensor)}
            raise crc_error(damaged, keys, outcome)
