"""The Trainer's `checkpoint-N`, written by the Trainer. So for LoRA it holds only the adapter."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from .. import writing
from ..moment import Moment
from ..parts import ObstacleError
from .base import Framework, Ranks, replaced


class Transformers(Framework):
    name = "transformers"
    calls_back = True

    def __init__(self, trainer: Any, started: float) -> None:
        self._trainer = trainer
        self._started = started

    def attach(self, at_boundary: Callable[[], None]) -> None:
        def on_step_end(_: object, args: Any, state: Any, control: Any, **__: object) -> None:
            """A resumed job would miss an evaluation that is due, and what that draws at random."""
            ends_epoch = float(state.epoch).is_integer() and args.eval_strategy == "epoch"
            if not (control.should_evaluate or ends_epoch or control.should_training_stop):
                at_boundary()

        base = sys.modules["transformers.trainer_callback"].TrainerCallback
        self._trainer.add_callback(type("LowtideRescue", (base,), {"on_step_end": on_step_end})())

    def detach(self) -> None:
        handler = self._trainer.callback_handler  # it may be going through its list
        handler.callbacks = [c for c in handler.callbacks if type(c).__name__ != "LowtideRescue"]

    def save(self, moment: Moment, ranks: Ranks) -> tuple[str, bool]:
        trainer = self._trainer
        args, trial = trainer.args, getattr(trainer, "_trial", None)
        if not trainer.state.global_step:
            raise ObstacleError("no-step")
        name = f"checkpoint-{trainer.state.global_step}"
        parent = trainer._get_output_dir(trial=trial)
        target = os.path.join(parent, name)
        is_kept = not args.save_only_model and self._was_written_by_this_run(target)
        ranks.wait("looked")
        if is_kept:
            return target, True
        if args.save_only_model:  # this checkpoint is for resuming, whatever the others are for
            with replaced(args, save_only_model=False):
                self._write(parent, name, trial, ranks)
        else:
            self._write(parent, name, trial, ranks)
        if ranks.are_together or ranks.size == 1:  # callbacks may add files of their own
            with replaced(trainer.control, should_save=trainer.control.should_save):
                trainer.callback_handler.on_save(args, trainer.state, trainer.control)
        return target, False

    def _write(self, parent: str, name: str, trial: object, ranks: Ranks) -> None:
        """In the staging folder the Trainer finds no older checkpoint to delete."""
        trainer = self._trainer
        commits = trainer.args.should_save
        with writing.staging_in(parent, name, is_owner=commits) as staging:
            if commits:
                writing.remove(os.path.join(staging, name))
            ranks.wait("staging")
            elsewhere = {"_get_output_dir": lambda trial=None: staging}
            with replaced(trainer, **elsewhere, _push_from_checkpoint=lambda _: None):
                trainer._save_checkpoint(trainer.model_wrapped, trial)
            ranks.wait("written")
            if commits:
                writing.commit(os.path.join(staging, name), os.path.join(parent, name))
        ranks.wait("committed")

    def _was_written_by_this_run(self, folder: str) -> bool:
        state = os.path.join(folder, "trainer_state.json")  # the last file to be written
        return os.path.exists(state) and os.path.getmtime(state) >= self._started
