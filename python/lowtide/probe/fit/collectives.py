"""Carries the shadows' values between ranks, since the simulated NCCL moves none.

torch's own collective still runs, so its allocations and its tensors' lifetimes are real. A result
is unknown if any value that it is made from is.
"""

from __future__ import annotations

import ctypes
import marshal
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, Optional

from ..frames import module_name
from ..patching import hide_current_frame
from .ranks import RankMessages
from .shadows import Shadows, Trust, is_small

Packed = Optional[tuple[int, bytes]]  # a tensor's trust and values, or None if they are unknown


class _Call(NamedTuple):
    sent: list[list[Packed]]  # by rank
    rank: int
    root: int


class _Kind(NamedTuple):
    """`parts` gives the sent tensors that make up an output, from the output's index. They are
    reduced if the operator takes a reduction, and otherwise joined."""

    parts: Callable[[_Call, int], list[Packed]]
    is_in_place: bool = False


_FROM_ALL = _Kind(lambda call, index: [sent[index] for sent in call.sent])
_FROM_ALL_IN_PLACE = _FROM_ALL._replace(is_in_place=True)
_FROM_ONE = _Kind(lambda call, index: [[one for sent in call.sent for one in sent][index]])
_OWN_FROM_ALL = _Kind(lambda call, _: [sent[call.rank] for sent in call.sent])
_KINDS = {
    "_allgather_base_": _FROM_ALL,
    "_reduce_scatter_base_": _FROM_ALL,
    "allgather_": _FROM_ONE,
    "allgather_coalesced_": _FROM_ONE,
    "allgather_into_tensor_coalesced_": _FROM_ALL,
    "allreduce_": _FROM_ALL_IN_PLACE,
    "allreduce_coalesced_": _FROM_ALL_IN_PLACE,
    "alltoall_": _Kind(lambda call, index: [call.sent[index][call.rank]]),
    "alltoall_base_": _OWN_FROM_ALL,
    "barrier": _FROM_ALL_IN_PLACE,
    "broadcast_": _Kind(lambda call, index: [call.sent[call.root][index]], is_in_place=True),
    "gather_": _FROM_ONE,
    "gather_into_tensor_": _FROM_ALL,
    "reduce_": _FROM_ALL_IN_PLACE,
    "reduce_scatter_": _OWN_FROM_ALL,
    "reduce_scatter_tensor_coalesced_": _FROM_ALL,
    "scatter_": _Kind(lambda call, _: [call.sent[call.root][call.rank]]),
}
_KEEPING_A_SLICE = ("_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_")
_ONLY_TO_THE_ROOT = ("gather_", "gather_into_tensor_", "reduce_")
_REDUCTIONS = {"SUM": "add", "AVG": "add", "PRODUCT": "mul", "MIN": "minimum", "MAX": "maximum"}
_MAX_WAITS_FOR_BUCKETS = 8  # each model needs one, but DDP also broadcasts buffers at every step


def communicator_bytes() -> int:
    """The most that the simulated NCCL has taken of one card."""
    read = ctypes.CDLL("libcuda.so.1").simulated_gpu_communicator_bytes
    read.restype = ctypes.c_uint64
    return int(read())


class Collectives:
    def __init__(self, torch: Any, shadows: Shadows, on_long_wait: Callable[[], None]) -> None:
        self._torch = torch
        self._shadows = shadows
        self._distributed = torch.distributed
        self._messages = RankMessages(torch.distributed, on_long_wait)
        self._keys = torch._C.DispatchKey
        self._reducing: set[str] = set()  # the groups that may hold a bucket
        self._waits_left = _MAX_WAITS_FOR_BUCKETS

    def install(self) -> None:
        if not self._distributed.is_available():
            return
        self._library = self._torch._C._dispatch_library("IMPL", "c10d", "")
        for name in (*_KINDS, "send", "recv_"):
            if operator := getattr(self._torch.ops.c10d, name, None):
                kernel = partial(self._dispatch, name, operator.default)
                self._library.impl(name, self._keys.BackendSelect, kernel, True)

    def _dispatch(self, name: str, operator: Any, keys: Any, /, *args: Any) -> Any:
        key = keys.remove(self._keys.BackendSelect).highestPriorityTypeId()
        run = partial(operator._op_dk, key, *args)
        try:
            with self._torch._C.DisableTorchFunction():
                if key != self._keys.CUDA:
                    return run()
                arguments = {
                    one.name: value for one, value in zip(operator._schema.arguments, args)
                }
                group = self._distributed.ProcessGroup.unbox(arguments["process_group"])
                if not self._has_peers(group):
                    return run()
                if name in _KINDS:
                    return self._collective(name, group, arguments, run)
                return self._between_two(group, arguments, run)
        except BaseException as error:
            hide_current_frame(error)
            raise

    def _has_peers(self, group: Any) -> bool:
        known = self._distributed.distributed_c10d._world.pg_map
        return group in known and known[group][0] != "fake"

    def _collective(
        self, name: str, group: Any, arguments: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        rank, root = group.rank(), arguments.get("root_rank", 0)
        inputs, outputs = _inputs_and_outputs(name, arguments, group.size(), rank == root)
        message = marshal.dumps((name, [self._pack(tensor) for tensor in inputs]))
        is_gloo = group._get_backend(self._torch.device("cuda")).name() == "gloo"
        if not is_gloo:
            self._release_buckets(name, group, inputs)
        result = run()
        if is_gloo:
            # Its threads upload what they made of the stand-ins, which must not pass for true.
            self._distributed.Work.unbox(result[-1] if type(result) is tuple else result).wait()
        names, sent = zip(*map(marshal.loads, self._messages.exchange(group, message)))
        if len(set(names)) > 1:
            raise RuntimeError(f"the ranks called different collectives: {', '.join(names)}")
        call = _Call(list(sent), rank, root)
        reduction = self._reduction(arguments["reduce_op"]) if "reduce_op" in arguments else None
        results = []
        for index, output in enumerate(outputs):
            values, trust = self._combine(_KINDS[name].parts(call, index), output.dtype, reduction)
            if values is not None and name in _KEEPING_A_SLICE:
                values = values[rank * output.numel() :][: output.numel()]
            results.append((output, values, trust))
        self._write(results)
        return result

    def _release_buckets(self, name: str, group: Any, inputs: list[Any]) -> None:
        """After its first step DDP broadcasts a new layout, and replaces its buckets. torch holds
        the old ones until a thread that wakes every 0.1 s sees that their reduction is over. Wait
        for that thread, so that the peak does not depend on this machine's speed."""
        if name == "allreduce_" and not all(map(is_small, inputs)):
            self._reducing.add(group.group_name)
        elif name == "broadcast_" and group.group_name in self._reducing and self._waits_left:
            self._reducing.remove(group.group_name)
            self._waits_left -= 1
            group._wait_for_pending_works()

    def _between_two(self, group: Any, arguments: dict[str, Any], run: Callable[[], Any]) -> Any:
        """A receiver waits only when it reads, since it may have to send first."""
        result = run()
        for tensor in arguments["tensors"]:
            if "src" in arguments and not is_small(tensor):
                self._shadows.forget(tensor)
            elif "src" in arguments:
                receive = self._messages.expect(group, arguments["src"])
                self._shadows.defer_write(tensor, partial(self._deliver, tensor, receive))
            elif is_small(tensor):
                self._messages.send(group, arguments["dst"], marshal.dumps(self._pack(tensor)))
        return result

    def _deliver(self, tensor: Any, receive: Callable[[], bytes]) -> None:
        self._write([(tensor, *self._combine([marshal.loads(receive())], tensor.dtype, None))])

    def _pack(self, tensor: Any) -> Packed:
        if not is_small(tensor) or not self._shadows.can_read(tensor):
            return None
        values, trust = self._shadows.read(tensor)
        values = values.contiguous()
        return int(trust), ctypes.string_at(values.data_ptr(), values.nbytes)

    def _unpack(self, data: bytes, dtype: Any) -> Any:
        values = self._torch.empty(len(data) // dtype.itemsize, dtype=dtype, device="cpu")
        ctypes.memmove(values.data_ptr(), data, values.nbytes)
        return values

    def _combine(self, parts: list[Packed], dtype: Any, reduction: str | None) -> tuple[Any, Trust]:
        """The values are flat, or None if they are unknown."""
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or reduction not in (None, *_REDUCTIONS):
            return None, Trust.GUESS
        trust = Trust(min(trust for trust, _ in known))
        tensors = [self._unpack(data, dtype) for _, data in known]
        if reduction is None:
            return self._torch.cat(tensors), trust
        if len({tensor.numel() for tensor in tensors}) > 1:
            raise RuntimeError("the ranks reduce tensors of different sizes")
        values = reduce(getattr(self._torch, _REDUCTIONS[reduction]), tensors)
        return (values / len(tensors) if reduction == "AVG" else values), trust

    def _reduction(self, boxed: Any) -> str:
        kinds = self._distributed.ReduceOp.RedOpType
        if hasattr(boxed, "op"):
            return str(kinds(boxed.op()).name)
        # An older torch does not show it here, but its Python functions have it as an argument.
        frame = sys._getframe().f_back
        while frame is not None and module_name(frame).startswith(__package__):
            frame = frame.f_back
        if frame is None or module_name(frame).startswith(("torch.autograd", "torch.nn.parallel")):
            return "SUM"  # which is all that DDP's C++ asks for
        if module_name(frame) != "torch.distributed.distributed_c10d":
            return "unknown"
        reduction: Any = frame.f_locals.get("op")
        return str(getattr(getattr(reduction, "op", reduction), "name", "unknown"))

    def _write(self, results: list[tuple[Any, Any, Trust]]) -> None:
        """A storage is trusted as a whole, so outputs that are slices of one are written as one."""
        by_storage = defaultdict(list)
        for result in results:
            by_storage[self._torch._C._storage_address(result[0])].append(result)
        for slices in by_storage.values():
            first = slices[0][0]
            if any(values is None or values.numel() != one.numel() for one, values, _ in slices):
                self._shadows.forget(first)
                continue
            size = first.untyped_storage().nbytes()
            if len(slices) > 1 and sum(tensor.nbytes for tensor, _, _ in slices) == size:
                whole = first.as_strided([size // first.itemsize], [1], 0)
                self._shadows.open(whole, Trust.EXACT, is_overwritten=True)
            for tensor, values, trust in slices:
                self._shadows.write(tensor, values.view(tensor.shape), trust)


def _inputs_and_outputs(
    name: str, arguments: dict[str, Any], ranks: int, is_root: bool
) -> tuple[list[Any], list[Any]]:
    first, second, *_ = arguments.values()
    outputs = _flatten(first)
    inputs = outputs if _KINDS[name].is_in_place else _flatten(second)
    if name == "barrier":
        return [], []
    if name == "broadcast_":
        return (inputs, []) if is_root else ([], outputs)
    if name == "alltoall_base_":
        sizes = arguments["input_split_sizes"]
        inputs = list(second.split_with_sizes(sizes) if sizes else second.tensor_split(ranks))
    return inputs, outputs if is_root or name not in _ONLY_TO_THE_ROOT else []


def _flatten(value: Any) -> list[Any]:
    return [one for item in value for one in _flatten(item)] if type(value) is list else [value]
