"""A few values of the weights as each optimizer left them, which show a later swap.

A tensor's version counter would not: it misses `weight.data.copy_(average)`.
"""

from __future__ import annotations

import sys

from ..typedefs import Any

_TENSORS = 4
_VALUES = 32
_DEVICES = ("cpu", "cuda", "xpu", "mps")


class WeightSample:
    """Taking it waits for no device, and allocates only the first time."""

    def __init__(self, weights: list[Any]) -> None:
        usable = [w for w in weights if w.requires_grad and _can_sample(local_part(w))]
        last = len(usable) - 1
        places = {last * n // (_TENSORS - 1) for n in range(_TENSORS)} if usable else ()
        self._copies = [(usable[n], _piece_of(usable[n]).clone()) for n in sorted(places)]

    def take(self) -> None:
        for weight, copy in self._copies:
            copy.copy_(_piece_of(weight))

    def read(self) -> list[tuple[Any, str]]:
        """The sampled weights, each with the values that it had."""
        return [(weight, repr(copy.tolist())) for weight, copy in self._copies]


def values_of(tensor: Any, weight: Any) -> str:
    """The values of `tensor` where `weight` is sampled. As text, so that NaNs are equal."""
    return repr(_piece_of(tensor).cpu().to(weight.dtype).tolist())


def local_part(tensor: Any) -> Any:
    return tensor._local_tensor if type(tensor).__name__ == "DTensor" else tensor


def is_plain_tensor(value: Any) -> bool:
    """Reading a tensor subclass could run its code, or a collective."""
    torch = sys.modules["torch"]
    is_tensor = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_tensor and value.layout is torch.strided and not value.is_meta


def _can_sample(weight: Any) -> bool:
    if not (is_plain_tensor(weight) and weight.dim() and weight.numel()):
        return False
    return bool(weight.stride(-1) == 1 and weight.device.type in _DEVICES)


def _piece_of(tensor: Any) -> Any:
    tensor = local_part(tensor).detach()
    return tensor[(*(size // 2 for size in tensor.shape[:-1]), slice(_VALUES))]
