"""Picks each rank's state from a checkpoint, also when the number of ranks has changed."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

from lowtide import _core
from lowtide._distributed.rank_group import RankGroup, not_shared_error
from lowtide._errors import join_truncated, warn
from lowtide._io.loading.into_any import KEEP_CURRENT
from lowtide._io.loading.parts import CheckpointParts
from lowtide._state import key_paths, rng_state
from lowtide._state.key_paths import KeyPath


class RankPosition(NamedTuple):
    """Which rank's state to load. A rank that runs alone after a failed arrival check keeps its
    position in the job."""

    rank: int
    size: int


def common_steps(ranks: RankGroup, folder: _core.CheckpointFolder, directory: Path) -> list[int]:
    """The saved steps, newest first. Raises unless every rank sees the same ones."""
    for _ in range(2):  # another writer may commit between two ranks' listings
        with ranks.sharing_errors():
            steps = folder.steps()
        if all(others == steps for others in ranks.all_gather(steps)):
            return steps
    raise not_shared_error(directory)


def state_for_position(
    ranks: RankGroup,
    position: RankPosition,
    parts: CheckpointParts,
    saved: Any,
    info: dict[str, Any],
    live: Any,
) -> tuple[Any, Any]:
    """Returns this position's saved state and generators, given rank 0's."""
    if ranks.size < position.size:  # no other rank will report damage, so check their parts too
        for rank in range(1, min(info["ranks"], position.size)):
            parts.verify_rank_part(rank)
    generators = info["generators"]
    if position.rank >= info["ranks"]:
        generators = _generators_of_new_rank(info)
    elif position.rank > 0:
        saved, generators = parts.state_of_rank(position.rank, saved)
    saved = parts.resolve(saved)
    if position.rank >= info["ranks"]:
        saved = _without_rank_generators(saved, live, info)
    return saved, generators


def without_loaders(saved: Any, live: Any) -> tuple[Any, list[str]]:
    """Skips the data loaders, and returns their keys.

    A loader's position is meaningless once the data is split between a different number of ranks.
    """
    found = list(_loaders_in(live, saved, ()))
    for path in found:
        saved = key_paths.with_value(saved, path, KEEP_CURRENT)
    return saved, list(map(key_paths.describe, found))


def _loaders_in(live: Any, saved: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(live, DataLoader):
        yield path
    elif isinstance(live, Mapping) and isinstance(saved, Mapping):
        for name in live.keys() & saved.keys():
            yield from _loaders_in(live[name], saved[name], (*path, name))
    elif isinstance(live, list | tuple) and isinstance(saved, list | tuple):
        for index, pair in enumerate(zip(live, saved, strict=False)):
            yield from _loaders_in(*pair, (*path, index))


def _without_rank_generators(saved: Any, live: Any, info: dict[str, Any]) -> Any:
    """Skips per-rank generators, since a new rank must not repeat rank 0's random numbers."""
    for varying in info["varying"]:
        path, owner = _owner_of(live, saved, varying)
        if rng_state.adapter_of(owner) is not None:
            saved = key_paths.with_value(saved, path, KEEP_CURRENT)
    return saved


def _generators_of_new_rank(info: dict[str, Any]) -> dict[str, Any]:
    current = rng_state.global_states()
    shared = {k: s for k, s in info["generators"].items() if k not in info["varying_generators"]}
    return {**current, **shared}


def warn_of_resizing(info: dict[str, Any], size: int, loaders: list[str]) -> None:
    keys = dict.fromkeys(key_paths.describe(path[:1]) for path in info.get("varying", ()))
    notes = []
    if differed := [key for key in keys if key not in loaders]:
        notes.append(
            f"These differed between the ranks: {join_truncated(differed)}. Each rank takes its "
            "own, and a new one rank 0's, but keeps its generators."
        )
    if loaders:
        notes.append(f"These loaders start their epoch again: {join_truncated(loaders)}.")
    if notes:
        change = f"step {info['step']} was saved by {info['ranks']} ranks and is resumed by {size}"
        warn(f"{change}. {' '.join(notes)}")


def _owner_of(live: Any, saved: Any, path: KeyPath) -> tuple[KeyPath, Any]:
    """The live object whose state contains the path, if the saved state has that object too."""
    for depth, name in enumerate(path):
        if not isinstance(live, Mapping | list | tuple):
            return path[:depth], live
        try:
            live, saved = live[name], saved[name]
        except (LookupError, TypeError):
            return path, None
    return path, live
