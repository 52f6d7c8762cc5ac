"""Lets a second copy of frozen weights on a GPU share the memory of the first.

The copy is torch's lazy clone: a tensor of its own, whose bytes are copied at the first write to
either side. It is made when a frozen parameter is deep-copied, and when `Module.to` or `cuda` would
upload exactly the bytes that a frozen tensor already has.
"""

from __future__ import annotations

import _thread
import sys
from time import monotonic

from ..frames import reraise_if_from_job
from ..import_hook import ImportHook
from ..patching import Hook, call_around, call_before
from ..rate_limits import TokenBucket
from ..tracker import Tracker
from ..typedefs import TYPE_CHECKING, Any, Callable
from .fix_log import FixLog
from .identical_weights import IdenticalWeights, has_sole_use, is_plain
from .native import NO_LIBRARY, Native
from .weights import own_tensors, target_of_move

if TYPE_CHECKING:
    from ..patching import After

_STOCK_CONVERSIONS = ("Module.to.<locals>.convert", "Module.cuda.<locals>.<lambda>")


class SharedWeights:
    def __init__(self, tracker: Tracker, log: FixLog, native: Native) -> None:
        self._tracker = tracker
        self._log = log
        self._native = native
        self._search_budget = TokenBucket(rate=0.005, burst=2.0)  # seconds, of searches in vain
        # The thread that is in `to`, and its search.
        self._upload: tuple[int, IdenticalWeights] | None = None
        self._has_failed = False
        self._has_captured = False
        self._has_many_gpus = False
        self._uses_side_streams = False
        self._is_guarded: bool | None = None
        self._outcomes: set[str | None] = set()  # the log counts each once for a model

    def install(self) -> None:
        ImportHook(self._tracker, {"torch": self._hook_torch}).install()

    def _hook_torch(self, torch: Any) -> None:
        if not torch.version.cuda:
            return
        weakref = sys.modules["weakref"]
        self._torch = torch
        # Not by tensor: `swap_tensors` refuses one that has a weak reference.
        self._models = weakref.WeakValueDictionary()  # by id
        self._clones = weakref.WeakValueDictionary()  # their storages, by id
        self._originals = weakref.WeakValueDictionary()
        module = torch.nn.Module
        call_around(module.to, self._on_to)
        call_around(module.cuda, lambda model, device: self._on_to(model, _or_cuda(device)))
        # A model may also be built or loaded on the GPU.
        call_before(module.eval, self._remember)
        call_before(module.requires_grad_, self._remember)
        call_before(torch.nn.Parameter.__deepcopy__, self._on_deepcopy)
        call_before(torch.cuda.CUDAGraph.capture_begin, self._on_capture)
        self._apply_hook: Hook = call_before(module._apply, self._on_apply)
        self._apply_hook.set_enabled(False)
        self._tracker.on_step.append(self._outcomes.clear)

    def _remember(self, model: Any, /, *_: object) -> None:
        self._models[id(model)] = model

    def _on_to(self, model: Any, /, *args: Any, **kwargs: Any) -> After | None:
        if self._upload is None:
            self._run_safely(lambda: self._begin_upload(model, args, kwargs))
        self._remember(model)
        upload = self._upload
        return self._end_upload if upload is not None and upload[1].model is model else None

    def _note_stream(self) -> None:
        """torch reuses a freed block on the stream that allocated it, and `record_stream` does
        nothing for a shared one."""
        cuda = self._torch.cuda
        self._uses_side_streams |= cuda.current_stream() != cuda.default_stream()

    def _begin_upload(self, model: Any, args: Any, kwargs: Any) -> None:
        torch, started = self._torch, monotonic()
        device, dtype, memory_format = target_of_move(args, kwargs)
        if device is None or device.type != "cuda":
            return
        self._note_stream()
        if memory_format is not None or not self._search_budget.has_tokens():
            return
        if device.index not in (None, torch.cuda.current_device()):
            return
        search = IdenticalWeights(torch, model, dtype, list(self._models.values()))
        self._search_budget.spend(monotonic() - started)
        if search:
            self._upload = _thread.get_ident(), search
            self._outcomes.clear()
            self._apply_hook.set_enabled(True)

    def _end_upload(self, _outcome: object) -> None:
        with self._tracker:
            self._upload = None
            self._apply_hook.set_enabled(False)

    def _on_apply(self, module: Any, convert: Any, /, *_: object) -> None:
        """Acts module by module, since the job's own `_apply` may hold some of them back."""
        upload = self._upload
        is_stock = getattr(convert, "__qualname__", None) in _STOCK_CONVERSIONS
        if upload is not None and upload[0] == _thread.get_ident() and is_stock:
            self._run_safely(lambda: self._share_instead_of_uploading(module, upload[1]))

    def _share_instead_of_uploading(self, module: Any, search: IdenticalWeights) -> None:
        """torch then finds these tensors already where it wants them."""
        torch, future = self._torch, self._torch.__future__
        if (
            future.get_overwrite_module_params_on_conversion()
            or future.get_swap_module_params_on_conversion()
            or issubclass(type(module), torch.nn.RNNBase)  # it moves its weights into one block
        ):
            return
        for table, name, tensor in own_tensors(module):
            is_parameter = table is module._parameters
            if not self._search_budget.has_tokens() or (tensor.requires_grad and not is_parameter):
                continue
            started = monotonic()
            identical = search.find(tensor)
            clone = None if identical is None else self._clone(identical, started)
            if clone is None:
                self._search_budget.spend(monotonic() - started)
            elif is_parameter:
                tensor.data = clone
            else:
                table[name] = clone

    def _on_deepcopy(self, parameter: Any, memo: Any) -> None:
        def share() -> None:
            torch = self._torch
            if type(parameter) is not torch.nn.Parameter or not is_plain(torch, parameter):
                return
            is_here = parameter.is_cuda and parameter.device.index == torch.cuda.current_device()
            if is_here and not parameter.requires_grad and id(parameter) not in memo:
                self._note_stream()
                clone = self._clone(parameter, monotonic())
                if clone is not None:
                    memo[id(parameter)] = torch.nn.Parameter(clone, requires_grad=False)

        self._run_safely(share)

    def _clone(self, original: Any, started: float) -> Any:
        reason = self._reason_against(original)
        is_new_model = reason not in self._outcomes
        self._outcomes.add(reason)
        if reason is not None:
            if is_new_model:
                self._log.add_refusal("share-fallback", "Frozen weights were copied", reason)
            return None
        torch = self._torch
        if not torch._C._is_cow_tensor(original):
            original.data_ptr()  # ends what a resize has left of an earlier sharing
        clone = torch._lazy_clone(original.detach())
        for known, tensor in ((self._clones, clone), (self._originals, original)):
            storage = tensor.untyped_storage()
            known[id(storage)] = storage
        self._log.add("share-weights", monotonic() - started, clone.nbytes, count=int(is_new_model))
        self._log.set_detail(
            "share-weights",
            "A second copy of frozen weights used the first's until it was written.",
        )
        return clone

    def _reason_against(self, original: Any) -> str | None:
        """A write moves the tensor that is written, which is safe only if torch knows its users."""
        cuda = self._torch.cuda
        if reason := self._native.reason_against("lowtide_guard_copies"):
            return reason
        if self._has_captured:
            return "a CUDA graph may hold their addresses"
        if self._uses_side_streams:
            return "the job moves weights on a stream of its own"
        if not has_sole_use(self._torch, original):
            return "another tensor or library uses their memory"
        if None not in self._outcomes:
            # torch would put the copy on whichever GPU is current at the write.
            cards = range(cuda.device_count())
            self._has_many_gpus = sum(bool(cuda.memory_reserved(card)) for card in cards) > 1
        if self._has_many_gpus:
            return "the process uses several GPUs"
        if self._is_guarded is None:
            self._is_guarded = self._try_guard(original)
        return None if self._is_guarded else NO_LIBRARY

    def _try_guard(self, like: Any) -> bool:
        """Whether torch copies at a write through the C++ library, which makes that safe."""
        library = self._native.library
        before = library.lowtide_guard_copies()
        sample = like.new_empty(1)
        self._torch._lazy_clone(sample).data_ptr()
        return bool(library.lowtide_guard_copies() > before)

    def _on_capture(self, /, *_: object, **__: object) -> None:
        """A graph records addresses. The clones move out first, so that the originals stay."""
        self._has_captured = True
        for known in (self._clones, self._originals):
            for storage in list(known.values()):
                storage.data_ptr()
            known.clear()

    def _run_safely(self, work: Callable[[], None]) -> None:
        torch = self._torch
        if self._has_failed or not (self._tracker.enabled and torch.cuda.is_initialized()):
            return
        if torch._C._len_torch_dispatch_stack():  # its tensors may be fake
            return
        with self._tracker:
            try:
                with torch._C.DisableTorchFunction():
                    work()
            except Exception as error:
                reraise_if_from_job(error)
                self._has_failed = True
                reason = f"sharing met {type(error).__name__}"
                self._log.add_refusal("share-fallback", "Frozen weights were copied", reason)


def _or_cuda(device: object) -> object:
    return "cuda" if device is None else device
