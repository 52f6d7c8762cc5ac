"""Saves a step on every rank: the parts first, and then rank 0 commits them with the head."""

import contextlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from torch import Tensor

from lowtide import _core, _dtensors, _generators, _pickling, _tensors, _values, _writing
from lowtide._errors import UnsupportedError, UsageError
from lowtide._load import OWN_KEY
from lowtide._ranks import differences, layout, places
from lowtide._ranks.places import Place
from lowtide._ranks.team import Team
from lowtide._resumable import check_resumable


def save_together(
    team: Team, folder: _core.CheckpointFolder, step: int, snapshot: Any, ticker: _core.Ticker
) -> None:
    with team.agreeing():
        share = _Share(snapshot, team)
    steps, any_sharded, replicas = zip(
        *team.gather((step, bool(share.sharded), share.replicas)), strict=True
    )
    if len(set(steps)) > 1:
        raise UsageError(f"the ranks are saving different steps: {layout.in_order_once([steps])}")
    _check_replicas(replicas)
    first_digests, first_generators = team.from_first((share.digests, share.generator_digests))

    with contextlib.ExitStack() as stack:
        parts = None
        with team.agreeing():
            if team.rank == 0:
                parts = _core.begin_parts(ticker, folder, step)
                stack.callback(parts.close)
        name, token = team.from_first((parts.name(), parts.token()) if parts else ("", ""))
        path = folder.path_of(step).with_name(name)

        with team.agreeing():
            if not _core.is_shared(path, token):
                raise not_shared(path.parent)
            changes = list(differences.changes_from(first_digests, share.digests, share.tree))
            lacking = differences.lacking_from(first_digests, share.digests)
            if team.rank > 0:
                own = {"changes": changes, "lacking": lacking, "generators": share.generators}
                _write_part(path / layout.own_part(team.rank), own, ticker)
        varying = team.gather([*(place for place, _ in changes), *lacking])
        own_kinds = [k for k, d in share.generator_digests.items() if first_generators.get(k) != d]
        own = {
            "step": step,
            "generators": share.generators,
            "ranks": team.size,
            "varying": layout.in_order_once(varying),
            "varying_generators": layout.in_order_once(team.gather(own_kinds)),
        }
        names = [layout.own_part(rank) for rank in range(1, team.size)]

        head = share.tree
        if any(any_sharded):
            from lowtide._ranks.dcp_writing import save_shards

            with team.agreeing():
                values = _named_values(snapshot) if team.rank == 0 else share.sharded
                values = {places.as_path_of_dcp(snapshot, at): v for at, v in values.items()}
            own["tensors"] = save_shards(team, values, path, parts, ticker)
            names += [*map(layout.shards_part, range(team.size)), layout.METADATA_PART]
            head = places.with_tensors_changed(share.tree, _referring_to_dense)

        with team.agreeing():
            if parts:
                records = _writing.torch_records(_pickling.pickled({**head, OWN_KEY: own}))
                records = {**records, layout.PART_LIST_RECORD: parts.seal(names).encode()}
                listing = _writing.zip_listing(records)
                _writing.write(_core.begin_step(ticker, folder, step, listing), records)
                parts.close()  # now, so that no rank returns to a folder that is still changing


def not_shared(directory: Path) -> UsageError:
    return UsageError(
        f"{directory} is not the same folder on every rank. Use one that all nodes share, or give "
        "Checkpoints group=False to keep each rank's apart"
    )


class _Share:
    """This rank's state, taken apart."""

    def __init__(self, snapshot: Any, team: Team) -> None:
        self.sharded = {
            place: value for place, value in places.walk(snapshot) if _dtensors.is_dtensor(value)
        }
        for place, tensor in self.sharded.items():
            _check_shard(places.key_of(place), tensor)
        self.tree = snapshot
        if self.sharded:
            _named_values(snapshot)  # for its check of the names
            self.tree = places.with_tensors_changed(snapshot, self._referring_to_sharded)
        check_resumable(self.tree)
        self.generators = _generators.global_states()

        digester = differences.Digester()
        self.digests = digester.of_tree(self.tree)
        self.generator_digests = {
            kind: tuple(digester.of_tree(state).values()) for kind, state in self.generators.items()
        }
        # A tensor on a smaller mesh is taken for a replica of its namesake on the other ranks.
        self.replicas: dict[tuple[Place, Hashable], Hashable] = {}
        for place, tensor in self.sharded.items():
            mesh = tensor.device_mesh
            if mesh.size() < team.size and mesh.get_coordinate() is not None:
                digest = digester.of_value(place, _dtensors.local_of(tensor))
                self.replicas[place, tuple(mesh.get_coordinate())] = digest

    def _referring_to_sharded(self, place: Place, tensor: Tensor) -> Any:
        return layout.reference_to(place) if place in self.sharded else tensor


def _referring_to_dense(place: Place, tensor: Tensor) -> Any:
    return tensor if _tensors.odd_kind(tensor) else layout.reference_to(place)


def _check_shard(key: str, tensor: Tensor) -> None:
    local = _dtensors.local_of(tensor)
    if kind := _tensors.odd_kind(local):
        raise UnsupportedError(f"{key} is a DTensor whose shard is {kind}")
    if reason := _tensors.why_no_data(local) or _dtensors.why_no_box(tensor):
        raise UnsupportedError(f"{key} is {reason}")


def _check_replicas(replicas: tuple[dict[tuple[Place, Hashable], Hashable], ...]) -> None:
    known: dict[tuple[Place, Hashable], Hashable] = {}
    for of_rank in replicas:
        for shard, digest in of_rank.items():
            if known.setdefault(shard, digest) != digest:
                raise UnsupportedError(
                    f"{places.key_of(shard[0])} is a different DTensor on different meshes, as in "
                    "the stages of a pipeline. Give each stage keys of its own in the state"
                )


def _named_values(snapshot: Any) -> dict[Place, Any]:
    """What torch.distributed.checkpoint is given: plain data too, for its own `load`."""
    found: dict[str, tuple[Place, Any]] = {}
    for place, value in places.walk(snapshot):
        is_lazy = isinstance(value, _values.Concat | _values.Deferred)
        is_odd = isinstance(value, Tensor) and _tensors.odd_kind(value)
        is_empty = isinstance(value, dict) and not value
        if places.is_branch(value) or is_lazy or is_empty:
            continue
        if is_odd and not _dtensors.is_dtensor(value):
            continue
        rival, _ = found.setdefault(name := layout.name_of(place), (place, value))
        if rival != place:
            keys = f"{places.key_of(rival)} and {places.key_of(place)}"
            raise UnsupportedError(f"{keys} would both be {name!r} in the shards; rename one")
    return dict(found.values())


def _write_part(path: Path, state: Any, ticker: _core.Ticker) -> None:
    records = _writing.torch_records(_pickling.pickled(state))
    _writing.write(_core.begin_part(ticker, path, _writing.zip_listing(records)), records)
