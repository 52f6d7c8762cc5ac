"""One rank's state, taken apart for a save."""

from collections.abc import Hashable
from typing import Any

from torch import Tensor

from lowtide import _dtensors, _generators, _tensors, _values
from lowtide._errors import UnsupportedError
from lowtide._load import OWN_KEY
from lowtide._ranks import differences, layout, places
from lowtide._ranks.places import Place
from lowtide._ranks.team import Team
from lowtide._resumable import check_resumable


class Share:
    """Making one is a collective."""

    def __init__(self, team: Team, snapshot: Any) -> None:
        digester = differences.Digester()
        with team.agreeing():
            sharded = {at: v for at, v in places.walk(snapshot) if _dtensors.is_dtensor(v)}
            replicas = {}
            for place, tensor in sharded.items():
                if reason := _tensors.why_no_shard(tensor):
                    raise UnsupportedError(f"{places.key_of(place)} is {reason}")
                mesh = tensor.device_mesh
                if mesh.size() < team.size and (seat := mesh.get_coordinate()) is not None:
                    local = _dtensors.local_of(tensor)
                    replicas[place, tuple(seat)] = digester.of_value(place, local)
        has_shards, all_replicas = zip(*team.gather((bool(sharded), replicas)), strict=True)
        self.is_sharded = any(has_shards)
        unlike = _places_that_differ(all_replicas)

        with team.agreeing():
            paths = {place: places.as_path_of_dcp(snapshot, place) for place in sharded}
            for place in unlike & sharded.keys():
                if team.first not in (ranks := sharded[place].device_mesh.mesh.flatten().tolist()):
                    paths[place] = (OWN_KEY, f"mesh of rank {min(ranks)}", *paths[place])
            # What torch.distributed.checkpoint is given. Its own `load` needs all of rank 0's.
            self.values = {paths[place]: tensor for place, tensor in sharded.items()}
            self.tree = snapshot
            if self.is_sharded:
                unsharded = _unsharded_values(snapshot)
                self.values |= unsharded if team.rank == 0 else {}
                self.tree = places.with_tensors_changed(
                    snapshot, lambda at, t: layout.reference_to(paths[at]) if at in paths else t
                )
            check_resumable(self.tree)
            self.digests = digester.of_tree(self.tree)
            self.generators = _generators.global_states()
            self.generator_digests = {
                kind: tuple(digester.of_tree(state).values())
                for kind, state in self.generators.items()
            }

    def head(self) -> Any:
        """Rank 0's state, less what the shards hold."""
        if not self.is_sharded:
            return self.tree
        return places.with_tensors_changed(
            self.tree, lambda at, t: t if _tensors.odd_kind(t) else layout.reference_to(at)
        )


def _places_that_differ(replicas: tuple[dict[tuple[Place, Any], Hashable], ...]) -> set[Place]:
    """torch takes namesakes on several meshes for replicas. In a pipeline they are not."""
    known: dict[tuple[Place, Any], Hashable] = {}
    return {
        shard[0]
        for of_rank in replicas
        for shard, digest in of_rank.items()
        if known.setdefault(shard, digest) != digest
    }


def _unsharded_values(snapshot: Any) -> dict[Place, Any]:
    named: dict[str, Place] = {}
    values = {}
    for place, value in places.walk(snapshot):
        if places.is_branch(value) or (isinstance(value, dict) and not value):
            continue
        if (rival := named.setdefault(name := layout.name_of(place), place)) != place:
            keys = f"{places.key_of(rival)} and {places.key_of(place)}"
            raise UnsupportedError(f"{keys} would both be {name!r} in the shards; rename one")
        is_odd = isinstance(value, Tensor) and _tensors.odd_kind(value)
        if not (is_odd or isinstance(value, _values.Concat | _values.Deferred)):
            values[places.as_path_of_dcp(snapshot, place)] = value
    return values
