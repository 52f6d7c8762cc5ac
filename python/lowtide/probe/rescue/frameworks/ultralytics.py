"""Ultralytics' `last.pt`, which stands for a whole epoch."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .. import writing
from ..moment import Moment
from ..parts import ObstacleError, Part
from .base import Framework, Ranks, replaced


class Ultralytics(Framework):
    name = "ultralytics"
    loses_steps = True

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def is_good_moment(self, moment: Moment) -> bool:
        return self._last_whole_epoch(moment) >= int(self._trainer.start_epoch)

    def other_parts(self) -> list[Part]:
        if (average := getattr(self._trainer.ema, "ema", None)) is None:
            return []
        return [Part("ema", type(average).__name__, average.state_dict)]

    def _last_whole_epoch(self, moment: Moment) -> int:
        """The last epoch does not count: a checkpoint of it would say that the run has finished."""
        trainer = self._trainer
        is_validating = any(frame.f_code.co_name == "validate" for frame in moment.frames)
        return int(min(trainer.epoch - (not is_validating), trainer.epochs - 2))

    def save(self, moment: Moment, ranks: Ranks) -> tuple[str, bool]:
        trainer = self._trainer
        epoch, last = self._last_whole_epoch(moment), Path(trainer.last)
        self.loses_steps = epoch < trainer.epoch
        if epoch < trainer.start_epoch and not (trainer.start_epoch and last.exists()):
            raise ObstacleError("whole-epochs")
        has_saved = epoch < trainer.start_epoch or (self.loses_steps and trainer.args.save)
        if ranks.rank > 0 or (has_saved and last.exists()):
            return str(last), True
        with writing.staging_in(str(last.parent), last.name) as folder, ExitStack() as stack:
            staging = Path(folder)
            # Nothing has been validated, so best.pt must stay as it is.
            paths = {"last": staging / last.name, "best": staging / "best.pt", "wdir": staging}
            stack.enter_context(replaced(trainer, **paths, epoch=epoch, save_period=-1))
            if not os.path.exists(trainer.csv):
                stack.enter_context(replaced(trainer, read_results_csv=dict))
            if moment.is_fatal:
                self._move_to_host()
            trainer.save_model()
            writing.commit(str(trainer.last), str(last))
        return str(last), False

    def _move_to_host(self) -> None:
        """Ultralytics copies the average and the optimizer's state on their device."""
        self._trainer.ema.ema.cpu()
        for state in self._trainer.optimizer.state.values():
            tensors = (item for item in state.items() if sys.modules["torch"].is_tensor(item[1]))
            state.update({key: tensor.cpu() for key, tensor in tensors})
