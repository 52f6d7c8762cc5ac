"""For transformers."""

from lowtide.integrations import _require

_require("transformers")

from typing import Any

from transformers import TrainerCallback

from lowtide._errors import UsageError
from lowtide._stopping import stop
from lowtide.integrations._polling import Poller
from lowtide.integrations._pretrained import save_pretrained

__all__ = ["SaveAndStop", "save_pretrained"]


class SaveAndStop(TrainerCallback):
    """A `Trainer` callback that saves and stops the job, once `lowtide.should_stop()` is true."""

    def __init__(self) -> None:
        self._poller = Poller()
        self._is_stopping = False
        self._is_saved = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if args.save_only_model:
            raise UsageError("SaveAndStop needs save_only_model=False, or the job could not resume")
        self._is_stopping = self._is_saved = False

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if control.should_training_stop:
            return
        ends_epoch = float(state.epoch).is_integer() and args.eval_strategy == "epoch"
        if self._poller.should_stop(is_bad_moment=control.should_evaluate or ends_epoch):
            self._is_stopping = control.should_save = True
            if args.save_strategy == "best":
                # With "best", the evaluation would cancel the save.
                control.should_evaluate = False

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._is_saved = self._is_stopping

    def on_step_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._is_saved:  # by now the other callbacks have handled the checkpoint
            stop()
