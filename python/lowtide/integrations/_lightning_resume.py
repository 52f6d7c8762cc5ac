"""Adds to Lightning's checkpoints what they lack: each rank's generators and place in the data."""

import warnings
from typing import Any

import torch.distributed as dist
from torch.utils.data import DataLoader

from lowtide._distributed import rank_generators
from lowtide._distributed.rank_group import RankGroup
from lowtide._errors import warn
from lowtide._io.parts_format import INFO_KEY
from lowtide._runtime import is_distributed
from lowtide._state import rng_state, trees
from lowtide._state.loaders import api as loaders
from lowtide._state.loaders import hooks, positions
from lowtide.integrations import _lightning_2_4

_KEY = f"{INFO_KEY}ranks"


class ExactResumeMixin:
    """A mixin for Lightning's `Callback`."""

    _saved_ranks: list[dict[str, Any]] | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        hooks.start_tracking(all_workers_report=True)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Lightning calls it on every rank, for every checkpoint."""
        loop = trainer.fit_loop
        if "optimizer_states" not in checkpoint or loop._data_fetcher is None:
            return
        if _lightning_2_4.is_used_by(trainer):
            _lightning_2_4.count_batch_as_completed(checkpoint)
        if _all_ranks().size != trainer.world_size:
            return  # XLA's ranks do not use torch.distributed
        progress = loop.epoch_loop.batch_progress
        done = progress.current.processed
        is_over = progress.is_last_batch or done >= trainer.num_training_batches
        states = []
        for loader in _loaders_of(trainer):
            state = loader.state_dict(held_back=max(loop._data_fetcher.fetched - done, 0))
            if is_over:
                state = (
                    positions.without_position(state) if loaders.is_tracked_state(state) else None
                )
            states.append(state)
        own = {"generators": rng_state.global_states(), "loaders": states, "is_over": is_over}
        own["length"] = loop._data_fetcher.length
        checkpoint[_KEY] = _all_ranks().all_gather(own)

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit" and _KEY in checkpoint:
            self._saved_ranks = trees.map_leaves(checkpoint[_KEY], _on_cpu)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not _lightning_2_4.is_used_by(trainer):
            if trainer.fit_loop.restarted_on_epoch_end:
                _begin_the_next_epoch(trainer.fit_loop)
        elif trainer.fit_loop.restarting:
            _lightning_2_4.end_a_finished_epoch(trainer)
            _lightning_2_4.step_schedulers_once(trainer)
        if (saved := self._saved_ranks) is None:
            return
        self._saved_ranks, ranks = None, _all_ranks()
        live = _loaders_of(trainer)
        own = saved[ranks.rank if ranks.rank < len(saved) else 0]
        if len(saved) == ranks.size:
            rng_state.set_global_states(own["generators"])
            can_go_on = _continue_loaders(trainer, live, own)
            # A rank that began again alone would have more batches than the others.
            if not all(ranks.all_gather(can_go_on)):
                _drop_positions(live, own)
                _start_epoch_again(trainer, own)
            return
        _start_epoch_again(trainer, own)
        mine = rank_generators.fingerprints()
        source = ranks.broadcast(mine)
        if ranks.rank < len(saved):
            rng_state.set_global_states(own["generators"])
            return
        varying = rank_generators.varying_among([of_rank["generators"] for of_rank in saved])
        new_rank = rank_generators.NewRank(ranks.rank, trainer.global_step, mine, source, varying)
        new_rank.set_global_states(own["generators"])


def _begin_the_next_epoch(loop: Any) -> None:
    """With `max_steps`, Lightning would reopen a finished epoch, and train on one more batch."""
    loop.epoch_progress.increment_completed()
    loop.reset_restart_stage()
    loop._restarting = loop.epoch_loop.restarting = False


def _will_make_iterators(trainer: Any) -> bool:
    """Whether Lightning drops those that it has, after a save at the end of an epoch."""
    loop = trainer.fit_loop
    keeps_them = loop.restarting or hasattr(loop, "is_resuming")  # added during 2.5
    return _lightning_2_4.is_used_by(trainer) or not keeps_them


def _continue_loaders(trainer: Any, live: list[loaders.LoaderState], saved: dict[str, Any]) -> bool:
    """False if Lightning's count of batches would end the epoch before its last samples."""
    fetcher = trainer.fit_loop._data_fetcher
    flattened = trainer.fit_loop._combined_loader.flattened
    can_continue = all(isinstance(it, DataLoader) or hasattr(it, "state_dict") for it in flattened)
    if len(live) != len(saved["loaders"]) or not (can_continue or saved["is_over"]):
        return False
    for loader, state in zip(live, saved["loaders"], strict=True):
        if state is not None:
            loader.load_state_dict(state, allows_peek=False)
    # Lightning has made its iterators already. Left alone, they start again at their first batch,
    # which is after `set_epoch`. That is too late for a batch in hand, or torchdata's own state.
    has_a_batch = getattr(fetcher, "batches", None) and not _will_make_iterators(trainer)
    if has_a_batch or not saved["is_over"]:
        _make_iterators(trainer)
    warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before")
    if saved["is_over"]:
        return True
    has_shrunk = fetcher.length is not None and fetcher.length < (saved.get("length") or 0)
    return not has_shrunk and all(loader.catch_up() for loader in live)


def _drop_positions(live: list[loaders.LoaderState], saved: dict[str, Any]) -> None:
    if len(live) == len(saved["loaders"]) and not saved["is_over"]:
        for loader, state in zip(live, saved["loaders"], strict=True):
            if loaders.is_tracked_state(state):
                loader.load_state_dict(positions.without_position(state), allows_peek=False)


def _start_epoch_again(trainer: Any, saved: dict[str, Any]) -> None:
    """Lightning would keep its count of batches, and so end the epoch before its last samples."""
    if saved["is_over"]:
        return
    warn("the saved epoch cannot go on with these loaders and ranks, so it starts again")
    current = trainer.fit_loop.epoch_loop.batch_progress.current
    current.completed -= current.processed  # Lightning adds the batch that it saved in
    current.ready = current.started = current.processed = 0
    _make_iterators(trainer)


def _make_iterators(trainer: Any) -> None:
    for loader in trainer.fit_loop._combined_loader.flattened:
        _set_epoch(loader, trainer.fit_loop.epoch_progress.current.processed)
    iter(trainer.fit_loop._data_fetcher)


def _set_epoch(loader: Any, epoch: int) -> None:
    for owner in (loader, getattr(loader, "batch_sampler", None)):
        if set_epoch := getattr(getattr(owner, "sampler", None), "set_epoch", None):
            set_epoch(epoch)


def _loaders_of(trainer: Any) -> list[loaders.LoaderState]:
    flattened = trainer.fit_loop._combined_loader.flattened
    return [loaders.adapter_of(loader) for loader in flattened if isinstance(loader, DataLoader)]


def _all_ranks() -> RankGroup:
    return RankGroup(dist.group.WORLD if is_distributed() else None)


def _on_cpu(leaf: Any) -> Any:
    return leaf.cpu() if hasattr(leaf, "cpu") else leaf
