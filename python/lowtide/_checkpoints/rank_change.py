"""Fits saved generators and loaders to ranks other than those that saved them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from lowtide._distributed import rank_generators
from lowtide._distributed.rank_generators import NewRank
from lowtide._distributed.rank_group import RankGroup
from lowtide._errors import join_truncated, warn
from lowtide._io.parts_format import INFO_KEY
from lowtide._runtime import global_rank, world_size
from lowtide._state import rng_state, trees
from lowtide._state.from_plain import KEEP_CURRENT
from lowtide._state.loaders import api as loaders
from lowtide._state.loaders import positions
from lowtide._state.trees import KeyPath


class LiveState:
    """The state's loaders and generators, before a resume. Making it is a collective."""

    def __init__(self, state: Any, ranks: RankGroup) -> None:
        self.loaders: dict[KeyPath, loaders.LoaderState] = {}
        self.generators: dict[KeyPath, rng_state.Adapter] = {}  # with the loaders' own
        with ranks.sharing_errors():
            for path, value in _values_in(state, (), set()):
                if isinstance(value, DataLoader):
                    loader = self.loaders[path] = loaders.adapter_of(value)
                    own = loader.generators().items()
                    self.generators |= {(*path, "sources", name): g for name, g in own}
                elif (generator := rng_state.adapter_of(value)) is not None:
                    self.generators[path] = generator
            self.by_key = {trees.key_of(path): g for path, g in self.generators.items()}
            self.fingerprints = rank_generators.fingerprints(self.by_key)
        rank_generators.at_resume = self.fingerprints
        self.rank_0_fingerprints = ranks.broadcast(self.fingerprints) if ranks.size > 1 else None

    def undoer(self) -> Callable[[], object]:
        states = [(generator, generator.state_dict()) for generator in self.generators.values()]
        return lambda: [generator.load_state_dict(state) for generator, state in states]


class RankChange:
    """How this job's ranks differ from those that saved the checkpoint which `info` describes."""

    def __init__(
        self, live: LiveState, job: RankGroup, info: dict[str, Any], *, has_parts: bool
    ) -> None:
        self._live, self._job, self._info, self._has_parts = live, job, info, has_parts
        self._size = job.size if has_parts else world_size()
        self._is_resized = self._size != info.get("ranks", self._size)
        self._new_rank = self._as_new_rank()
        self._restarted: list[str] = []

    def _as_new_rank(self) -> NewRank | None:
        """None if the checkpoint has this rank's own generators."""
        info, live = self._info, self._live
        savers = info["ranks"] if self._has_parts else 1
        if self._job.size > 1:
            rank, has_own = self._job.rank, self._job.rank < savers
        else:  # this process works alone, perhaps in a folder of its own
            rank = global_rank()
            presumed_saver = 0 if self._has_parts or self._is_resized else rank
            has_own = world_size() == 1 or rank == info.get("rank", presumed_saver)
        if has_own:
            return None
        source = live.rank_0_fingerprints or info.get("fingerprints_at_resume")
        varying = self._varying() if savers > 1 else None
        return NewRank(rank, info["step"], live.fingerprints, source, varying)

    def _varying(self) -> list[str]:
        def varies(path: KeyPath) -> bool:
            return any(path[: len(other)] == other[: len(path)] for other in self._info["varying"])

        in_state = map(trees.key_of, filter(varies, self._live.generators))
        return [*self._info["varying_generators"], *in_state]

    def fit_loaders(self, saved: Any) -> Any:
        """A position means nothing once the data is split between another number of ranks. Nor can
        ranks that saved no position go on, unless rank 0's tells them theirs."""
        # Ranks that resume alone must all decide alike, or their loops would differ in length.
        is_shared = self._job.size > 1 or self._new_rank or self._info.get("is_folder_shared")
        lacks_ranks = bool(is_shared) and not self._has_parts
        for path, loader in self._live.loaders.items():
            if (state := _value_at(saved, path)) is None:
                continue
            restarts = self._is_resized or (lacks_ranks and not loader.has_common_order)
            if loaders.is_tracked_state(state):
                restarts = restarts and state["position"] is not None
                state = positions.without_position(state) if restarts else state
                if self._new_rank is not None:
                    seed = self._new_rank.seed_for_workers()
                    state = positions.for_new_rank(
                        state, seed, is_same_order=loader.has_common_order
                    )
            elif restarts:
                state = KEEP_CURRENT
            saved = trees.with_value(saved, path, state)
            if restarts:
                self._restarted.append(trees.key_of(path))
        return saved

    def set_global_states(self, saved: dict[str, Any]) -> None:
        if self._new_rank is None:
            rng_state.set_global_states(saved)
        else:
            self._new_rank.set_global_states(saved)

    def finish(self) -> None:
        """Call it once the state is loaded."""
        if self._new_rank is not None:
            self._new_rank.reseed(self._live.by_key)
        if self._job.rank == 0:
            self._warn()

    def _warn(self) -> None:
        info, notes, change = self._info, [], "by rank 0 alone"
        if self._is_resized:
            change = f"by {info['ranks']} ranks and is resumed by {self._size}"
            paths = dict.fromkeys(path[:1] for path in info.get("varying", ()))
            if differed := [p for p in paths if p not in self._live.loaders and p != (INFO_KEY,)]:
                keys = join_truncated(list(map(trees.key_of, differed)))
                notes.append(
                    f"These differed between the ranks: {keys}. Each rank takes its own, and a new "
                    "one rank 0's, but not its generators."
                )
        if self._restarted:
            keys = join_truncated(self._restarted)
            notes.append(f"These loaders start their epoch again: {keys}.")
        if notes:
            warn(f"step {info['step']} was saved {change}. {' '.join(notes)}")


def _values_in(tree: Any, path: KeyPath, seen: set[int]) -> Iterator[tuple[KeyPath, Any]]:
    if not isinstance(tree, Mapping | list | tuple):
        yield path, tree
    elif id(tree) not in seen:
        seen.add(id(tree))
        for name, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            if type(child) not in trees.PRIMITIVES:
                yield from _values_in(child, (*path, name), seen)


def _value_at(tree: Any, path: KeyPath) -> Any:
    try:
        for name in path:
            tree = tree[name]
    except (LookupError, TypeError):
        return None
    return tree
