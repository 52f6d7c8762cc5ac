"""What a rescue needs of a framework."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

from ..moment import Moment
from ..parts import Part
from ..variables import names_in, package_of

_ABSENT = object()


class Ranks(NamedTuple):
    rank: int
    size: int
    are_together: bool  # all have halted on the same step, and all are saving
    are_replicas: bool
    writes_weights: bool
    wait: Callable[[str], object]  # a named barrier, if the ranks are together
    give_up: Callable[[], object]  # ends their waits


class Framework:
    name = ""
    calls_back = False  # its own events mark the boundaries, and not the loader's batches
    loses_steps = False  # its checkpoint is older than the present state

    def attach(self, at_boundary: Callable[[], None]) -> None:
        """Called when a rescue is first wanted."""

    def detach(self) -> None:
        """The job may go on, after its own handler of SIGTERM or a save that failed."""

    def is_good_moment(self, moment: Moment) -> bool:
        """If not, the rescue waits for as long as it can."""
        return True

    def other_parts(self) -> list[Part] | None:
        """For plain files, the state beside the model and its optimizer. None if it is unknown."""
        return None

    def save(self, moment: Moment, ranks: Ranks) -> tuple[str, bool]:
        """Returns the checkpoint's path, and whether the job had written it already."""
        raise NotImplementedError


def running_instance(frames: list[FrameType], packages: tuple[str, ...], class_name: str) -> Any:
    """The innermost `self` that is of that class, or of a subclass."""
    for frame in reversed(frames):
        if frame.f_code.co_varnames[:1] == ("self",) and package_of(frame) != "torch":
            value = names_in(frame).get("self")
            for base in type(value).__mro__:
                if base.__name__ == class_name and base.__module__.partition(".")[0] in packages:
                    return value
    return None


@contextmanager
def replaced(owner: Any, **values: Any) -> Iterator[None]:
    own = vars(owner)
    before = {name: own.get(name, _ABSENT) for name in values}
    own.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is _ABSENT:
                own.pop(name, None)
            else:
                own[name] = value
