"""Gives a file's weights the names and layout of a model, by the rules of the model's library."""

import copy
import re
import sys
from collections.abc import Callable
from typing import Any

import torch

from lowtide._io.loading.load_plan import LoadPlan
from lowtide._io.loading.pretrained.libraries import Weights, diffusers_base
from lowtide._io.loading.pretrained.unread import Unread
from lowtide._io.loading.stored import StoredTensor
from lowtide._state.trees import child_key


class Renaming:
    """`weights` has the saved tensors that the model has a place for, by the model's names. For
    every other tensor, `extras` maps its name in the file to the model's form of that name."""

    def __init__(self, plan: LoadPlan, model: Any, live: Weights, saved: Weights) -> None:
        self._plan, self._model, self._live = plan, model, live
        self.weights: Weights = {}
        self.extras: dict[str, str] = {}
        self.has_failed = False
        place = _prefix_changer(model, live, saved)
        rules = Rules(model)
        converters: dict[str, Any] = {}
        for name in rules.in_order(saved):
            target, pattern = rules.rename(name)
            if (target := place(target)) not in live and place(name) in live:
                target, pattern = place(name), None  # the name was a new one already
            if target not in live:
                self.extras[name] = target
            elif pattern is None:
                self._add(target, saved[name])
            else:
                if target not in converters:
                    converters[target] = copy.deepcopy(rules.converters[pattern])
                converters[target].add_tensor(target, name, pattern, _as_tensor(saved[name]))
        for target, converter in converters.items():
            self._convert(target, converter)

    def _add(self, name: str, value: Any) -> None:
        if self.weights.setdefault(name, value) is not value:
            self._fail(name, "is in the file under two names")

    def _convert(self, name: str, converter: Any) -> None:
        try:
            with torch.inference_mode(False):  # or `Unread` would get operators such as chunk whole
                results = converter.convert(name, model=self._model, config=self._model.config)
        except Exception as error:
            self._fail(name, f"cannot be made from the file's tensors: {error}")
            return
        if isinstance(results, tuple):  # transformers 5.0 adds its list of errors
            results = results[0]
        for target, result in results.items():
            tensor = result[0] if isinstance(result, list) else result
            self._add(target, tensor.stored() if isinstance(tensor, Unread) else tensor)

    def _fail(self, name: str, how: str) -> None:
        self._plan.add_mismatch(child_key("state", name), how)
        self.has_failed = True


def _as_tensor(saved: Any) -> Any:
    with torch.inference_mode(False):
        return Unread.of(saved) if isinstance(saved, StoredTensor) else saved


class Rules:
    """How a library renames the weights of one model, before the base model's prefix."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._new_names: dict[str, str] = {}
        self.converters: dict[str, Any] = {}  # by each of their patterns
        # transformers 5 has loaded this module, and transformers 4 has none.
        core: Any = sys.modules.get("transformers.core_model_loading")
        self._core = None if diffusers_base(model) else core
        if self._core:
            from transformers.conversion_mapping import get_model_conversion_mapping

            usual = get_model_conversion_mapping(model)
            # Those that `from_pretrained` was given as key_mapping=, which an export reverses.
            known = [rule.source_patterns for rule in usual]
            used = getattr(model, "_weight_conversions", None) or ()
            given = [copy.deepcopy(rule) for rule in used if rule.source_patterns not in known]
            self._renamings = [r for r in given + usual if isinstance(r, core.WeightRenaming)]
            self._converters = [r for r in usual if isinstance(r, core.WeightConverter)]
            self.converters = {p: rule for rule in self._converters for p in rule.source_patterns}

    def in_order(self, saved: Weights) -> list[str]:
        """The order in which to `rename`: experts are stacked as they come."""
        if base := diffusers_base(self._model):
            old_names = {name: name for name in saved}
            base._fix_state_dict_keys_on_load(self._model, old_names)  # overrides change the model
            self._new_names = {old: new for new, old in old_names.items()}
        return sorted(saved, key=self._core.dot_natural_key) if self._core else list(saved)

    def rename(self, name: str) -> tuple[str, str | None]:
        """The new name, and the pattern of the converter that the tensor must go through."""
        if self._core:
            name, pattern = self._core.rename_source_key(name, self._renamings, self._converters)
            return name, pattern
        if diffusers_base(self._model):
            return self._new_names.get(name, name), None
        name, _ = self._model._fix_state_dict_key_on_load(name)
        for old, new in getattr(self._model, "_checkpoint_conversion_mapping", {}).items():
            if re.search(old, name):
                return re.sub(old, new, name), None
        return name, None


def _prefix_changer(model: Any, live: Weights, saved: Weights) -> Callable[[str], str]:
    """A model with a head holds the base model under a prefix, which either side may lack."""
    if not (base := getattr(model, "base_model_prefix", "")):
        return lambda name: name
    prefix, known = f"{base}.", paths_of(live)
    is_in_file = any(name.startswith(prefix) for name in saved)

    def place(name: str) -> str:
        options = [name, prefix + name] if is_in_file else [prefix + name, name]
        options.append(name.removeprefix(prefix))
        # For a name that the model lacks: the option that goes furthest beyond the prefix.
        return max(options, key=lambda n: (n in live, len(known_parts(n, known)) - n.count(".")))

    return place


def paths_of(live: Weights) -> set[str]:
    """The names of the weights, and of the modules that hold them."""
    splits = [name.split(".") for name in live]
    return {".".join(parts[: n + 1]) for parts in splits for n in range(len(parts))}


def known_parts(name: str, paths: set[str]) -> list[str]:
    """The first parts of a name, as far as they are among `paths`."""
    parts = name.split(".")
    while parts and ".".join(parts) not in paths:
        parts.pop()
    return parts
