"""Observes forward calls, through a global pre-hook that is registered only while it is needed.

The calls show which modules are unused, whether a batch was used, and when a validation has no
loader. `torch.compile` would trace the hook, so its first use removes the hook permanently.
"""

from __future__ import annotations

import sys

from ..patching import wrap
from ..rate_limits import TokenBucket
from ..tracker import Tracker
from ..typedefs import Any, Callable, Function

_MAX_CALLED_IDS = 50_000
_CALLS_PER_BUDGET_CHECK = 100


class ModuleCalls:
    def __init__(self, tracker: Tracker, listener: Callable[[Any], bool]) -> None:
        """After `listen`, `listener` receives each module that runs, until it returns False."""
        self.called_ids: set[int] = set()
        self.steps_observed = 0  # the whole steps that `called_ids` covers
        self._tracker = tracker
        self._listener = listener
        self._call_budget = TokenBucket(rate=1000, burst=50_000, max_wait=1)  # 3 microseconds each
        self._uncharged_calls = 0
        self._hook: Any = None
        self._unwrap: list[Callable[[], None]] = []  # empty once `torch.compile` has been used
        # The three reasons to keep the hook registered:
        self._is_checking_unused = False
        self._expects_validation = False
        self._is_listening = False
        tracker.on_step.append(self._on_step)

    def hook_modules(self, module: Any) -> None:
        def train(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if args[1:] == (False,) or kwargs.get("mode") is False:
                self.expect_validation()
            return original(*args, **kwargs)

        def set_state(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            self.expect_validation()  # the module is being copied or unpickled
            return original(*args, **kwargs)

        def to(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if self._tracker.enabled and self._tracker.is_training():
                self.listen()  # the only sign of a pipeline that reuses the live modules unchanged
            return original(*args, **kwargs)

        self._unwrap = [
            wrap(module.Module, "to", to),
            wrap(module.Module, "train", train),
            wrap(module.Module, "__setstate__", set_state),
        ]

    def hook_compiler(self, eval_frame: Any) -> None:
        def uninstall(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            with self._tracker:
                self._remove_hook()
                while self._unwrap:
                    self._unwrap.pop()()
            return original(*args, **kwargs)

        wrap(eval_frame.OptimizeContext, "__init__", uninstall)

    def check_for_unused(self, has_suspects: bool) -> None:
        """Records all calls while the census suspects unused modules. Only one such check runs."""
        may_run = self._is_checking_unused or not self.steps_observed
        self._is_checking_unused = has_suspects and may_run
        self._update_hook()

    def listen(self) -> bool:
        """Passes calls to the listener, until the next step at most. False if it cannot."""
        if not self._is_listening:
            with self._tracker:
                self._is_listening = True
                self._update_hook()
        return self._is_listening

    def expect_validation(self) -> None:
        """A module was copied, loaded or put in eval mode. The effect lasts until the next step."""
        tracker = self._tracker
        is_change = not (self._expects_validation and self._is_listening)
        if is_change and tracker.enabled and tracker.is_training():
            with tracker:
                self._expects_validation = self._is_listening = True
                self._update_hook()

    def _on_step(self) -> None:
        if self._hook is not None:
            self.steps_observed += self._is_checking_unused
            self._expects_validation = self._is_listening = False
            self._update_hook()

    def _update_hook(self) -> None:
        if not self._call_budget.has_tokens():
            self._is_checking_unused = self._expects_validation = False
        is_needed = self._is_checking_unused or self._expects_validation or self._is_listening
        if not (is_needed and self._unwrap) or self._tracker.role == "worker":
            self._remove_hook()
        elif self._hook is None:
            modules = sys.modules["torch.nn.modules.module"]
            self._hook = modules.register_module_forward_pre_hook(self._on_forward)

    def _remove_hook(self) -> None:
        self._is_checking_unused = self._expects_validation = self._is_listening = False
        if self._hook is not None:
            self._hook.remove()
            self._hook = None

    def _on_forward(self, module: Any, inputs: object) -> None:
        tracker = self._tracker
        if len(self.called_ids) < _MAX_CALLED_IDS:
            self.called_ids.add(id(module))
        self._uncharged_calls += 1
        if self._uncharged_calls >= _CALLS_PER_BUDGET_CHECK:
            with tracker:
                # Only here does a spent budget stop the listener, which often needs just one call.
                self._is_listening = self._is_listening and self._call_budget.has_tokens()
                self._call_budget.spend(self._uncharged_calls)
                self._uncharged_calls = 0
                self._update_hook()
        if self._is_listening:
            with tracker:
                if not self._listener(module):
                    self._is_listening = False
                    self._update_hook()
        if self._expects_validation and tracker.is_training() and tracker.is_main_thread():
            with tracker:
                is_training = object.__getattribute__(module, "__dict__").get("training") is True
                if not (is_training and sys.modules["torch"].is_grad_enabled()):
                    tracker.tick("validation")
