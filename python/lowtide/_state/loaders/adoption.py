"""Finds the position of an iterator that was made before lowtide followed loaders."""

import gc
import inspect
import itertools
import weakref
from typing import Any

from torch.utils.data import DistributedSampler, SequentialSampler
from torch.utils.data.dataloader import _BaseDataLoaderIter

from lowtide._errors import warn
from lowtide._state.loaders.epoch import is_stream
from lowtide._state.loaders.replay import Position, length_of
from lowtide._state.loaders.samples import as_plain
from lowtide._state.loaders.tracker import is_whole_epoch

_noted_orders: "weakref.WeakKeyDictionary[Any, list[int]]" = weakref.WeakKeyDictionary()


def iterators_of(loader: Any) -> list[Any]:
    return [
        found
        for found in gc.get_objects()
        if issubclass(type(found), _BaseDataLoaderIter)
        and vars(found).get("_dataset") is loader.dataset
        and (is_stream(loader) or vars(found).get("_index_sampler") is loader._index_sampler)
    ]


def note_order(iterator: Any, order: list[int]) -> None:
    """Workers exhaust the sampler before the epoch ends, so the probe keeps its order."""
    _noted_orders[iterator] = order


def blank_position(batches: int) -> Position:
    unknown = ["at_iter", "at_first_draw", "workers_at_start", "order"]
    unknown += ["seen", "checksum", "first_batch", "last_batches"]
    return {**dict.fromkeys(unknown), "batches": batches, "samples": 0, "prefetched": 0}


def position_by_order(loader: Any, batches: int, order: list[int]) -> Position | None:
    """For batches of one size, from a sampler that repeats itself or whose `order` is known."""
    if is_stream(loader) or (loader.batch_size is None and loader.batch_sampler is not None):
        return None
    samples = batches * (loader.batch_size or 1)
    if type(loader.sampler) in (SequentialSampler, DistributedSampler):
        return {**blank_position(batches), "samples": samples}
    if len(order) == length_of(loader.sampler):
        return {**blank_position(batches), "order": order[samples:]}
    return None


def position_of(loader: Any, iterator: Any, held_back: int) -> Position | None:
    """None if the epoch is over, or its order cannot be found. Then a resume starts a new one."""
    batches, indexes = iterator._num_yielded - held_back, iterator._sampler_iter
    if batches <= 0 or (is_whole_epoch(loader, batches) and not _is_drawing(indexes)):
        return None
    position = blank_position(batches)
    if is_stream(loader):
        if loader.num_workers and not iterator._shutdown:  # their seed decides the order
            return position
    else:
        sampler = loader._index_sampler
        order = _noted_orders.get(iterator) or _order_in(indexes)
        if known := position_by_order(loader, batches, order):
            return known
        if not (loader.num_workers or held_back) and length_of(sampler) is not None:
            # No batch is on its way, so the sampler still has all that are left.
            left = [as_plain(index) for index in itertools.islice(indexes, len(sampler))]
            iterator._sampler_iter = (index for index in left)
            return {**position, "order": left}
    warn(
        "a loader began this epoch before the first use of lowtide.Checkpoints, so a resume will "
        "start the epoch again. Create the Checkpoints before the loop"
    )
    return None


def _is_drawing(indexes: Any) -> bool:
    return inspect.isgenerator(indexes) and inspect.getgeneratorstate(indexes) != inspect.GEN_CLOSED


def _order_in(indexes: Any) -> list[int]:
    """torch's random samplers hold the epoch's whole order in a list, and iterate over it."""
    if inspect.isgenerator(indexes):
        batched = inspect.getgeneratorlocals(indexes).get("sampler_iter")
        return _order_in(indexes.gi_yieldfrom or batched)
    if not isinstance(indexes, type(iter([]))):
        return []
    order: Any = indexes.__reduce__()[1][0]
    return list(order) if all(type(key) is int for key in order) else []
