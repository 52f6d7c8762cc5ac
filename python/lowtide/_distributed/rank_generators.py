"""Gives generators to a rank for which a checkpoint has none.

Such a rank must not draw the noise of the rank that saved, nor its own from step 0 again. So it
seeds each generator from the state that the script gave it, and the step. A generator that the
script has made equal on all ranks is the exception: it takes the saved state, and stays equal.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lowtide._distributed import own_folders
from lowtide._runtime import global_rank, world_size
from lowtide._state import rng_state
from lowtide._state.rng_state import Adapter, derived_seed

# By name, a number that is equal on two ranks if their generators are in the same state.
Fingerprints = dict[str, int]

# The fingerprints of this process at its last `resume`. They are saved for ranks that resume alone,
# and so cannot ask rank 0 for its present ones.
at_resume: Fingerprints | None = None


def saver_info() -> dict[str, Any]:
    """What a checkpoint tells other ranks about the one that saved it."""
    if world_size() == 1:
        return {"rank": 0}
    return {
        "rank": global_rank(),
        "fingerprints_at_resume": at_resume,
        "is_folder_shared": own_folders.are_shared(),
    }


def fingerprints(own: Mapping[str, Adapter] | None = None) -> Fingerprints:
    """Covers the global generators and the job's `own`. It starts no accelerator."""
    generators = {**rng_state.host_generators(), **(own or {})}
    states = {name: generator.state_dict() for name, generator in generators.items()}
    return _fingerprints_of(
        states | ({"devices": seeds} if (seeds := rng_state.device_seeds()) else {})
    )


def saved_fingerprints(states: dict[str, Any]) -> Fingerprints:
    """The fingerprints of `rng_state.global_states()`, whichever card the rank used."""
    cards = [rng_state.most_used(cards) for cards in states["devices"].values() if cards]
    return _fingerprints_of({**states, "devices": cards})


def varying_among(saved: list[dict[str, Any]]) -> list[str] | None:
    """The generators that differ between ranks' `global_states()`. One rank cannot tell."""
    first, *others = map(saved_fingerprints, saved)
    return [n for n in first if any(o.get(n) != first[n] for o in others)] if others else None


def _fingerprints_of(states: dict[str, Any]) -> Fingerprints:
    return {name: derived_seed(rng_state.as_lists(state)) for name, state in states.items()}


@dataclass
class NewRank:
    """A rank for which the checkpoint has no generators."""

    rank: int
    step: int
    mine: Fingerprints  # from before the resume
    source: Fingerprints | None  # of the rank whose saved state this rank loads, if known
    varying: Collection[str] | None = None  # what differed between ranks, if several saved

    def reseed(self, generators: Mapping[str, Adapter]) -> None:
        """Call it once the generators hold the source rank's saved states."""
        for name, generator in generators.items():
            if (seed := self._seed_for(name)) is not None:
                generator.seed(seed)

    def set_global_states(self, saved: dict[str, Any]) -> None:
        seed, devices = self._seed_for("devices"), {}
        for kind, cards in saved["devices"].items():
            if cards:  # one state for all cards, since this rank's is not the source rank's
                state = rng_state.most_used(cards)
                devices[kind] = [state if seed is None else rng_state.with_seed(state, seed)]
        rng_state.set_global_states({**saved, "devices": devices})
        self.reseed({name: g for name, g in rng_state.host_generators().items() if name in saved})

    def seed_for_workers(self) -> int:
        return derived_seed(self.step, self.mine["torch"], self.rank, "workers")

    def _seed_for(self, name: str) -> int | None:
        """None if the generator is to be equal to the source rank's."""
        mine, source = self.mine.get(name), (self.source or {}).get(name)
        equals_source = mine is not None and mine == source
        if equals_source if self.varying is None else name not in self.varying:
            return None
        # Ranks that are equal to each other, like those of a tensor-parallel group, stay so.
        is_distinct = mine is not None and not equals_source
        return derived_seed(self.step, mine, None if is_distinct else self.rank)
