"""Tells a trainer that its saves would be refused, before it has trained for hours.

`resume` alone claims nothing, since an evaluator calls it too. An optimizer's step shows a trainer.
"""

import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from lowtide import _core
from lowtide._errors import UsageError
from lowtide._io.arguments import real_path
from lowtide._state import trees
from lowtide._state.stateful import optimizer_weights

_IF_IT_ONLY_LOADS = "If this job only loads from there, give Checkpoints read_only=True"

_hooks = weakref.WeakKeyDictionary[Optimizer, dict[Path, RemovableHandle]]()


def check_can_write(folder: _core.CheckpointFolder, state: Any) -> None:
    """Skipped for an evaluator: a caller with a checkpoint to load, and no optimizer."""
    if folder.steps() and not trees.instances_in(state, Optimizer):
        return
    try:
        folder.check_can_write()
    except OSError as error:
        message = f"{error.strerror}; use another folder. {_IF_IT_ONLY_LOADS}"
        raise OSError(error.errno, message) from None


def at_first_step(state: Any, directory: Path, check: Callable[[], None]) -> None:
    """Calls `check` once, before any optimizer in `state` takes a step."""
    pending = [check]

    def hook(*_: Any) -> None:
        if not torch.compiler.is_compiling() and pending:
            try:
                pending.pop()()
            except UsageError as error:
                raise UsageError(f"{error}. {_IF_IT_ONLY_LOADS}") from None

    for wrapper in trees.instances_in(state, Optimizer):
        optimizer = getattr(wrapper, "optimizer", wrapper)
        if not hasattr(optimizer, "_optimizer_step_pre_hooks"):
            continue
        # A hook cannot remove itself while torch iterates, so the next resume does.
        handles = _hooks.setdefault(optimizer, {})
        if directory in handles:
            handles[directory].remove()
        handles[directory] = optimizer.register_step_pre_hook(hook)


class LastSaves:
    """Tells two runs of one process apart, by their having no object in common."""

    def __init__(self) -> None:
        self._saves: dict[Path, tuple[str, list[weakref.ref[Any]]]] = {}

    def note(self, path: Path, owners: list[Any]) -> None:
        self._saves[real_path(path.parent)] = path.name, list(map(weakref.ref, owners))

    def forget(self, directory: Path) -> None:
        self._saves.pop(real_path(directory), None)

    def check(self, path: Path, step: int, owners: list[Any], *, has_resumed: bool) -> None:
        """`owners` are the Checkpoints object, and the modules and optimizers of the state.

        New objects at a later step may belong to the same run, whose model has grown. They do not
        if this Checkpoints resumed before the last save, or if their optimizer took every step.
        """
        name, known = self._saves.get(real_path(path.parent), (path.name, []))
        last = path.with_name(name)
        is_shared = any(reference() is owner for reference in known for owner in owners)
        if is_shared or min(len(known), len(owners)) < 2 or not last.exists():
            return
        if has_resumed or last == path or max(map(_steps_taken_by, owners)) >= step:
            raise UsageError(
                f"{last} is from another run of this process, with another model; give each run "
                "its own folder, call resume() to continue that run, or remove its checkpoints"
            )


def _steps_taken_by(owner: Any) -> int:
    """SGD counts no steps, but torch counts the writes to a weight. The first initialised it."""
    if not isinstance(owner, Optimizer):
        return 0
    if counts := [state["step"] for state in owner.state.values() if "step" in state]:
        return int(counts[0])
    weights = optimizer_weights(owner)
    return max((weight._version - 1 for weight in weights if weight.requires_grad), default=0)
