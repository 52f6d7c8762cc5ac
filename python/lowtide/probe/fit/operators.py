"""Follows values through torch's operators, with a Python kernel in front of each CUDA kernel.

The CUDA kernel still runs, so its allocations are torch's own. The Python kernels are registered at
the BackendSelect key, which is below autograd and is set in every thread. A TorchDispatchMode
would be simpler, but under one autograd stops working in place, and so needs more memory.
"""

from __future__ import annotations

import _thread
import ctypes
import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from ..patching import hide_current_frame
from . import libraries
from .host import clear, is_large_weight
from .reads import Reads
from .shadows import Shadows, Trust, is_float, is_small
from .shapes import DynamicShapes

_WITHOUT_VALUES = frozenset(
    """_assert_async _fused_sdp_choice _nested_view_from_buffer _reshape_alias as_strided is_set_to
    record_stream resize_ set_ unfold view view_as_complex view_as_real""".split()  # noqa: SIM905
)
# torch calls these itself with a number on the device, which it cannot pass to Python.
_INTERNAL = ("aten::isin.Tensor_Tensor_out", "aten::pow.Tensor_Tensor_out")
_OVERWRITING = frozenset(
    """bernoulli_ cauchy_ copy_ exponential_ fill_ geometric_ log_normal_ normal_ random_ uniform_
    zero_""".split()  # noqa: SIM905
)
_CHOOSING = frozenset(("argmax", "argmin", "max", "min", "multinomial", "sort", "topk"))
# With more flags set, these give no less.
_MONOTONIC = frozenset(
    """add amax any bitwise_and bitwise_or cat clamp clamp_min copy count_nonzero cumsum gather ge
    gt index index_select logical_and logical_or max maximum mean mul ne sum""".split()  # noqa: SIM905
)


class _Operator:
    """One of torch's operators. It is looked up at its first call, since most are never called."""

    def __init__(self, torch: Any, overload: str) -> None:
        self._torch = torch
        self.name, _, self._variant = overload.partition(".")
        self.has_cpu_kernel = True

    @cached_property
    def call(self) -> Any:
        return getattr(getattr(self._torch.ops.aten, self.name), self._variant or "default")

    @cached_property
    def run(self) -> Any:
        """Takes the dispatch keys, and then the arguments."""
        return self.call._handle.redispatch_boxed

    @cached_property
    def names(self) -> list[str]:
        return [argument.name for argument in self.call._schema.arguments]

    @cached_property
    def written(self) -> dict[str, bool]:
        """The arguments that it changes, each with whether it ignores their old values."""
        return {
            argument.name: argument.is_out or self.name in _OVERWRITING
            for argument in self.call._schema.arguments
            if argument.alias_info and argument.alias_info.is_write
        }

    @cached_property
    def tensors(self) -> list[int]:
        """The positions of its tensors. torch shows Python a number in place of some."""
        arguments = enumerate(self.call._schema.arguments)
        return [at for at, argument in arguments if str(argument.type) == "Tensor"]


class _ThreadState(_thread._local):
    depth = 0  # of CUDA kernels, which call other operators


class Operators:
    def __init__(self, torch: Any, shadows: Shadows, reads: Reads, shapes: DynamicShapes) -> None:
        self._torch = torch
        self._shadows = shadows
        self._reads = reads
        self._shapes = shapes
        self._stand_ins = shapes.kernels()
        self._keys = torch._C.DispatchKey
        self._cuda = torch._C.DispatchKeySet(self._keys.CUDA)
        self._cpu = torch._C.DispatchKeySet(self._keys.CPU)
        self._thread = _ThreadState()
        count = ctypes.CDLL("libcuda.so.1").simulated_gpu_launches
        count.restype = ctypes.POINTER(ctypes.c_uint64)
        self._launches = count().contents
        self._launches_seen = 0

    def install(self) -> None:
        registered = self._torch._C._dispatch_get_registrations_for_dispatch_key
        names = {*registered("CUDA"), "aten::_coalesce", "aten::copy_"}.difference(
            registered("BackendSelect"), _INTERNAL
        )
        self._library = self._torch._C._dispatch_library("IMPL", "aten", "")
        for name in names:
            namespace, _, overload = name.partition("::")
            operator = _Operator(self._torch, overload)
            if namespace == "aten" and operator.name not in _WITHOUT_VALUES:
                kernel = partial(self._dispatch, operator)
                self._library.impl(overload, self._keys.BackendSelect, kernel, True)

    def _dispatch(self, operator: _Operator, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        keys = keys.remove(self._keys.BackendSelect)
        key = keys.highestPriorityTypeId()
        try:
            with self._torch._C.DisableTorchFunction():
                for at in operator.tensors:
                    if at < len(args) and type(args[at]) in (bool, int, float, complex):
                        args = (*args[:at], self._as_tensor(args[at], args), *args[at + 1 :])
                if key == self._keys.CUDA:
                    return self._on_device(operator, args, kwargs)
                if key == self._keys.SparseCUDA and operator.name == "_coalesce":
                    return self._shapes.coalesce(*args)
                is_random = operator.name in ("normal_", "uniform_") and key == self._keys.CPU
                if is_random and is_large_weight(args[0]):
                    clear(args[0])
                    return args[0]
                return operator.run(keys, *args, **kwargs)
        except BaseException as error:
            hide_current_frame(error)
            raise

    def _as_tensor(self, number: Any, args: tuple[Any, ...]) -> Any:
        """A tensor that leads to the same dtype as the number would."""
        torch, other = self._torch, next(self._tensors_in(args), number)
        exact = torch.tensor(number, dtype=float if type(number) is float else None, device="cpu")
        dtype = torch.result_type(other, number)
        return exact if torch.result_type(other, exact) == dtype else exact.to(dtype)

    def _on_device(self, operator: _Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        thread = self._thread
        if not thread.depth and self._launches.value != self._launches_seen:
            self._shadows.forget_zeroed()
        thread.depth += 1
        try:
            return self._run(operator, args, kwargs)
        finally:
            thread.depth -= 1
            self._launches_seen = self._launches.value

    def _run(self, operator: _Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        name = operator.name
        if name == "_local_scalar_dense":
            return self._reads.scalar(args[0], is_by_kernel=self._thread.depth > 1)
        if name == "equal":
            return self._reads.equal(*args)
        arguments = dict(zip(operator.names, args), **kwargs)
        if name in self._stand_ins:
            return self._stand_ins[name](operator.call, arguments)
        if name == "copy_" and args[0].is_cuda != args[1].is_cuda:
            return self._transfer(*args)
        self._shapes.check(name, arguments)
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            del arguments["found_inf"]  # it stays zero, so that a loss scaler skips no step
        written = {key: arguments[key] for key in operator.written if key in arguments}
        if name in libraries.KERNELS:
            result = libraries.allocate_results(self._torch, operator.call, args, written, kwargs)
        else:
            result = operator.run(self._cuda, *args, **kwargs)
        if not self._compute(operator, arguments, written, result):
            for tensor in self._tensors_in([*written.values(), result]):
                if tensor.is_cuda and tensor.layout is self._torch.strided:
                    self._shadows.forget(tensor)
            if name in _CHOOSING:
                self._spread_choices(name, arguments, list(self._tensors_in([result]))[-1])
            else:
                self._assume(name, args, result)
        elif name == "zero_" or (name == "fill_" and type(args[1]) is int and not args[1]):
            self._shadows.note_zeroed(args[0])
        return result

    def _transfer(self, target: Any, source: Any, non_blocking: bool = False) -> Any:
        """Moves values to or from the shadows, and allocates what torch's copy would."""
        on_device = target if target.is_cuda else source
        is_same_layout = target.stride() == source.stride() and target.dtype == source.dtype
        is_cast_on_device = non_blocking and source.is_cuda and target.dtype != source.dtype
        if is_cast_on_device or not (on_device.is_contiguous() or is_same_layout):
            on_device.new_empty(target.shape, dtype=target.dtype if is_cast_on_device else None)
        if source.is_cuda:
            self._reads.copy_to_host(target, source)
        elif source.requires_grad:
            self._shadows.forget(target)
        else:
            self._shadows.write(target, source, Trust.EXACT)
        return target

    def _compute(
        self, operator: _Operator, arguments: dict[str, Any], written: dict[str, Any], result: Any
    ) -> bool:
        """Repeats the call on the shadows. False if its results remain unknown."""
        shadows, trust = self._shadows, Trust.EXACT
        inputs = [value for key, value in arguments.items() if not operator.written.get(key)]
        for tensor in self._tensors_in(inputs):
            if tensor.is_cuda and not shadows.can_read(tensor):
                return False
        outputs = list(self._tensors_in([*written.values(), result]))
        if not operator.has_cpu_kernel or not all(map(is_small, outputs)):
            return False
        for tensor in self._tensors_in(inputs):
            trust = min(trust, shadows.read(tensor)[1]) if tensor.is_cuda else trust
        if trust is Trust.MOST and operator.name.rstrip("_") not in _MONOTONIC:
            trust = Trust.GUESS

        try:
            on_cpu = {
                key: self._on_host(value, trust, operator.written.get(key))
                for key, value in arguments.items()
            }
            computed = operator.run(self._cpu, **on_cpu)
            if not written:
                for pair in zip(self._tensors_in([result]), self._tensors_in([computed])):
                    shadows.write(*pair, trust)
        except NotImplementedError as error:  # it may lack only this dtype
            operator.has_cpu_kernel = "backend" not in str(error)
            return False
        except (RuntimeError, IndexError):  # a stand-in may be out of range
            return False
        return True

    def _on_host(self, value: Any, trust: Trust, is_overwritten: bool | None) -> Any:
        """`is_overwritten` is None for an argument that is only read."""
        if isinstance(value, (list, tuple)):
            return [self._on_host(item, trust, is_overwritten) for item in value]
        if not isinstance(value, self._torch.Tensor) or not value.is_cuda:
            return None if isinstance(value, self._torch.Generator) else value
        if is_overwritten is None:
            return self._shadows.read(value)[0]
        view = self._shadows.open(value, trust, is_overwritten=is_overwritten)
        if view is None:
            raise IndexError("its storage has no shadow")
        return view

    def _assume(self, name: str, args: Any, result: Any) -> None:
        """Takes unknown floats to be finite."""
        is_flag = name in ("eq", "ne") and is_float(args[0])
        if name in ("isnan", "isposinf", "isneginf"):
            value, trust = False, Trust.EXACT
        elif is_flag and args[1] is args[0]:
            value, trust = name == "eq", Trust.EXACT
        elif is_flag and type(args[1]) is float and math.isinf(args[1]):
            value, trust = name == "ne", Trust.EXACT
        else:
            return
        self._shadows.write(result, self._torch.tensor(value, device="cpu"), trust)

    def _spread_choices(self, name: str, arguments: dict[str, Any], indices: Any) -> None:
        """Makes up varied indices, so that each expert gets tokens and each class is predicted.
        They start in the middle, since a vocabulary has its end-of-text token near one end."""
        torch, options = self._torch, arguments["self"].numel()
        is_index = indices.dtype is torch.long and (
            name not in ("max", "min") or "dim" in arguments
        )
        if not is_index or not options or not indices.numel() or not is_small(indices):
            return
        chosen = indices
        if name in ("multinomial", "sort", "topk") and indices.dim():
            chosen = indices.transpose(arguments.get("dim", -1), -1)
            options *= chosen.shape[-1]
        options //= chosen.numel()
        values = torch.arange(chosen.numel(), device="cpu").add_(options // 2).remainder_(options)
        self._shadows.write(chosen, values.view(chosen.shape), Trust.GUESS)
        self._shadows.note_varied(chosen)

    def _tensors_in(self, values: Any) -> Iterator[Any]:
        for value in values:
            if isinstance(value, self._torch.Tensor):
                yield value
            elif isinstance(value, (list, tuple)):
                yield from self._tensors_in(value)
