"""Ties and unties a transformers model's weights to suit a file, as `from_pretrained` does.

`init_empty_weights()` and `to_empty()` lose ties, and then the file has values for only one name.
Flan-T5 is built with a tied head, and its file has a different one.
"""

import functools
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from lowtide._errors import warn
from lowtide._io.loading.load_plan import LoadPlan, is_plain_tensor
from lowtide._io.loading.pretrained.libraries import Weights
from lowtide._io.loading.stored import ReadQueue, StoredTensor
from lowtide._io.progress import silent_progress
from lowtide._state import dtensors, slicing, tensor_info
from lowtide._state.trees import child_key

_TOO_LATE = "Load the model before you wrap or shard it"


def plan_tying(
    plan: LoadPlan, model: Any, live: Weights, saved: Weights, *, is_wrapped: bool
) -> set[str]:
    """Returns the names that the file lacks, and that will be tied to one that it has."""
    tied = set()
    for names in _declared_ties(model):
        if (source := next((name for name in names if name in saved and name in live), "")) == "":
            continue
        for name in (name for name in names if name in live and name not in saved):
            if live[name] is live[source] or live[name].shape != live[source].shape:
                continue
            tied.add(name)
            if is_wrapped or dtensors.is_dtensor(live[name]):
                how = f"is tied to {source!r} in the file, but not here. {_TOO_LATE}"
                plan.add_mismatch(child_key("state", name), how)
            _plan_replacement(plan, model, name, live[source])
    return tied


def plan_untying(
    plan: LoadPlan, model: Any, live: Weights, saved: Weights, *, is_wrapped: bool
) -> set[str]:
    """Plans a parameter of its own for each tied name whose values differ. Returns those names."""
    untied = set()
    for first, *others in _groups({name: live[name] for name in live if name in saved}):
        for name in others:
            if not _differ(saved[first], saved[name]):
                if live[name].is_meta:  # or an optimizer would update one storage twice
                    _plan_replacement(plan, model, name, live[first])
                continue
            untied.add(name)
            key, old = child_key("state", name), live[name]
            how = f"is tied to {first!r} here, but differs from it in the file"
            if is_wrapped or dtensors.is_dtensor(old):
                plan.add_mismatch(key, f"{how}. {_TOO_LATE}")
            elif _place_of(model, name) == _place_of(model, first):
                plan.add_mismatch(key, f"{how}. Build the model without that tie")
            else:
                new = nn.Parameter(torch.empty_like(old), old.requires_grad)
                plan.fill_tensor(key, new, saved[name])
                _plan_replacement(plan, model, name, new)
                outcome = "It is now a new parameter, so make the optimizer after the load"
                plan.add_step(functools.partial(warn, f"{key} {how}. {outcome}"))
    return untied


def _place_of(model: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, attribute = name.rpartition(".")
    return model.get_submodule(path), attribute


def _plan_replacement(plan: LoadPlan, model: nn.Module, name: str, new: nn.Parameter) -> None:
    layer, attribute = _place_of(model, name)
    plan.add_step(lambda: layer._parameters.update({attribute: new}), changes=layer._parameters)


def _groups(weights: Weights) -> list[list[str]]:
    """The names of each parameter that has several. Under `init_empty_weights()`, a tie gives two
    objects with one storage."""
    by_identity = defaultdict(list)
    for name, value in weights.items():
        if isinstance(value, nn.Parameter) and (
            is_plain_tensor(value) or dtensors.is_dtensor(value)
        ):
            by_identity[tensor_info.identity_of(value)].append(name)
    return [names for names in by_identity.values() if len(names) > 1]


def _declared_ties(model: Any) -> list[list[str]]:
    """Tries `tie_weights()` on stand-ins, since before transformers 5 only its code tells."""
    originals = [(vars(layer), dict(vars(layer))) for layer in model.modules()]
    try:
        for attributes, _ in originals:
            attributes["_parameters"] = {
                name: None if real is None else nn.Parameter(torch.empty(real.shape, device="meta"))
                for name, real in attributes["_parameters"].items()
            }
            for kind in ("_modules", "_buffers"):
                attributes[kind] = attributes[kind].copy()
        model.tie_weights()
        return _groups(dict(model.named_parameters(remove_duplicate=False)))
    except AttributeError:  # a layer was replaced, as by an adapter, so the declaration is void
        return []
    finally:
        for attributes, original in originals:
            attributes.update(original)


def _differ(one: Any, other: Any) -> bool:
    """Whether two saved tensors of one shape hold different values. It may have to read them."""
    if not all(isinstance(value, StoredTensor | Tensor) for value in (one, other)):
        return False
    if one is other or tuple(one.shape) != tuple(other.shape):
        return False
    if isinstance(one, StoredTensor) and isinstance(other, StoredTensor):
        is_comparable = one.entry is other.entry or None not in (one.entry.crc, other.entry.crc)
        if is_comparable and one.strides == other.strides and not one.surely_differs_from(other):
            return False
    buffers = slicing.Staging(), slicing.Staging()
    for box in slicing.boxes(one.shape, slicing.SLICE_BYTES // one.dtype.itemsize):
        reads = ReadQueue(silent_progress())
        parts = [buffer.tensor([length for _, length in box], one.dtype) for buffer in buffers]
        for source, part in zip((one, other), parts, strict=True):
            reads.add(slicing.select_box(source, box), part)
        reads.run()  # damage is reported when the load verifies these tensors
        if not torch.equal(*(part.view(-1).view(torch.uint8) for part in parts)):
            return True
    return False
