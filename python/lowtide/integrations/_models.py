"""Writes the files of one model of transformers or diffusers."""

import copy
import inspect
import re
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lowtide import _tensors, _values
from lowtide._writing import Item
from lowtide.integrations._rehearsal import rehearsed
from lowtide.integrations._weight_files import Options, write_weights

State = Mapping[str, Tensor]


def _base_in(library: str, model: Any) -> Any:
    """The library's class of models, if this is one. Neither library needs the other."""
    home, name = {
        "transformers": ("transformers.modeling_utils", "PreTrainedModel"),
        "diffusers": ("diffusers.models.modeling_utils", "ModelMixin"),
    }[library]
    base = getattr(sys.modules.get(home), name, None)
    return base if base and isinstance(model, base) else None


def is_pretrained(model: Any) -> bool:
    """Whether it writes its own weights, rather than asking the models in it to."""
    if base := _base_in("diffusers", model):
        return type(model).save_pretrained is base.save_pretrained
    return _base_in("transformers", model) is not None


def is_streamable(model: Any, state: State | None = None) -> bool:
    if not is_pretrained(model) or getattr(model, "hf_quantizer", None) is not None:
        return False
    if _base_in("transformers", model) and model._hf_peft_config_loaded:
        return False
    return state is not None or not any(weight.is_meta for weight in model.parameters())


def write(model: Any, folder: Path, options: Options, state: State | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    state = dict(model.state_dict() if state is None else state)
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"state_dict[{name!r}] is a {type(value).__name__}, not a tensor")
        _values.check_streamable(f"state_dict[{name!r}]", value)
    if base := _base_in("transformers", model):
        _write_transformers_configs(model, folder, options.dtype)
        stem, items = "model", _transformers_items(model, state, options.dtype)
    else:
        base = _base_in("diffusers", model)
        model.save_config(folder)
        stem, items = "diffusion_pytorch_model", _diffusers_items(model, state, options.dtype)
    usual_size = inspect.signature(base.save_pretrained).parameters["max_shard_size"].default
    write_weights(items, folder, stem, options, usual_size)


def _item(name: str, value: _values.Value, dtype: torch.dtype | None) -> Item:
    return Item(f"state_dict[{name!r}]", value, _tensors.cast_to(dtype, value.dtype))


def _diffusers_items(model: Any, state: State, dtype: torch.dtype | None) -> dict[str, Item]:
    kept = model._keep_in_fp32_modules or []
    kept = {kept} if isinstance(kept, str) else set(kept)
    return {
        name: _item(name, tensor, dtype if kept.isdisjoint(name.split(".")) else None)
        for name, tensor in state.items()
    }


def _write_transformers_configs(model: Any, folder: Path, dtype: torch.dtype | None) -> None:
    # With no weights to write, it writes the rest: the configs, and the code of a custom model.
    type(model).save_pretrained(model, folder, state_dict={})
    if dtype is not None:  # from_pretrained takes its default from here
        config = copy.deepcopy(model.config)
        _set_dtype(config, dtype)
        config.save_pretrained(folder)


def _set_dtype(config: Any, dtype: torch.dtype) -> None:
    config.dtype = dtype
    for name in config.sub_configs:
        part = getattr(config, name, None)
        if part is not None and part.dtype is not None:
            _set_dtype(part, dtype)


def _transformers_items(model: Any, state: State, dtype: torch.dtype | None) -> dict[str, Item]:
    from transformers.core_model_loading import revert_weight_conversion

    ignored = model._keys_to_ignore_on_save or ()
    state = _untied(model, {name: tensor for name, tensor in state.items() if name not in ignored})
    patterns = [glob.replace("*", ".*") for glob in model._get_dtype_plan(dtype)]
    kept = {name for name in state if any(re.search(pattern, name) for pattern in patterns)}
    converted = rehearsed(lambda weights: revert_weight_conversion(model, weights), state)
    return {
        name: _item(name, value, dtype if kept.isdisjoint(sources) else None)
        for name, (value, sources) in converted.items()
    }


def _untied(model: Any, state: State) -> State:
    from transformers.modeling_utils import remove_tied_weights_from_state_dict

    # It is shown only the tied ones, since it would clone other views of one storage.
    uses = Counter(map(_tensors.identity_of, state.values()))
    tied = {
        name: tensor for name, tensor in state.items() if uses[_tensors.identity_of(tensor)] > 1
    }
    dropped = tied.keys() - remove_tied_weights_from_state_dict(dict(tied), model).keys()
    return {name: tensor for name, tensor in state.items() if name not in dropped}
