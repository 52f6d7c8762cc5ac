"""Saves a step on several ranks: each writes its parts, and then rank 0 commits the head."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from lowtide import _core
from lowtide._distributed import rank_generators
from lowtide._distributed.digests import DICT_DIGEST, digests_of
from lowtide._distributed.rank_group import RankGroup, not_shared_error
from lowtide._errors import UnsupportedError
from lowtide._io import parts_format
from lowtide._io.loading.unpickling import check_resumable
from lowtide._io.parts_format import INFO_KEY, dcp_name, reference_to
from lowtide._io.saving import plan
from lowtide._io.saving.api import stream_and_commit
from lowtide._io.saving.collect import nested_state
from lowtide._state import dtensors, rng_state, tensor_info, trees
from lowtide._state.lazy_values import Concat, Deferred
from lowtide._state.trees import KeyPath

_Digests = dict[KeyPath, Hashable]


@dataclass
class _RankState:
    tree: Any  # the state, with a reference in place of each DTensor
    is_sharded: bool  # on any rank
    dcp_values: dict[KeyPath, Any]  # what this rank gives to torch.distributed.checkpoint
    digests: _Digests
    generators: dict[str, Any]
    generator_digests: rank_generators.Fingerprints


def save_on_all_ranks(
    ranks: RankGroup,
    folder: _core.CheckpointFolder,
    step: int,
    snapshot: Any,
    progress: _core.ProgressMeter,
) -> None:
    ranks.check_same("saving different steps", step)
    state = _collect_rank_state(ranks, snapshot)
    with ExitStack() as stack:
        parts = None
        with ranks.sharing_errors():
            if ranks.rank == 0:
                parts = _core.begin_parts(progress, folder, step)
                stack.callback(parts.close)
        name, token = ranks.broadcast((parts.name(), parts.token()) if parts else ("", ""))
        parts_path = folder.path_of(step).with_name(name)
        with ranks.sharing_errors():
            if not _core.is_same_folder(parts_path, token):
                raise not_shared_error(parts_path.parent)

        info = {"step": step, "generators": state.generators, "ranks": ranks.size}
        info |= rank_generators.saver_info()
        info |= _save_differences(ranks, state, parts_path, progress)
        state.digests.clear()  # frees memory before the shards are planned
        names = [parts_format.rank_part(rank) for rank in range(1, ranks.size)]
        if state.is_sharded:
            from lowtide._distributed.shard_writer import ShardWriter  # slow to import

            writer = ShardWriter(ranks, state.dcp_values, parts_path, parts, progress)
            info["tensors"] = writer.save()
            names += [*map(parts_format.shards_part, range(ranks.size)), parts_format.METADATA_PART]

        with ranks.sharing_errors():
            if parts:
                head = _head_state(state)
                head = {**head, INFO_KEY: head.get(INFO_KEY, {}) | info}
                records = plan.torch_records(nested_state(head))
                records[parts_format.PART_LIST_RECORD] = parts.seal(names).encode()
                listing = plan.zip_listing(records)
                stream_and_commit(records, _core.begin_step(progress, folder, step, listing))
                parts.close()  # before any rank returns, so that none sees the folder change


def _save_differences(
    ranks: RankGroup, state: _RankState, parts_path: Path, progress: _core.ProgressMeter
) -> dict[str, Any]:
    """Writes what differs from rank 0's state. Returns the head's summary of the differences."""
    rank_0, rank_0_rng = ranks.broadcast((state.digests, state.generator_digests))
    with ranks.sharing_errors():
        changes = list(_changed_values(rank_0, state.digests, state.tree))
        lacking = _missing_keys(rank_0, state.digests)
        if ranks.rank > 0:
            differences = {"changes": changes, "lacking": lacking, "generators": state.generators}
            records = plan.torch_records(nested_state(differences))
            file = parts_path / parts_format.rank_part(ranks.rank)
            stream_and_commit(records, _core.begin_part(progress, file, plan.zip_listing(records)))
    kinds = [k for k, digest in state.generator_digests.items() if rank_0_rng.get(k) != digest]
    return {
        "varying": ranks.union([*(path for path, _ in changes), *lacking]),
        "varying_generators": ranks.union(kinds),
    }


def _collect_rank_state(ranks: RankGroup, snapshot: Any) -> _RankState:
    """The collect stage, which separates shards from the rest of the state. A collective."""
    with ranks.sharing_errors():
        sharded = {path: v for path, v in trees.walk(snapshot) if dtensors.is_dtensor(v)}
        maybe_replicas = []
        for path, tensor in sharded.items():
            if reason := tensor_info.why_unusable_shard(tensor):
                raise UnsupportedError(f"{trees.key_of(path)} is {reason}")
            mesh = tensor.device_mesh
            if mesh.size() < ranks.size and (coordinate := mesh.get_coordinate()) is not None:
                local = dtensors.local_shard(tensor)
                maybe_replicas.append(((path, tuple(coordinate)), trees.key_of(path), local))
        replicas = digests_of(maybe_replicas)
    has_shards, all_replicas = zip(*ranks.all_gather((bool(sharded), replicas)), strict=True)
    not_replicated = _paths_that_differ(all_replicas)

    with ranks.sharing_errors():
        dcp_paths = {path: trees.to_dcp_path(snapshot, path) for path in sharded}
        for path in not_replicated & sharded.keys():
            if ranks.root not in (members := sharded[path].device_mesh.mesh.flatten().tolist()):
                dcp_paths[path] = (INFO_KEY, f"mesh of rank {min(members)}", *dcp_paths[path])
        dcp_values = {dcp_paths[path]: tensor for path, tensor in sharded.items()}
        tree = snapshot
        if any(has_shards):
            # torch's own `load` of the shards needs all of rank 0's values to be there.
            unsharded = _unsharded_values(snapshot)
            dcp_values |= unsharded if ranks.rank == 0 else {}
            tree = trees.map_tensors(
                snapshot, lambda path, t: reference_to(dcp_paths[path]) if path in dcp_paths else t
            )
        check_resumable(tree)
        digests = digests_of((path, trees.key_of(path), value) for path, value in trees.walk(tree))
        generators = rng_state.global_states()
        generator_digests = rank_generators.saved_fingerprints(generators)
    return _RankState(tree, any(has_shards), dcp_values, digests, generators, generator_digests)


def _head_state(state: _RankState) -> Any:
    """Rank 0's state, with a reference in place of each tensor that the shards hold."""
    if not state.is_sharded:
        return state.tree
    return trees.map_tensors(
        state.tree, lambda path, t: t if tensor_info.special_kind(t) else reference_to(path)
    )


def _paths_that_differ(replicas: tuple[dict[tuple[KeyPath, Any], Hashable], ...]) -> set[KeyPath]:
    """torch treats same-named tensors on different meshes as replicas. Pipeline stages' are not."""
    known: dict[tuple[KeyPath, Any], Hashable] = {}
    return {
        shard[0]
        for of_rank in replicas
        for shard, digest in of_rank.items()
        if known.setdefault(shard, digest) != digest
    }


def _unsharded_values(snapshot: Any) -> dict[KeyPath, Any]:
    named: dict[str, KeyPath] = {}
    values = {}
    for path, value in trees.walk(snapshot):
        if trees.is_branch(value) or (isinstance(value, dict) and not value):
            continue
        if (other := named.setdefault(name := dcp_name(path), path)) != path:
            keys = f"{trees.key_of(other)} and {trees.key_of(path)}"
            raise UnsupportedError(f"{keys} would both be {name!r} in the shards; rename one")
        is_special = isinstance(value, Tensor) and tensor_info.special_kind(value)
        if not (is_special or isinstance(value, Concat | Deferred)):
            values[trees.to_dcp_path(snapshot, path)] = value
    return values


def _changed_values(
    rank_0: _Digests, local: _Digests, tree: Any, path: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the outermost paths at which this rank differs, with this rank's values."""
    if rank_0.get(path) != local[path]:
        yield path, tree
    elif trees.is_branch(tree):
        for name, child in trees.children(tree):
            yield from _changed_values(rank_0, local, child, (*path, name))


def _missing_keys(rank_0: _Digests, local: _Digests) -> list[KeyPath]:
    """The dict keys that rank 0 has and this rank lacks."""
    return [
        p for p in rank_0 if p not in local and local.get(p[:-1]) == DICT_DIGEST == rank_0[p[:-1]]
    ]
