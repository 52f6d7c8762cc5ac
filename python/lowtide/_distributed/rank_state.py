"""The collect stage of a save on several ranks: separates shards from the rest of the state."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lowtide._distributed.differences import Digester, Digests
from lowtide._distributed.rank_group import RankGroup
from lowtide._errors import UnsupportedError
from lowtide._io.loading.resumable import check_resumable
from lowtide._io.parts_format import INFO_KEY, dcp_name, reference_to
from lowtide._state import dtensors, key_paths, rng_state, tensor_info
from lowtide._state.key_paths import KeyPath
from lowtide._state.lazy_values import Concat, Deferred


@dataclass
class RankState:
    tree: Any  # the state, with a reference in place of each DTensor
    is_sharded: bool  # on any rank
    dcp_values: dict[KeyPath, Any]  # what this rank gives to torch.distributed.checkpoint
    digests: Digests
    generators: dict[str, Any]
    generator_digests: dict[str, Hashable]


def collect_rank_state(ranks: RankGroup, snapshot: Any) -> RankState:
    """A collective."""
    digester = Digester()
    with ranks.sharing_errors():
        sharded = {path: v for path, v in key_paths.walk(snapshot) if dtensors.is_dtensor(v)}
        replicas = {}
        for path, tensor in sharded.items():
            if reason := tensor_info.why_unusable_shard(tensor):
                raise UnsupportedError(f"{key_paths.describe(path)} is {reason}")
            mesh = tensor.device_mesh
            if mesh.size() < ranks.size and (coordinate := mesh.get_coordinate()) is not None:
                local = dtensors.local_shard(tensor)
                replicas[path, tuple(coordinate)] = digester.of_value(path, local)
    has_shards, all_replicas = zip(*ranks.all_gather((bool(sharded), replicas)), strict=True)
    not_replicated = _paths_that_differ(all_replicas)

    with ranks.sharing_errors():
        dcp_paths = {path: key_paths.to_dcp_path(snapshot, path) for path in sharded}
        for path in not_replicated & sharded.keys():
            if ranks.root not in (members := sharded[path].device_mesh.mesh.flatten().tolist()):
                dcp_paths[path] = (INFO_KEY, f"mesh of rank {min(members)}", *dcp_paths[path])
        dcp_values = {dcp_paths[path]: tensor for path, tensor in sharded.items()}
        tree = snapshot
        if any(has_shards):
            # torch's own `load` of the shards needs all of rank 0's values to be there.
            unsharded = _unsharded_values(snapshot)
            dcp_values |= unsharded if ranks.rank == 0 else {}
            tree = key_paths.map_tensors(
                snapshot, lambda path, t: reference_to(dcp_paths[path]) if path in dcp_paths else t
            )
        check_resumable(tree)
        digests = digester.of_tree(tree)
        generators = rng_state.global_states()
        generator_digests: dict[str, Hashable] = {
            kind: tuple(digester.of_tree(state).values()) for kind, state in generators.items()
        }
    return RankState(tree, any(has_shards), dcp_values, digests, generators, generator_digests)


def head_state(state: RankState) -> Any:
    """Rank 0's state, with a reference in place of each tensor that the shards hold."""
    if not state.is_sharded:
        return state.tree
    return key_paths.map_tensors(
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
    for path, value in key_paths.walk(snapshot):
        if key_paths.is_branch(value) or (isinstance(value, dict) and not value):
            continue
        if (other := named.setdefault(name := dcp_name(path), path)) != path:
            keys = f"{key_paths.describe(other)} and {key_paths.describe(path)}"
            raise UnsupportedError(f"{keys} would both be {name!r} in the shards; rename one")
        is_special = isinstance(value, Tensor) and tensor_info.special_kind(value)
        if not (is_special or isinstance(value, Concat | Deferred)):
            values[key_paths.to_dcp_path(snapshot, path)] = value
    return values
