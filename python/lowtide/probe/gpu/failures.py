"""Reports failed allocations, with an account that is taken before any frame has unwound."""

from __future__ import annotations

import sys
from collections.abc import Callable
from math import isclose
from types import CodeType, FrameType
from typing import Any

from ..frames import exception_chain, is_in_probe, module_name, traceback_entries
from ..rate_limits import TokenBucket
from ..stack import frames_of
from ..tracker import Tracker
from .accountant import Accountant
from .device import largest_free_block
from .history import SET_UP, DeviceHistory
from .monitor import Monitor
from .oom import read_gpu_oom
from .owners.ledger import Fields


class _Failure:
    def __init__(
        self, device: DeviceHistory, requested: int, stage: str | None, *, grad: bool
    ) -> None:
        self.device = device
        self.reading = device.reading
        self.requested = requested
        self.stage = stage
        self.grad = grad
        self.account: Fields | None = None
        self.is_counted = False
        self.is_sent = False


class _FrameEnd:
    """Stored in a frame's `f_trace`, calls back with whether the frame returned normally. Such a
    frame is freed while its caller runs; a frame that raised is freed later, with the traceback."""

    def __init__(self, caller: CodeType, callback: Callable[[bool], None]) -> None:
        self._caller = caller
        self._callback = callback

    def __call__(self, *_: object) -> None:
        """The slot is that of the frame's trace function."""

    def __del__(self) -> None:
        running = sys._getframe().f_back
        self._callback(running is not None and running.f_code is self._caller)


class Failures:
    def __init__(
        self, torch: Any, tracker: Tracker, monitor: Monitor, accountant: Accountant
    ) -> None:
        self.count = 0
        self._torch = torch
        self._tracker = tracker
        self._monitor = monitor
        self._accountant = accountant
        self._latest: _Failure | None = None
        # A job may fail on purpose, again and again, as it searches for a batch size.
        self._time_budget = TokenBucket(rate=0.003, burst=2)
        self._message_budget = TokenBucket(rate=1 / 60, burst=3)

    def on_oom(self, index: int, requested: int, *_: int) -> None:
        """The allocator's observer. A convolution catches the failure of a workspace and tries
        another algorithm, so there a failure counts only once it is seen to reach the job."""
        if not self._tracker.enabled:
            return
        with self._tracker:
            stage = "backward" if self._accountant.is_in_backward() else None
            device = self._monitor.history_of(index)
            self._latest = _Failure(device, requested, stage, grad=self._torch.is_grad_enabled())
            if self._time_budget.has_tokens() and self._message_budget.has_tokens():
                self._take_account(self._latest)
            if stage is None and not self._awaits_convolution():
                self.settle(has_raised=True)

    def settle(self, *, has_raised: bool) -> None:
        """Called when the operator or the backward in which an allocation failed has ended."""
        failure = self._latest
        if failure is None or failure.is_counted:
            return
        if not has_raised:
            self._latest = None
            return
        failure.is_counted = True
        self._monitor.send_peaks(exactly=True)
        self.count += 1  # only now: the watcher would count it again when its account came
        failure.device.has_failed = True
        if failure.account is not None:
            self._message_budget.spend(1)
            self._send(failure)
            failure.device.forget_steps()  # the job may go on with another batch size

    def account_for_uncaught(self, error: BaseException) -> bool:
        """If the failure has had no account, takes one of what the traceback has kept alive."""
        own = [e for e in exception_chain(error) if isinstance(e, self._torch.OutOfMemoryError)]
        if not own:
            return self._latest is not None
        with self._tracker:
            requested = (read_gpu_oom(own[0]) or {}).get("requested", 0)
            was_observed = self._latest and isclose(self._latest.requested, requested, rel_tol=0.02)
            # No observer hears of cudaMallocAsync's failures, or of a request that was rejected.
            if not was_observed and (devices := self._monitor.read()):
                device = max(devices, key=lambda device: device.reading.allocated)
                self._latest = _Failure(
                    device, requested, None, grad=self._accountant.has_new_graph()
                )
            self.settle(has_raised=True)
            if self._latest is not None and not self._latest.is_sent:
                self._take_account(self._latest, _frames_of(own[0]))
                self._send(self._latest)
        return self._latest is not None and self._latest.is_sent

    def _take_account(self, failure: _Failure, stack: list[FrameType] | None = None) -> None:
        device = failure.device
        fields = self._accountant.take(
            device, failure.stage, failed_at=failure.reading, stack=stack, grad=failure.grad
        )
        if fields is None:
            return
        self._time_budget.spend(fields["seconds"])
        if fields["stage"] == "other" and self._tracker.is_cell_setting_up():
            fields["phase"] = SET_UP
        largest_free = largest_free_block(self._torch, device.index) if stack is None else None
        failure.account = device.complete(
            {
                **fields,
                "moment": "oom",
                "requested": failure.requested,
                "largest_free": largest_free,
            }
        )

    def _send(self, failure: _Failure) -> None:
        if failure.account is not None:
            failure.is_sent = True
            self._tracker.send_now("gpu", gpu_account=failure.account)

    def _awaits_convolution(self) -> bool:
        *_, caller, frame = [None, None, *frames_of(sys._getframe())]
        if frame is None or caller is None or module_name(frame) != "torch.nn.modules.conv":
            return False
        if frame.f_trace is None and sys.gettrace() is None:
            frame.f_trace = _FrameEnd(caller.f_code, self._after_convolution)
        return type(frame.f_trace) is _FrameEnd

    def _after_convolution(self, has_returned: bool) -> None:
        if not sys.is_finalizing():
            with self._tracker:
                self.settle(has_raised=not has_returned)


def _frames_of(error: BaseException) -> list[FrameType]:
    frames = [entry.tb_frame for entry in traceback_entries(error.__traceback__)]
    callers = frames_of(frames[0].f_back) if frames else []
    return callers + [frame for frame in frames if not is_in_probe(frame)]
