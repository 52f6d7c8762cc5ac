"""Makes sure that a quantised layer is loaded whole, or not at all.

Quantised weights mean nothing without their scales. The layer's `state_dict()` often holds only
temporary copies of the scales, and its `load_state_dict` may ignore them.
"""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from lowtide._io.loading.load_plan import LoadPlan, is_plain_tensor
from lowtide._io.progress import silent_progress
from lowtide._io.saving.collect import TensorRecord
from lowtide._io.saving.stream import sha256_of
from lowtide._state import dtensors, tensor_info
from lowtide._state.trees import child_key


def copies_among(
    module: nn.Module, live: dict[str, Any], state_of: Callable[[nn.Module], dict[str, Any]]
) -> set[str]:
    """The names of the tensors that cannot be filled in place: those that `state_dict()` makes
    anew on each call, and subclasses that keep their values in other tensors."""
    own = set(map(id, chain(module.parameters(), module.buffers())))
    wrappers = {name for name, value in live.items() if _is_wrapper(value)}
    others = [name for name, t in live.items() if id(t) not in own and tensor_info.is_strided(t)]
    again = state_of(module) if others else {}
    return wrappers | {
        name
        for name in others
        if not name.endswith("_extra_state") and tensor_info.is_strided(again.get(name))
        if tensor_info.identity_of(again[name]) != tensor_info.identity_of(live[name])
    }


def _is_wrapper(value: Any) -> bool:
    is_subclass = isinstance(value, Tensor) and hasattr(value, "__tensor_flatten__")
    return is_subclass and not dtensors.is_dtensor(value)


def digest_of(value: Any, dtype: torch.dtype | None = None) -> Any:
    if _is_wrapper(value):
        return [digest_of(getattr(value, name)) for name in value.__tensor_flatten__()[0]]
    if not tensor_info.is_strided(value) or value.is_meta:
        return None
    record = TensorRecord("a value of the state", value.detach(), dtype or value.dtype)
    return sha256_of([record], silent_progress())


def check_loaded(
    plan: LoadPlan,
    key: str,
    given: dict[str, Any],
    before: dict[str, Any],
    state_now: dict[str, Any],
) -> None:
    """Raises if the module still has its old value where it was `given` another."""
    ignored = []
    for name, value in given.items():
        if isinstance(now := state_now.get(name), Tensor) and before[name] is not None:
            wanted, got = digest_of(value, now.dtype), digest_of(now)
            if _is_wrapper(now) and _is_wrapper(value):
                parts = zip(wanted, got, before[name], strict=False)
                is_ignored = any(new != part == old for new, part, old in parts)
            else:
                is_ignored = wanted != got == before[name]
            if is_ignored:
                ignored.append(name)
    if ignored:
        how = (
            "differs from the file's, and its layer cannot load it. Build a quantised layer from "
            "the weights that were saved, or with its library's own loader"
        )
        raise plan.mismatch_error([f"{child_key(key, name)} {how}" for name in ignored])


def refuse_partial_layers(
    plan: LoadPlan,
    key: str,
    live: dict[str, Any],
    saved: Mapping[str, Any],
    left_out: list[Any],
) -> None:
    """Without `strict`, weights could be loaded without their scales, or the reverse."""

    def layer_of(name: str) -> str:
        """The name may go on after that of a tensor, as `weight.absmax` does."""
        parts = name.split(".")
        length = next((n for n in range(1, len(parts)) if ".".join(parts[:n]) in live), len(parts))
        return ".".join(parts[: length - 1])

    shared = [name for name in live if name in saved and not _is_bias(name)]
    quantised = [n for n, t in live.items() if is_quantised(t) or is_quantised(saved.get(n))]
    begun = set(map(layer_of, shared)) & set(map(layer_of, quantised))
    for name in map(str, left_out):
        if layer_of(name) in begun and not _is_bias(name):
            how = "is on one side only, so its quantised layer would be loaded in part"
            plan.add_mismatch(child_key(key, name), how)


def _is_bias(name: str) -> bool:
    return name.rpartition(".")[2] == "bias"


def is_quantised(value: Any) -> bool:
    """Weights in 8 bits or less, or packed into int32."""
    if not is_plain_tensor(value) or len(value.shape) < 2 or value.dtype is torch.bool:
        return False
    return bool(value.dtype.itemsize == 1 or value.dtype is torch.int32)
