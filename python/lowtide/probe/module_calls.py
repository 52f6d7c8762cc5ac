"""Listens to the calls of modules, for a while: to see which are idle, whether a batch is used, and
into a validation that has no loader. It gives way for good to `torch.compile`, which would trace
the listening too."""

from __future__ import annotations

import sys

from .allowance import Allowance
from .wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .tracker import Tracker
    from .wrapping import Function

_CALLS_PER_SECOND = 1000  # of about 3 microseconds each
_CALLS_AT_ONCE = 50_000
_CALLS_PER_PAYMENT = 100


class ModuleCalls:
    def __init__(self, tracker: Tracker) -> None:
        self.called: set[int] = set()  # by id
        self.steps_heard = 0  # whole steps that `called` covers
        self.listener: Callable[[Any], bool] = lambda module: False  # says whether to go on
        self._tracker = tracker
        self._allowance = Allowance(_CALLS_PER_SECOND, _CALLS_AT_ONCE, longest_debt=1)
        self._unpaid = 0
        self._hook: Any = None
        self._unwrap: list[Callable[[], None]] = []
        self._seeks_idle = False
        self._expects_validation = False
        self._is_listening = False

    def hook_modules(self, module: Any) -> None:
        def train(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if args[1:] == (False,) or kwargs.get("mode") is False:
                self.expect_validation()
            return original(*args, **kwargs)

        def be_copied(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            self.expect_validation()
            return original(*args, **kwargs)

        def move(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if self._tracker.is_on and self._tracker.is_training():
                self.listen()  # a pipeline may be made of the live modules, just as they are
            return original(*args, **kwargs)

        self._unwrap = [
            wrap(module.Module, "to", move),
            wrap(module.Module, "train", train),
            wrap(module.Module, "__setstate__", be_copied),
        ]

    def hook_compiler(self, eval_frame: Any) -> None:
        def give_way(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            with self._tracker:
                self._stop()
                while self._unwrap:
                    self._unwrap.pop()()
            return original(*args, **kwargs)

        wrap(eval_frame.OptimizeContext, "__init__", give_way)

    def seek_idle(self, wanted: bool) -> None:
        self._seeks_idle = wanted and (self._seeks_idle or not self.steps_heard)
        self._update()

    def note_step(self) -> None:
        if self._hook is not None:
            self.steps_heard += self._seeks_idle
            self._expects_validation = self._is_listening = False
            self._update()

    def listen(self) -> bool:
        """Tells `listener` of calls, until the next step at most. Returns whether it can."""
        if not self._is_listening:
            with self._tracker:
                self._is_listening = True
                self._update()
        return self._is_listening

    def expect_validation(self) -> None:
        """For when a module is copied, loaded or put in eval mode. It lasts until the next step."""
        tracker = self._tracker
        is_news = not (self._expects_validation and self._is_listening)
        if is_news and tracker.is_on and tracker.is_training():
            with tracker:
                self._expects_validation = self._is_listening = True
                self._update()

    def _update(self) -> None:
        if not self._allowance.is_open():
            self._seeks_idle = self._expects_validation = False
        is_wanted = self._seeks_idle or self._expects_validation or self._is_listening
        if not (is_wanted and self._unwrap) or self._tracker.role == "worker":
            self._stop()
        elif self._hook is None:
            modules = sys.modules["torch.nn.modules.module"]
            self._hook = modules.register_module_forward_pre_hook(self._hear)

    def _stop(self) -> None:
        self._seeks_idle = self._expects_validation = self._is_listening = False
        if self._hook is not None:
            self._hook.remove()
            self._hook = None

    def _hear(self, module: Any, inputs: object) -> None:
        tracker = self._tracker
        if len(self.called) < _CALLS_AT_ONCE:
            self.called.add(id(module))
        self._unpaid += 1
        if self._unpaid >= _CALLS_PER_PAYMENT:
            with tracker:
                # Even with nothing left the listener hears a few, for it often needs only one.
                self._is_listening = self._is_listening and self._allowance.is_open()
                self._allowance.spend(self._unpaid)
                self._unpaid = 0
                self._update()
        if self._is_listening:
            with tracker:
                if not self.listener(module):
                    self._is_listening = False
                    self._update()
        if self._expects_validation and tracker.is_training() and tracker.is_main_thread():
            with tracker:
                is_training = object.__getattribute__(module, "__dict__").get("training") is True
                if not (is_training and sys.modules["torch"].is_grad_enabled()):
                    tracker.tick("validation")
