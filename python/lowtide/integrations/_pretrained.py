"""`save_pretrained` for both transformers and diffusers, since a pipeline holds models of each."""

import contextlib
import functools
import inspect
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lowtide._errors import UnsupportedError, UsageError, warn
from lowtide._io.arguments import StrPath, as_path, check_floating
from lowtide._runtime import is_distributed
from lowtide._state.stateful import unwrap
from lowtide.integrations._models import SaveOptions, is_pretrained, is_streamable, write_model
from lowtide.integrations._staged_folder import staged_folder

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
        dtype: Floating-point weights are cast to it as they are written, except for those that the
            model keeps in fp32.
        variant: As for the library's own method.
        max_shard_size: As for the library's own method. It counts the bytes after the cast.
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
    elif not is_streamable(model, state_dict):
        raise UsageError(f"state_dict= needs one model of plain weights, not {_describe(model)}")
    elif not state_dict and _is_writer():
        raise UsageError("state_dict is empty")
    if not _is_writer():
        return
    options = SaveOptions(dtype, variant, max_shard_size)
    with staged_folder(folder) as new_folder:
        if is_streamable(model, state_dict):
            write_model(model, new_folder, options, state_dict)
        else:
            if (folder / _MODEL_CARD).is_file():  # PEFT updates an existing model card
                shutil.copyfile(folder / _MODEL_CARD, new_folder / _MODEL_CARD)
            _write_with_save_pretrained(model, new_folder, options)


def _is_writer() -> bool:
    return not is_distributed() or torch.distributed.get_rank() == 0


def _describe(model: Any) -> str:
    return f"this {type(model).__name__}"


def _unwrapped(model: Any) -> Any:
    return unwrap(model) if isinstance(model, nn.Module) else model


def _modules_of(model: Any) -> list[nn.Module]:
    parts = [model] if isinstance(model, nn.Module) else getattr(model, "components", {}).values()
    return [_unwrapped(part) for part in parts if isinstance(part, nn.Module)]


def _refuse_sharded(model: Any) -> None:
    for module in _modules_of(model):
        if any(type(w).__name__ in ("DTensor", "FlatParameter") for w in module.parameters()):
            raise UnsupportedError(
                f"{_describe(module)} is sharded over ranks: gather it, and pass state_dict="
            )


def _streamable_within(module: nn.Module) -> Iterator[nn.Module]:
    if is_streamable(module):
        yield module
    elif not is_pretrained(module):
        for child in module.children():
            yield from _streamable_within(child)


def _write_with_save_pretrained(owner: Any, folder: Path, options: SaveOptions) -> None:
    """Lets a pipeline lay out the folder, but streams each model that it asks to save."""
    streamed: set[int] = set()

    def stream(model: nn.Module, save_directory: StrPath, **_: Any) -> None:
        write_model(model, Path(save_directory), options)
        streamed.update(map(id, model.parameters()))

    modules = _modules_of(owner)
    known = inspect.signature(owner.save_pretrained).parameters
    given = {"variant": options.variant, "max_shard_size": options.max_shard_size}
    with contextlib.ExitStack() as undo:
        for model in {model for module in modules for model in _streamable_within(module)}:
            vars(model)["save_pretrained"] = functools.partial(stream, model)
            undo.callback(vars(model).pop, "save_pretrained")
        owner.save_pretrained(str(folder), **{n: v for n, v in given.items() if v and n in known})

    for module in modules:
        if all(id(weight) in streamed for weight in module.parameters()):
            continue
        why = (
            f"{_describe(module)} is quantised or offloaded, or has adapters or its own way to save"
        )
        if options.dtype is not None:
            raise UnsupportedError(f"dtype= is refused, and nothing was saved: {why}")
        warn(f"the save is atomic, but its memory is not bounded: {why}")
