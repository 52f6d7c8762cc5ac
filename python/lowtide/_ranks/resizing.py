"""What becomes of the ranks' own state when there are now more or fewer of them."""

from collections.abc import Mapping
from typing import Any

from torch.utils.data import DataLoader

from lowtide import _errors, _generators
from lowtide._ranks import places
from lowtide._ranks.places import Place
from lowtide._targets import LEFT_ALONE


def without_what_cannot_move(saved: Any, live: Any, own: dict[str, Any], rank: int) -> Any:
    """A new rank must not repeat rank 0's random numbers. And no loader takes a position of its
    own, or the ranks would run out of batches at different steps."""
    for varying in own["varying"]:
        place, owner = _owner_of(live, saved, varying)
        is_generator = _generators.adapter_of(owner) is not None
        if isinstance(owner, DataLoader) or (is_generator and rank >= own["ranks"]):
            saved = places.with_value(saved, place, LEFT_ALONE)
    return saved


def generators_of_new_rank(own: dict[str, Any]) -> dict[str, Any]:
    current = _generators.global_states()
    shared = {k: s for k, s in own["generators"].items() if k not in own["varying_generators"]}
    return {**current, **shared}


def warn_of_resizing(own: dict[str, Any], size: int) -> None:
    keys = list(dict.fromkeys(places.key_of(place[:1]) for place in own["varying"]))
    if keys:
        _errors.warn(
            f"step {own['step']} was saved by {own['ranks']} ranks and is resumed by {size}, and "
            f"these differed between the ranks: {_errors.some_of(keys)}. Each rank takes its own "
            "and a new one rank 0's, but loaders and a new rank's generators stay as they are"
        )


def _owner_of(live: Any, saved: Any, place: Place) -> tuple[Place, Any]:
    """The live object whose state holds that place, if the saved state has it too."""
    for depth, name in enumerate(place):
        if not isinstance(live, Mapping | list | tuple):
            return place[:depth], live
        try:
            live, saved = live[name], saved[name]
        except (LookupError, TypeError):
            return place, None
    return place, live
