"""For Ultralytics."""

from lowtide.integrations import _require

_require("ultralytics")

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ultralytics.utils import RANK
from ultralytics.utils.torch_utils import init_seeds

from lowtide._errors import UsageError
from lowtide._phase import phase
from lowtide._state.rng_state import derived_seed
from lowtide._stopping import should_stop, stop

__all__ = ["add_callback"]


def add_callback(model: Any) -> None:
    """Stops the training of `model` with a resumable `last.pt`, once `lowtide.should_stop()`.

    Ultralytics checkpoints only whole epochs, so a resume trains the current one again.
    """
    if not hasattr(model, "add_callback"):
        raise TypeError(f"add_callback takes a YOLO or a trainer, not {type(model).__name__}")
    # Not at the end of an epoch, where only rank 0 knows whether training is over.
    if _stop_if_asked not in model.callbacks["on_train_batch_start"]:
        model.add_callback("on_train_batch_start", _stop_if_asked)
        model.add_callback("on_train_start", _seed_for_the_epoch)
        if hasattr(model, "ckpt_path"):  # a callback would come after results.csv is removed
            model.train = functools.partial(_train_unless_finished, model, model.train)


def _train_unless_finished(
    model: Any, train: Callable[..., Any], *args: Any, **options: Any
) -> Any:
    """Asked to resume a finished run, Ultralytics would begin a new one over it."""
    is_finished = model.ckpt and model.ckpt.get("epoch", -1) < 0
    if options.get("resume") is True and is_finished and Path(model.ckpt_path).name == "last.pt":
        raise UsageError(
            f"the run of {model.ckpt_path} has finished, so there is nothing to resume. To train "
            "its weights further, pass resume=False and another name"
        )
    return train(*args, **options)


def _seed_for_the_epoch(trainer: Any) -> None:
    """A resumed run is seeded as a new one, so it would repeat epoch 0's order and augmentation."""
    if trainer.start_epoch == 0:
        return
    seed = derived_seed(trainer.args.seed, RANK, trainer.start_epoch) % 2**32
    init_seeds(seed, deterministic=trainer.args.deterministic)
    if (loader := trainer.train_loader).generator is not None:
        loader.generator.manual_seed(derived_seed(seed))
        loader.reset()


def _stop_if_asked(trainer: Any) -> None:
    """A checkpoint stands for a whole epoch, so the current epoch's progress is dropped."""
    is_first_batch = trainer.tloss is None
    has_finished_an_epoch = trainer.epoch > trainer.start_epoch
    # The rescue's timeout starts at the first true answer, so poll only when able to stop.
    # The first batch is an exception: its poll tells lowtide that the job polls.
    if not (is_first_batch or (has_finished_an_epoch and trainer.args.save)):
        return
    if should_stop() and has_finished_an_epoch:
        if not trainer.args.save and RANK <= 0:
            _save_last_epoch(trainer)
        stop()


def _save_last_epoch(trainer: Any) -> None:
    trainer.epoch -= 1
    with phase("save"):
        trainer.save_model()
