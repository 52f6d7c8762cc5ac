"""Makes the checkpoint folders of `Trainer` and accelerate appear whole, for `lowtide run --fix`.

The framework's own method does the writing, and is only given another folder. The probe calls the
public functions here, in place of that method.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lowtide import _core
from lowtide._io.arguments import StrPath
from lowtide._runtime import global_rank
from lowtide.integrations import _unmet_need
from lowtide.integrations._attributes import replaced
from lowtide.integrations._hidden_folder import (
    NOT_UPLOADED,
    HiddenFolder,
    clear_leftovers,
    has_room_for_a_copy,
    is_hidden,
    remove_at_once,
)
from lowtide.integrations._numbered_folders import NUMBERED
from lowtide.integrations._staged_folder import has_visible_files

__all__ = ["before_resume", "last_checkpoint", "remove_at_once", "save_accelerate", "save_trainer"]

Method = Callable[..., Any]
Report = Callable[[str | None, float], None]  # why the folder was written in place, and the time

_TRAINER_STATE = "trainer_state.json"
_TRAINER_WRITERS = (
    "save_model",
    "_save_optimizer_and_scheduler",
    "_save_scaler",
    "_save_rng_state",
)
# Seconds that rank 0 waits, once, for a rank that may never come to the save. Under `Trainer` every
# rank does come; under accelerate, many scripts save on rank 0 alone.
_TRAINER_GRACE, _ACCELERATE_GRACE = 60.0, 2.0
_MISSING_PATH = re.compile("does not exist|No such file")

_open_targets: set[Path] = set()  # a signal handler may save in the middle of a save


def save_trainer(report: Report, original: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """For `Trainer._save_checkpoint(model, trial)`."""
    if need := _unmet_need("transformers"):
        report(f"lowtide needs {need}", 0)
        return original(trainer, *args, **kwargs)
    run_dir = trainer._get_output_dir(trial=args[1] if len(args) > 1 else kwargs.get("trial"))
    as_given = os.path.join(run_dir, f"checkpoint-{trainer.state.global_step}")
    target = Path(as_given).absolute()

    def write(folder: HiddenFolder) -> Any:
        if not (target / _TRAINER_STATE).exists():
            folder.adopt_target()
        with _redirecting_trainer(trainer, folder, as_given):
            return original(trainer, *args, **kwargs)

    is_uploaded = trainer.args.push_to_hub and global_rank() == 0
    with _upload_proof_home(target.parent) if is_uploaded else contextlib.nullcontext() as place:
        return _save(
            report, target, place, _TRAINER_GRACE, write, lambda: original(trainer, *args, **kwargs)
        )


@contextlib.contextmanager
def _redirecting_trainer(trainer: Any, folder: HiddenFolder, as_given: str) -> Iterator[None]:
    """The state is written last. The commit follows at once, before the upload and the rotation."""
    state, save_state = trainer.state, trainer.state.save_to_json

    def redirected(method: Method) -> Method:
        def call(output_dir: Any = None, *args: Any, **kwargs: Any) -> Any:
            if output_dir != as_given or folder.path == folder.target:
                return method(output_dir, *args, **kwargs)
            # The trainer will look for the best checkpoint on the disk, where this one is not yet.
            is_best = getattr(state, "best_global_step", None) == state.global_step > 0
            if is_best and trainer.args.save_strategy != "no":
                state.best_model_checkpoint = as_given
            return method(str(folder.path), *args, **kwargs)

        return call

    def save_and_commit(json_path: Any) -> None:
        if json_path != os.path.join(as_given, _TRAINER_STATE):
            save_state(json_path)
            return
        save_state(str(folder.path / _TRAINER_STATE))
        folder.commit()

    names = [name for name in _TRAINER_WRITERS if hasattr(trainer, name)]
    writers = {name: redirected(getattr(trainer, name)) for name in names}
    with replaced(trainer, **writers), replaced(state, save_to_json=save_and_commit):
        yield


@contextlib.contextmanager
def _upload_proof_home(run_dir: Path) -> Iterator[Path]:
    home = run_dir / NOT_UPLOADED
    with contextlib.suppress(OSError):
        home.mkdir(parents=True, exist_ok=True)
    try:
        yield home
    finally:
        with contextlib.suppress(OSError):
            home.rmdir()


def save_accelerate(
    report: Report,
    original: Method,
    accelerator: Any,
    output_dir: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """For `Accelerator.save_state`."""

    def save_to(folder: Any) -> Any:
        return original(accelerator, folder, *args, **kwargs)

    if need := _unmet_need("accelerate"):
        report(f"lowtide needs {need}", 0)
        return save_to(output_dir)
    if accelerator.project_configuration.automatic_checkpoint_naming:
        return _save_numbered(report, accelerator, save_to)
    if not isinstance(output_dir, str | Path) or _has_other_uses(Path(output_dir)):
        return save_to(output_dir)
    target = Path(output_dir).absolute()

    def write(folder: HiddenFolder) -> Any:
        if target.name[-1:].isdigit() and target.is_dir() and not os.listdir(target):
            folder.adopt_target()
        save_to(folder.path if isinstance(output_dir, Path) else str(folder.path))
        return Path(output_dir)

    return _save(report, target, None, _ACCELERATE_GRACE, write, lambda: save_to(output_dir))


def _has_other_uses(folder: Path) -> bool:
    """The job's working directory, and the folders above it, are more than a checkpoint."""
    return Path.cwd().is_relative_to(folder.resolve())


def _save_numbered(report: Report, accelerator: Any, save_to: Method) -> Any:
    """As accelerate does it, except that old checkpoints go after the new one is whole."""
    project = accelerator.project_configuration
    parent = Path(project.project_dir, "checkpoints")
    target = parent / f"checkpoint_{project.iteration}"
    names = os.listdir(parent) if parent.is_dir() else []
    if target.name in names or not all(map(NUMBERED.fullmatch, names)):
        report("accelerate's folder has other entries than earlier checkpoints", 0)
        return save_to(None)
    old = [parent / name for name in sorted(names, key=lambda name: int(name.split("_")[1]))]
    is_pruned = project.total_limit is not None and accelerator.is_main_process
    surplus = old[: max(len(old) + 1 - project.total_limit, 0)] if is_pruned else []
    if surplus and not has_room_for_a_copy(old[-1]):
        while surplus:
            shutil.rmtree(surplus.pop(0))
    accelerator.wait_for_everyone()

    def write_to(folder: Path) -> Path:
        with replaced(project, automatic_checkpoint_naming=False):
            save_to(str(folder))
        return target

    _save(
        report,
        target.absolute(),
        parent.parent,
        _TRAINER_GRACE,  # every rank has just been at the barrier
        lambda folder: write_to(folder.path),
        lambda: write_to(target),
    )
    for folder in surplus:
        shutil.rmtree(folder)
    return target


def last_checkpoint(folder: StrPath) -> str | None:
    """For transformers' `get_last_checkpoint`. Where a folder cannot be renamed, a kill may leave
    the newest checkpoint empty, or with some of its files still in the hidden folder."""
    names = [name for name in os.listdir(folder) if re.fullmatch(r"checkpoint-\d+", name)]
    for name in sorted(names, key=lambda name: int(name.split("-")[1]), reverse=True):
        path = os.path.join(folder, name)
        if whole := _core.whole_copy_of(Path(path)):
            return str(whole)
        if has_visible_files(Path(path)):
            return path
    return None


def before_resume(checkpoint: Any) -> None:
    """The resumed job may have nothing left to save, so the leftovers of the kill go now."""
    if isinstance(checkpoint, str | Path):
        _core.whole_copy_of(Path(checkpoint))  # finishes a commit that the kill has interrupted
        parent = Path(checkpoint).absolute().parent
        clear_leftovers(parent)
        clear_leftovers(parent.parent if parent.name == "checkpoints" else parent / NOT_UPLOADED)


def _save(
    report: Report,
    target: Path,
    home: Path | None,
    grace: float,
    write: Callable[[HiddenFolder], Any],
    write_in_place: Callable[[], Any],
) -> Any:
    if is_hidden(target) or _open_targets:
        return write_in_place()
    folder = HiddenFolder(target, home, grace)
    _open_targets.add(target)
    try:
        with folder:
            result = write(folder)
            folder.commit()
    except Exception as error:
        # The job's own code may write to the real path, or read beside the folder that it is given.
        # Several ranks could not agree to try again.
        is_first_try = folder.writers.is_alone and not (folder.fallback or folder.is_committed)
        if not (is_first_try and _MISSING_PATH.search(str(error))):
            raise
    else:
        if folder.writers.is_leader:
            report(folder.fallback, folder.seconds)
        return result
    finally:
        _open_targets.discard(target)
    HiddenFolder.refusal = "the job's own code needs the folder to be in place"
    report(HiddenFolder.refusal, folder.seconds)
    return write_in_place()
