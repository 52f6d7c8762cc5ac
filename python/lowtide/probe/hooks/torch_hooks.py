"""Installs every hook into torch, and follows its backwards. No hook changes a value."""

from __future__ import annotations

import sys

from ..frames import PROBE_PACKAGE
from ..import_hook import ImportHook
from ..patching import call_before
from ..tracker import Tracker
from ..typedefs import Any, ModulePatch
from .gpu_hooks import GpuHooks
from .input_sizes import InputSizes
from .loader_hooks import LoaderHooks
from .phase_detector import PhaseDetector
from .save_load_hooks import SaveLoadHooks


class TorchHooks:
    def __init__(self, tracker: Tracker, detector: PhaseDetector, inputs: InputSizes) -> None:
        self._inputs = inputs
        self._tracker = tracker
        self._detector = detector
        self._saw_backward = False

    def install(self) -> None:
        patches: dict[str, ModulePatch] = {
            # The watcher learns that the growth which follows is torch's import, and not a leak.
            "torch.version": lambda _: self._tracker.send_now(),
            "torch.autograd": self._hook_backward,
            "torch.nn.modules.module": self._hook_modules,
            **self._detector.module_calls.compiler_patches(),
            **LoaderHooks(self._tracker, self._detector, self._inputs).patches(),
            **GpuHooks(self._tracker, self._detector.module_calls).patches(),
            **SaveLoadHooks(self._tracker, self._detector).patches(),
            # After a graph break, torch.compile would otherwise try to compile the callbacks.
            "torch._dynamo.trace_rules": lambda rules: rules.add(PROBE_PACKAGE),
        }
        ImportHook(self._tracker, patches).install()

    def _hook_backward(self, autograd: Any) -> None:
        # Activation checkpointing nests one backward in another. Outside any, the task id is -1.
        task_id = getattr(sys.modules["torch._C"], "_current_graph_task_id", lambda: -1)

        def on_backward(*args: Any, **kwargs: Any) -> None:
            if self._detector.is_active() and task_id() == -1 and self._is_step(args, kwargs):
                self._detector.before_backward()

        # The public function may be entered twice, through a subclass's `__torch_function__`.
        call_before(getattr(autograd, "_engine_run_backward", autograd.backward), on_backward)

    def _is_step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """`autograd.grad` also runs the engine. It is a step only until the first `backward`."""
        if kwargs.get("accumulate_grad", True):
            self._saw_backward = True
            return True
        if self._saw_backward or len(args) < 5:
            return False
        create_graph, inputs = args[3:5]
        return not create_graph and any(type(x).__name__ == "Parameter" for x in inputs[:1])

    def _hook_modules(self, module: Any) -> None:
        call_before(module.Module.load_state_dict, self._on_load_state_dict)
        self._detector.module_calls.hook_modules(module)
        self._inputs.hook_modules(module)

    def _on_load_state_dict(self, /, *_: object, **__: object) -> None:
        """A model built after its checkpoint was read is first seen beside the checkpoint here."""
        if self._detector.is_active():
            with self._tracker:
                self._tracker.tick("load")
            self._detector.module_calls.expect_validation()
