"""Finds the frozen tensor on the GPU that has exactly the bytes which an upload would give.

Use all of it with `__torch_function__` disabled.
"""

from __future__ import annotations

from ..memory_stats import MiB
from ..typedefs import Any
from .weights import tensors_in

_MIN_BYTES = 4096
_SAMPLE_ELEMENTS = 64
_CHUNK_BYTES = 4 * MiB


class IdenticalWeights:
    """The search for one upload. False if no frozen tensor has the shape of any in `model`."""

    def __init__(self, torch: Any, model: Any, dtype: Any, others: list[Any]) -> None:
        self.model = model
        self._torch = torch
        self._dtype = dtype
        self._by_layout: dict[object, dict[int, Any]] = {}  # each by id
        self._by_sample: dict[object, dict[bytes, list[Any]]] = {}  # filled as layouts come up
        wanted = {self._layout_on_gpu(tensor) for tensor in tensors_in(model)} - {None}
        card = torch.cuda.current_device()
        for other in others if wanted else ():
            for tensor in tensors_in(other):
                if is_plain(torch, tensor) and tensor.is_cuda and not tensor.requires_grad:
                    layout = (tensor.shape, tensor.stride(), tensor.dtype)
                    if layout in wanted and tensor.device.index == card:
                        self._by_layout.setdefault(layout, {})[id(tensor)] = tensor

    def __bool__(self) -> bool:
        return bool(self._by_layout)

    def find(self, tensor: Any) -> Any:
        layout = self._layout_on_gpu(tensor)
        if layout is None or layout not in self._by_layout:
            return None
        if layout not in self._by_sample:
            self._torch.cuda.synchronize()  # another stream may still be writing them
            samples = self._by_sample[layout] = {}
            for frozen in self._by_layout[layout].values():
                samples.setdefault(self._sample(frozen, frozen.dtype), []).append(frozen)
        alike = self._by_sample[layout].get(self._sample(tensor, layout[2]), [])
        alike.sort(key=lambda frozen: not has_sole_use(self._torch, frozen))
        return next((frozen for frozen in alike if self._is_equal(tensor, frozen)), None)

    def _layout_on_gpu(self, tensor: Any) -> tuple[Any, Any, Any] | None:
        torch = self._torch
        if not (is_plain(torch, tensor) and tensor.is_cpu and tensor.is_leaf):
            return None
        dtype = self._dtype if self._dtype and tensor.is_floating_point() else tensor.dtype
        # Among these, every device and code path rounds alike.
        exact = (torch.float32, torch.float16, torch.bfloat16)
        is_exact = dtype == tensor.dtype or (dtype in exact and tensor.dtype in exact)
        return (tensor.shape, tensor.stride(), dtype) if is_exact and tensor.grad is None else None

    def _sample(self, tensor: Any, dtype: Any) -> bytes:
        middle = tensor.numel() // 2
        part = _flat(tensor)[middle : middle + _SAMPLE_ELEMENTS].cpu().to(dtype)
        return bytes(part.view(self._torch.uint8).tolist())

    def _is_equal(self, tensor: Any, frozen: Any) -> bool:
        """Compares on the CPU, a piece at a time, since the GPU may have no room."""
        torch = self._torch
        step = _CHUNK_BYTES // frozen.element_size()
        mine, theirs = _flat(tensor), _flat(frozen)
        for start in range(0, len(mine), step):
            piece = mine[start : start + step]
            if piece.dtype != frozen.dtype:
                if piece.sum().isnan():  # the bits of a NaN depend on what casts it
                    return False
                piece = piece.to(frozen.dtype)
            other = theirs[start : start + step].cpu()
            is_aligned = piece.nbytes % 8 == 0 and piece.storage_offset() == 0
            bits = torch.int64 if is_aligned else torch.uint8
            if not torch.equal(piece.view(bits), other.view(bits)):
                return False
        return True


def is_plain(torch: Any, tensor: Any) -> bool:
    """Whether it is an ordinary tensor with no gaps, and large enough to be worth sharing."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_complex() or tensor.is_neg())
        and tensor.nbytes >= _MIN_BYTES
        and (tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last))
    )


def has_sole_use(torch: Any, tensor: Any) -> bool:
    """False if it is part of a larger block, or if a view, DLPack or IPC may know its address."""
    storage = tensor.untyped_storage()
    users = torch._C._storage_Use_Count(storage._cdata) - 1  # less the Python object
    is_whole = storage.nbytes() == tensor.nbytes and tensor.storage_offset() == 0
    return bool(is_whole and storage.resizable() and users == 1 and tensor._use_count() == 1)


def _flat(tensor: Any) -> Any:
    """The elements in the order of memory."""
    return tensor.detach().as_strided((tensor.numel(),), (1,))
