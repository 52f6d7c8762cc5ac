"""What becomes of the ranks' own state when there are now more or fewer of them."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from lowtide import _errors, _generators
from lowtide._ranks import places
from lowtide._ranks.places import Place
from lowtide._targets import LEFT_ALONE


def without_loaders(saved: Any, live: Any) -> tuple[Any, list[str]]:
    """A position in one division of the data means nothing in another. Also returns their keys."""
    found = list(_loaders_in(live, saved, ()))
    for place in found:
        saved = places.with_value(saved, place, LEFT_ALONE)
    return saved, list(map(places.key_of, found))


def _loaders_in(live: Any, saved: Any, place: Place) -> Iterator[Place]:
    if isinstance(live, DataLoader):
        yield place
    elif isinstance(live, Mapping) and isinstance(saved, Mapping):
        for name in live.keys() & saved.keys():
            yield from _loaders_in(live[name], saved[name], (*place, name))
    elif isinstance(live, list | tuple) and isinstance(saved, list | tuple):
        for index, pair in enumerate(zip(live, saved, strict=False)):
            yield from _loaders_in(*pair, (*place, index))


def without_others_generators(saved: Any, live: Any, own: dict[str, Any]) -> Any:
    """A new rank must not repeat rank 0's random numbers."""
    for varying in own["varying"]:
        place, owner = _owner_of(live, saved, varying)
        if _generators.adapter_of(owner) is not None:
            saved = places.with_value(saved, place, LEFT_ALONE)
    return saved


def generators_of_new_rank(own: dict[str, Any]) -> dict[str, Any]:
    current = _generators.global_states()
    shared = {k: s for k, s in own["generators"].items() if k not in own["varying_generators"]}
    return {**current, **shared}


def warn_of_resizing(own: dict[str, Any], size: int, loaders: list[str]) -> None:
    keys = dict.fromkeys(places.key_of(place[:1]) for place in own.get("varying", ()))
    news = []
    if differed := [key for key in keys if key not in loaders]:
        news.append(
            f"These differed between the ranks: {_errors.some_of(differed)}. Each rank takes its "
            "own, and a new one rank 0's, but keeps its generators."
        )
    if loaders:
        news.append(f"These loaders start their epoch again: {_errors.some_of(loaders)}.")
    if news:
        change = f"step {own['step']} was saved by {own['ranks']} ranks and is resumed by {size}"
        _errors.warn(f"{change}. {' '.join(news)}")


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
