"""The state of this process, and when to tell the watcher of it."""

from __future__ import annotations

import _thread
import sys
import time

from .allowance import Allowance
from .errors import reraise_if_foreign
from .gauges import Gauges, read_rank, read_versions
from .gpu_oom import read_gpu_oom
from .inquiry import Inquiry
from .module_calls import ModuleCalls
from .pulse import Pulse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import TracebackType
    from typing import Any

    from .link import Link

    Subjects = Sequence[tuple[str, object]]  # for a census: see Scene

_MARKS_AT_ONCE = 1000
_MARKS_PER_SECOND = 4
_MOST_NAMES = 64
_LONGEST_LOCKOUT = 5.0  # seconds


class Span:
    """A phase in progress. Until it is `counted`, its name is a guess."""

    def __init__(self, name: str, *, counted: bool, explicit: bool = False) -> None:
        self.name = name
        self.counted = counted
        self.explicit = explicit
        self.thread = _thread.get_ident()


class Tracker:
    """`with tracker:` takes its lock, and turns a failure inside into the probe switching off."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._gauges = Gauges()
        self.module_calls = ModuleCalls(self)
        self.inquiry = Inquiry(link, self.module_calls)
        self.is_on = True
        self.role = "other"
        self.before_exit: list[Callable[[], None]] = []
        self.on_chance_to_stop: Callable[[bool], None] = lambda between_steps: None
        self.on_step: list[Callable[[], None]] = []  # called before each backward, under the lock
        self.on_moment: Callable[[], None] = lambda: None  # likewise, at each tick and mark
        self.reset()

    def reset(self) -> None:
        self._lock = _thread.RLock()
        self._stuck_until = 0.0
        self._main_thread = _thread.get_ident()
        self._spans: list[Span] = []
        self._told: Span | None = None  # what the watcher takes for the current phase
        self._counts: dict[str, int] = {}
        self.steps = 0
        self._rank: int | None = None
        self._versions: dict[str, str] = {}
        self._orders: dict[str, Any] = {}
        self._stopping = False
        self.extras: dict[str, object] = {}  # fields for every message from now on
        self.figures: dict[str, int] = {}  # of the gauges, as last sent
        self._pulses: dict[str | None, Pulse] = {}  # by moment, so that none crowds out another
        self._marks = Allowance(_MARKS_PER_SECOND, _MARKS_AT_ONCE, longest_debt=1)
        self.marks_its_own_epochs = False
        if self.role == "trainer":
            self.role = "other"

    def __enter__(self) -> None:
        # Its holder may be in a finalizer that waits for this thread. Then we go on without it.
        if not self._lock.acquire(blocking=False):
            patience = 0 if time.monotonic() < self._stuck_until else _LONGEST_LOCKOUT
            if not self._lock.acquire(timeout=patience):
                self._stuck_until = time.monotonic() + _LONGEST_LOCKOUT

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        try:
            self._lock.release()
        except RuntimeError:
            pass
        if not isinstance(error, Exception):
            return False
        reraise_if_foreign(error)
        if self.is_on:
            self.is_on = False
            self._link.send({"event": "tick", "fault": repr(error)[:200]}, wait=False)
        return True

    def greet(self) -> None:
        self._link.send({"event": "start", "versions": read_versions()}, wait=False)

    def exit(self) -> None:
        with self:
            for listener in self.before_exit:
                listener()
            self._spans.clear()
            self._publish("exit", gpu_oom=read_gpu_oom())
            self.is_on = False

    def become(self, role: str) -> None:
        if self.role != "other":
            return
        self.role = role
        # multiprocessing ends its children with os._exit, which skips atexit.
        util = sys.modules.get("multiprocessing.util")
        if role == "trainer" and util and sys.modules["multiprocessing"].parent_process():
            util.Finalize(None, self.exit, exitpriority=-100)

    def order(self, name: str) -> object:
        """From the watcher's latest reply."""
        return self._orders.get(name)

    def has_seen(self, name: str) -> bool:
        return name in self._counts

    def count_of(self, name: str) -> int:
        return self._counts.get(name, 0)

    def phases_besides(self, name: str) -> int:
        return sum(self._counts.values()) - self.count_of(name)

    def is_main_thread(self) -> bool:
        return _thread.get_ident() == self._main_thread

    def is_training(self) -> bool:
        return self.role == "trainer" and (self.steps > 0 or self.marks_its_own_epochs)

    def is_in(self, name: str, *, explicit: bool = False) -> bool:
        """Whether this thread is in such a phase."""
        thread = _thread.get_ident()
        return any(
            span.name == name and span.thread == thread and (span.explicit or not explicit)
            for span in self._spans
        )

    def begin(
        self,
        span: Span,
        path: str | None = None,
        subjects: Subjects = (),
        *,
        is_another: bool = True,
    ) -> Span:
        """Unless it `is_another`, it goes on with the last of its name, and adds no count."""
        with self:
            if span.counted and is_another:
                self.count(span.name)
            self._spans.append(span)
            self.mark(subjects, path=path, essential=span.name == "save")
        return span

    def begin_explicit(self, name: str) -> Span | None:
        if self.role == "worker" or self.is_in(name, explicit=True):
            return None
        with self:
            if name in ("epoch", "validation"):
                self.become("trainer")
            if name == "epoch" and not self.marks_its_own_epochs:
                self.marks_its_own_epochs = True
                self._publish("tick")  # to learn which epoch is the last
        if name == "epoch":
            self.stop_if_asked(before_epoch=True)
        return self.begin(Span(name, counted=True, explicit=True))

    def end(
        self, span: Span | None, subjects: Subjects = (), *, workers_leaving: bool = False
    ) -> None:
        with self:
            if span is None or span not in self._spans:
                return
            self._spans.remove(span)
            self.mark(
                subjects,
                ended=span.name if span.counted and not self._stopping else None,
                essential=span.name == "save",
                workers_leaving=workers_leaving,
            )

    def count(self, name: str) -> None:
        if name in self._counts or len(self._counts) < _MOST_NAMES:
            self._counts[name] = self._counts.get(name, 0) + 1

    def count_step(self) -> None:
        self.steps += 1
        if self.steps == 1:
            self.become("trainer")
        self.inquiry.note_step()
        for listener in self.on_step:
            listener()
        self.tick("step")

    def tick(self, moment: str | None = None, subjects: Subjects = ()) -> None:
        """With a `moment`, the watcher may answer by asking for a census."""
        self.on_moment()
        pulse = self._pulses.get(moment)
        if pulse is None:
            pulse = self._pulses[moment] = Pulse(in_worker=self.role == "worker")
        if pulse.beats():
            self._publish("tick", moment, subjects)

    def tell(self, **details: object) -> None:
        """Sends a message now, whatever the pulse."""
        with self:
            self._publish("tick", **details)

    def mark(self, subjects: Subjects = (), *, essential: bool = False, **details: object) -> None:
        """Tells of a change of phase, unless they come too fast. The counts stay exact anyway."""
        self.on_moment()
        misleads = self._told is not None and self._told not in self._spans
        if self._marks.is_open() or misleads or (essential and self._orders.get("guarded")):
            self._marks.spend(1)
            self._publish("mark", self._moment_of_mark(details.get("ended")), subjects, **details)

    def _moment_of_mark(self, ended: object) -> str | None:
        if ended == "epoch":
            return None if self.steps else "step"  # with no steps, these are what is alike
        name = ended or (self._spans and self._spans[-1].counted and self._spans[-1].name)
        return str(name) if name in ("validation", "save") or ended == "load" else None

    def stop_if_asked(self, *, before_epoch: bool = False, between_steps: bool = True) -> None:
        """Ends a trial run with SystemExit, so that clean-up runs. Call it without the lock."""
        self.on_chance_to_stop(between_steps)
        orders = self._orders
        done = before_epoch and self._counts.get("epoch", 0) >= orders.get("last_epoch", 1e18)
        if (done or orders.get("stop")) and not self.is_in("save"):
            self.leave(0)

    def leave(self, code: int, **details: object) -> None:
        """Raises SystemExit once the watcher allows it. Returns if the watcher is gone."""
        self._stopping = True
        with self:  # or the watcher would wait for a save that is waiting for it
            thread = _thread.get_ident()
            self._spans = [s for s in self._spans if s.name != "save" or s.thread != thread]
        while self.is_on:
            self.tell(**details)
            details = {}
            # In another thread it would end only that, and the script would go on as if training
            # were done. That thread waits here for the watcher's SIGTERM.
            if self.is_on and self.is_main_thread() and not self._orders.get("wait"):
                raise SystemExit(code)
            time.sleep(0.05)

    def _publish(
        self, event: str, moment: str | None = None, subjects: Subjects = (), /, **details: object
    ) -> None:
        if not self.is_on:
            return
        self._told = self._spans[-1] if self._spans else None
        # The start of an epoch is nothing to measure, so only a job that may be ended waits there.
        span = self._told
        opens_epoch = event == "mark" and span and span.name == "epoch" and not span.explicit
        is_unguarded = self._orders and not self._orders.get("guarded")
        is_silent_worker = self.role == "worker" and moment is None
        wait = not (is_silent_worker or (opens_epoch and is_unguarded and not details.get("ended")))
        message = {"event": event, "moment": moment, **self._state(event), **details}
        reply = self._link.send(message, wait=wait)
        self.is_on = self._link.is_open
        if reply is not None and event != "exit":
            import json

            self._orders = json.loads(reply)
            if moment is not None and "census" in self._orders:
                self.inquiry.answer(self._orders["census"], moment, self.steps, subjects)

    def _state(self, event: str) -> dict[str, object]:
        self._rank = read_rank(self._rank)
        epochs = [span for span in self._spans if span.name == "epoch"]
        state: dict[str, object] = {
            "role": self.role,
            "rank": self._rank,
            "phase": self._told and self._told.name,
            "epoch_opening": bool(epochs) and not any(span.counted for span in epochs),
            "saving": any(span.name == "save" for span in self._spans),
            "stopping": self._stopping,
            "steps": self.steps,
            "counts": self._counts,
            **self.extras,
        }
        if self.role != "worker" and (versions := read_versions()) != self._versions:
            state["versions"] = self._versions = versions
        if event != "exit":
            self.figures = self._gauges.read()
            state.update(self.figures)
        return state
