"""A tensor whose values are parked: it is empty, and refuses to be read or written.

For that time it has another class, so every writer is refused rather than given an empty tensor.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from lowtide._errors import UsageError
from lowtide._state import storage_marks

# Calls that touch no values. So are the methods named `is_...`, and every property except `data`.
_ALLOWED = {
    *("__get__", "__set__", "__hash__", "__len__", "__repr__", "register_hook", "requires_grad_"),
    *("dim", "element_size", "get_device", "ndimension", "nelement", "numel", "size", "stride"),
    *("storage_offset", "untyped_storage", "_has_compatible_shallow_copy_type", "_is_zerotensor"),
}


def is_parked(value: object) -> bool:
    return "_unparked_class" in vars(type(value))


def empty(tensor: Tensor) -> None:
    """Leaves the tensor with no elements. Freeing its storage would crash any later access."""
    nothing = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    storage_marks.set_mark(nothing, storage_marks.PARKED)
    refuse_use(tensor)
    tensor.data = nothing


def refill(tensor: Tensor, data: Tensor) -> None:
    tensor.data = data
    allow_use(tensor)


def refuse_use(tensor: Tensor) -> None:
    tensor.__class__ = _parked_class(type(tensor))


def allow_use(tensor: Tensor) -> None:
    tensor.__class__ = vars(type(tensor)).get("_unparked_class", type(tensor))


@functools.cache
def _parked_class(base: type[Tensor]) -> type[Tensor]:
    members = {"_unparked_class": base, "__torch_function__": classmethod(_call), "__slots__": ()}
    return type(f"Parked{base.__name__}", (base,), members)


def _call(cls: Any, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
    name = getattr(function, "__name__", "")
    reads_data = name == "__get__" and getattr(function.__self__, "__name__", "") == "data"
    if reads_data or not (name in _ALLOWED or name.startswith("is_")):
        raise UsageError(f"cannot use or save a tensor that is {storage_marks.PARKED}")
    with torch._C.DisableTorchFunctionSubclass():
        return function(*arguments, **(options or {}))
