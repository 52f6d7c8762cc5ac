"""lowtide's pipeline as the storage writer of torch.distributed.checkpoint, which decides which
rank writes what. The result is what its own FileSystemReader reads."""

import pickle
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.checkpoint import state_dict_saver
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from lowtide import _core, _dtensors, _pickling, _tensors, _values, _writing
from lowtide._errors import UnsupportedError, some_of
from lowtide._ranks import layout
from lowtide._ranks.places import Place
from lowtide._ranks.team import Team, failure_among


def save_shards(
    team: Team,
    values: dict[Place, Any],
    folder: Path,
    parts: _core.PartsFolder | None,
    ticker: _core.Ticker,
) -> dict[str, Any]:
    """A collective. On rank 0, which holds `parts`, it returns where each tensor's pieces are."""
    named = {layout.name_of(place): value for place, value in values.items()}
    writer = _Writer(team.rank, values, folder, parts, ticker)
    # With the lowest rank, one writes all the names of a tied weight, and so writes it once.
    planner = _Planner(flatten_state_dict=False, dedup_save_to_lowest_rank=True)
    try:
        with torch.inference_mode(False), torch.no_grad():
            state_dict_saver.save(
                named, storage_writer=writer, planner=planner, process_group=team.group
            )
    except CheckpointException as failed:
        errors = {rank: error for rank, (error, _) in failed.failures.items()}
        if not isinstance(own := errors.get(team.rank), Exception | None):
            raise own from None
        raise failure_among(errors) from None
    except ValueError as error:
        if "is not part of group" not in str(error):
            raise
        raise UnsupportedError(
            f"torch {torch.__version__} cannot save shards for a group that does not start with "
            "rank 0; upgrade torch"
        ) from error
    return writer.tensors


class _Planner(DefaultSavePlanner):
    def create_global_plan(self, all_plans: list[SavePlan]) -> tuple[list[SavePlan], Metadata]:
        """torch's own check lets a group of one rank save a part of a tensor as the whole."""
        missing: dict[str, int] = {}
        for index, item in {i.index: i for plan in all_plans[::-1] for i in plan.items}.items():
            if (data := item.tensor_data) is not None:
                left = missing.get(index.fqn, data.size.numel())
                missing[index.fqn] = left - data.chunk.sizes.numel()
        if partial := sorted(name for name, count in missing.items() if count):
            raise UnsupportedError(f"the group lacks some shards of {some_of(partial)}")
        plans, metadata = super().create_global_plan(all_plans)
        self.global_plan = []  # or rank 0 keeps every rank's plan while it writes
        return plans, metadata


class _Written(NamedTuple):
    """What a rank tells rank 0 about an item."""

    path: Place
    in_file: _StorageInfo
    record: int
    start: int
    location: str
    was_sharded: bool


class _Writer(StorageWriter):
    def __init__(
        self,
        rank: int,
        values: dict[Place, Any],
        folder: Path,
        parts: _core.PartsFolder | None,
        ticker: _core.Ticker,
    ) -> None:
        self._rank = rank
        self._values = {layout.name_of(place): (place, value) for place, value in values.items()}
        self._folder = folder
        self._parts = parts
        self._ticker = ticker
        self.tensors: dict[str, Any] = {}

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        records, numbers = _records_of(plan, planner)
        part, listing = layout.shards_part(self._rank), _writing.zip_listing(records)
        _core.trim_heap()  # what planning has freed makes room for the buffers
        draft = _core.begin_part(self._ticker, self._folder / part, listing)
        offsets = _core.offsets_in_part(draft)
        _writing.write(draft, records)

        results = []
        for item, number in zip(plan.items, numbers, strict=True):
            name, size, *_ = listing[number]
            record, (place, value) = records[name], self._values[item.index.fqn]
            start = len(record.head) if isinstance(record, _writing.Enveloped) else 0
            location = str(value.device) if isinstance(value, Tensor) else "cpu"
            in_file = _StorageInfo(part, offsets[number], size)
            written = _Written(place, in_file, number, start, location, _dtensors.is_dtensor(value))
            results.append(WriteResult(item.index, size, written))
        future: Future[list[WriteResult]] = Future()
        future.set_result(results)
        return future

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        metadata.storage_data, metadata.planner_data = {}, {}
        for rank, of_rank in enumerate(results):
            for result in of_rank:
                index, written = result.index, result.storage_data
                metadata.storage_data[index] = written.in_file
                metadata.planner_data[index.fqn] = written.path
                described = metadata.state_dict_metadata[index.fqn]
                if isinstance(described, TensorStorageMetadata):
                    self._list_piece(rank, index, described, written)
        assert self._parts is not None
        results.clear()
        self._parts.write_metadata(pickle.dumps(metadata))
        # torch goes on to send it to every rank, where nothing needs it.
        metadata.state_dict_metadata, metadata.storage_data, metadata.planner_data = {}, None, None

    def _list_piece(
        self, rank: int, index: Any, described: TensorStorageMetadata, written: _Written
    ) -> None:
        shape, box = tuple(described.size), described.chunks[index.index]
        kind = described.properties.dtype, shape, written.location, written.was_sharded
        row = self.tensors.setdefault(index.fqn, tuple(layout.TensorRow(*kind, [])))
        where = tuple(box.offsets), tuple(box.sizes), rank, written.record, written.start
        layout.TensorRow(*row).pieces.append(tuple(layout.PieceRow(*where)))

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        return plans

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        pass

    def reset(self, checkpoint_id: Any = None) -> None:
        pass

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return False


def _records_of(plan: SavePlan, planner: SavePlanner) -> tuple[_writing.Entries, list[int]]:
    """The records of this rank's file, and the number of each item's."""
    # The pickle makes it a torch file, which `lowtide verify` and zip tools can check.
    records: dict[str, Any] = {"data.pkl": _pickling.pickled(None).data}
    envelopes: dict[Hashable, tuple[bytes, bytes]] = {}
    known: dict[Hashable, int] = {}
    numbers = []
    for item in plan.items:
        data = planner.resolve_data(item)
        if not isinstance(data, Tensor):
            numbers.append(len(records))
            records[str(len(records))] = data.getvalue()
            continue
        numbers.append(known.setdefault(_tensors.identity_of(data), len(records)))
        if numbers[-1] == len(records):
            if (kind := (data.shape, data.dtype)) not in envelopes:
                envelopes[kind] = _envelope_for(data)
            head, tail = envelopes[kind]
            contents = _writing.Item(item.index.fqn, data, data.dtype)
            records[str(len(records))] = _writing.Enveloped(head, contents, tail)
    return records, numbers


def _envelope_for(tensor: Tensor) -> tuple[bytes, bytes]:
    in_row_order = _values.deferred(lambda: tensor, tensor.shape, tensor.dtype)
    size = _values.size_of(tensor, tensor.dtype)
    return _core.envelope_for(_pickling.pickled(in_row_order).data, size)
