"""`save_pretrained`, for both libraries: a pipeline holds models of each."""

import contextlib
import functools
import inspect
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lowtide import _errors
from lowtide._arguments import StrPath, as_path, check_floating
from lowtide._errors import UnsupportedError, UsageError
from lowtide._ranks.world import has_ranks
from lowtide._stateful import layers_of
from lowtide.integrations import _folders, _models
from lowtide.integrations._weight_files import Options

_MODEL_CARD = "README.md"


def save_pretrained(
    model: Any,
    folder: StrPath,
    *,
    dtype: torch.dtype | None = None,
    variant: str | None = None,
    max_shard_size: int | str | None = None,
    state_dict: Mapping[str, torch.Tensor] | None = None,
) -> None:
    """Like `model.save_pretrained(folder)`, but atomic, and through a few MiB of buffers.

    Under `torch.distributed`, only rank 0 writes.

    Args:
        model: A model or a diffusers pipeline. It is not changed.
        folder: Its other files stay, except for earlier shards of the same weights.
        dtype: Floating weights are cast to it on the way, but for those that the model keeps in
            fp32.
        variant: As for the library's own method.
        max_shard_size: Likewise. It counts the bytes after the cast.
        state_dict: Weights to save in place of the model's, such as `ema.weights()`.
    """
    folder = as_path(folder)
    check_floating(dtype)
    model = _unwrapped(model)
    if not callable(getattr(model, "save_pretrained", None)):
        raise TypeError(f"a {type(model).__name__} has no save_pretrained; use lowtide.save")
    if variant is not None and (not variant or "/" in variant):
        raise UsageError(f"{variant!r} cannot be a variant, which is part of a file's name")
    if state_dict is None:
        _refuse_sharded(model)
    elif not _models.is_streamable(model, state_dict):
        raise UsageError(f"state_dict= needs one model of plain weights, not {_name_of(model)}")
    elif not state_dict and _is_writer():
        raise UsageError("state_dict is empty")
    if not _is_writer():
        return
    options = Options(dtype, variant, max_shard_size)
    with _folders.staged(folder) as fresh:
        if _models.is_streamable(model, state_dict):
            _models.write(model, fresh, options, state_dict)
        else:
            if (folder / _MODEL_CARD).is_file():  # PEFT amends the one that it finds
                shutil.copyfile(folder / _MODEL_CARD, fresh / _MODEL_CARD)
            _write_by_its_own_method(model, fresh, options)


def _is_writer() -> bool:
    return not has_ranks() or torch.distributed.get_rank() == 0


def _name_of(model: Any) -> str:
    return f"this {type(model).__name__}"


def _unwrapped(model: Any) -> Any:
    return layers_of(model)[-1] if isinstance(model, nn.Module) else model


def _modules_of(model: Any) -> list[nn.Module]:
    parts = [model] if isinstance(model, nn.Module) else getattr(model, "components", {}).values()
    return [_unwrapped(part) for part in parts if isinstance(part, nn.Module)]


def _refuse_sharded(model: Any) -> None:
    for module in _modules_of(model):
        if any(type(w).__name__ in ("DTensor", "FlatParameter") for w in module.parameters()):
            raise UnsupportedError(
                f"{_name_of(module)} is sharded over ranks: gather it, and pass state_dict="
            )


def _streamable_within(module: nn.Module) -> Iterator[nn.Module]:
    if _models.is_streamable(module):
        yield module
    elif not _models.is_pretrained(module):
        for child in module.children():
            yield from _streamable_within(child)


def _write_by_its_own_method(whole: Any, folder: Path, options: Options) -> None:
    """A pipeline lays out the folder, and lowtide answers its calls to the models."""
    streamed: set[int] = set()

    def stream(model: nn.Module, save_directory: StrPath, **_: Any) -> None:
        _models.write(model, Path(save_directory), options)
        streamed.update(map(id, model.parameters()))

    modules = _modules_of(whole)
    known = inspect.signature(whole.save_pretrained).parameters
    wishes = {"variant": options.variant, "max_shard_size": options.max_shard_size}
    with contextlib.ExitStack() as undoing:
        for model in {model for module in modules for model in _streamable_within(module)}:
            vars(model)["save_pretrained"] = functools.partial(stream, model)
            undoing.callback(vars(model).pop, "save_pretrained")
        whole.save_pretrained(str(folder), **{n: v for n, v in wishes.items() if v and n in known})

    for module in modules:
        if all(id(weight) in streamed for weight in module.parameters()):
            continue
        why = (
            f"{_name_of(module)} is quantised or offloaded, or has adapters or its own way to save"
        )
        if options.dtype is not None:
            raise UnsupportedError(f"dtype= is refused, and nothing was saved: {why}")
        _errors.warn(f"the save is atomic, but its memory is not bounded: {why}")
