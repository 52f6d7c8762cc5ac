"""lowtide's pipeline as the storage reader of torch.distributed.checkpoint, which works out what
part of which saved piece goes where. Its `.metadata` is a pickle that could run code, and is never
read: the head of the checkpoint says the same."""

import inspect
import warnings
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

from lowtide._ranks.pieces import Pieces
from lowtide._transfers import Transfers


def plan_reads(pairs: list[tuple[Pieces, Tensor]], transfers: Transfers) -> None:
    """Adds to `transfers` what fills each target, or this rank's shard of it. No collective."""
    targets = {str(number): target for number, (_, target) in enumerate(pairs)}
    reader = _Reader([saved for saved, _ in pairs], transfers)
    planner = DefaultLoadPlanner(flatten_state_dict=False)
    load: Any = state_dict_loader.load
    if "no_dist" not in inspect.signature(load).parameters:  # only its forerunner can work alone
        load = state_dict_loader.load_state_dict
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.filterwarnings("ignore", "torch.distributed is |`load_state_dict` is ")
            load(targets, storage_reader=reader, planner=planner, no_dist=True)
    except CheckpointException as failed:
        raise failed.failures[0][0] from None


class _Reader(StorageReader):
    """It only queues the reads: nothing may change before every rank knows that its state fits."""

    def __init__(self, saved: list[Pieces], transfers: Transfers) -> None:
        self._saved = saved
        self._transfers = transfers

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        return Metadata({str(n): _described(saved) for n, saved in enumerate(self._saved)})

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        for item in plan.items:
            if 0 in item.lengths:
                continue
            index = item.storage_index
            assert index.index is not None
            source = self._saved[int(index.fqn)].pieces[index.index].source()
            for axis, start in enumerate(item.storage_offsets):
                source = source.narrow(axis, start, item.lengths[axis])
            self._transfers.add(source, planner.resolve_tensor(item).detach())
        future: Future[None] = Future()
        future.set_result(None)
        return future

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return plans

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def reset(self, checkpoint_id: Any = None) -> None:
        pass

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return False


def _described(saved: Pieces) -> TensorStorageMetadata:
    boxes = [
        ChunkStorageMetadata(torch.Size(piece.offsets), torch.Size(piece.sizes))
        for piece in saved.pieces
    ]
    return TensorStorageMetadata(TensorProperties(saved.dtype), torch.Size(saved.shape), boxes)
