"""Tracks this process's role, phases and steps, and reports them to the watcher.

A "mark" message reports a change of phase, and a "tick" is periodic. Both carry the whole state, so
a lost message loses no count. The watcher's reply carries orders: stop, rescue, or take a census.
A message invites a census by naming a `moment`: "step", "validation", "save", "load", "batch" or,
from the probe's own thread, "peak".
"""

from __future__ import annotations

import _thread
import sys
from time import monotonic, sleep

from .environment import read_rank, read_versions
from .frames import reraise_if_from_job
from .link import Link
from .memory_stats import MemoryStats
from .rate_limits import TickTimer, TokenBucket
from .stack import users_line
from .system import call_in_forked_child
from .typedefs import Any, Callable, ExtraRoots

_MAX_PHASE_NAMES = 64
_LOCK_TIMEOUT = 5.0  # seconds


class Phase:
    """A phase in progress. `explicit` means declared, not detected. Until a detected phase is
    `counted`, its name is a guess."""

    def __init__(self, name: str, *, counted: bool, explicit: bool = False) -> None:
        self.name = name
        self.counted = counted
        self.explicit = explicit
        self.thread = _thread.get_ident()


class Tracker:
    """`with tracker:` takes the probe's lock and guards the block: an exception from the probe's
    own code is reported to the watcher and disables the probe, and the job never sees it."""

    def __init__(
        self, link: Link, memory_stats: MemoryStats, read_gpu_oom: Callable[[], object]
    ) -> None:
        self._link = link
        self._memory_stats = memory_stats
        self._read_gpu_oom = read_gpu_oom
        self.enabled = True
        self.follows_cells = False  # and so `sys.last_value` is a cell's error, not the process's
        self.role = "other"  # until the process proves to be a "trainer" or a loader's "worker"
        # Called wherever the job may be stopped: before a fetch, a backward or an explicit epoch.
        self.on_stop_point: Callable[[bool, Any], None] = lambda between_steps, iterator: None
        self.on_fatal_error: Callable[[BaseException], None] = lambda error: None
        # The remaining callbacks run under the lock.
        self.on_step: list[Callable[[], None]] = []  # before each backward
        self.on_activity: Callable[[], None] = lambda: None  # at each tick and mark, sent or not
        self.on_census_order: Callable[[dict[str, Any], str, ExtraRoots], None] = lambda *_: None
        self.on_exit: list[Callable[[], None]] = []
        self.on_tick: Callable[[], None] = lambda: None  # before a tick is sent, except a step's
        self.on_phase_change: Callable[[], None] = lambda: None  # before a phase begins or ends
        self.read_gpu_state: Callable[[], dict[str, object]] = dict  # for every message
        self.account_for_oom: Callable[[BaseException], bool] = lambda uncaught: False
        self.take_gpu_accounts: Callable[[], list[dict[str, Any]]] = list  # of each device, now
        self._reset()
        call_in_forked_child(self._reset)

    def _reset(self) -> None:
        self._lock = _thread.RLock()
        self._skip_lock_until = 0.0
        self._main_thread = _thread.get_ident()
        self._phases: list[Phase] = []
        self._reported_phase: Phase | None = None
        self._counts: dict[str, int] = {}
        self.steps = self.steps_before_cell = 0
        self.sent_at = 0.0  # the time of the latest message
        self._gpu_state: dict[str, object] = {}  # in the latest message from the job's threads
        self._rank: int | None = None
        self._versions: dict[str, str] = {}
        self.orders: dict[str, Any] = {}  # the watcher's latest reply
        self._stopping = False
        self.extra_fields: dict[str, object] = {}  # added to every message
        self.last_stats: dict[str, int] = {}  # the `MemoryStats` in the latest message
        # One timer per moment, so that a frequent moment does not starve a rare one.
        self._tick_timers: dict[str | None, TickTimer] = {}
        self._mark_budget = TokenBucket(rate=4, burst=1000, max_wait=1)
        self.has_explicit_epochs = False
        if self.role == "trainer":
            self.role = "other"

    def __enter__(self) -> None:
        # The lock's owner may be running a finalizer that waits for this thread. After a timeout,
        # go on without the lock rather than deadlock the job.
        if not self._lock.acquire(blocking=False):
            timeout = 0 if monotonic() < self._skip_lock_until else _LOCK_TIMEOUT
            if not self._lock.acquire(timeout=timeout):
                self._skip_lock_until = monotonic() + _LOCK_TIMEOUT

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        try:
            self._lock.release()
        except RuntimeError:  # __enter__ timed out
            pass
        if not isinstance(error, Exception):
            return False
        reraise_if_from_job(error)
        if self.enabled:
            self.enabled = False
            self._link.send({"event": "tick", "fault": repr(error)[:200]}, wait=False)
        return True

    def try_lock(self) -> bool:
        """For the probe's own thread, which never waits for the job."""
        return self._lock.acquire(blocking=False)

    def unlock(self) -> None:
        self._lock.release()

    def shut_down(self) -> None:
        with self:
            for callback in self.on_exit:
                callback()
            self._phases.clear()
            self._send("exit", gpu_oom=None if self.follows_cells else self._read_gpu_oom())
            self.enabled = False

    def set_role_once(self, role: str) -> None:
        if self.role != "other":
            return
        self.role = role
        # multiprocessing ends its children with os._exit, which skips atexit.
        util = sys.modules.get("multiprocessing.util")
        if role == "trainer" and util and sys.modules["multiprocessing"].parent_process():
            util.Finalize(None, self.shut_down, exitpriority=-100)

    def count_of(self, name: str) -> int:
        return self._counts.get(name, 0)

    def count_of_all_except(self, name: str) -> int:
        return sum(self._counts.values()) - self.count_of(name)

    def phase_name(self) -> str | None:
        return self._phases[-1].name if self._phases else None

    def is_main_thread(self) -> bool:
        return _thread.get_ident() == self._main_thread

    def is_training(self) -> bool:
        return self.role == "trainer" and (self.steps > 0 or self.has_explicit_epochs)

    def is_cell_setting_up(self) -> bool:
        """Whether a notebook's running cell has yet to train, whatever earlier cells did."""
        return self.follows_cells and self.steps == self.steps_before_cell and not self._phases

    def is_in(self, name: str, *, explicit: bool = False) -> bool:
        """Whether the calling thread is in a phase of this name."""
        thread = _thread.get_ident()
        return any(
            phase.name == name and phase.thread == thread and (phase.explicit or not explicit)
            for phase in self._phases
        )

    def innermost(self, name: str) -> Phase | None:
        return next((phase for phase in reversed(self._phases) if phase.name == name), None)

    def begin(
        self, phase: Phase, path: str | None = None, roots: ExtraRoots = (), *, is_new: bool = True
    ) -> Phase:
        """A phase that is not new continues the last one of its name, and is not counted again."""
        with self:
            self.on_phase_change()
            if phase.counted and is_new:
                self.count(phase.name)
            self._phases.append(phase)
            self.mark(roots, path=path, is_save=phase.name == "save")
        return phase

    def begin_explicit(self, name: str) -> Phase | None:
        if self.role == "worker" or self.is_in(name, explicit=True):
            return None
        with self:
            if name == "validation":
                self.extra_fields["marks_validation"] = True
            if name in ("epoch", "validation"):
                self.set_role_once("trainer")
            if name == "epoch" and not self.has_explicit_epochs:
                self.has_explicit_epochs = True
                self._send("tick")  # the reply may have a `last_epoch` order
        if name == "epoch":
            self.stop_if_ordered(before_epoch=True)
        return self.begin(Phase(name, counted=True, explicit=True))

    def begin_uncounted_save(self) -> Phase:
        """Makes the watcher hold off ending the job, as it does during the job's own saves."""
        return self.begin(Phase("save", counted=False, explicit=True))

    def end(
        self, phase: Phase | None, roots: ExtraRoots = (), *, workers_leaving: bool = False
    ) -> None:
        with self:
            if phase is None or phase not in self._phases:
                return
            self.on_phase_change()
            self._phases.remove(phase)
            ended = phase.name if phase.counted and not self._stopping else None
            is_save = phase.name == "save"
            self.mark(roots, ended=ended, is_save=is_save, workers_leaving=workers_leaving)

    def count(self, name: str) -> None:
        if name in self._counts or len(self._counts) < _MAX_PHASE_NAMES:
            self._counts[name] = self._counts.get(name, 0) + 1

    def count_step(self) -> None:
        self.steps += 1
        if self.steps == 1:
            self.set_role_once("trainer")
        for callback in self.on_step:
            callback()
        self.tick("step")

    def tick(self, moment: str | None = None, roots: ExtraRoots = ()) -> None:
        """Sends a tick if one is due."""
        self.on_activity()
        timer = self._tick_timers.get(moment)
        if timer is None:
            timer = self._tick_timers[moment] = TickTimer(in_worker=self.role == "worker")
        if timer.is_due():
            if moment != "step":
                self.on_tick()
            self._send("tick", moment, roots)

    def send_now(self, event: str = "tick", /, **fields: object) -> None:
        """Sends a message, due or not."""
        with self:
            self._send(event, **fields)

    def send_census(self, census: dict[str, object]) -> None:
        self._link.send({"event": "census", "census": census}, wait=False)

    def send_from_own_thread(self, moment: str | None, **fields: object) -> None:
        """Repeats the last GPU state, because only the job's threads know their device."""
        message = {"event": "tick", "moment": moment, **self._gpu_state, **self._state("tick")}
        message["gpu_recent_reserved"] = message.get("gpu_reserved")
        self._exchange({**message, **fields}, moment, (), wait=True)

    def mark(self, roots: ExtraRoots = (), *, is_save: bool = False, **fields: object) -> None:
        """Reports a change of phase. Marks over the rate limit are dropped, unless the watcher
        would be left with a phase that has ended, or might end the job in the middle of a save."""
        self.on_activity()
        is_stale = self._reported_phase is not None and self._reported_phase not in self._phases
        if self._mark_budget.has_tokens() or is_stale or (is_save and self.orders.get("guarded")):
            self._mark_budget.spend(1)
            if self.phase_name() in ("validation", "save", "load") and not fields.get("ended"):
                fields["line"] = users_line()
            self._send("mark", self._moment_of_mark(fields.get("ended")), roots, **fields)

    def _moment_of_mark(self, ended: object) -> str | None:
        if ended == "epoch":  # a job with no steps is compared from one epoch's end to the next
            return None if self.steps else "step"
        name = ended or (self._phases and self._phases[-1].counted and self._phases[-1].name)
        return str(name) if name in ("validation", "save") or ended == "load" else None

    def stop_if_ordered(
        self, *, before_epoch: bool = False, between_steps: bool = True, iterator: object = None
    ) -> None:
        """Ends a trial run with SystemExit, so that the job's clean-up runs. Call it unlocked."""
        self.on_stop_point(between_steps, iterator)
        orders = self.orders
        is_done = before_epoch and self.count_of("epoch") >= orders.get("last_epoch", 1e18)
        if (is_done or orders.get("stop")) and not self.is_in("save"):
            self.exit_job(0)

    def exit_job(self, code: int, **fields: object) -> None:
        """Raises SystemExit as soon as the watcher allows it. Returns if the watcher is gone."""
        self._stopping = True
        with self:  # drop this thread's save, or the watcher and this thread wait for each other
            thread = _thread.get_ident()
            self._phases = [p for p in self._phases if p.name != "save" or p.thread != thread]
        while self.enabled:
            self.send_now(**fields)
            fields = {}
            # Outside the main thread, SystemExit would end only that thread, and the script would
            # go on as if training had finished. Such a thread loops until the watcher ends the job.
            if self.enabled and self.is_main_thread() and not self.orders.get("wait"):
                raise SystemExit(code)
            sleep(0.05)

    def _send(
        self, event: str, moment: str | None = None, roots: ExtraRoots = (), /, **fields: object
    ) -> None:
        if not self.enabled:
            return
        phase = self._phases[-1] if self._phases else None
        # Waiting lets the watcher measure this exact point. The start of a detected epoch needs no
        # measurement, so a job waits there only if it is "guarded": if the watcher may end it.
        opens_epoch = event == "mark" and phase and phase.name == "epoch" and not phase.explicit
        is_unguarded = self.orders and not self.orders.get("guarded")
        is_worker_update = self.role == "worker" and moment is None
        wait = not (is_worker_update or (opens_epoch and is_unguarded and not fields.get("ended")))
        message = {"event": event, "moment": moment, **self._state(event)}
        self._gpu_state = self.read_gpu_state()
        self._exchange({**message, **self._gpu_state, **fields}, moment, roots, wait=wait)

    def _exchange(
        self, message: dict[str, object], moment: str | None, roots: ExtraRoots, *, wait: bool
    ) -> None:
        self.sent_at = monotonic()
        reply = self._link.send(message, wait=wait)
        self.enabled = self._link.is_open
        if reply is not None and message["event"] != "exit":
            import json

            self.orders = json.loads(reply)
            if moment is not None and "census" in self.orders:
                self.on_census_order(self.orders["census"], moment, roots)

    def _state(self, event: str) -> dict[str, object]:
        self._reported_phase = self._phases[-1] if self._phases else None
        self._rank = read_rank(self._rank)
        epochs = [phase for phase in self._phases if phase.name == "epoch"]
        state: dict[str, object] = {
            "role": self.role,
            "rank": self._rank,
            "phase": self._reported_phase and self._reported_phase.name,
            "epoch_opening": bool(epochs) and not any(phase.counted for phase in epochs),
            "saving": any(phase.name == "save" for phase in self._phases),
            "stopping": self._stopping,
            "steps": self.steps,
            "counts": self._counts,
            **self.extra_fields,
        }
        if self.role != "worker" and (versions := read_versions()) != self._versions:
            state["versions"] = self._versions = versions
        if event != "exit":
            self.last_stats = self._memory_stats.read()
            state.update(self.last_stats)
        return state
