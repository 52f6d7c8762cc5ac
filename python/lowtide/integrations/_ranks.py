"""The ranks of a framework's save."""

from datetime import timedelta

from torch import distributed

from lowtide._errors import UsageError
from lowtide._ranks.team import Team

_PATIENCE = timedelta(minutes=5)


def own_team() -> Team:
    """It talks in a group of its own, where a stray call cannot meet the gradients' traffic."""
    group = distributed.new_group(backend="gloo")
    assert isinstance(group, distributed.ProcessGroup)  # every rank is a member
    return Team(group)


def meet(team: Team, remedy: str) -> None:
    """The others may wait long for rank 0, which has work of its own, but not it for them."""
    if team.group is None:
        return
    try:
        distributed.monitored_barrier(team.group, _PATIENCE if team.rank == 0 else None)
    except RuntimeError as error:
        raise UsageError(f"not every rank came to the save. {remedy}") from error
