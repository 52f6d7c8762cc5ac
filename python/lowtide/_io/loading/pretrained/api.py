"""Plans the load of a whole file into one model, and says what to do if it does not fit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from lowtide._errors import join_truncated, warn
from lowtide._io.loading import names, quantised_layers
from lowtide._io.loading.into_module import live_state, plan_module
from lowtide._io.loading.load_plan import LoadPlan, is_plain_tensor
from lowtide._io.loading.pretrained import adapters, libraries, ties, unmatched
from lowtide._io.loading.pretrained.libraries import Weights
from lowtide._io.loading.pretrained.renaming import Renaming
from lowtide._state import stateful


def plan_model(plan: LoadPlan, module: nn.Module, saved: Any) -> None:
    model = stateful.unwrap(module)
    kept: set[str] = set()
    is_known = libraries.is_pretrained(model) or libraries.has_adapters(model)
    if is_known and _is_flat(saved):
        live = live_state(model)
        if libraries.has_adapters(model) and not saved.keys() <= live.keys():
            adapter = adapters.Adapter(plan, model, live, saved)
            if adapter.is_in_file():
                plan.advice = _adapter_advice(adapters.file_of(plan, saved))
                if (weights := adapter.plan()) is not None:
                    plan_module(plan, "state", module, weights, live.keys())
                return
        if libraries.is_pretrained(model):
            saved, kept = _plan_pretrained(plan, model, live, saved, is_wrapped=module is not model)
    plan_module(plan, "state", module, saved, kept)
    if (plan.mismatches or plan.name_mismatches) and not plan.advice and _is_flat(saved):
        plan.advice = _advice(plan, model, saved)


def _is_flat(saved: Any) -> bool:
    return isinstance(saved, Mapping) and all(isinstance(name, str) for name in saved)


def _plan_pretrained(
    plan: LoadPlan, model: Any, live: Weights, saved: Weights, *, is_wrapped: bool
) -> tuple[Weights, set[str]]:
    """Returns the state to load, and the model's names that it need not have."""
    weights, extras = saved, {}
    if not all(name in live and _have_one_shape(live[name], saved[name]) for name in saved):
        renaming = Renaming(plan, model, live, saved)
        if renaming.has_failed:
            plan.advice = _library_advice(model)
        if not renaming.weights:  # another model's file, or a wrapper's
            return saved, set()
        weights, extras = renaming.weights, unmatched.without_stale(model, renaming.extras)

    filled = {id(live[name]) for name in weights if name in live}
    missing = [name for name in live if id(live[name]) not in filled]
    kept: set[str] = set()
    if libraries.transformers_base(model):
        if missing:
            kept = ties.plan_tying(plan, model, live, weights, is_wrapped=is_wrapped)
        if untied := ties.plan_untying(plan, model, live, weights, is_wrapped=is_wrapped):
            weights = {name: value for name, value in weights.items() if name not in untied}
    if optional := unmatched.optional_among(model, (name for name in missing if name not in kept)):
        kept.update(optional)
        _plan_warning(plan, "lacks these optional weights, which keep their values", optional)

    if not extras:
        return weights, kept
    # A batch norm's counter may be missing too.
    is_complete = all(name in kept or name.endswith(".num_batches_tracked") for name in missing)
    if (
        is_complete
        and not _has_quantised(weights)
        and unmatched.are_needless(model, live, saved, extras)
    ):
        _plan_warning(
            plan, f"also holds these, which {type(model).__name__} does not use", [*extras]
        )
        return weights, kept
    return weights | {name: saved[name] for name in extras}, kept


def _have_one_shape(live: Any, saved: Any) -> bool:
    have_shapes = is_plain_tensor(saved) and hasattr(live, "shape")
    return not have_shapes or live.shape == tuple(saved.shape)


def _has_quantised(saved: Weights) -> bool:
    return any(map(quantised_layers.is_quantised, saved.values()))


def _plan_warning(plan: LoadPlan, what: str, listed: list[str]) -> None:
    message = f"{plan.path} {what}: {join_truncated(listed)}"
    plan.add_step(lambda: warn(message))


def _library_advice(model: nn.Module) -> str:
    return f"`{type(model).__name__}.from_pretrained(folder)` can convert or dequantise weights"


def _adapter_advice(file: Path) -> str:
    call = "peft.PeftModel.from_pretrained(base_model, folder)"
    if file.name.startswith(adapters.PIPELINE_FILE):
        call = f"pipeline.load_lora_weights(folder, weight_name={file.name!r})"
    return f"`{call}` builds the adapter that the file is for"


def _advice(plan: LoadPlan, model: nn.Module, saved: Weights) -> str:
    """A way to load the file, or nothing if there is none."""
    live = live_state(model)
    if adapters.is_adapter_file(file := adapters.file_of(plan, saved)):
        return _adapter_advice(file)
    if _has_quantised(saved):
        return _library_advice(model) if libraries.is_pretrained(model) else ""
    missing, unexpected = [n for n in live if n not in saved], [n for n in saved if n not in live]
    if prefixes := names.differing_prefixes(missing, unexpected):
        here, in_file = prefixes
        renamed = {name.replace(here, in_file, 1): id(value) for name, value in live.items()}
        if {renamed.get(name) for name in saved} == set(renamed.values()):
            new_name = f"name.replace({here!r}, {in_file!r}, 1)" if here else f"{in_file!r} + name"
            state = "model.state_dict(keep_vars=True)"
            return f"Give the file's names: `into={{{new_name}: t for name, t in {state}.items()}}`"
    if libraries.has_adapters(model) and unexpected:
        return "Load base weights before you add an adapter. For an adapter, name its own file"
    if plan.mismatches or len(missing) == len(live):
        return ""
    return "`strict=False` loads the rest, and what the file lacks keeps its values"
