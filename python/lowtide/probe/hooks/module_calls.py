"""Observes forward calls, through a hook that is enabled only while it is needed.

The calls show which modules are unused, whether a batch was used, and when a validation has no
loader. Compiled code makes no such calls, and is compiled again if a function that it has traced
changes. So the first use of the compiler disables these hooks permanently.
"""

from __future__ import annotations

import sys

from ..patching import Hook, call_before
from ..rate_limits import TokenBucket
from ..tracker import Tracker
from ..typedefs import Any, Callable, ModulePatch

_MAX_CALLED_IDS = 50_000
_CALLS_PER_BUDGET_CHECK = 100


class ModuleCalls:
    def __init__(self, tracker: Tracker, listener: Callable[[Any], bool]) -> None:
        """After `listen`, `listener` receives each module that runs, until it returns False."""
        self.called_ids: set[int] = set()
        self.steps_observed = 0  # the whole steps that `called_ids` covers
        self.has_compiled = False
        self.on_compiler_use: list[Callable[[], None]] = []
        self._tracker = tracker
        self._listener = listener
        self._call_budget = TokenBucket(rate=1000, burst=50_000, max_wait=1)  # 3 microseconds each
        self._uncharged_calls = 0
        self._call_hook: Hook | None = None  # None once the compiler has been used
        self._hint_hooks: list[Hook] = []  # on the methods that announce a validation
        # The three reasons to keep the call hook enabled:
        self._is_checking_unused = False
        self._expects_validation = False
        self._is_listening = False
        tracker.on_step.append(self._on_step)

    def hook_modules(self, module: Any) -> None:
        def on_train(_: object, mode: object) -> None:
            if mode is False:
                self.expect_validation()

        def on_to(*_: object, **__: object) -> None:
            if self._tracker.enabled and self._tracker.is_training():
                self.listen()  # the only sign of a pipeline that reuses the live modules unchanged

        self._hint_hooks = [
            call_before(module.Module.to, on_to),
            call_before(module.Module.train, on_train),
            # The module is being copied or unpickled.
            call_before(module.Module.__setstate__, lambda *_: self.expect_validation()),
        ]
        self._call_hook = call_before(module.Module.__call__, self._on_forward)
        self._update_hook()

    def compiler_patches(self) -> dict[str, ModulePatch]:
        """Hooks the objects that a real compilation or export creates. `torch.compile` itself is
        not hooked, because some libraries decorate functions with it when they are imported."""

        def patch(name: str) -> ModulePatch:
            def hook_constructor(module: Any) -> None:
                call_before(getattr(module, name).__init__, self._on_compiler_use)

            return hook_constructor

        def note_earlier_use(utils: Any) -> None:
            if utils.counters.get("frames"):  # before `lowtide.watch()`
                self._on_compiler_use()

        return {
            "torch._dynamo.eval_frame": patch("OptimizedModule"),
            "torch._dynamo.output_graph": patch("OutputGraph"),
            "torch._dynamo.utils": note_earlier_use,
        }

    def _on_compiler_use(self, /, *_: object, **__: object) -> None:
        with self._tracker:
            self.has_compiled = True
            for callback in self.on_compiler_use:
                callback()
            self._disable_hook()
            self._call_hook = None
            while self._hint_hooks:
                self._hint_hooks.pop().set_enabled(False)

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
        if self._call_hook is not None and self._call_hook.is_enabled:
            self.steps_observed += self._is_checking_unused
            self._expects_validation = self._is_listening = False
            self._update_hook()

    def _update_hook(self) -> None:
        if not self._call_budget.has_tokens():
            self._is_checking_unused = self._expects_validation = False
        is_needed = self._is_checking_unused or self._expects_validation or self._is_listening
        if is_needed and self._call_hook is not None and self._tracker.role != "worker":
            self._call_hook.set_enabled(True)
        else:
            self._disable_hook()

    def _disable_hook(self) -> None:
        self._is_checking_unused = self._expects_validation = self._is_listening = False
        if self._call_hook is not None:
            self._call_hook.set_enabled(False)

    def _on_forward(self, module: Any, /, *args: object, **kwargs: object) -> None:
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
