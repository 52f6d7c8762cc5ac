"""For accelerate.

Its hooks see only the models, and run only after the folder is made and older checkpoints are
removed. So `save_state` and `load_state` are also wrapped, on the given accelerator alone.
"""

from lowtide.integrations import _require

_require("accelerate")

import contextlib
import functools
import re
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils.other import TORCH_SAFE_GLOBALS
from torch import distributed

from lowtide import _core
from lowtide._distributed.rank_group import RankGroup
from lowtide._errors import UnsupportedError, UsageError
from lowtide._io.arguments import StrPath, as_path
from lowtide._io.loading.api import load
from lowtide._io.saving.api import save
from lowtide._phase import phase
from lowtide._state import tensor_info
from lowtide._state.loaders import hooks
from lowtide.integrations import _accelerate_resume
from lowtide.integrations._attributes import replaced
from lowtide.integrations._numbered_folders import NUMBERED, NumberedFolders, newest_in
from lowtide.integrations._staged_folder import staged_folder

__all__ = ["add_hooks"]

_WEIGHTS = re.compile(r"model(?:_(\d+))?\.safetensors")
# load_state reads these files if they exist, so an earlier save's must not stay.
_OPTIONAL = re.compile(
    r"(custom_checkpoint|random_states)_\d+\.pkl|dl_state_dict(_\d+)?\.bin|loader_orders_\d+\.pt"
)
_BARRIER_TIMEOUT = timedelta(minutes=5)


def add_hooks(accelerator: Accelerator, *, main_process_only: bool = False) -> None:
    """Makes `save_state` atomic, and streams models and optimizers in it and in `load_state`.

    Args:
        accelerator: Every rank must call `add_hooks`, with its own accelerator.
        main_process_only: The script calls `save_state` on the main process alone.
    """
    if not isinstance(accelerator, Accelerator):
        raise TypeError(f"add_hooks takes an Accelerator, not {type(accelerator).__name__}")
    kind = accelerator.distributed_type.value
    if kind != "NO" and not kind.startswith("MULTI_"):
        raise UnsupportedError(f"{kind} has checkpoints of its own, which add_hooks cannot write")
    if accelerator.project_configuration.save_on_each_node and accelerator.num_processes > 1:
        raise UnsupportedError("add_hooks commits one shared folder; turn off save_on_each_node")
    ranks = RankGroup() if main_process_only or accelerator.num_processes == 1 else _new_group()
    hooks.start_tracking(all_workers_report=True)
    numbered = NumberedFolders()
    accelerator.save_state = functools.partial(
        _save_state, accelerator, numbered, ranks, main_process_only
    )
    accelerator.load_state = functools.partial(_load_state, accelerator, numbered)


def _save_state(
    accelerator: Accelerator,
    numbered: NumberedFolders,
    ranks: RankGroup,
    main_process_only: bool,
    output_dir: StrPath | None = None,
    safe_serialization: bool = True,
    **options: Any,
) -> Path:
    project = accelerator.project_configuration
    is_numbered = project.automatic_checkpoint_naming
    if is_numbered:
        target = as_path(project.project_dir) / "checkpoints" / f"checkpoint_{project.iteration}"
    elif output_dir is None:
        raise UsageError("save_state needs a folder, unless automatic_checkpoint_naming is on")
    else:
        target = as_path(output_dir)
    if main_process_only and not accelerator.is_main_process:
        return target
    _wait_for_ranks(ranks)

    with phase("save"), contextlib.ExitStack() as staging:
        new_folder = None
        with ranks.sharing_errors():
            if accelerator.is_main_process:
                if is_numbered:
                    numbered.claim(target)
                # Stage outside checkpoints/, where load_state takes any folder for a checkpoint.
                home = as_path(project.project_dir) if is_numbered else None
                folder = staged_folder(target, home=home, is_stale=_is_stale)
                new_folder = staging.enter_context(folder)
        new_folder = ranks.broadcast(new_folder)
        assert new_folder is not None
        with ranks.sharing_errors():
            _write(accelerator, new_folder, safe_serialization, options)
        with ranks.sharing_errors():
            staging.close()
            project.iteration += 1
            if is_numbered and accelerator.is_main_process:
                numbered.prune(target, project.total_limit)
    return target


def _write(accelerator: Accelerator, folder: Path, is_safe: bool, options: dict[str, Any]) -> None:
    optimizers = accelerator._optimizers
    project = accelerator.project_configuration

    def streaming_hook(models: list[Any], weights: list[dict[str, Any]], output_dir: str) -> None:
        if accelerator.is_main_process:
            for number, state in enumerate(weights):
                model, torch_model, _ = _paths(folder, number)
                untied = _for_safetensors(state) if is_safe else None
                save(untied or state, model if untied else torch_model)
            for number, optimizer in enumerate(optimizers):
                save(optimizer.state_dict(), _paths(folder, number)[2])
        weights.clear()
        _accelerate_resume.save_orders(accelerator, folder)

    with (
        accelerator.register_save_state_pre_hook(streaming_hook),  # runs after the job's hooks
        replaced(accelerator, _optimizers=[]),
        replaced(project, automatic_checkpoint_naming=False, iteration=project.iteration),
    ):
        type(accelerator).save_state(accelerator, str(folder), is_safe, **options)


def _for_safetensors(state: dict[str, Any]) -> dict[str, Any] | None:
    """Keeps one name per tied weight, as accelerate's reader requires. None if impossible."""
    if not all(map(tensor_info.is_strided, state.values())):
        return None
    names = {tensor_info.identity_of(tensor): name for name, tensor in reversed(state.items())}
    untied = {name: state[name] for name in reversed(names.values())}
    storages = {tensor.untyped_storage()._cdata for tensor in untied.values()}
    return untied if len(storages) == len(untied) else None


def _is_stale(name: str, new_folder: Path) -> bool:
    """Whether a file of an earlier save would be read with the new one."""
    if weights := _WEIGHTS.fullmatch(name):
        return _paths(new_folder, int(weights[1] or 0))[1].exists()
    return _OPTIONAL.fullmatch(name) is not None


def _load_state(
    accelerator: Accelerator,
    numbered: NumberedFolders,
    input_dir: StrPath | None = None,
    load_kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> None:
    given = {"load_kwargs": load_kwargs} if load_kwargs else {}  # new in accelerate 1.8
    optimizers = accelerator._optimizers
    project = accelerator.project_configuration
    weights_only = (load_kwargs or {}).get("weights_only", True)
    input_dir = None if input_dir is None else str(as_path(input_dir))
    project_dir = project.project_dir
    if input_dir is None and project_dir is not None:
        project_dir = str(as_path(project_dir))
        if project.automatic_checkpoint_naming:
            input_dir = newest_in(Path(project_dir, "checkpoints"))
    saved_as = None if input_dir is None else Path(input_dir)
    if saved_as and (whole := _core.whole_copy_of(saved_as)):  # a kill has interrupted its commit
        input_dir = str(whole)

    def streaming_hook(models: list[Any], input_dir: str) -> None:
        folder = Path(input_dir)
        if options.keys() <= {"strict", "map_location"}:  # other options need load_state_dict
            for number, module in enumerate(models):
                model, torch_model, _ = _paths(folder, number)
                path = torch_model if torch_model.exists() and not model.exists() else model
                load(path, into=module, strict=options.get("strict", True))
            models.clear()
        for number, optimizer in enumerate(optimizers):
            load(_paths(folder, number)[2], into=optimizer.optimizer, weights_only=weights_only)
        _accelerate_resume.restore(accelerator, folder)
        folder = saved_as or folder
        if project.automatic_checkpoint_naming and (match := NUMBERED.fullmatch(folder.name)):
            numbered.note_loaded(folder)
            project.iteration = max(project.iteration, int(match[1]) + 1)

    allowed = torch.serialization.get_safe_globals()
    with (
        phase("load"),
        accelerator.register_load_state_pre_hook(streaming_hook),
        replaced(accelerator, _optimizers=[]),
        replaced(project, project_dir=project_dir),
        torch.serialization.safe_globals([g for g in TORCH_SAFE_GLOBALS if g not in allowed]),
    ):
        type(accelerator).load_state(accelerator, input_dir, **given, **options)


def _paths(folder: Path, number: int) -> tuple[Path, Path, Path]:
    """The paths of a model as safetensors, of that model as a torch file, and of an optimizer."""
    end = f"_{number}" if number else ""
    return (
        folder / f"model{end}.safetensors",
        folder / f"pytorch_model{end}.bin",
        folder / f"optimizer{end}.bin",
    )


def _new_group() -> RankGroup:
    """A separate process group, so that a stray save cannot pair up with gradient all-reduces."""
    group = distributed.new_group(backend="gloo")
    assert isinstance(group, distributed.ProcessGroup)  # every rank is a member
    return RankGroup(group)


def _wait_for_ranks(ranks: RankGroup) -> None:
    """Only rank 0 has a timeout: the other ranks may wait long while rank 0 does extra work."""
    if ranks.group is None:
        return
    try:
        distributed.monitored_barrier(ranks.group, _BARRIER_TIMEOUT if ranks.rank == 0 else None)
    except RuntimeError as error:
        remedy = "If only the main process saves, pass add_hooks main_process_only=True."
        raise UsageError(f"not every rank came to the save. {remedy}") from error
