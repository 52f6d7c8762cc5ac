"""Lightning's checkpoint, under the name that `ckpt_path="last"` or the script's own path finds."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from .. import writing
from ..moment import Moment
from ..parts import ObstacleError
from ..progress import RESUME_KEY
from .base import Framework, Ranks, replaced, running_instance


class Lightning(Framework):
    name = "lightning"
    calls_back = True

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._package = _package_of(trainer)

    def attach(self, at_boundary: Callable[[], None]) -> None:
        """Both boundaries follow all of the job's own hooks, such as the update of an average."""
        trainer, module = self._trainer, self._trainer.lightning_module
        own_hook = module.on_train_batch_end

        def on_train_batch_end(*args: Any, **kwargs: Any) -> Any:
            result = own_hook(*args, **kwargs)
            if self._can_resume_after_this_batch():
                at_boundary()
            return result

        def on_train_epoch_end(*_: object) -> None:
            if trainer.current_epoch + 1 != trainer.max_epochs and not trainer.should_stop:
                at_boundary()

        vars(module)["on_train_batch_end"] = on_train_batch_end
        base = sys.modules[f"{self._package}.callbacks"].Checkpoint  # these are called last
        callback = type("LowtideRescue", (base,), {"on_train_epoch_end": on_train_epoch_end})()
        trainer.callbacks = [*trainer.callbacks, callback]

    def detach(self) -> None:
        trainer = self._trainer
        own = vars(trainer.lightning_module)
        if getattr(own.get("on_train_batch_end"), "__module__", None) == __name__:
            del own["on_train_batch_end"]
        trainer.callbacks = [c for c in trainer.callbacks if type(c).__name__ != "LowtideRescue"]

    def _can_resume_after_this_batch(self) -> bool:
        trainer = self._trainer
        loop = trainer.fit_loop.epoch_loop
        if loop._num_ready_batches_reached() or trainer.fit_loop._should_accumulate():
            return False
        is_over = trainer.global_step >= trainer.max_steps >= 0
        return not (is_over or loop._should_check_val_fx(trainer.fit_loop._data_fetcher))

    def save(self, moment: Moment, ranks: Ranks) -> tuple[str, bool]:
        trainer = self._trainer
        if not trainer.global_step:
            raise ObstacleError("no-step")
        target = self._choose_path()
        ranks.wait("looked")
        with ExitStack() as stack:
            stack.enter_context(self._progress_as_resumable(moment))
            stack.enter_context(self._streaming())
            if not moment.is_fatal and (ranks.are_together or ranks.size == 1):
                stack.enter_context(replaced(trainer, callbacks=_with_exact_resume(trainer)))
            elif not _knows_restart_stages(trainer):
                stack.enter_context(replaced(trainer, callbacks=_with_resume_mark(trainer)))
            if "://" in target:
                trainer.save_checkpoint(target, weights_only=False)
                return target, False
            # Staged, since the target may be a link to the job's best checkpoint.
            parent, name = os.path.split(target)
            staging = stack.enter_context(
                writing.staging_in(parent, name, is_owner=ranks.rank == 0)
            )
            trainer.save_checkpoint(os.path.join(staging, name), weights_only=False)
            trainer.strategy.checkpoint_io.teardown()  # waits for an asynchronous save
            ranks.wait("written")
            if ranks.rank == 0:
                writing.commit(os.path.join(staging, name), target)
        return target, False

    def _choose_path(self) -> str:
        trainer = self._trainer
        savers = [c for c in trainer.checkpoint_callbacks if hasattr(c, "CHECKPOINT_NAME_LAST")]
        for saver in savers:
            if saver.save_last:  # give it the path, or it would go on with last-v1.ckpt
                saver.last_model_path = saver.last_model_path or self._unused_last(saver)
                return str(saver.last_model_path)
        for saver in savers:
            has_one_name = saver.filename and "{" not in saver.filename and saver.save_top_k == 1
            if has_one_name and saver.monitor is None:
                saver.best_model_path = saver.best_model_path or saver.format_checkpoint_name({})
                return str(saver.best_model_path)
        if savers:
            return self._unused_last(savers[0])
        return os.path.join(trainer.default_root_dir, "last.ckpt")

    def _unused_last(self, saver: Any) -> str:
        """A last.ckpt that this run did not resume from is another run's."""
        resumed = os.path.abspath(self._trainer.ckpt_path or "")
        version = None
        while True:
            path = str(saver.format_checkpoint_name({}, saver.CHECKPOINT_NAME_LAST, ver=version))
            if not os.path.lexists(path) or os.path.abspath(path) == resumed:
                return path
            version = (version or 0) + 1

    @contextmanager
    def _progress_as_resumable(self, moment: Moment) -> Iterator[None]:
        """A resume then runs an unfinished validation, or step, again from its first batch."""
        trainer = self._trainer
        loop = trainer.fit_loop.epoch_loop
        training, validation = loop.batch_progress, loop.val_loop.batch_progress
        before = [(progress, progress.state_dict()) for progress in (training, validation)]
        if moment.is_boundary:
            if (
                not _knows_restart_stages(trainer)
                and training.total.completed < training.total.processed
            ):
                training.increment_completed()  # or a resume would take that batch again
        elif moment.is_validating and not moment.is_rewound:
            validation.current.reset()
            validation.is_last_batch = False
            total = validation.total
            total.processed, total.ready = total.completed, total.completed + 1
            total.started = total.ready
        else:
            accumulated = training.current.completed % trainer.accumulate_grad_batches
            for counts in (training.current, training.total):
                counts.completed -= accumulated
                counts.ready = counts.started = counts.processed = counts.completed
            training.is_last_batch = False
        try:
            yield
        finally:
            for progress, state in before:
                progress.load_state_dict(state)

    @contextmanager
    def _streaming(self) -> Iterator[None]:
        """Lightning's own writer would make the whole file in memory."""
        strategy = self._trainer.strategy
        own = strategy.checkpoint_io
        module = "integrations." + self._package.partition(".")[0]
        is_default = type(own).__name__ == "TorchCheckpointIO"
        if is_default and (streaming := writing.import_from_package(module, "CheckpointIO")):
            strategy.checkpoint_io = streaming()
        try:
            yield
        finally:
            strategy.checkpoint_io = own


def resume_exactly(frames: list[FrameType]) -> None:
    """Called as a checkpoint is read that has the generators and the place in the data. Lightning
    alone would take the rest of the epoch from the loader's first batches."""
    if trainer := running_trainer(frames):
        trainer.callbacks = _with_exact_resume(trainer)


def running_trainer(frames: list[FrameType]) -> Any:
    trainer = running_instance(frames, ("lightning", "pytorch_lightning"), "Trainer")
    return trainer if trainer and trainer.state.fn == "fit" else None


def _with_exact_resume(trainer: Any) -> list[Any]:
    mixin = writing.import_from_package("integrations._lightning_resume", "ExactResumeMixin")
    if mixin is None or any(isinstance(callback, mixin) for callback in trainer.callbacks):
        return list(trainer.callbacks)
    base = sys.modules[f"{_package_of(trainer)}.callbacks"].Callback
    callback = type("LowtideResume", (mixin, base), {})()
    callback.setup(trainer, trainer.lightning_module, "fit")
    return [*trainer.callbacks, callback]


def _with_resume_mark(trainer: Any) -> list[Any]:
    """Even with no place in the data, a resume must correct Lightning 2.4's schedulers."""

    def mark(_self: object, _trainer: object, _module: object, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(RESUME_KEY, None)

    base = sys.modules[f"{_package_of(trainer)}.callbacks"].Callback
    return [*trainer.callbacks, type("LowtideMark", (base,), {"on_save_checkpoint": mark})()]


def _knows_restart_stages(trainer: Any) -> bool:
    """From Lightning 2.5 on."""
    return hasattr(trainer.fit_loop, "update_restart_stage")


def _package_of(trainer: Any) -> str:
    modules = [base.__module__ for base in type(trainer).__mro__ if base.__name__ == "Trainer"]
    return str(modules[-1].partition(".trainer")[0])
