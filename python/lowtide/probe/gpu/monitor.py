"""Reads the allocator between the stages of each step, and takes an account when a peak has risen.

A peak is known only once it has passed. Its account is one that was taken at the end of its stage,
or earlier in it, and what was freed in between counts as the stage's temporaries.
"""

from __future__ import annotations

from _thread import get_ident
from collections.abc import Callable
from functools import partial
from time import thread_time
from typing import Any

from ..memory_stats import MiB
from ..rate_limits import TokenBucket
from ..tracker import Tracker
from .accountant import Accountant
from .allocator import is_tracing
from .backward import BackwardPass
from .history import SET_UP, STEP_STAGES, DeviceHistory, Peak, ReusableAccount
from .owners.account import Account
from .owners.calls import STEPS_RECORDED
from .owners.ledger import Fields
from .peaks import Peaks, Reading

_FIRST_STEPS = 2  # each gets an account, as do the first optimizer steps and what follows them
_SMALL_RISE = 0.01  # gets a new account while there is time for one
_LARGE_RISE = 0.04  # always gets one
_MIN_LARGE_RISE = 16 * MiB
_MIN_RATIO_BETWEEN_STEPS = 1.1


class Monitor:
    """Call its methods under the tracker's lock."""

    def __init__(self, torch: Any, tracker: Tracker, accountant: Accountant) -> None:
        self.devices: dict[int, DeviceHistory] = {}
        self.has_inferred = False  # a model has run without gradients since the last look
        self.is_setting_up = not tracker.steps
        self._torch = torch
        self._tracker = tracker
        self._accountant = accountant
        self._peaks = Peaks(torch._C)
        # Seconds of reading the allocator. With none left, only a step that has grown is followed.
        self._step_budget = TokenBucket(rate=0.0003, burst=0.002)
        self._look_budget = TokenBucket(rate=0.001, burst=0.2)
        self._phase_budget = TokenBucket(rate=0.002, burst=1)
        self._message_budget = TokenBucket(rate=1 / 300, burst=20)  # for peaks that barely rose
        self._is_one_phase = True  # no phase has begun or ended since the last reading
        self._is_following_step = False
        self._has_decided = False  # whether to follow this step
        self._awaits_update = False  # a backward has run since the last optimizer step
        self._backwards = self._optimizer_steps = 0
        self._last_early_step = _FIRST_STEPS
        self._passes: dict[DeviceHistory, tuple[BackwardPass, Fields]] = {}

    def read(self, budget: TokenBucket | None = None) -> list[DeviceHistory]:
        started, phase = thread_time(), self._phase()
        for index, reading in self._peaks.read():
            if index not in self.devices:
                self.devices[index] = DeviceHistory(index, reading)
            self.devices[index].add(reading, phase, is_one_phase=self._is_one_phase)
        self._is_one_phase = True
        if budget is not None:
            budget.spend(thread_time() - started)
        return list(self.devices.values())

    def history_of(self, index: int) -> DeviceHistory:
        """Reads the device, on which the job's very first allocation may be the one that failed."""
        self.read()
        return self.devices.setdefault(index, DeviceHistory(index, Reading(0, 0, 0, 0, 0, 0)))

    def state(self) -> Fields:
        """The fields that every message has."""
        devices = self.read()
        state = {
            "gpu_allocated": sum(device.reading.allocated for device in devices),
            "gpu_reserved": sum(device.reading.reserved for device in devices),
            "gpu_peak_reserved": sum(device.overall.reserved for device in devices),
            "gpu_recent_reserved": sum(device.since_message.reserved for device in devices),
            "gpu_peaks": [
                {"device": f"cuda:{device.index}", "phase": phase, **peak._asdict()}
                for device in devices
                for phase, peak in device.by_phase.items()
            ][:64],
        }
        for device in devices:
            device.since_message = Peak()
        return state

    def look(self, *, is_past_failure: bool = False) -> None:
        """Reads the allocator between stages, and takes an account if the peak has risen."""
        if self._look_budget.has_tokens():
            self._look(self._look_budget, is_past_failure=is_past_failure)

    def end_set_up(self, *, has_forward_run: bool = False) -> None:
        """With `has_forward_run`, any peak since the last reading counts for that forward pass."""
        if not self.is_setting_up:
            return
        if not has_forward_run:
            self._look(self._phase_budget, is_past_failure=True)
        self.send_peaks(exactly=True)
        self.is_setting_up = False

    def before_phase_change(self) -> None:
        if self._phase_budget.has_tokens():
            self._look(self._phase_budget)
            self._message_budget.spend(self.send_peaks(exactly=self._message_budget.has_tokens()))
        else:
            self._is_one_phase = False

    def before_exit(self) -> None:
        self._look(self._phase_budget)
        self.send_peaks(exactly=True)

    def before_zero_grad(self) -> None:
        """If the gradients are freed only after the forward pass, the peak may be now. Otherwise
        this ends an update that no hook has seen: a compiled one, or one written by hand."""
        if not self._accountant.has_new_graph():
            if self._awaits_update:
                self.after_optimizer_step()
            return
        self.end_set_up(has_forward_run=True)
        self._has_decided = True
        if self._decide_to_follow(lambda device: device.zero_grad_allocated) and self._can_look():
            for device in self.read(self._step_budget):
                allocated = device.reading.allocated
                device.zero_grad_allocated = max(device.zero_grad_allocated, allocated)
                self._end_stage(device, "forward")
                reusable = device.reusable_accounts.get("forward")
                if reusable is not None:
                    device.note_gradients_in_forward(reusable.fields["step"]["forward_gradients"])

    def before_backward(self) -> None:
        self.end_set_up(has_forward_run=True)
        has_declined, self._has_decided = self._has_decided and not self._is_following_step, False
        if has_declined or not self._decide_to_follow(lambda device: device.step_allocated):
            return
        self.send_peaks()
        for device in self.read(self._step_budget):
            if self._has_risen(device.reading.allocated, device.step_allocated):
                self._measure_step(device)
            self._end_stage(device, "forward", is_past_failure=True)

    def after_backward(self, *, succeeded: bool) -> None:
        passes, self._passes = self._passes, {}
        devices = self.read(self._step_budget) if self._is_following_step else []
        for device, (backward, fields) in passes.items():
            backward.note(device.since_node.allocated, device.reading.allocated)
            fields = {**fields, "owners": backward.finish()}
            if succeeded:
                added = backward.peak_at_start - device.step_allocated
                device.step["start_temporary"] = max(added, 0)
                self._keep(device, "backward", fields, backward.peak)
        for device in devices if succeeded else ():
            self._end_stage(device, "backward", may_take=device not in passes)
        self._awaits_update = succeeded
        self._backwards += 1
        for device in self.devices.values() if self._backwards in (2, STEPS_RECORDED) else ():
            device.revise_models(self._accountant.calls.revise)

    def after_optimizer_step(self) -> None:
        self._awaits_update = False
        self._optimizer_steps += 1
        if self._optimizer_steps <= _FIRST_STEPS:
            self._last_early_step = self._tracker.steps + 1
        if self._is_following_step and self._can_look():
            for device in self.read(self._step_budget):
                self._end_stage(device, "optimizer")
            self.send_peaks()

    def send_peaks(self, *, exactly: bool = False) -> int:
        """Returns how many were sent. Unless `exactly`, one that has barely risen is held back."""
        phase = self._phase()
        unsent = [d.take_unsent_peak(phase, exactly=exactly) for d in self.devices.values()]
        for account in filter(None, unsent):
            self._tracker.send_now("gpu", gpu_account=account)
        return sum(map(bool, unsent))

    def _phase(self) -> str | None:
        return self._tracker.phase_name() or (SET_UP if self.is_setting_up else None)

    def _decide_to_follow(self, usual: Callable[[DeviceHistory], int]) -> bool:
        """Whether to follow the running step. `usual` gives the most that was allocated here."""
        is_due = self._tracker.steps <= self._last_early_step + 2 or self._step_budget.has_tokens()
        for device in () if is_due else self.devices.values():
            allocated, peak = self._peaks.peek(device.index)
            is_due |= device.has_failed or self._has_risen(allocated, usual(device))
            is_due |= self._is_new_peak(device, max(peak, device.in_stage.allocated))
        self._is_following_step = is_due and not is_tracing()
        for device in () if self._is_following_step else self.devices.values():
            device.has_skipped_steps = True
        return self._is_following_step

    def _is_new_peak(self, device: DeviceHistory, peak: int) -> bool:
        return self._has_risen(peak, device.peak_to_beat(self._phase(), "forward"))

    def _can_look(self) -> bool:
        accountant = self._accountant
        return get_ident() == accountant.thread and accountant.losses is None and not is_tracing()

    def _look(self, budget: TokenBucket, *, is_past_failure: bool = False) -> None:
        devices = self.read(budget)
        if not self._can_look():
            return
        in_validation = self._tracker.is_in("validation") and not self._torch.is_grad_enabled()
        stage = "inference" if self.has_inferred or in_validation else None
        self.has_inferred = False
        for device in devices:
            self._end_stage(device, stage, is_past_failure=is_past_failure)

    def _end_stage(
        self,
        device: DeviceHistory,
        stage: str | None,
        *,
        is_past_failure: bool = False,
        may_take: bool = True,
    ) -> None:
        phase = self._phase()
        has_skipped_steps, device.has_skipped_steps = device.has_skipped_steps, False
        if has_skipped_steps and not self._is_new_peak(device, device.in_stage.allocated):
            device.end_skipped_steps(phase)
        if (
            stage == "forward"
            and device.between_steps > _MIN_RATIO_BETWEEN_STEPS * device.reading.allocated
        ):
            # The peak is that of what ran before this step, such as a pipeline that has gone.
            self._end_stage(device, "inference", may_take=False)
        peak = device.end_stage(stage)
        device.has_failed &= not is_past_failure
        if device.has_failed or peak.allocated <= device.peak_to_beat(phase, stage):
            return
        reusable, allocated = (
            device.reusable_accounts.get(self._reuse_key(stage)),
            device.reading.allocated,
        )
        is_due = may_take and not (
            reusable and self._can_reuse(reusable, allocated, peak.allocated)
        )
        if is_due and (fields := self._accountant.take(device, stage)):
            reusable = self._keep(device, stage, fields, peak.allocated)
        if reusable is not None:
            device.note_peak(phase, reusable.fields, stage, peak)

    def _can_reuse(self, reusable: ReusableAccount, allocated: int, peak: int) -> bool:
        if reusable.backwards == self._backwards and allocated <= reusable.allocated:
            return True  # a new account would miss what has been freed since
        return not (
            self._has_risen(allocated, reusable.allocated) or self._has_risen(peak, reusable.peak)
        )

    def _has_risen(self, size: int, earlier: int) -> bool:
        is_early = 0 < self._tracker.steps <= self._last_early_step
        if is_early and not self._tracker.is_in("validation"):
            return size > earlier
        if self._accountant.time_budget.has_tokens():
            return size > earlier * (1 + _SMALL_RISE)
        return size > earlier + max(earlier * _LARGE_RISE, _MIN_LARGE_RISE)

    def _keep(
        self, device: DeviceHistory, stage: str | None, fields: Fields, peak: int
    ) -> ReusableAccount:
        reusable = ReusableAccount(fields, fields["allocated"], peak, self._backwards)
        device.reusable_accounts[self._reuse_key(stage)] = reusable
        unattributed = (owner for owner in fields["owners"] if owner["kind"] == "unattributed")
        device.unattributed = sum(owner["bytes"] for owner in unattributed)
        return reusable

    def _reuse_key(self, stage: str | None) -> str:
        if stage is not None and stage in STEP_STAGES:
            return stage
        return "validation" if self._tracker.is_in("validation") else "other"

    def _measure_step(self, device: DeviceHistory) -> None:
        def follow(account: Account, fields: Fields) -> None:
            backward = BackwardPass(self._torch, account, partial(self._on_node, device))
            self._passes[device] = backward, fields

        if fields := self._accountant.take(device, "forward", use=follow):
            device.note_step(fields["step"])
            device.since_node = Peak()
            self._keep(device, "forward", fields, device.reading.allocated)

    def _on_node(self, device: DeviceHistory, gradients: tuple[Any, ...]) -> None:
        with self._tracker:
            if device in self._passes:
                self.read()
                backward, _ = self._passes[device]
                backward.note(device.since_node.allocated, device.reading.allocated, gradients)
                device.since_node = Peak()
