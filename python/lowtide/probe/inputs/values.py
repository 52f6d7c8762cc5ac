"""Reads the values in a call's tensors, without changing them or drawing a random number."""

from __future__ import annotations

import sys

from ..attributes import attributes_of
from ..gpu.allocator import is_capturing_cuda_graph, is_tracing
from ..typedefs import Any, Iterator

_MAX_ITEMS = 16  # of a container
_MAX_VALUES_FOR_MEAN = 2**16  # a mean may make a copy in another dtype
_INFINITY = float("inf")
# These differ between training and sampling by design, or are not data to be scaled.
_NOT_DATA = ("time", "sigma", "noise", "mask", "label", "target", "guidance", "weight", "cache")


class Reading:
    """Of one tensor, or of all that one line has passed."""

    def __init__(self, low: float, high: float, mean: float, values: int) -> None:
        self.low, self.high, self.mean, self.values = low, high, mean, values
        self.calls = 1

    def add(self, other: Reading) -> None:
        self.values += other.values
        self.mean += (other.mean - self.mean) * other.values / self.values
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.calls += other.calls

    def is_finite(self) -> bool:
        return -_INFINITY < self.low <= self.high < _INFINITY

    def is_mask(self) -> bool:
        """Attention takes zeros and minus infinity."""
        return self.low == -_INFINITY and self.high <= 0


def can_read() -> bool:
    """False wherever an extra operation would be recorded, or has no values to work on."""
    torch = sys.modules["torch"]
    eval_frame = torch._C._dynamo.eval_frame
    return not (
        torch.compiler.is_compiling()
        or getattr(eval_frame, "get_eval_frame_callback", bool)()
        or is_tracing()
        or torch._C._current_graph_task_id() != -1  # activation checkpointing runs modules again
        or is_capturing_cuda_graph()
    )


def tensors_in(name: str, value: Any, depth: int = 2) -> Iterator[tuple[str, Any]]:
    """The floating-point tensors in `value`, each with its path. Runs none of the job's code."""
    torch, kind = sys.modules["torch"], type(value)
    if issubclass(kind, torch.Tensor):
        if kind is not torch.Tensor and kind is not torch.nn.Parameter:
            if not kind.__module__.startswith("torchvision.tv_tensors"):
                return
            with torch._C.DisableTorchFunctionSubclass():
                value = value.as_subclass(torch.Tensor)
        is_dense = value.layout is torch.strided and not (value.is_nested or value.is_meta)
        is_lazy = value.device.type in ("xla", "lazy")
        is_float = value.is_floating_point() and value.itemsize > 1
        if is_dense and is_float and not is_lazy and value.numel():
            yield name, value
    elif depth and issubclass(kind, (dict, list, tuple)):
        base: Any = next(base for base in (dict, list, tuple) if issubclass(kind, base))
        items = dict.items(value) if base is dict else enumerate(base.__iter__(value))
        for _, (key, item) in zip(range(_MAX_ITEMS), items):
            if type(key) in (str, int):
                yield from tensors_in(f"{name}[{key!r}]", item, depth - 1)
    elif depth and hasattr(kind, "__dataclass_fields__") and kind.__dictoffset__:
        for _, (key, item) in zip(range(_MAX_ITEMS), attributes_of(value).items()):
            yield from tensors_in(f"{name}.{key}", item, depth - 1)


def may_be_data(name: str, tensor: Any) -> bool:
    """One number for each sample, such as a timestep, says nothing of a scaling."""
    if tensor.dim() < 2 or tensor.numel() < 2 * tensor.shape[0]:
        return False
    return not any(word in name.lower() for word in _NOT_DATA)


def read(tensor: Any) -> Reading:
    sample = tensor = tensor.detach()
    while sample.numel() > _MAX_VALUES_FOR_MEAN:
        longest = max(range(sample.dim()), key=sample.size)
        sample = sample[(slice(None),) * longest + (slice(None, None, 2),)]
    mean = sample.mean(dtype=sys.modules["torch"].float32)
    return Reading(tensor.amin().item(), tensor.amax().item(), mean.item(), tensor.numel())


def has_nan(tensor: Any) -> bool:
    highest: float = tensor.detach().amax().item()
    return highest != highest


def weights_of(module: Any, limit: int) -> Iterator[Any]:
    """The weights in the first `limit` modules of the tree, in the order of `parameters()`."""
    pending = [module]
    while pending and limit:
        limit -= 1
        attributes = attributes_of(pending.pop())
        yield from (w for w in _values(attributes.get("_parameters")) if w is not None)
        children = _values(attributes.get("_modules"))
        pending += [child for child in reversed(children) if child is not None]


def _values(table: Any) -> list[Any]:
    """TorchScript's tables are not dicts."""
    return [value for _, value in table.items()] if table is not None else []
