"""Loads sharded tensors into any sharding, as a storage reader of torch.distributed.checkpoint.

torch works out which region of which saved shard goes where. Its `.metadata` file is a pickle that
could run code, so it is never read: the checkpoint's head has the same information.
"""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed.checkpoint import state_dict_loader
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from lowtide._io.loading.stored import ReadQueue, StoredShards


def plan_reads(pairs: list[tuple[StoredShards, Tensor]], reads: ReadQueue) -> None:
    """Queues the reads that fill each target, or this rank's shard of it. Not a collective."""
    targets = {str(number): target for number, (_, target) in enumerate(pairs)}
    reader = _Reader([saved for saved, _ in pairs], reads)
    planner = DefaultLoadPlanner(flatten_state_dict=False)
    load: Any = state_dict_loader.load
    # In old torch, only load_state_dict has no_dist.
    if "no_dist" not in inspect.signature(load).parameters:
        load = state_dict_loader.load_state_dict
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.filterwarnings("ignore", "torch.distributed is |`load_state_dict` is ")
            load(targets, storage_reader=reader, planner=planner, no_dist=True)
    except CheckpointException as failed:
        raise failed.failures[0][0] from None


class StorageDefaults:
    """The methods that torch requires of a storage reader or writer, and lowtide does not need."""

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: Any) -> Any:
        return plans

    def _do_nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    reset = set_up_storage_reader = set_up_storage_writer = _do_nothing

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return False


@dataclass(eq=False)
class _Reader(StorageDefaults, StorageReader):
    """Only queues the reads: nothing may change before every rank knows that its state fits."""

    saved: list[StoredShards]
    reads: ReadQueue

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        return Metadata({str(n): _metadata_of(saved) for n, saved in enumerate(self.saved)})

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        for item in plan.items:
            if 0 in item.lengths:
                continue
            index = item.storage_index
            assert index.index is not None
            source = self.saved[int(index.fqn)].shards[index.index].source()
            for axis, start in enumerate(item.storage_offsets):
                source = source.narrow(axis, start, item.lengths[axis])
            self.reads.add(source, planner.resolve_tensor(item).detach())
        future: Future[None] = Future()
        future.set_result(None)
        return future


def _metadata_of(saved: StoredShards) -> TensorStorageMetadata:
    boxes = [
        ChunkStorageMetadata(torch.Size(shard.offsets), torch.Size(shard.sizes))
        for shard in saved.shards
    ]
    return TensorStorageMetadata(TensorProperties(saved.dtype), torch.Size(saved.shape), boxes)
