"""accelerate's `save_state`, in the folder that the script itself would name at this step."""

from __future__ import annotations

import gc
import os
import re
import sys
from contextlib import ExitStack
from typing import Any

from .. import writing
from ..moment import Moment
from ..parts import ObstacleError
from ..progress import Progress
from .base import Framework, Ranks, replaced
from .save_site import find_save_site


def find_accelerator(trained: set[int]) -> Any:
    """The one that has prepared a model with some of these weights."""
    kind = getattr(sys.modules.get("accelerate.accelerator"), "Accelerator", None)
    for value in gc.get_objects() if kind else ():
        if kind and issubclass(type(value), kind):
            models = vars(value).get("_models", ())
            if any(id(weight) in trained for model in models for weight in model.parameters()):
                return value
    return None


class Accelerate(Framework):
    name = "accelerate"

    def __init__(self, accelerator: Any, progress: Progress) -> None:
        self._accelerator = accelerator
        self._progress = progress
        self._saved: list[str] = []

    def save(self, moment: Moment, ranks: Ranks) -> tuple[str, bool]:
        accelerator = self._accelerator
        own_save, self._saved = accelerator.save_state, []
        site = find_save_site(moment, self._progress)
        only_main = site is not None and site.is_for_main_process and ranks.are_replicas
        if only_main:
            ranks = ranks._replace(wait=lambda _: None)

        def save_state(output_dir: Any = None, *args: Any, **kwargs: Any) -> str:
            return self._save_staged(own_save, output_dir, args, kwargs, ranks)

        with ExitStack() as stack:
            step = accelerator.step  # it counts accumulated batches, which a resume repeats
            step -= step % accelerator.gradient_accumulation_steps if moment.is_rewound else 0
            stack.enter_context(replaced(accelerator, save_state=save_state, step=step))
            if site is not None and (ranks.rank == 0 or not only_main):
                site.run(lambda: bool(self._saved))
            elif site is None and accelerator.project_configuration.automatic_checkpoint_naming:
                save_state()
        if ranks.rank == 0 and not self._saved:
            raise ObstacleError("no-save-call")
        return (self._saved[-1] if self._saved else ""), False

    def _save_staged(
        self, own_save: Any, folder: Any, args: Any, kwargs: dict[str, Any], ranks: Ranks
    ) -> str:
        """accelerate itself would delete older checkpoints first, and write in place."""
        accelerator = self._accelerator
        project = accelerator.project_configuration
        if project.automatic_checkpoint_naming:
            home = os.fspath(project.project_dir)  # any folder in checkpoints/ counts as one
            parent = os.path.join(home, "checkpoints")
            names = os.listdir(parent) if os.path.isdir(parent) else []
            taken = [int(m[1]) for m in map(re.compile(r"checkpoint_(\d+)").fullmatch, names) if m]
            project.iteration = max(project.iteration, max(taken, default=-1) + 1)
            target = os.path.join(parent, f"checkpoint_{project.iteration}")
        else:
            target = os.path.abspath(os.path.expanduser(folder))
            home = os.path.dirname(target)
        commits = ranks.rank == 0 or (
            project.save_on_each_node and accelerator.is_local_main_process
        )
        name = os.path.basename(target)
        with writing.staging_in(home, name, is_owner=commits) as staging:
            new = os.path.join(staging, name)
            if commits:
                writing.remove(new)
            ranks.wait(f"staging {len(self._saved)}")
            with replaced(project, automatic_checkpoint_naming=False):
                own_save(new, *args, **kwargs)
            ranks.wait(f"written {len(self._saved)}")
            if commits:
                writing.commit(new, target)
        ranks.wait(f"committed {len(self._saved)}")
        self._saved.append(target)
        return target
