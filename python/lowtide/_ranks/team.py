"""The ranks that save or resume together, and how they come to one outcome."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import torch
import torch.distributed as dist

from lowtide._errors import Error, UsageError, some_of

_T = TypeVar("_T")


class Team:
    """Without a group it is this process alone, and nothing is sent."""

    def __init__(self, group: "dist.ProcessGroup | None" = None) -> None:
        self.group = group
        self.rank = 0 if group is None else dist.get_rank(group)
        self.size = 1 if group is None else dist.get_world_size(group)
        self.first = 0 if group is None else dist.get_global_rank(group, 0)  # in the whole job

    def gather(self, value: _T) -> list[_T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            with torch.inference_mode(False):  # gloo's own thread writes the results
                dist.all_gather_object(values, value, self.group)
        return values

    def from_first(self, value: _T) -> _T:
        values = [value]
        if self.size > 1:
            with torch.inference_mode(False):
                dist.broadcast_object_list(values, self.first, self.group)
        return values[0]

    def union(self, items: list[_T]) -> list[_T]:
        return list(dict.fromkeys(item for of_rank in self.gather(items) for item in of_rank))

    def check_same(self, otherwise: str, value: object) -> None:
        if len(values := self.union([value])) > 1:
            raise UsageError(f"the ranks are {otherwise}: {some_of(list(map(str, values)))}")

    @contextlib.contextmanager
    def agreeing(self) -> Iterator[None]:
        """What the block raises on any rank, it raises on all. It must hold no collective."""
        if self.size == 1:
            yield
            return
        try:
            yield
        except BaseException as error:
            rank, failure = self._worst_failure(_as_told_by(self.rank, error))
            if rank == self.rank or not isinstance(error, Exception):
                raise
            assert failure is not None
            raise failure from error
        if failure := self._worst_failure(None)[1]:
            raise failure

    def _worst_failure(self, own: Exception | None) -> tuple[int, Exception | None]:
        failures = {rank: error for rank, error in enumerate(self.gather(own)) if error}
        return _worst_of(failures) if failures else (0, None)


def not_shared(directory: Path) -> UsageError:
    return UsageError(
        f"{directory} is not the same folder on every rank. Use one that all nodes share, or give "
        "Checkpoints group=False to keep each rank's apart"
    )


def _worst_of(failures: Mapping[int, Exception]) -> tuple[int, Exception]:
    """The lowest rank's. One of an unknown kind comes first, since no rank goes on after it."""
    rank = min(failures, key=lambda rank: (type(failures[rank]) is not Error, rank))
    return rank, failures[rank]


def failure_among(errors: Mapping[int, BaseException]) -> Exception:
    return _worst_of({rank: _as_told_by(rank, error) for rank, error in errors.items()})[1]


def _as_told_by(rank: int, error: BaseException) -> Exception:
    """Of a kind that surely pickles, and that the other ranks will handle as this one does."""
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, f"rank {rank}: {error.strerror}")
    if isinstance(error, Error):
        return type(error)(f"rank {rank}: {error}")
    return Error(f"rank {rank} failed with {type(error).__name__}: {error}")
