"""Python's collector, as the probe uses it beside a job that is running."""

from __future__ import annotations

import sys

from .import_hook import import_unlisted

_gc = import_unlisted("gc")
_HUGE_THRESHOLD = 10_000_019  # an odd value, so that a change by the job can be noticed
_ITERATORS = [type(iter(view)) for view in (vars().keys(), vars().values(), vars().items())]


class NoCollections:
    """Within it, allocations trigger no collection.

    It raises the threshold instead of calling `gc.disable()`, because the matching `gc.enable()`
    would undo a `gc.disable()` that the job had called meanwhile.
    """

    def __enter__(self) -> None:
        self._threshold = _gc.get_threshold()[0]
        if self._threshold not in (0, _HUGE_THRESHOLD):  # with 0, the collector is off already
            _gc.set_threshold(_HUGE_THRESHOLD)

    def __exit__(self, *_: object) -> None:
        if self._threshold != _HUGE_THRESHOLD == _gc.get_threshold()[0]:
            _gc.set_threshold(self._threshold)


class ModuleLoops:
    """Notices a loop over `sys.modules`, which would fail if the probe imported anything."""

    def __init__(self) -> None:
        self._references = sys.getrefcount(sys.modules)
        self._is_iterating = False

    def is_iterating(self) -> bool:
        """An iterator adds a reference, so the search of all objects is seldom needed."""
        references = sys.getrefcount(sys.modules)
        if references != self._references:
            self._references = references
            kinds = map(type, _gc.get_referrers(sys.modules))
            self._is_iterating = any(kind is iterator for kind in kinds for iterator in _ITERATORS)
        return self._is_iterating
