"""Adds what accelerate's `load_state` lacks: the order of a saved epoch, and the generators of a
rank that saved none."""

import itertools
import json
from pathlib import Path
from typing import Any

import torch

from lowtide._distributed import rank_generators
from lowtide._io.loading.api import load
from lowtide._io.saving.api import save
from lowtide._runtime import default_store
from lowtide._state import rng_state
from lowtide._state.loaders import api as loaders
from lowtide._state.loaders import positions


def _loaders_of(accelerator: Any) -> dict[int, loaders.LoaderState]:
    """A loader with `use_stateful_dataloader` is saved by accelerate."""
    prepared = enumerate(accelerator._dataloaders)
    return {n: loaders.adapter_of(p) for n, p in prepared if not p.use_stateful_dataloader}


def _loaders_file(folder: Path, rank: int) -> Path:
    return folder / f"loader_orders_{rank}.pt"


def _generators_file(folder: Path, rank: int) -> Path:
    return folder / f"random_states_{rank}.pkl"


def save_orders(accelerator: Any, folder: Path) -> None:
    """accelerate leaves the skipping to the job, so only the order is saved. On an epoch's last
    batch, its examples go on with the next epoch."""
    states = {}
    for number, loader in _loaders_of(accelerator).items():
        is_over = accelerator._dataloaders[number].end_of_dataloader
        states[number] = (positions.without_position if is_over else positions.rewound)(
            loader.state_dict()
        )
    if states:
        save(states, _loaders_file(folder, accelerator.process_index))


def restore(accelerator: Any, folder: Path) -> None:
    """Call it before accelerate restores the generators that it has saved."""
    new_rank = _seed_new_rank(accelerator, folder)
    if not (file := _loaders_file(folder, 0 if new_rank else accelerator.process_index)).exists():
        return
    states = load(file)
    for number, loader in _loaders_of(accelerator).items():
        if (state := states.get(number)) is None:
            continue
        if new_rank is not None:
            seed = new_rank.seed_for_workers()
            state = positions.for_new_rank(state, seed, is_same_order=loader.has_common_order)
        loader.load_state_dict(state)


def _seed_new_rank(accelerator: Any, folder: Path) -> rank_generators.NewRank | None:
    """None if this rank has saved its own."""
    files = [_generators_file(folder, rank) for rank in range(accelerator.num_processes)]
    found = list(itertools.takewhile(Path.exists, files))
    if len(found) in (0, len(files)):
        return None
    # Through the store and not a collective, since the main process may load alone.
    store, key = default_store(), f"lowtide/fingerprints/{folder.name}"
    rank, mine = accelerator.process_index, rank_generators.fingerprints()
    if rank == 0:
        store.set(key, json.dumps(mine))
    if rank < len(found):
        return None
    contents = [load(file) for file in found]
    saved = list(map(_global_states, contents))
    # The folder tells no step, so the main process's generators stand for it.
    step = rng_state.derived_seed(folder.name, rank_generators.saved_fingerprints(saved[0]))
    source, varying = json.loads(store.get(key)), rank_generators.varying_among(saved)
    new_rank = rank_generators.NewRank(rank, step, mine, source, varying)
    new_rank.set_global_states(saved[0])
    accelerator.step = contents[0].get("step", accelerator.step)
    return new_rank


def _global_states(saved: dict[str, Any]) -> dict[str, Any]:
    """accelerate's file in the form of `rng_state.global_states()`."""
    kind, keys, *rest = saved["numpy_random_seed"]
    devices = {}
    for name, cards in saved.items():
        if name.startswith("torch_") and name != "torch_manual_seed":
            devices[name.split("_")[1]] = [cards] if torch.is_tensor(cards) else list(cards)
    return {
        "python": saved["random_state"],
        "numpy": (kind, keys.tolist(), *rest),
        "torch": saved["torch_manual_seed"],
        "devices": devices,
    }
