"""Lets the ranks of a save succeed or fail together."""

import contextlib
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from torch import distributed

from lowtide._errors import Error, UsageError

_PATIENCE = timedelta(minutes=5)


class Ranks:
    """They talk in a group of their own, where a stray call cannot meet the gradients' traffic."""

    def __init__(self, *, is_alone: bool) -> None:
        self._group: Any = None if is_alone else distributed.new_group(backend="gloo")

    def meet(self, remedy: str) -> None:
        """The others may wait long for rank 0, which has work of its own, but not it for them."""
        if self._group is None:
            return
        patience = _PATIENCE if distributed.get_rank() == 0 else None
        try:
            distributed.monitored_barrier(self._group, patience)
        except RuntimeError as error:
            raise UsageError(f"not every rank came to the save. {remedy}") from error

    def first(self, value: Any) -> Any:
        """Rank 0's value."""
        return self._all(value)[0]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Waits for the others at the end of the block, and raises if any has."""
        try:
            yield
        except Exception as error:
            self._all(f"{type(error).__name__}: {error}")
            raise
        for rank, failure in enumerate(self._all(None)):
            if failure is not None:
                raise Error(f"the save failed on rank {rank}: {failure}")

    def _all(self, value: Any) -> list[Any]:
        if self._group is None:
            return [value]
        values = [None] * distributed.get_world_size()
        distributed.all_gather_object(values, value, self._group)
        return values
