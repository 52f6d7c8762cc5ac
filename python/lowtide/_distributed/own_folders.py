"""Finds out, without waiting, whether ranks that work alone each have a folder of their own."""

from pathlib import Path

from lowtide._runtime import default_store, global_rank, is_distributed, world_size


def announce(directory: Path) -> None:
    if is_distributed():
        default_store().set(f"lowtide/folder/{global_rank()}", bytes(directory).hex())


def are_shared() -> bool:
    """True unless every rank has announced a folder, and no two the same."""
    if not is_distributed() or world_size() == 1:
        return False
    store, keys = default_store(), [f"lowtide/folder/{rank}" for rank in range(world_size())]
    try:
        return not store.check(keys) or len(set(store.multi_get(keys))) < len(keys)
    except RuntimeError:  # the store's process has ended, which is no reason to lose a save
        return True
