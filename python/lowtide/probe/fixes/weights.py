"""Finds and measures the tensors of modules and checkpoints, and runs none of the job's code."""

from __future__ import annotations

import sys

from ..attributes import attributes_of
from ..typedefs import Any, Iterator

_MAX_OBJECTS = 200_000


def modules_in(root: Any) -> Iterator[Any]:
    seen, waiting = {id(root)}, [root]
    while waiting:
        module = waiting.pop()
        yield module
        for child in _table(module, "_modules").values():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                waiting.append(child)


def own_tensors(module: Any) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Each parameter and buffer, after the dict that holds it and its name there."""
    for kind in ("_parameters", "_buffers"):
        table = _table(module, kind)
        for name, tensor in list(table.items()):
            if tensor is not None:
                yield table, name, tensor


def tensors_in(root: Any) -> Iterator[Any]:
    return (tensor for module in modules_in(root) for _, _, tensor in own_tensors(module))


def target_of_move(args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
    """The device, dtype and memory format that `Module.to` was given. Each may be None."""
    torch = sys.modules["torch"]
    try:
        with torch._C.DisableTorchFunction():
            device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    except (TypeError, RuntimeError):  # the job is about to get this error
        return None, None, None
    return device, dtype, memory_format


def bytes_in(state: object, *, with_meta: bool = False) -> int:
    """The size of the tensors in a tensor, a module, or dicts, lists and tuples of those."""
    torch = sys.modules["torch"]
    total, waiting = 0, [state]
    seen: set[int] = set()
    with torch._C.DisableTorchFunction():
        while waiting and len(seen) < _MAX_OBJECTS:
            value: Any = waiting.pop()
            kind = type(value)
            if id(value) in seen:
                continue
            seen.add(id(value))
            if issubclass(kind, torch.Tensor):
                if with_meta or not torch._C.TensorBase.is_meta.__get__(value):
                    total += _bytes_of(torch._C.TensorBase, value)
            elif issubclass(kind, torch.nn.Module):
                waiting += tensors_in(value)
            elif issubclass(kind, dict):
                waiting += dict.values(value)
            elif kind in (list, tuple):
                waiting += value[:_MAX_OBJECTS]
    return total


def _bytes_of(base: Any, tensor: Any) -> int:
    try:
        size = base.numel(tensor) * base.element_size(tensor)
    except RuntimeError:  # a subclass that has no size
        return 0
    return size if type(size) is int else 0  # a traced tensor's size is a symbol


def _table(module: Any, name: str) -> dict[str, Any]:
    table: Any = attributes_of(module).get(name)
    return table if issubclass(type(table), dict) else {}  # TorchScript has a class of its own
