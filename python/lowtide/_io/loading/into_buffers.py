"""Plans the load of the buffers that no `state_dict()` holds: garbage after `to_empty`."""

import functools
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from lowtide._errors import join_truncated, warn
from lowtide._io import transfers
from lowtide._io.loading.load_plan import LoadPlan, is_fillable, why_not_fillable
from lowtide._state import dtensors, tensor_info, unsaved_buffers

_SAMPLED_WEIGHTS = 16
_SAMPLED_ELEMENTS = 1024


def plan_buffers(plan: LoadPlan, key: str, module: nn.Module) -> None:
    in_file = plan.buffers.get(key, {})
    is_fresh = functools.cache(lambda: all(map(_was_never_written, module.parameters())))
    doubtful = {}
    computed = {}
    for name, layer, attribute, live in unsaved_buffers.buffers_of(module):
        saved = in_file.get(name)
        if _has_foreign_memory(live):
            if saved is not None and _is_blank(live):
                _plan_replacement(plan, layer, attribute, live, saved)
        elif saved is not None and is_fillable(live, saved) and not why_not_fillable(live, saved):
            plan.fill_tensor(f"{key}.{name}", live, saved, is_tied=True)
            if not _is_blank(live) and live.dtype == saved.dtype and not is_fresh():
                computed[name] = live, _fingerprint(live)
        elif not tensor_info.is_strided(live) or live.numel() == 0:
            continue
        elif saved is not None:  # a cache of another size, which stays unless it may be garbage
            if live.is_meta or (is_fresh() and _was_never_written(live)) or _has_nan(live):
                _plan_replacement(plan, layer, attribute, live, saved)
        elif not live.is_meta:
            may_be_empty = is_fresh() and _was_never_written(live)
            if _has_nan(live) or (may_be_empty and _seems_emptied(module, live)):
                doubtful[name] = live
    names = join_truncated(list(doubtful))
    if plan.strict and doubtful and is_fresh() and _are_garbage(module, list(doubtful.values())):
        plan.add_mismatch(
            key,
            f"has uninitialised buffers, as after to_empty(), and the file has no values for them: "
            f"{names}. Compute them first, or pass strict=False if you do so after the load",
        )
    elif doubtful:
        message = (
            f"the file has no values for these buffers of {key}: {names}. "
            "If the module comes from to_empty(), they are uninitialised, so compute them"
        )
        plan.add_step(lambda: warn(message))
    if computed:
        plan.when_done(lambda: _warn_of_changes(key, computed))


def _warn_of_changes(key: str, computed: dict[str, tuple[Tensor, int]]) -> None:
    """The saved run is continued, but the program may have meant to change a table."""
    if changed := [name for name, (live, old) in computed.items() if _fingerprint(live) != old]:
        warn(
            f"these buffers of {key} have the saved run's values now, which differ from this "
            f"program's: {join_truncated(changed)}. To change them, compute them after loading"
        )


def _plan_replacement(
    plan: LoadPlan, layer: nn.Module, name: str, live: Tensor, saved: Any
) -> None:
    new = plan.new_state(saved, plan.device_of(live))

    def replace() -> None:
        if live.is_meta or not _begin_alike(live, new):
            layer._buffers[name] = new

    plan.add_step(replace, changes=layer._buffers)


def _begin_alike(live: Tensor, saved: Tensor) -> bool:
    """Whether one is the start of the other, as a table is of the same table for a longer input."""
    if live.dim() != saved.dim():
        return False
    box = tuple(slice(min(lengths)) for lengths in zip(live.shape, saved.shape, strict=True))
    return torch.equal(live[box], saved[box].to(live.dtype))


def _was_never_written(tensor: Tensor) -> bool:
    """True after `to_empty`, whereas a layer's constructor initialises its weights in place.

    It is no proof: the same holds for a copy of a module, and for assigned weights.
    """
    return not torch.nn.parameter.is_lazy(tensor) and (tensor.is_inference() or not tensor._version)


def _has_foreign_memory(tensor: Tensor) -> bool:
    """Memory of NumPy's or of a mapped file, which may be read-only. `to_empty` gives neither."""
    has_data = tensor_info.is_strided(tensor) and not tensor_info.why_no_data(tensor)
    return has_data and type(tensor) is Tensor and not tensor.untyped_storage().resizable()


def _seems_emptied(module: nn.Module, buffer: Tensor) -> bool:
    """A healthy model may have a few blank matrices, as LoRA has, or a buffer of zeros."""
    are_blank = _blank_matrices(module)
    if _is_blank(buffer):
        return any(are_blank) or not are_blank
    return 2 * sum(are_blank) > len(are_blank)


def _are_garbage(module: nn.Module, buffers: list[Tensor]) -> bool:
    """A model whose initialisation was skipped has blank weights too, but real buffers."""
    are_blank = [_is_blank(b) if b.is_floating_point() else _has_no_indexes(b) for b in buffers]
    return all(2 * sum(flags) > len(flags) for flags in (are_blank, _blank_matrices(module)))


def _blank_matrices(module: nn.Module) -> list[bool]:
    matrices = islice((w for w in module.parameters() if w.dim() > 1), _SAMPLED_WEIGHTS)
    return list(map(_is_blank, matrices))


def _has_no_indexes(tensor: Tensor) -> bool:
    """Whether it holds only zeros, or an address."""
    tensor = dtensors.local_shard(tensor)
    if tensor_info.why_no_data(tensor):
        return False
    return not tensor.any() or (tensor.dtype == torch.int64 and bool(tensor.max() > 2**40))


def _sample(tensor: Tensor) -> Tensor:
    tensor = dtensors.local_shard(tensor).detach()
    is_readable = tensor_info.is_strided(tensor) and not tensor_info.why_no_data(tensor)
    if is_readable and tensor.is_contiguous() and tensor.is_floating_point():
        step = max(tensor.numel() // _SAMPLED_ELEMENTS, 1) | 1  # odd, to visit every column
        return transfers.host_copies([tensor.view(-1)[::step]])[0].float()
    return torch.ones(1, device="cpu")


def _fingerprint(tensor: Tensor) -> int:
    return hash(tuple(_sample(tensor).tolist()))


def _has_nan(tensor: Tensor) -> bool:
    return bool(_sample(tensor).isnan().any())


def _is_blank(tensor: Tensor) -> bool:
    """Fresh memory is zeros, and pointers in used memory read as subnormal numbers."""
    sizes = _sample(tensor).abs()
    is_subnormal = (sizes > 0) & (sizes < torch.finfo(torch.float32).tiny)
    return bool(tensor.is_meta or not sizes.any() or is_subnormal.any() or sizes.isnan().any())
