"""Tells when the job copies its weights for a backup, and has those copies put in files.

A backup begins when weights are deep-copied, moved off a device or listed by `state_dict`. It ends
at the next forward, batch, backward or load. In between, the C++ library gives the thread's new CPU
tensors memory that lies in a file. torch computes exactly as before, so a wrong guess costs only
time. A model that is loaded during training on the CPU is treated alike.
"""

from __future__ import annotations

import _thread
import os
import sys
from time import monotonic

from ..attributes import attributes_of
from ..frames import module_name
from ..hooks.save_load_hooks import is_pickling_a_storage
from ..import_hook import ImportHook
from ..memory_stats import MiB
from ..patching import Hook, call_before
from ..system import CAN_PIN_COPIES, call_in_forked_child, free_disk_bytes
from ..tracker import Tracker
from ..typedefs import Any, FrameType, ModulePatch
from .backoff import Backoff
from .fix_log import FixLog
from .native import NO_LIBRARY, Native
from .weights import bytes_in, target_of_move, tensors_in

_MIN_SOURCE_BYTES = 4 * MiB  # less is not worth a look at the stack
_COPIES_PER_SOURCE = 6  # a move, a deep copy and casts, which may widen
_RAM_BYTES = 16 * MiB  # for a small model, and for temporaries
_RAM_BYTES_IN_SAVE = 32 * MiB  # a writer's buffers come on top
_SIZE_LIFETIME = 5.0  # seconds; a CPU EMA calls `state_dict` at each step
_MAX_KNOWN_SIZES = 256
_MAX_FRAMES = 48
_MAX_FRAMES_IN_LOADER = 8
_COPYING_MODULES = ("copy", "torch.nn.", "torch._tensor", "torch.optim.", "torch._dynamo.")
_LOADING_FUNCTIONS = ("from_pretrained", "load_checkpoint", "load_state", "load_from_checkpoint")
_COPYING_METHODS = frozenset(("clone", "cpu", "half", "bfloat16"))
_SHORT_FUNCTION_BYTES = 600
_MAY_PIN = "the job may pin them with cudaHostRegister, which may refuse a file"


class Backups:
    def __init__(self, tracker: Tracker, log: FixLog, native: Native) -> None:
        self._tracker = tracker
        self._log = log
        self._native = native
        self._backoff = Backoff()
        self._sizes: dict[int, tuple[int, float]] = {}  # by a module's id, with when it was taken
        self._new_source_bytes = 0
        self._places: set[int] = set()  # the call sites of the current backup; empty if none
        self._thread = 0  # the id of the thread that makes the copies
        self._was_saved = False
        self._is_reload = False  # if so, it takes the place of a backup
        self._unsaved: dict[int, int] = {}  # the bytes in files of ended backups, by place
        self._ending_hooks: dict[str, Hook] = {}  # enabled only during a backup
        self._has_compiled = False
        self._has_pinned = False

    def install(self) -> None:
        def before(path: str, callback: Any) -> ModulePatch:
            def patch(owner: Any) -> None:
                for name in path.split("."):
                    owner = getattr(owner, name)
                call_before(owner, callback)

            return patch

        patches: dict[str, ModulePatch] = {
            "torch": self._hook_torch,
            "safetensors.torch": self._hook_safetensors,
            "torch._dynamo.eval_frame": before("OptimizedModule.__init__", self._on_compiler_use),
            "torch._dynamo.output_graph": before("OutputGraph.__init__", self._on_compiler_use),
        }
        ImportHook(self._tracker, patches).install()
        self._tracker.on_step.append(self._on_step)
        self._tracker.on_exit.append(self._end)
        call_in_forked_child(self._end)

    def _hook_torch(self, torch: Any) -> None:
        call_before(torch.Tensor.__deepcopy__, self._on_deepcopy)
        call_before(torch.nn.Parameter.__deepcopy__, self._on_deepcopy)
        call_before(torch.nn.Module.to, self._on_to)
        call_before(torch.nn.Module.cpu, self._on_move)
        call_before(torch.nn.Module.state_dict, self._on_state_dict)
        call_before(torch.nn.Module.named_parameters, self._on_named_parameters)
        call_before(torch.optim.Optimizer.state_dict, self._on_optimizer_state_dict)
        call_before(torch.serialization.save, self._on_save)
        call_before(torch.serialization.load, self._on_load)
        call_before(torch.cuda.cudart, self._on_cudart)

    def _hook_safetensors(self, module: Any) -> None:
        call_before(module.save_file, self._on_save)
        call_before(module.load_file, self._on_load)

    # What begins a backup

    def _on_deepcopy(self, tensor: Any, _memo: object) -> None:
        with self._tracker:
            self._add_source(bytes_in(tensor))

    def _on_to(self, module: Any, /, *args: object, **kwargs: object) -> None:
        device = target_of_move(args, kwargs)[0]
        if device is not None and device.type == "cpu":
            self._on_move(module)

    def _on_move(self, module: Any) -> None:
        """A cast on the CPU replaces the weights, and so is no copy."""
        with self._tracker, sys.modules["torch"]._C.DisableTorchFunction():
            first = next(tensors_in(module), None)
            if first is not None and not sys.modules["torch"].Tensor.is_cpu.__get__(first):
                self._add_source(self._bytes_of(module))

    def _on_state_dict(self, module: Any, /, *args: object, **kwargs: object) -> None:
        if kwargs.get("destination") is None and not args:  # else a parent has counted it
            with self._tracker:
                if self._is_reloading(sys._getframe(1)):
                    self._begin_reload(module)
                else:
                    self._add_source(self._bytes_of(module))

    def _is_reloading(self, frame: FrameType | None) -> bool:
        """Whether a job that trains on the CPU loads another model, as for a validation."""
        if not self._tracker.steps or sys.modules["torch"].cuda.is_initialized():
            return False
        for _ in range(_MAX_FRAMES_IN_LOADER):
            if frame is None or frame.f_code.co_name == "from_pretrained":
                return frame is not None
            frame = frame.f_back
        return False

    def _begin_reload(self, empty_model: Any) -> None:
        """The loader lists the model's keys before it reads them, perhaps in several threads."""
        if not (self._tracker.enabled and self._is_attached()):
            return
        if not self._is_reload:
            self._end()
            self._is_reload = True
            self._watch_for_end(True)
        size = bytes_in(empty_model, with_meta=True)
        self._native.library.lowtide_allow(_RAM_BYTES, _COPIES_PER_SOURCE * size, True)

    def _on_named_parameters(self, module: Any, /, *_: object) -> None:
        """Much else lists parameters, so the caller must be short and name a way to copy them."""
        caller = sys._getframe(1).f_back
        if caller is not None and caller.f_code.co_name == "parameters":
            caller = caller.f_back
        if caller is None or _COPYING_METHODS.isdisjoint(caller.f_code.co_names):
            return
        if len(caller.f_code.co_code) <= _SHORT_FUNCTION_BYTES:
            with self._tracker:
                self._add_source(self._bytes_of(module))

    def _on_optimizer_state_dict(self, optimizer: Any) -> None:
        with self._tracker:
            self._add_source(bytes_in(attributes_of(optimizer).get("state")))

    def _bytes_of(self, module: Any) -> int:
        now = monotonic()
        size, measured = self._sizes.get(id(module), (0, now - _SIZE_LIFETIME))
        # Before training, a model may be new or just filled, and its id that of an earlier one.
        if now - measured >= _SIZE_LIFETIME or not self._tracker.steps:
            if len(self._sizes) >= _MAX_KNOWN_SIZES:
                self._sizes.clear()
            size = bytes_in(module)
            self._sizes[id(module)] = size, now
        return size

    def _add_source(self, size: int) -> None:
        self._new_source_bytes += size
        if self._new_source_bytes < _MIN_SOURCE_BYTES:
            return
        size, self._new_source_bytes = self._new_source_bytes, 0
        if not self._tracker.enabled or self._tracker.role == "worker":
            return
        place = _place_of_backup(sys._getframe(2))
        if place is None:
            return
        if place in self._unsaved:  # in a job that takes no steps
            self._backoff.note_wasted(place, self._unsaved.pop(place))
        if not self._backoff.allows(place):
            return
        if self._is_reload:
            self._end()
        if self._is_attached() and not self._may_pin():
            self._native.library.lowtide_allow(_RAM_BYTES, _COPIES_PER_SOURCE * size, False)
        if not self._places:
            self._watch_for_end(True)
        self._places.add(place)
        self._thread = _thread.get_ident()

    def _is_attached(self) -> bool:
        library = self._native.library
        if library is not None and not library.lowtide_is_attached():
            sys.modules["torch"].UntypedStorage(64)  # the job may have freed nothing yet
        return library is not None and bool(library.lowtide_is_attached())

    def _may_pin(self) -> bool:
        """A job that pins its own buffers, as OneTrainer does, has done so by its first step."""
        if CAN_PIN_COPIES:
            return False
        is_early = not self._tracker.steps and sys.modules["torch"].cuda.is_initialized()
        return self._has_pinned or is_early

    # Its saves

    def _on_save(self, state: object, target: object, /, *_: object, **__: object) -> None:
        if is_pickling_a_storage() or not self._tracker.enabled:
            return
        with self._tracker:
            self._was_saved = bool(self._places)
            for place in (*self._unsaved, *self._places):
                self._backoff.note_saved(place)
            self._unsaved.clear()
            library = self._native.library
            if library is None:
                return
            if self._places and self._thread == _thread.get_ident():
                library.lowtide_allow(_RAM_BYTES_IN_SAVE, 0, False)
                library.lowtide_flush()
            if library.lowtide_has_files() and _free_bytes_at(target) < _room_for(state, target):
                library.lowtide_move_to_ram()

    # What ends it

    def _watch_for_end(self, is_on: bool) -> None:
        hooks, torch = self._ending_hooks, sys.modules["torch"]
        if not hooks:
            iterator = sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter
            hooks["batch"] = call_before(iterator.__next__, self._on_other_work)
            if not self._has_compiled:
                hooks["forward"] = call_before(torch.nn.Module.__call__, self._on_other_work)
        for hook in hooks.values():
            hook.set_enabled(is_on)

    def _on_compiler_use(self, /, *_: object, **__: object) -> None:
        """Compiled code is compiled again if a function that it has traced changes."""
        with self._tracker:
            self._has_compiled = True
            if "forward" in self._ending_hooks:
                self._ending_hooks.pop("forward").set_enabled(False)

    def _on_load(self, /, *_: object, **__: object) -> None:
        if not self._is_reload:
            self._on_other_work()

    def _on_cudart(self) -> None:
        """The way to cudaHostRegister, which on Linux refuses a shared mapping of a file."""
        self._on_other_work()
        caller = sys._getframe(1).f_back
        self._has_pinned |= caller is not None and "cudaHostRegister" in caller.f_code.co_names

    def _on_other_work(self, /, *_: object, **__: object) -> None:
        if self._places or self._is_reload:
            with self._tracker:
                self._end()

    def _on_step(self) -> None:
        self._new_source_bytes = 0
        self._end()
        while self._unsaved:
            self._backoff.note_wasted(*self._unsaved.popitem())

    def _end(self) -> None:
        places, self._places = self._places, set()
        was_saved, self._was_saved = self._was_saved, False
        was_reload, self._is_reload = self._is_reload, False
        if not (places or was_reload):
            return
        self._watch_for_end(False)
        size, seconds, refusal = (
            self._native.end_backup() if self._is_attached() else (0, 0.0, NO_LIBRARY)
        )
        if size:
            action = "file-backed-reload" if was_reload else "file-backed-copy"
            what = "A model that was loaded during training" if was_reload else "Copies of weights"
            self._log.add(action, seconds, size)
            self._log.set_detail(action, f"{what} lay in a file, which the kernel can evict.")
            if not was_saved:
                self._unsaved.update(dict.fromkeys(places, size))
        if not size and self._may_pin():
            refusal = _MAY_PIN
        if refusal and (was_saved or was_reload):
            self._log.add_refusal("copy-fallback", "Copies of weights stayed in RAM", refusal)


def _place_of_backup(frame: FrameType | None) -> int | None:
    """A hash of the job's calls that led here. None if they build or load a model."""
    calls: list[tuple[int, int]] = []
    while frame is not None and len(calls) < _MAX_FRAMES:
        code = frame.f_code
        if code.co_name == "__init__" and len(calls) < 2:
            return None
        if code.co_name.lstrip("_").startswith(_LOADING_FUNCTIONS):
            return None
        if not module_name(frame).startswith(_COPYING_MODULES):
            calls.append((id(code), frame.f_lasti))
        frame = frame.f_back
    return hash(tuple(calls))


def _room_for(state: object, target: object) -> int:
    """A buffer is often written twice, as the last checkpoint and as the best."""
    return bytes_in(state) * (2 if type(target).__name__ == "BytesIO" else 1) + 16 * MiB


def _free_bytes_at(target: Any) -> float:
    kind = type(target)
    is_path = kind is str or kind.__module__.startswith("pathlib")
    try:
        if kind.__name__ in ("BufferedWriter", "BufferedRandom", "FileIO"):
            free = free_disk_bytes(target.fileno())
        else:
            free = free_disk_bytes((os.path.dirname(target) if is_path else "") or ".")
    except (OSError, ValueError):
        return float("inf")
    return float("inf") if free is None else free
