"""Writes one model of transformers or diffusers, as the files that `from_pretrained` looks for."""

import copy
import inspect
import json
import re
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowtide import _core
from lowtide._io.progress import progress_bar
from lowtide._io.saving import plan
from lowtide._io.saving.collect import TensorRecord
from lowtide._io.saving.commit import commit
from lowtide._io.saving.stream import stream
from lowtide._state import lazy_values, tensor_info
from lowtide._state.lazy_values import TensorLike
from lowtide.integrations._lazy_conversion import convert_lazily

State = Mapping[str, Tensor]
_Records = dict[str, TensorRecord]


class SaveOptions(NamedTuple):
    dtype: torch.dtype | None
    variant: str | None
    max_shard_size: int | str | None


def _base_class(library: str, model: Any) -> Any:
    """The library's base class of models, if `model` is one. Imports neither library."""
    module, name = {
        "transformers": ("transformers.modeling_utils", "PreTrainedModel"),
        "diffusers": ("diffusers.models.modeling_utils", "ModelMixin"),
    }[library]
    base = getattr(sys.modules.get(module), name, None)
    return base if base and isinstance(model, base) else None


def is_pretrained(model: Any) -> bool:
    """Whether the model's `save_pretrained` writes weights itself, instead of delegating."""
    if base := _base_class("diffusers", model):
        return type(model).save_pretrained is base.save_pretrained
    return _base_class("transformers", model) is not None


def is_streamable(model: Any, state: State | None = None) -> bool:
    if not is_pretrained(model) or getattr(model, "hf_quantizer", None) is not None:
        return False
    if _base_class("transformers", model) and model._hf_peft_config_loaded:
        return False
    return state is not None or not any(weight.is_meta for weight in model.parameters())


def write_model(model: Any, folder: Path, options: SaveOptions, state: State | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    state = dict(model.state_dict() if state is None else state)
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"state_dict[{name!r}] is a {type(value).__name__}, not a tensor")
        lazy_values.check_streamable(f"state_dict[{name!r}]", value)
    if base := _base_class("transformers", model):
        _write_transformers_configs(model, folder, options.dtype)
        stem, records = "model", _transformers_records(model, state, options.dtype)
    else:
        base = _base_class("diffusers", model)
        model.save_config(folder)
        stem, records = "diffusion_pytorch_model", _diffusers_records(model, state, options.dtype)
    default_size = inspect.signature(base.save_pretrained).parameters["max_shard_size"].default
    _write_weights(records, folder, stem, options, default_size)


def _record(name: str, value: TensorLike, dtype: torch.dtype | None) -> TensorRecord:
    written = tensor_info.dtype_after_cast(dtype, value.dtype)
    return TensorRecord(f"state_dict[{name!r}]", value, written)


def _diffusers_records(model: Any, state: State, dtype: torch.dtype | None) -> _Records:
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
    config.dtype = dtype
    for name in config.sub_configs:
        part = getattr(config, name, None)
        if part is not None and part.dtype is not None:
            _set_dtype(part, dtype)


def _transformers_records(model: Any, state: State, dtype: torch.dtype | None) -> _Records:
    from transformers.core_model_loading import revert_weight_conversion

    ignored = model._keys_to_ignore_on_save or ()
    state = _untied(model, {name: tensor for name, tensor in state.items() if name not in ignored})
    patterns = [glob.replace("*", ".*") for glob in model._get_dtype_plan(dtype)]
    in_fp32 = {name for name in state if any(re.search(pattern, name) for pattern in patterns)}
    converted = convert_lazily(lambda weights: revert_weight_conversion(model, weights), state)
    return {
        name: _record(name, value, dtype if in_fp32.isdisjoint(sources) else None)
        for name, (value, sources) in converted.items()
    }


def _untied(model: Any, state: State) -> State:
    from transformers.modeling_utils import remove_tied_weights_from_state_dict

    # Pass only the tied tensors, since transformers would clone other views of a storage.
    uses = Counter(map(tensor_info.identity_of, state.values()))
    tied = {name: t for name, t in state.items() if uses[tensor_info.identity_of(t)] > 1}
    dropped = tied.keys() - remove_tied_weights_from_state_dict(dict(tied), model).keys()
    return {name: tensor for name, tensor in state.items() if name not in dropped}


def _write_weights(
    records: _Records, folder: Path, stem: str, options: SaveOptions, default_shard_size: str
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
    metadata = {"total_size": sum(record.size for record in records.values())}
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
    with (
        progress_bar(f"saving {path.name}") as progress,
        closing(_core.begin_safetensors(progress, path, listing, {})) as staged,
    ):
        stream(records, staged)
        commit(staged)
