"""What the search is asked, and what it answers."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import introspect
from ..keepers import Keeper


class HolderQuery(NamedTuple):
    """What is known of a holder."""

    values: list[Any]  # several, if its path has `[*]`
    owners: list[Any]  # the objects on the way from its variable, the nearest last
    name: str  # its last attribute, as ".history", or else its variable
    module: str  # of the variable
    has_graphs: bool = False
    spans_steps: bool = False
    keeper: Keeper | None = None

    def owner(self) -> Any:
        """The nearest owner that is not a plain container, or None."""
        return next((x for x in self.owners[::-1] if not introspect.container_type(x)), None)


class Site(NamedTuple):
    """An `Addition` of records/census.h."""

    line: str
    how: str
    target: str | None = None
    value: str | None = None
    needs_graph: bool = False
