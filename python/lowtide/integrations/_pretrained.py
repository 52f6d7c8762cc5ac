"""`save_pretrained` for both transformers and diffusers, since a pipeline holds models of each."""

import contextlib
import copy
import functools
import inspect
import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lowtide import _core
from lowtide._errors import UnsupportedError, UsageError, warn
from lowtide._io.arguments import StrPath, as_path, check_floating
from lowtide._io.loading.pretrained.libraries import diffusers_base, transformers_base
from lowtide._io.progress import progress_bar
from lowtide._io.saving import plan
from lowtide._io.saving.api import stream_and_commit
from lowtide._io.saving.collect import TensorRecord
from lowtide._runtime import global_rank
from lowtide._state import lazy_values, tensor_info
from lowtide._state.lazy_values import TensorLike
from lowtide._state.stateful import unwrap
from lowtide.integrations._lazy_conversion import convert_lazily
from lowtide.integrations._staged_folder import staged_folder

_MODEL_CARD = "README.md"

_State = Mapping[str, Tensor]
_Records = dict[str, TensorRecord]


class _Options(NamedTuple):
    dtype: torch.dtype | None
    variant: str | None
    max_shard_size: int | str | None


def save_pretrained(
    model: Any,
    folder: StrPath,
    *,
    dtype: torch.dtype | None = None,
    variant: str | None = None,
    max_shard_size: int | str | None = None,
    state_dict: Mapping[str, Tensor] | None = None,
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
    model = unwrap(model)
    if not callable(getattr(model, "save_pretrained", None)):
        raise TypeError(f"a {type(model).__name__} has no save_pretrained; use lowtide.save")
    if variant is not None and (not variant or "/" in variant):
        raise UsageError(f"{variant!r} cannot be a variant, which is part of a file's name")
    if state_dict is None:
        _refuse_sharded(model)
    elif not _is_streamable(model, state_dict):
        raise UsageError(f"state_dict= needs one model of plain weights, not {_describe(model)}")
    elif not state_dict and global_rank() == 0:
        raise UsageError("state_dict is empty")
    if global_rank() > 0:
        return
    options = _Options(dtype, variant, max_shard_size)
    with staged_folder(folder) as new_folder:
        if _is_streamable(model, state_dict):
            _write_model(model, new_folder, options, state_dict)
        else:
            if (folder / _MODEL_CARD).is_file():  # PEFT updates an existing model card
                shutil.copyfile(folder / _MODEL_CARD, new_folder / _MODEL_CARD)
            _write_with_save_pretrained(model, new_folder, options)


def _describe(model: Any) -> str:
    return f"this {type(model).__name__}"


def _modules_of(model: Any) -> list[nn.Module]:
    parts = [model] if isinstance(model, nn.Module) else getattr(model, "components", {}).values()
    return [unwrap(part) for part in parts if isinstance(part, nn.Module)]


def _refuse_sharded(model: Any) -> None:
    for module in _modules_of(model):
        if any(type(w).__name__ in ("DTensor", "FlatParameter") for w in module.parameters()):
            raise UnsupportedError(
                f"{_describe(module)} is sharded over ranks: gather it, and pass state_dict="
            )


def _streamable_within(module: nn.Module) -> Iterator[nn.Module]:
    if _is_streamable(module):
        yield module
    elif not _writes_own_weights(module):
        for child in module.children():
            yield from _streamable_within(child)


def _write_with_save_pretrained(owner: Any, folder: Path, options: _Options) -> None:
    """Lets a pipeline lay out the folder, but streams each model that it asks to save."""
    streamed: set[int] = set()

    def stream(model: nn.Module, save_directory: StrPath, **_: Any) -> None:
        _write_model(model, Path(save_directory), options)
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


def _writes_own_weights(model: Any) -> bool:
    """False if the model's `save_pretrained` only calls that of its parts."""
    if base := diffusers_base(model):
        return type(model).save_pretrained is base.save_pretrained
    return transformers_base(model) is not None


def _is_streamable(model: Any, state: _State | None = None) -> bool:
    if not _writes_own_weights(model) or getattr(model, "hf_quantizer", None) is not None:
        return False
    if transformers_base(model) and model._hf_peft_config_loaded:
        return False
    return state is not None or not any(weight.is_meta for weight in model.parameters())


def _write_model(model: Any, folder: Path, options: _Options, state: _State | None = None) -> None:
    """Writes one model, as the files that `from_pretrained` looks for."""
    folder.mkdir(parents=True, exist_ok=True)
    state = dict(model.state_dict() if state is None else state)
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"state_dict[{name!r}] is a {type(value).__name__}, not a tensor")
        lazy_values.check_streamable(f"state_dict[{name!r}]", value)
    if base := transformers_base(model):
        _write_transformers_configs(model, folder, options.dtype)
        stem, records = "model", _transformers_records(model, state, options.dtype)
    else:
        base = diffusers_base(model)
        model.save_config(folder)
        stem, records = "diffusion_pytorch_model", _diffusers_records(model, state, options.dtype)
    default_size = inspect.signature(base.save_pretrained).parameters["max_shard_size"].default
    totals = {"total_parameters": model.num_parameters()} if stem == "model" else {}
    _write_weights(records, folder, stem, options, default_size, totals)


def _record(name: str, value: TensorLike, dtype: torch.dtype | None) -> TensorRecord:
    written = tensor_info.dtype_after_cast(dtype, value.dtype)
    return TensorRecord(f"state_dict[{name!r}]", value, written)


def _diffusers_records(model: Any, state: _State, dtype: torch.dtype | None) -> _Records:
    in_fp32 = model._keep_in_fp32_modules or []
    in_fp32 = {in_fp32} if isinstance(in_fp32, str) else set(in_fp32)
    return {
        name: _record(name, tensor, dtype if in_fp32.isdisjoint(name.split(".")) else None)
        for name, tensor in state.items()
    }


def _write_transformers_configs(model: Any, folder: Path, dtype: torch.dtype | None) -> None:
    # With an empty state dict, this writes only the configs and a custom model's code.
    type(model).save_pretrained(model, folder, state_dict={})
    if dtype is not None:  # from_pretrained takes its default dtype from the config
        config = copy.deepcopy(model.config)
        _set_dtype(config, dtype)
        config.save_pretrained(folder)


def _set_dtype(config: Any, dtype: torch.dtype) -> None:
    for key in _dtype_keys(config):
        setattr(config, key, str(dtype).removeprefix("torch."))
    for name in config.sub_configs:
        part = getattr(config, name, None)
        if part is not None and any(getattr(part, key) for key in _dtype_keys(part)):
            _set_dtype(part, dtype)


def _dtype_keys(config: Any) -> set[str]:
    """transformers 4.56 renamed it. An earlier release has both after reading a later config."""
    return {"dtype", "torch_dtype"}.intersection(vars(config))


def _transformers_records(model: Any, state: _State, dtype: torch.dtype | None) -> _Records:
    ignored = model._keys_to_ignore_on_save or ()
    state = _untied(model, {name: tensor for name, tensor in state.items() if name not in ignored})
    patterns = [glob.replace("*", ".*") for glob in _kept_in_fp32(model, dtype)]
    in_fp32 = {name for name in state if any(re.search(pattern, name) for pattern in patterns)}
    converted = convert_lazily(functools.partial(_as_in_the_file, model), state)
    return {
        name: _record(name, value, dtype if in_fp32.isdisjoint(sources) else None)
        for name, (value, sources) in converted.items()
    }


def _kept_in_fp32(model: Any, dtype: torch.dtype | None) -> list[str]:
    """The modules that `from_pretrained` would not cast to `dtype`."""
    modules: list[str] = []
    if dtype is torch.float16:
        modules += model._keep_in_fp32_modules or ()
    if dtype in (torch.float16, torch.bfloat16):
        modules += getattr(model, "_keep_in_fp32_modules_strict", None) or ()
    return modules


def _as_in_the_file(model: Any, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights under the names, and in the shapes, that transformers would write."""
    save = transformers_base(model).save_pretrained
    if "save_function" not in inspect.signature(save).parameters:  # from transformers 5 on
        from transformers.core_model_loading import revert_weight_conversion

        return dict(revert_weight_conversion(model, weights))
    written: dict[str, Tensor] = {}
    with tempfile.TemporaryDirectory() as unused:
        save(
            model,
            unused,
            is_main_process=False,
            state_dict=weights,
            safe_serialization=False,
            save_function=lambda shard, _path: written.update(shard),
        )
    return written


def _untied(model: Any, state: _State) -> _State:
    """Drops the names that the model declares as tied, except for a weight's last name."""
    from transformers.modeling_utils import _get_tied_weight_keys

    patterns = _get_tied_weight_keys(model)
    uses = Counter(map(tensor_info.identity_of, state.values()))
    untied = dict(state)
    for name in sorted(state):
        identity = tensor_info.identity_of(state[name])
        if uses[identity] > 1 and any(re.search(pattern, name) for pattern in patterns):
            uses[identity] -= 1
            del untied[name]
    return untied


def _write_weights(
    records: _Records,
    folder: Path,
    stem: str,
    options: _Options,
    default_shard_size: str,
    totals: dict[str, int],
) -> None:
    size = default_shard_size if options.max_shard_size is None else options.max_shard_size
    shards = _into_shards(records, plan.max_shard_bytes(size))
    variant = f".{options.variant}" if options.variant else ""
    if len(shards) == 1:
        _write_file(records, folder / f"{stem}{variant}.safetensors")
        return
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        name = f"{stem}{variant}-{number:05}-of-{len(shards):05}.safetensors"
        _write_file(shard, folder / name)
        weight_map |= dict.fromkeys(shard, name)
    metadata = totals | {"total_size": sum(record.size for record in records.values())}
    index = json.dumps({"metadata": metadata, "weight_map": weight_map}, indent=2, sort_keys=True)
    (folder / f"{stem}.safetensors.index{variant}.json").write_text(index + "\n")


def _into_shards(records: _Records, max_bytes: int) -> list[_Records]:
    shards: list[_Records] = [{}]
    size = 0
    for name, record in records.items():
        if size > 0 and size + record.size > max_bytes:
            shards.append({})
            size = 0
        shards[-1][name] = record
        size += record.size
    return shards


def _write_file(records: _Records, path: Path) -> None:
    """Unlike `lowtide.save`, allows a different dtype for each tensor."""
    listing = plan.safetensors_listing(records)
    with progress_bar(f"saving {path.name}") as progress:
        staged = _core.begin_safetensors(progress, path, listing, {}, plan.is_repeatable(records))
        stream_and_commit(records, staged)
