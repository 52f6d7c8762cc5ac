"""Hooks the points at which a step's stages end, and passes each on to the monitor."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections.abc import Callable
from functools import partial
from typing import Any

from ..patching import Hook, call_around, call_before
from ..system import call_in_forked_child
from ..tracker import Tracker
from .accountant import Accountant
from .allocator import is_tracing
from .failures import Failures
from .monitor import Monitor
from .owners.calls import STEPS_RECORDED
from .owners.ledger import Fields

After = Callable[[object], None]


class Follower:
    def __init__(self, torch: Any, tracker: Tracker) -> None:
        self._torch = torch
        self._tracker = tracker
        self._accountant = Accountant(torch, tracker)
        self._monitor = Monitor(torch, tracker, self._accountant)
        self._failures = Failures(torch, tracker, self._monitor, self._accountant)
        self._calls = self._accountant.calls
        self._call_hook: Hook | None = None
        self._activity = "start"
        self._is_in_call = False
        self._called_in_step: set[int] = set()  # the ids of the models that have built graphs
        self._is_step = False  # whether the running backward counts as a step
        self._hooks: list[Hook] = []

    def install(self, *, has_compiled: bool) -> None:
        torch, tracker = self._torch, self._tracker
        if torch._C._cuda_getAllocatorBackend() == "native":
            torch._C._cuda_attach_out_of_memory_observer(self._failures.on_oom)
        self._hooks = [
            call_around(torch.autograd.graph._engine_run_backward, self._on_backward),
            call_before(torch.optim.Optimizer._optimizer_step_code, self._on_optimizer_step),
            call_before(torch.optim.Optimizer.zero_grad, self._on_zero_grad),
            call_around(torch.nn.Module.to, self._on_move),
            call_around(torch.nn.Module.cuda, self._on_move),
            call_before(torch.nn.Module.zero_grad, self._on_zero_grad),
            call_before(torch.utils.data.dataloader._BaseDataLoaderIter.__next__, self._on_fetch),
        ]
        if not hasattr(torch._C._autograd.SavedTensor, "unpack_hook"):
            hooks = torch.autograd.graph.saved_tensors_hooks
            for method in (hooks.__enter__, hooks.__exit__):
                self._hooks.append(call_before(method, self._on_packing))
        self._calls.misses_calls = has_compiled
        if not has_compiled:
            self._call_hook = call_around(torch.nn.Module.__call__, self._on_call)
            self._update_recording()
        tracker.on_step.append(self._on_step)
        tracker.on_exit.append(self._monitor.before_exit)
        tracker.on_tick = self._monitor.look
        tracker.on_phase_change = self._monitor.before_phase_change
        tracker.read_gpu_state = self._state
        tracker.account_for_oom = self._failures.account_for_uncaught
        tracker.take_gpu_accounts = self._take_accounts
        call_in_forked_child(self._stop)

    def stop_recording_calls(self) -> None:
        if self._call_hook is not None:
            self._call_hook.set_enabled(False)
        self._call_hook, self._calls.is_recording, self._calls.misses_calls = None, False, True

    def _stop(self) -> None:
        """A forked child cannot use CUDA."""
        tracker = self._tracker
        if self._on_step in tracker.on_step:
            self.stop_recording_calls()
            for hook in self._hooks:
                hook.set_enabled(False)
            tracker.on_step.remove(self._on_step)
            tracker.on_exit.remove(self._monitor.before_exit)
            tracker.on_tick = tracker.on_phase_change = lambda: None
            tracker.read_gpu_state, tracker.account_for_oom = dict, lambda _: False
            tracker.take_gpu_accounts = list

    def _take_accounts(self) -> list[Fields]:
        accounts = [self._accountant.take(device, None) for device in self._monitor.read()]
        return [account for account in accounts if account is not None]

    def _state(self) -> Fields:
        self._update_recording()  # a message follows each change of phase
        return {**self._monitor.state(), "gpu_ooms": self._failures.count or None}

    def _update_recording(self) -> None:
        """Calls are recorded until the first steps are done, and in the first validation."""
        tracker = self._tracker
        if get_ident() != self._accountant.thread or self._call_hook is None:
            return
        self._activity = activity = self._accountant.activity()
        if activity == "validation":
            is_wanted = tracker.count_of("validation") <= tracker.is_in("validation", explicit=True)
        else:
            is_wanted = tracker.steps < STEPS_RECORDED
        self._calls.is_recording = is_wanted and not self._calls.has_enough_of(activity)
        self._call_hook.set_enabled(self._calls.is_recording)

    def _on_call(self, module: Any, /, *args: object, **kwargs: object) -> After | None:
        is_outermost = not self._is_in_call and get_ident() == self._accountant.thread
        if is_outermost and not self._tracker.steps and not is_tracing():
            with self._tracker:
                self._calls.note_loop(sys._getframe())
        self._calls.note(module, self._activity)
        if self._calls.has_enough_of(self._activity):
            with self._tracker:
                self._update_recording()
        if not is_outermost or not self._tracker.enabled:
            return None
        with self._tracker:
            if self._accountant.losses is None and not is_tracing():
                self._calls.note_outermost(module, (args, kwargs), self._activity, sys._getframe())
                self._monitor.end_set_up()
                self._monitor.look(is_past_failure=True)
                self._monitor.has_inferred = not self._torch.is_grad_enabled()
        self._is_in_call = True
        return partial(self._after_call, id(module))

    def _after_call(self, module_id: int, outcome: object) -> None:
        """A graph that no backward follows may be gone by the next look. That is likely in a
        validation, and if the model has been called before since the last backward."""
        self._is_in_call = False
        if self._accountant.has_new_graph() and not issubclass(type(outcome), BaseException):
            if self._activity == "validation" or module_id in self._called_in_step:
                with self._tracker:
                    self._monitor.look()
            self._called_in_step.add(module_id)

    def _on_move(self, /, *_: object, **__: object) -> After:
        if self._monitor.is_setting_up and self._tracker.enabled:
            with self._tracker:
                self._monitor.look()  # these weights had no part in a peak that has passed
        return self._after_move

    def _after_move(self, outcome: object) -> None:
        """A model may be brought to the device for a moment, with no other sign."""
        if self._tracker.enabled and not issubclass(type(outcome), BaseException):
            with self._tracker:
                self._monitor.look()

    def _on_packing(self, /, *_: object) -> None:
        self._accountant.may_hide_hooks = True

    def _on_fetch(self, _: object) -> None:
        accountant, tracker = self._accountant, self._tracker
        if get_ident() == accountant.thread and tracker.enabled:
            if accountant.has_new_graph() or tracker.phase_name() != "epoch":  # no ordinary step
                with tracker:
                    self._monitor.look(is_past_failure=True)
            accountant.begin_step()

    def _on_zero_grad(self, /, *_: object, **__: object) -> None:
        if self._tracker.enabled:
            with self._tracker:
                self._monitor.before_zero_grad()

    def _on_backward(self, outputs: Any, /, *_: object, **__: object) -> After | None:
        accountant = self._accountant
        is_nested = accountant.losses is not None or accountant.is_in_backward()
        if is_nested or not self._tracker.enabled:
            return None
        accountant.losses, accountant.thread = list(outputs), get_ident()
        return self._after_backward

    def _on_step(self) -> None:
        if self._accountant.losses is not None:
            self._is_step = True
            self._called_in_step.clear()
            self._monitor.before_backward()
            if self._tracker.steps <= STEPS_RECORDED or self._calls.is_recording:
                self._update_recording()

    def _after_backward(self, outcome: object) -> None:
        has_raised = issubclass(type(outcome), BaseException)
        is_step, self._is_step, self._accountant.losses = self._is_step, False, None
        with self._tracker:
            self._failures.settle(has_raised=has_raised)
            if is_step:
                self._monitor.after_backward(succeeded=not has_raised)
            if is_step and not has_raised:
                self._accountant.begin_step(after_backward=True)

    def _on_optimizer_step(self, _: object) -> None:
        if self._tracker.enabled:
            with self._tracker:
                self._monitor.after_optimizer_step()
