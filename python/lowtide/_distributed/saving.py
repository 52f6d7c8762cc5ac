"""Saves a step on several ranks: each writes its parts, and then rank 0 commits the head."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from lowtide import _core
from lowtide._distributed.differences import changed_values, missing_keys
from lowtide._distributed.rank_group import RankGroup, not_shared_error
from lowtide._distributed.rank_state import RankState, collect_rank_state, head_state
from lowtide._io import parts_format
from lowtide._io.parts_format import INFO_KEY
from lowtide._io.saving import plan
from lowtide._io.saving.collect import nested_state
from lowtide._io.saving.commit import commit
from lowtide._io.saving.stream import stream


def save_on_all_ranks(
    ranks: RankGroup,
    folder: _core.CheckpointFolder,
    step: int,
    snapshot: Any,
    progress: _core.ProgressMeter,
) -> None:
    ranks.check_same("saving different steps", step)
    state = collect_rank_state(ranks, snapshot)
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
        info |= _save_differences(ranks, state, parts_path, progress)
        state.digests.clear()  # frees memory before the shards are planned
        names = [parts_format.rank_part(rank) for rank in range(1, ranks.size)]
        if state.is_sharded:
            from lowtide._distributed.shard_writer import save_shards  # slow to import

            info["tensors"] = save_shards(ranks, state.dcp_values, parts_path, parts, progress)
            names += [*map(parts_format.shards_part, range(ranks.size)), parts_format.METADATA_PART]

        with ranks.sharing_errors():
            if parts:
                records = plan.torch_records(nested_state({**head_state(state), INFO_KEY: info}))
                records[parts_format.PART_LIST_RECORD] = parts.seal(names).encode()
                listing = plan.zip_listing(records)
                with closing(_core.begin_step(progress, folder, step, listing)) as staged:
                    stream(records, staged)
                    commit(staged)
                parts.close()  # before any rank returns, so that none sees the folder change


def _save_differences(
    ranks: RankGroup, state: RankState, parts_path: Path, progress: _core.ProgressMeter
) -> dict[str, Any]:
    """Writes what differs from rank 0's state. Returns the head's summary of the differences."""
    rank_0, rank_0_rng = ranks.broadcast((state.digests, state.generator_digests))
    with ranks.sharing_errors():
        changes = list(changed_values(rank_0, state.digests, state.tree))
        lacking = missing_keys(rank_0, state.digests)
        if ranks.rank > 0:
            differences = {"changes": changes, "lacking": lacking, "generators": state.generators}
            records = plan.torch_records(nested_state(differences))
            file = parts_path / parts_format.rank_part(ranks.rank)
            with closing(_core.begin_part(progress, file, plan.zip_listing(records))) as staged:
                stream(records, staged)
                commit(staged)
    kinds = [k for k, digest in state.generator_digests.items() if rank_0_rng.get(k) != digest]
    return {
        "varying": ranks.union([*(path for path, _ in changes), *lacking]),
        "varying_generators": ranks.union(kinds),
    }
