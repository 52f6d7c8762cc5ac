"""Gives a model its averages for a while, without changing what any other tensor shows.

Memory that only the model holds is overwritten, which keeps its address and takes no room. Memory
that something else holds too, such as an earlier `state_dict()`, is left alone, and the model's
tensors are pointed at the averages instead.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from lowtide._io import transfers
from lowtide._io.loading.spill_file import SpillFile, disk_folder
from lowtide._signals import defer_signals
from lowtide._state import CPU, slicing, storage_marks, tensor_info
from lowtide._validation import holders, undo, writers
from lowtide._validation.ema import EMA
from lowtide._validation.recovery import NoRoomError
from lowtide._validation.shadows import copy_values

# Up to this size a shadow is copied rather than lent, since an observer may resize its buffer.
_MAX_COPIED_BYTES = 2**14

_Pair = tuple[Tensor, Tensor]  # a shadow and its live tensor
_Piece = Callable[[], Tensor]


class Swap:
    """Every change is recorded before it is made, as a step that undoes it and may be repeated.
    Writes go through `.data`: the values are restored later, so autograd need not know."""

    def __init__(self, ema: EMA, *, is_export: bool) -> None:
        self._ema = ema
        self._is_export = is_export
        self._pairs: list[_Pair] = []
        self._undo: list[Callable[[], object]] = []
        self._staging: dict[torch.device, slicing.Staging] = {}
        self.has_moved_cuda_weights = False

    def away(self) -> Iterable[Tensor]:
        weights = [*self._ema._model.parameters(), *self._ema._model.buffers()]
        tensors = {id(t): t for t in (*weights, *(t for pair in self._pairs for t in pair))}
        return tensors.values() if self._undo else ()

    def put_back(self) -> None:
        while self._undo:
            self._undo[-1]()
            self._undo.pop()

    @torch.inference_mode(False)
    @torch.no_grad()
    def apply(self, modules: list[nn.Module], folder: Path | None) -> None:
        self._ema._readable("swap the EMA in")
        self._pairs = list(self._ema._pairs())
        storage_marks.check_unmarked("swap the EMA in", (live for _, live in self._pairs))
        with defer_signals():
            self._undo.append(partial(setattr, self._ema, "_is_swapped", False))
            self._ema._is_swapped = not self._is_export
            for _, live in self._pairs:  # first, so that no other thread takes a new view
                self._mark(live)
        writers.wait_for_other_threads()
        exchanged, overwritten, redirected = self._choose(modules)
        if overwritten:
            self._overwrite(overwritten, disk_folder(folder))
        with defer_signals():
            for pair in exchanged:
                self._exchange(*pair)
            for pairs, sharing in redirected:
                self._redirect(pairs, sharing)

    def averages(self) -> dict[Hashable, Tensor]:
        """The shadows by the identity of their live tensors."""
        found = self._ema._shadows.follow()
        return {tensor_info.identity_of(live): followed.shadow for followed, live in found}

    def _choose(
        self, modules: list[nn.Module]
    ) -> tuple[list[_Pair], list[_Pair], list[tuple[list[_Pair], list[Tensor]]]]:
        """Sorts the pairs by the way to swap them. Tensors that share a storage go together."""
        groups: dict[int, list[_Pair]] = defaultdict(list)
        for pair in self._pairs:
            groups[holders.storage_key(pair[1])].append(pair)
        own = defaultdict(list)
        for tensor in holders.working_tensors(modules):
            own[holders.storage_key(tensor)].append(tensor)
        recorded = Counter(map(holders.storage_key, undo.recorded_memory()))
        in_use = holders.storages_in_use([live for _, live in self._pairs])
        exchanged, overwritten, redirected = [], [], []
        for key, pairs in groups.items():
            is_held = holders.has_other_holders(pairs[0][1], len(own[key]) + recorded[key])
            if (
                is_held
                or key in in_use
                or any(shadow.shape != live.shape for shadow, live in pairs)
            ):
                redirected.append((pairs, own[key]))
            elif all(self._may_exchange(*pair) for pair in pairs):
                exchanged += pairs
            elif all(_are_alike(*pair) for pair in pairs) and not _overlaps(pairs, own[key]):
                redirected.append((pairs, own[key]))
            else:
                overwritten += pairs
        return exchanged, overwritten, redirected

    def _may_exchange(self, shadow: Tensor, live: Tensor) -> bool:
        """An exchange between dtypes would round the values, and an export reads the shadows."""
        is_held = self._is_export or holders.has_other_holders(shadow, 1)
        return shadow.dtype == live.dtype and not is_held

    def _mark(self, tensor: Tensor) -> None:
        self._undo.append(partial(storage_marks.set_mark, tensor, None))
        storage_marks.set_mark(tensor, storage_marks.SWAPPED)

    def _exchange(self, shadow: Tensor, live: Tensor) -> None:
        self._mark(shadow)
        order = tensor_info.memory_order(live.stride())
        shape = _writable(live).permute(order).shape
        if shadow.is_cpu and live.is_cuda:
            for box in slicing.boxes(shape, transfers.BUFFER_BYTES // live.itemsize):
                (step := partial(_exchange_across_bus, live, shadow, order, box))()
                self._undo.append(step)
            return
        staging = self._staging_for(shadow.device)
        for box in slicing.boxes(shape, slicing.SLICE_BYTES // live.itemsize):
            spare = partial(staging.tensor, [length for _, length in box], live.dtype)
            weight, average = (partial(_piece, each, order, box) for each in (live, shadow))
            _copy(spare, weight)
            self._undo.append(partial(_copy, weight, spare))
            _copy(weight, average)
            self._undo.append(partial(_copy, average, weight))
            _copy(average, spare)
            self._undo.append(partial(_copy, spare, average))

    def _staging_for(self, device: torch.device) -> slicing.Staging:
        """The buffer is kept until the end, so that swapping back needs no room on the device."""
        if device not in self._staging:
            try:
                (staging := slicing.Staging(device)).tensor([], torch.uint8)
            except torch.OutOfMemoryError:
                staging = slicing.Staging(CPU)
            self._staging[device] = staging
        return self._staging[device]

    def _overwrite(self, pairs: list[_Pair], folder: Path) -> None:
        """The weights wait on disk."""
        spill = SpillFile([_unmarked(_writable(live)) for _, live in pairs], folder)
        spill.verify()
        with defer_signals():
            self._undo.append(spill.close)
            self._undo.append(lambda: spill.read(dict(enumerate(_writable(t) for _, t in pairs))))
            for pair in pairs:
                _write(*pair)

    def _redirect(self, pairs: list[_Pair], sharing: list[Tensor]) -> None:
        live = pairs[0][1]
        try:
            views = _views_of_averages(pairs, sharing)
        except torch.OutOfMemoryError as error:
            raise NoRoomError(
                f"{live.device} has no room for the averages beside the weights, which must stay "
                "since something else holds them, such as a kept state_dict(); delete that first"
            ) from error
        self.has_moved_cuda_weights |= live.is_cuda
        original = live.data
        for tensor, view in views:
            storage_marks.set_mark(view, storage_marks.SWAPPED)
            self._undo.append(partial(setattr, tensor, "data", tensor.data))
            tensor.data = view
        storage_marks.set_mark(original, None)


def _views_of_averages(pairs: list[_Pair], sharing: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """For the model's tensors on one storage: what each should show instead."""
    if not _overlaps(pairs, sharing):
        stand_ins = {tensor_info.identity_of(pair[1]): _stand_in(*pair) for pair in pairs}
        identities = ((tensor, tensor_info.identity_of(tensor)) for tensor in sharing)
        return [(tensor, stand_ins[key]) for tensor, key in identities if key in stand_ins]
    # The model also reads these weights through a flat buffer or a view, so the layout must stay.
    shadow, live = pairs[0]
    if len(pairs) == 1 and _can_be_lent(shadow, live) and _fills_storage(live):
        storage = _unmarked(shadow).untyped_storage()
    else:
        storage = live.untyped_storage().clone()
        for shadow, live in pairs:
            _write(shadow, _view_on(storage, live))
    return [(tensor, _view_on(storage, tensor)) for tensor in sharing]


def _overlaps(pairs: list[_Pair], sharing: list[Tensor]) -> bool:
    """Whether one of `sharing` overlaps a live tensor, without being just the same view."""
    ranges = {tensor_info.identity_of(live): tensor_info.byte_range(live) for _, live in pairs}
    others = (
        tensor_info.byte_range(t) for t in sharing if tensor_info.identity_of(t) not in ranges
    )
    return any(a.start < b.stop and b.start < a.stop for a in others for b in ranges.values())


def _stand_in(shadow: Tensor, live: Tensor) -> Tensor:
    if _can_be_lent(shadow, live):
        return _unmarked(shadow)
    like = live if live.shape == shadow.shape else shadow
    return copy_values(tensor_info.empty_like(like, live.dtype, live.device), shadow)


def _are_alike(shadow: Tensor, live: Tensor) -> bool:
    layouts = [(t.device, t.dtype, t.shape, t.stride()) for t in (shadow, live)]
    return layouts[0] == layouts[1] and not tensor_info.has_opaque_storage(shadow)


def _can_be_lent(shadow: Tensor, live: Tensor) -> bool:
    return _are_alike(shadow, live) and shadow.nbytes > _MAX_COPIED_BYTES


def _fills_storage(tensor: Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes()


def _view_on(storage: torch.UntypedStorage, like: Tensor) -> Tensor:
    view = torch.empty(0, dtype=like.dtype, device=like.device)
    return view.set_(storage, like.storage_offset(), like.shape, like.stride())


def _unmarked(tensor: Tensor) -> Tensor:
    return _view_on(storage_marks.unmarked_alias(tensor.untyped_storage()), tensor)


def _writable(live: Tensor) -> Tensor:
    """Without the repeats of an expanded tensor, which cannot be written to."""
    return tensor_info.without_repeats(live.data)


def _write(shadow: Tensor, live: Tensor) -> None:
    target = _writable(live)
    copy_values(target, slicing.select_box(shadow, tuple((0, length) for length in target.shape)))


def _piece(tensor: Tensor, order: list[int], box: slicing.Box) -> Tensor:
    """In memory order a piece is contiguous, so a copy between devices needs no temporary."""
    return slicing.select_box(tensor.data.permute(order), box)


def _exchange_across_bus(live: Tensor, shadow: Tensor, order: list[int], box: slicing.Box) -> None:
    transfers.exchange(_piece(live, order, box), _piece(shadow, order, box))


def _copy(target: _Piece, source: _Piece) -> None:
    """Takes functions, since a view among the undo steps would keep an EMA from parking."""
    target().copy_(source())
