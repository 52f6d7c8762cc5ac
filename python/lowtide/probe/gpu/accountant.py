"""Takes accounts safely: it knows where the job's step is, and keeps none of the job's objects."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections import deque
from collections.abc import Callable
from time import monotonic, thread_time
from types import FrameType
from typing import Any

from ..census.frame_locals import running_frames
from ..frames import reraise_if_from_job
from ..rate_limits import TokenBucket
from ..stack import frames_of
from ..tracker import Tracker
from .allocator import is_capturing_cuda_graph
from .device import blas_workspace_bytes, describe_device
from .history import DeviceHistory
from .owners.account import Account, Request, undisturbed
from .owners.calls import Calls
from .owners.graph import device_of
from .owners.ledger import Fields
from .owners.scene import Scene
from .peaks import Reading


class Accountant:
    def __init__(self, torch: Any, tracker: Tracker) -> None:
        self.calls = Calls(torch)
        self.thread = get_ident()  # the thread that trains
        self.losses: list[Any] | None = None  # None unless a backward is running, or about to
        # In older versions of torch, a saved tensor does not show that a hook has packed it.
        self.may_hide_hooks = False
        self.time_budget = TokenBucket(rate=0.003, burst=1)
        self._torch = torch
        self._tracker = tracker
        self._step_start = 0  # in autograd's numbering of operations
        self._step_ends: deque[int] = deque([0], maxlen=3)
        self._is_broken = False

    def activity(self) -> str:
        """The job is in "validation", in "training", or else at its "start"."""
        if self._tracker.is_in("validation"):
            return "validation"
        return "training" if self._tracker.steps or self._tracker.is_in("epoch") else "start"

    def begin_step(self, *, after_backward: bool = False) -> None:
        self._step_start = self._torch._C._autograd._get_sequence_nr()
        if after_backward:
            self._step_ends.append(self._step_start)

    def has_new_graph(self) -> bool:
        return bool(self._torch._C._autograd._get_sequence_nr() > self._step_start)

    def is_in_backward(self) -> bool:
        """Whether the calling thread is running autograd's nodes."""
        return bool(self._torch._C._current_graph_task_id() != -1)

    def take(
        self,
        device: DeviceHistory,
        stage: str | None,
        *,
        failed_at: Reading | None = None,
        stack: list[FrameType] | None = None,
        grad: bool | None = None,
        use: Callable[[Account, Fields], None] = lambda *_: None,
    ) -> Fields | None:
        """`stack` and `grad` are the present ones by default. `use` may look at the whole account.
        A failure is reported once, and leaves the rest of the probe running."""
        is_capturing = is_capturing_cuda_graph()  # some calls to CUDA would spoil the capture
        if self._is_broken or (is_capturing and not device.description):
            return None
        started, started_cpu = monotonic(), thread_time()
        reading = failed_at or device.reading
        try:
            with undisturbed(self._torch):
                scene = self._scene(stage, stack, grad)
                request = self._request(device, reading, is_oom=failed_at is not None)
                with Account(self._torch, scene, self.calls, request) as account:
                    fields = account.take()
                    use(account, fields)
            if not is_capturing:
                reserved = device.reading.reserved
                device.description = describe_device(self._torch, device.index, reserved)
        except Exception as error:
            reraise_if_from_job(error)
            self._is_broken = True
            name = type(error).__name__
            self._tracker.send_now(notice=f"the GPU's memory could not be accounted for ({name})")
            return None
        self.time_budget.spend(thread_time() - started_cpu)
        sizes = {name: getattr(reading, name) for name in ("allocated", "reserved", "fragmented")}
        fields.update(device.description, **sizes, seconds=round(monotonic() - started, 4))
        return fields

    def _scene(self, stage: str | None, stack: list[FrameType] | None, grad: bool | None) -> Scene:
        if stack is None:
            stack = frames_of(sys._getframe())
            if self.is_in_backward() and get_ident() != self.thread:
                stack = frames_of(sys._current_frames().get(self.thread)) + stack
        others = [frame for frame in running_frames() if frame not in stack]
        return Scene(
            stack, others, stage, grad=self._torch.is_grad_enabled() if grad is None else grad
        )

    def _request(self, device: DeviceHistory, reading: Reading, *, is_oom: bool) -> Request:
        # Each device's nodes run on one thread, which frees their tensors without holding the GIL.
        is_racing = self.losses is not None and is_oom
        own = self._torch.device("cuda", device.index) if self.is_in_backward() else None

        def may_read(node: Any) -> bool:
            return not (self.may_hide_hooks or (is_racing and device_of(node) != own))

        # Each thread that multiplies matrices has a workspace: the job's, and then autograd's.
        threads = 2 if len(self._step_ends) > 1 or self.is_in_backward() else 1
        return Request(
            device=device.index,
            allocated=reading.allocated,
            rounding=reading.rounding,
            workspaces=threads * blas_workspace_bytes(self._torch, device.index),
            unattributed=device.unattributed,
            is_oom=is_oom,
            may_wait=is_oom and not is_capturing_cuda_graph(),
            activity=self.activity(),
            steps=self._tracker.steps,
            step_start=self._step_start,
            losses=self.losses or [],
            losses_start=self._step_ends[0],
            may_read=may_read,
        )
