"""Saves a step on every rank: the parts first, and then rank 0 commits them with the head."""

import contextlib
from pathlib import Path
from typing import Any

from lowtide import _core, _pickling, _writing
from lowtide._load import OWN_KEY
from lowtide._ranks import differences, layout
from lowtide._ranks.share import Share
from lowtide._ranks.team import Team, not_shared


def save_together(
    team: Team, folder: _core.CheckpointFolder, step: int, snapshot: Any, ticker: _core.Ticker
) -> None:
    team.check_same("saving different steps", step)
    share = Share(team, snapshot)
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

        own = {"step": step, "generators": share.generators, "ranks": team.size}
        own |= _save_differences(team, share, path, ticker)
        share.digests.clear()  # to make room
        names = [layout.own_part(rank) for rank in range(1, team.size)]
        if share.is_sharded:
            from lowtide._ranks.dcp_writing import save_shards

            own["tensors"] = save_shards(team, share.values, path, parts, ticker)
            names += [*map(layout.shards_part, range(team.size)), layout.METADATA_PART]

        with team.agreeing():
            if parts:
                records = _writing.torch_records(_pickling.pickled({**share.head(), OWN_KEY: own}))
                records = {**records, layout.PART_LIST_RECORD: parts.seal(names).encode()}
                listing = _writing.zip_listing(records)
                _writing.write(_core.begin_step(ticker, folder, step, listing), records)
                parts.close()  # now, so that no rank returns to a folder that is still changing


def _save_differences(team: Team, share: Share, path: Path, ticker: _core.Ticker) -> dict[str, Any]:
    """Returns what the head says of them."""
    first, first_generators = team.from_first((share.digests, share.generator_digests))
    with team.agreeing():
        changes = list(differences.changes_from(first, share.digests, share.tree))
        lacking = differences.lacking_from(first, share.digests)
        if team.rank > 0:
            state = {"changes": changes, "lacking": lacking, "generators": share.generators}
            records = _writing.torch_records(_pickling.pickled(state))
            part = path / layout.own_part(team.rank)
            _writing.write(_core.begin_part(ticker, part, _writing.zip_listing(records)), records)
    kinds = [
        k for k, digest in share.generator_digests.items() if first_generators.get(k) != digest
    ]
    return {
        "varying": team.union([*(place for place, _ in changes), *lacking]),
        "varying_generators": team.union(kinds),
    }
