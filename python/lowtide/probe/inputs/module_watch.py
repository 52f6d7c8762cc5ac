"""Picks the module calls that get the job's data, and reads their inputs and outputs.

Those are the outermost calls, and the calls inside one until its first layer has run. Deeper calls
get activations. Unless the job compiles, the hook is off during them, and they cost nothing.
"""

from __future__ import annotations

import _weakref
import sys
from time import monotonic, thread_time

from ..attributes import attributes_of
from ..frames import reraise_if_from_job
from ..hooks.phase_detector import PhaseDetector
from ..import_hook import ImportHook
from ..patching import Hook, call_around
from ..rate_limits import TokenBucket
from ..system import call_in_forked_child
from ..tracker import Tracker
from ..typedefs import Any, FrameType, Function
from . import values
from .call_sites import TRAINING, UNDECIDED, VALIDATION, CallSites, PendingCalls, add_reading

_CALLS_ALWAYS_READ = 4  # of each site, however little time is left
_TIME_SHARE = 0.005  # for looking up sites, and as much again for reading tensors
_MAX_DEPTH = 6
_MAX_MODULES_SEARCHED = 64
_MAX_MODULES_KNOWN = 4096
_MAX_OUTPUTS_KNOWN = 32
_WRAPPERS = ("torch.nn.parallel.", "torch.distributed.", "deepspeed.", "lightning.fabric.")


class _ModuleInfo:
    """What is known of one live module."""

    def __init__(self, module: Any) -> None:
        self.reference = _weakref.ref(module)
        self.is_compiled = _without_compiler(module) is not module
        module = _without_compiler(module)
        kind = type(module)
        # Lightning calls the training step through DDP, and through the module's own `__call__`.
        self.is_wrapper = kind.__module__.startswith(_WRAPPERS)
        self.may_redirect = hasattr(kind, "training_step")
        weights = list(values.weights_of(module, _MAX_MODULES_SEARCHED))
        self.has_weights = bool(weights)
        self.name = kind.__name__[:80]
        self.instance = format(id(module), "x")
        plain = [tensor for _, tensor in values.tensors_in("", weights[:1])]
        shape = "x".join(str(size) for tensor in plain for size in tensor.shape)
        self.kind = f"{self.name}/{len(attributes_of(module)['_modules'])}/{shape}"
        forward = getattr(kind, "forward", None) if not hasattr(kind, "_c") else None
        while hasattr(forward, "__wrapped__"):
            forward = vars(forward)["__wrapped__"]
        code = getattr(forward, "__code__", None)
        self.argument_names = code.co_varnames[1 : code.co_argcount] if code else ()
        self.has_trained = False


class ModuleWatch:
    def __init__(self, tracker: Tracker, detector: PhaseDetector) -> None:
        self._tracker = tracker
        self._detector = detector
        self._hook: Hook | None = None
        self._lookup_budget = TokenBucket(rate=_TIME_SHARE, burst=0.5)
        self._reading_budget = TokenBucket(rate=_TIME_SHARE, burst=0.5)
        self._has_failed = False
        self._reset()
        call_in_forked_child(self._reset)

    def _reset(self) -> None:
        self._sites = CallSites(self._tracker)
        self._modules: dict[int, _ModuleInfo] = {}  # by id
        self._outputs: list[Any] = []  # weak references to what modules have just returned
        self._depth = 0  # of the calls in progress that are watched
        self._is_past_data = False  # a layer has run in the outermost call

    def install(self) -> None:
        tracker, detector = self._tracker, self._detector
        ImportHook(tracker, {"torch.nn.modules.module": self._hook_modules}).install()
        tracker.on_step.append(lambda: self._sites.settle(is_step=True))
        tracker.on_exit.append(lambda: self._sites.settle(is_step=False))
        on_fetch = detector.on_fetch

        def on_any_fetch() -> None:
            on_fetch()
            self._sites.on_fetch()

        detector.on_fetch = on_any_fetch
        detector.module_calls.on_compiler_use.append(
            lambda: self._set_past_data(self._is_past_data)
        )

    def _hook_modules(self, module: Any) -> None:
        self._hook = call_around(module.Module.__call__, self._on_call)

    def _on_call(self, module: Any, /, *args: Any, **kwargs: Any) -> Function | None:
        if self._is_past_data or self._has_failed:
            return None
        if not (self._tracker.is_main_thread() and self._detector.is_active()):
            return None
        try:
            return self._begin(module, args, kwargs, sys._getframe(1))
        except Exception as error:
            self._on_failure(error)
            return None

    def _begin(self, module: Any, args: Any, kwargs: Any, frame: FrameType) -> Function | None:
        if not self._lookup_budget.has_tokens():
            self._sites.miss_a_call()
            return self._enter(is_last=True)
        started = thread_time()  # a reading is charged wall time instead, as it waits for the GPU
        if not values.can_read():
            return self._enter(is_last=True)
        known, attributes = self._info_of(module), attributes_of(module)
        if known.is_wrapper or (known.may_redirect and "forward" in attributes):
            return None
        if not known.has_weights:  # a transform or a loss, or an activation after a layer
            return None
        is_compiled = known.is_compiled or attributes.get("_compiled_call_impl") is not None
        is_last = is_compiled or not attributes["_modules"] or self._depth >= _MAX_DEPTH
        side = self._side_of(module, known)
        visit = self._sites.visit(frame, known.name, known.kind, self._depth, side)
        self._lookup_budget.spend(thread_time() - started)
        if visit is None:
            return self._enter(is_last=is_last)
        visit.site.instance = known.instance
        if visit.site.calls_read >= _CALLS_ALWAYS_READ and not self._reading_budget.has_tokens():
            return self._enter(is_last=is_last)
        visit.site.calls_read += 1
        names = (*known.argument_names, *map(str, range(len(known.argument_names), len(args))))
        bad_argument = self._read_inputs(visit, [*zip(names, args), *kwargs.items()])
        if self._depth > 0:
            return self._enter(is_last=is_last)
        return self._enter(
            is_last=is_last, check=lambda output: self._check(visit, module, output, bad_argument)
        )

    def _enter(self, *, is_last: bool, check: Function | None = None) -> Function:
        """Returns the function that ends the call."""
        self._depth += 1
        if is_last:
            self._set_past_data(True)

        def leave(outcome: object) -> None:
            self._depth -= 1
            if self._depth <= 0:
                self._depth = 0
                self._set_past_data(False)
            try:
                if check is not None:
                    check(outcome)
            except Exception as error:
                self._on_failure(error)

        return leave

    def _set_past_data(self, is_past: bool) -> None:
        """Compiled code is compiled again if a function that it has traced changes."""
        self._is_past_data = is_past
        if self._hook is not None:
            self._hook.set_enabled(not is_past or self._detector.module_calls.has_compiled)

    def _info_of(self, module: Any) -> _ModuleInfo:
        known = self._modules.get(id(module))
        if known is None or known.reference() is not module:
            if len(self._modules) >= _MAX_MODULES_KNOWN:
                self._modules.clear()
            known = self._modules[id(module)] = _ModuleInfo(module)
        return known

    def _side_of(self, module: Any, known: _ModuleInfo) -> str:
        has_gradients = sys.modules["torch"].is_grad_enabled()
        if attributes_of(_without_compiler(module)).get("training") is not True:
            return VALIDATION if known.has_trained else UNDECIDED
        if has_gradients and not known.has_trained:
            weights = values.weights_of(module, _MAX_MODULES_SEARCHED)
            known.has_trained = any(weight.requires_grad for weight in weights)
        return TRAINING if has_gradients and known.has_trained else UNDECIDED

    def _read_inputs(self, visit: PendingCalls, arguments: list[tuple[str, Any]]) -> str | None:
        """Returns the first argument that is not finite."""
        started, bad_argument = monotonic(), None
        for name, tensor in (found for pair in arguments for found in values.tensors_in(*pair)):
            reading = values.read(tensor)
            if not reading.is_finite():
                bad_argument = bad_argument or (None if reading.is_mask() else name[:80])
            elif values.may_be_data(name, tensor) and not self._is_activation(tensor):
                add_reading(visit.readings, name, reading)
        self._reading_budget.spend(monotonic() - started)
        return bad_argument

    def _is_activation(self, tensor: Any) -> bool:
        return tensor.grad_fn is not None or any(output() is tensor for output in self._outputs)

    def _check(
        self, visit: PendingCalls, module: Any, output: Any, bad_argument: str | None
    ) -> None:
        """A model may be made for missing values, so only NaN in its output is a fault."""
        started = monotonic()
        tensors = [tensor for _, tensor in values.tensors_in("", output)]
        self._outputs = [*self._outputs, *map(_weakref.ref, tensors)][-_MAX_OUTPUTS_KNOWN:]
        if not self._sites.has_found_nan and any(map(values.has_nan, tensors)):
            weights = values.weights_of(module, _MAX_MODULES_KNOWN)
            plain = (tensor for weight in weights for _, tensor in values.tensors_in("", weight))
            in_weights = not all(values.read(tensor).is_finite() for tensor in plain)
            self._sites.note_nan(visit, bad_argument, in_weights)
        self._reading_budget.spend(monotonic() - started)

    def _on_failure(self, error: Exception) -> None:
        """The rest of the probe goes on. A full GPU only costs this reading."""
        reraise_if_from_job(error)
        if "out of memory" not in str(error):
            self._has_failed = True
            self._tracker.send_now(notice=f"--watch-inputs has stopped: {type(error).__name__}")


def _without_compiler(module: Any) -> Any:
    if not type(module).__module__.startswith("torch._dynamo."):
        return module
    return attributes_of(module)["_modules"].get("_orig_mod", module)
