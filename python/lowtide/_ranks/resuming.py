"""Picks this rank's share of a checkpoint, and the step that all ranks try."""

from pathlib import Path
from typing import Any, NamedTuple

from lowtide import _core
from lowtide._ranks import resizing
from lowtide._ranks.parts import Parts
from lowtide._ranks.team import Team, not_shared


class Seat(NamedTuple):
    """Whose state to take. A rank that has missed the others keeps its seat, without a team."""

    rank: int
    size: int


def steps_of_all(team: Team, folder: _core.CheckpointFolder, directory: Path) -> list[int]:
    """Newest first."""
    for _ in range(2):  # another writer may commit between two ranks' looks
        with team.agreeing():
            steps = folder.steps()
        if all(others == steps for others in team.gather(steps)):
            return steps
    raise not_shared(directory)


def share_of(
    team: Team, seat: Seat, parts: Parts, saved: Any, own: dict[str, Any], live: Any
) -> tuple[Any, Any]:
    """The saved state and generators for this seat, given rank 0's."""
    if team.size < seat.size:  # nobody will tell it of damage, so it looks at what the others read
        for rank in range(1, min(own["ranks"], seat.size)):
            parts.check_own_part(rank)
    generators = own["generators"]
    if seat.rank >= own["ranks"]:
        generators = resizing.generators_of_new_rank(own)
    elif seat.rank > 0:
        saved, generators = parts.state_of_rank(seat.rank, saved)
    saved = parts.resolved(saved)
    if seat.rank >= own["ranks"]:
        saved = resizing.without_others_generators(saved, live, own)
    return saved, generators
