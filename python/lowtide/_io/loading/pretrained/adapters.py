"""Loads a PEFT adapter's file, which has no base weights, and no adapter's name in its keys."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from lowtide._errors import FormatError, warn
from lowtide._io.loading import names
from lowtide._io.loading.load_plan import LoadPlan
from lowtide._io.loading.pretrained.libraries import Weights, diffusers_base, transformers_base
from lowtide._io.loading.pretrained.renaming import Rules
from lowtide._io.loading.stored import StoredTensor

PIPELINE_FILE = "pytorch_lora_weights."
_PREFIX = "base_model.model."  # in a PeftModel's keys, and in the files of transformers' adapters
# These settings scale the adapter's output, and a mismatch would not show in any shape.
_SCALES = ("lora_alpha", "alpha_pattern", "use_rslora", "alpha")


def file_of(plan: LoadPlan, saved: Weights) -> Path:
    """`plan.path` may be a folder."""
    first = next(iter(saved.values()), None)
    return first.entry.file.path if isinstance(first, StoredTensor) else plan.path


def is_adapter_file(file: Path) -> bool:
    return file.name.startswith(("adapter_model.", PIPELINE_FILE))


class Adapter:
    """The adapter of `model` that a file is for."""

    def __init__(self, plan: LoadPlan, model: Any, live: Weights, saved: Weights) -> None:
        from peft import get_peft_model_state_dict

        self._plan, self._model, self._live, self._saved = plan, model, live, saved
        self._file = file_of(plan, saved)
        self._name = _choose(model, self._file.parent)
        # PEFT says how it would save this adapter. A tensor that it would compute has no live name.
        live_names = {id(value): name for name, value in live.items()}
        written = get_peft_model_state_dict(
            model, dict(live), self._name, save_embedding_layers=False
        )
        self._targets = {_bare(name): live_names.get(id(value)) for name, value in written.items()}
        if not self._targets.keys() >= set(map(_bare, saved)):
            self._saved = self._with_own_names(saved)

    def _with_own_names(self, saved: Weights) -> Weights:
        """A pipeline's file names the component first, and transformers may have renamed layers."""
        base = getattr(self._model, "get_base_model", lambda: self._model)()
        new_names = {}
        if diffusers_base(base) and len({name.partition(".")[0] for name in saved}) == 1:
            new_names = {name: name.partition(".")[2] for name in saved}
        elif transformers_base(base):
            rules = Rules(base)
            results = {name: rules.rename(_bare(name)) for name in rules.in_order(saved)}
            new_names = {name: new for name, (new, converter) in results.items() if not converter}
        is_own = set(new_names.values()) >= self._targets.keys() and len(new_names) == len(saved)
        return {_PREFIX + new: saved[old] for old, new in new_names.items()} if is_own else saved

    def is_in_file(self) -> bool:
        own = sum(_bare(name) in self._targets for name in self._saved)
        return is_adapter_file(self._file) or 2 * own > len(self._saved)

    def plan(self) -> Weights | None:
        """Returns the weights by their live names, or None if PEFT itself will load them."""
        self._compare_scales()
        # An adapter's file may hold base weights too, such as resized embeddings.
        targets = {_bare(name): name for name in self._live} | self._targets
        renamed = {targets.get(_bare(name)): value for name, value in self._saved.items()}
        if None not in renamed and self._targets.keys() <= set(map(_bare, self._saved)):
            return {name: value for name, value in renamed.items() if name}
        self._refuse_prompt_network()
        state = self._plan.new_state(self._saved)
        self._plan.add_step(lambda: self._load_with_peft(state), changes=self._model)
        return None

    def _compare_scales(self) -> None:
        path = self._file.with_name("adapter_config.json")
        if not (self._plan.strict and is_adapter_file(self._file) and path.is_file()):
            return
        try:
            in_file = json.loads(path.read_bytes())
        except ValueError as error:
            raise FormatError(f"{path} is not JSON: {error}") from None
        for setting in (setting for setting in _SCALES if setting in in_file):
            here = getattr(self._model.peft_config[self._name], setting, in_file[setting])
            if (here or None) != (in_file[setting] or None):
                how = f"has {setting}={here} here, but {in_file[setting]} in {path.name}"
                self._plan.add_mismatch(f"the adapter {self._name!r}", how)

    def _refuse_prompt_network(self) -> None:
        """PEFT would put the network's output where its input belongs."""
        if self._model.peft_config[self._name].is_prompt_learning:
            parts = list(self._model.prompt_encoder[self._name].children())
            if not all(isinstance(part, nn.Embedding) for part in parts):
                how = "trains a network that makes its prompts, but the file has only the prompts"
                self._plan.add_mismatch(f"the adapter {self._name!r}", how)

    def _load_with_peft(self, state: Weights) -> None:
        """For weights that PEFT renames or computes, and to learn what does not fit."""
        from peft import set_peft_model_state_dict

        own = set(self._targets.values())
        is_on_meta = any(self._live[name].is_meta for name in own if name)
        try:
            result = set_peft_model_state_dict(
                self._model, state, self._name, low_cpu_mem_usage=is_on_meta
            )
        except (KeyError, RuntimeError, ValueError) as error:
            raise self._plan.mismatch_error([f"PEFT cannot load it: {error!r}"]) from error
        # Prompts go to their encoder apart from the rest, so PEFT's lists do not count them.
        missing = [n for n in result.missing_keys if n in own and "prompt_encoder." not in n]
        unexpected = [name for name in result.unexpected_keys if _bare(name) not in self._targets]
        lines = names.describe("state", missing, unexpected)
        if lines and self._plan.strict:
            raise self._plan.mismatch_error(lines)
        if lines:
            warn("\n  ".join([f"strict=False left these out of {self._plan.path}:", *lines]))


def _bare(name: str) -> str:
    return name.removeprefix(_PREFIX)


def _choose(model: Any, folder: Path) -> str:
    """PEFT saves "default" in the folder, and each other adapter in a subfolder of its name."""
    adapters: list[str] = list(model.peft_config)
    if folder.name in adapters:
        return folder.name
    adapters = [name for name in adapters if not (folder / name).is_dir()] or adapters
    active = getattr(model, "active_adapters", ())
    active = active() if callable(active) else active
    return next((name for name in adapters if name in active), adapters[0])
