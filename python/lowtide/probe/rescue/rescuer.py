"""Decides when to save the job: on the watcher's order, on SIGTERM, or after running out of memory.

A job that polls `lowtide.should_stop()` saves itself. Any other is saved at the next boundary
between two steps or, if that takes too long, at any moment at which its state is whole.
"""

from __future__ import annotations

import atexit
import os
import sys
from time import time

from ..environment import has_lowtide_package
from ..frames import PROBE_PACKAGE, module_name, reraise_if_from_job
from ..gpu.oom import is_gpu_oom
from ..hooks.exceptions import refused_allocation
from ..hooks.module_calls import ModuleCalls
from ..import_hook import ImportHook
from ..launches import count_launches
from ..patching import call_around, call_before
from ..rate_limits import TickTimer
from ..stack import frames_of
from ..system import REFUSES_WHEN_FULL, call_in_forked_child
from ..tracker import Tracker
from ..typedefs import TYPE_CHECKING, Any, Callable, FrameType
from .ddp import RANK_TIMEOUT, DdpCoordinator
from .fatal_errors import CaughtOom
from .progress import RESUME_KEY, Progress
from .signals import Signals
from .timing import IntervalMeter, Wait
from .training_state import TrainingState

if TYPE_CHECKING:
    from .attempt import Attempt

_EXIT_RESCUED = 75  # EX_TEMPFAIL
_BRIEF_MEETING = 0.3  # seconds for which a rank waits for the others in a validation
_SHARDED = "the weights are sharded by FSDP1, so only its framework's checkpoint can be rescued"


class Rescuer:
    def __init__(
        self, tracker: Tracker, folder: str, calls: ModuleCalls, stream: Callable[[Tracker], None]
    ) -> None:
        """`stream` bounds the memory of `torch.save` and the like from then on."""
        self._tracker = tracker
        self._folder = folder
        self._module_calls = calls
        self._stream_saves = stream
        self._started = time()
        self._state = TrainingState()
        self._ddp = DdpCoordinator()
        self._signals = Signals(self._on_sigterm, self._on_wake)
        self._caught_oom = CaughtOom(self._on_fatal_error)
        self._reset()
        call_in_forked_child(self._reset)
        tracker.on_step.append(self._on_step)
        tracker.on_stop_point = self._on_stop_point
        tracker.on_fatal_error = self._on_fatal_error
        ImportHook(tracker, {"torch": self._hook_torch, **self._signals.patches()}).install()

    def _reset(self) -> None:
        self._progress = Progress()
        self._steps = IntervalMeter()
        self._updates = IntervalMeter()
        self._polls = IntervalMeter()
        self._ddp.reset()
        self._tick_timer = TickTimer(in_worker=False)
        self._state_bytes = 0
        self._first_digest: str | None = None
        self._job_loaded_state = False  # before its first step
        self._job_was_told = False  # `poll` has returned True
        self._job_wrote_file = False  # since it was told
        self._wait: Wait | None = None
        self._attempt: Attempt | None = None
        self._answered: set[str] = set()  # triggers
        self._is_busy = False
        self._has_forward_hook = self._has_update_hook = False

    def _hook_torch(self, torch: Any) -> None:
        self._state.hook_torch(torch, self._tracker)
        self._ddp.hook_torch(torch)
        count_launches(torch)
        # Every optimizer calls it after its step. A registered hook would break a compiled one.
        call_before(torch.optim.Optimizer._optimizer_step_code, self._on_update)
        call_around(torch.load, lambda *_, **__: self._after_load)
        if not has_lowtide_package():
            self._tracker.send_now(
                notice="the job's Python cannot import lowtide, so a rescue will use "
                "torch.save, whose memory is not bounded"
            )

    # Following the job

    def _on_step(self) -> None:
        self._steps.record()
        self._progress.on_backward()
        self._caught_oom.on_step()
        count = self._steps.count
        if count == 1:
            self._ddp.is_sharded = self._state.is_sharded()
            self._listen()
            self._follow_generators()
        self._ddp.on_step(has_loader=self._progress.has_loader())
        if count == 2 and not self._polls.count and not self._state.can_be_gathered():
            self._tracker.send_now(notice=_SHARDED)
        if count & (count - 1) == 0:  # at powers of two: optimizers allocate in their first updates
            self._state_bytes = self._state.size()
        self._update_readiness()

    def _follow_generators(self) -> None:
        from .variables import find_variables, frames_of_job

        frames = frames_of_job(frames_of(sys._getframe()))
        self._progress.generators.follow(find_variables(frames, unnoticed=True))

    def _on_update(self, optimizer: Any, /, *_: object) -> None:
        if not (self._steps.count and self._tracker.enabled) or self._is_busy:
            return
        with self._tracker:
            self._progress.on_update(optimizer)
            if self._progress.is_round_whole():
                self._updates.record()
            self._ddp.on_update(has_loader=self._progress.has_loader())
        self._at("update")

    def _after_load(self, outcome: object) -> None:
        if type(outcome) is dict and RESUME_KEY in outcome:
            from .frameworks.lightning import resume_exactly

            resume_exactly(frames_of(sys._getframe()))

    def _listen(self) -> None:
        if self._tracker.is_main_thread() and not self._signals.is_listening():
            self._signals.listen()
            atexit.unregister(self._at_exit)
            atexit.register(self._at_exit)
            self._update_readiness()

    def _update_readiness(self) -> None:
        """Gives the watcher what it needs to estimate how long a rescue will take."""
        step_interval = self._steps.interval * self._ddp.backwards_per_sync
        step_interval = max(step_interval, self._updates.interval)
        self._tracker.extra_fields["readiness"] = {
            "polls": self._polls.count,
            "told": self._job_was_told,
            "gap": round(self._polls.interval if self._polls.count else step_interval, 3),
            "state": self._state_bytes,
            "listens": self._signals.is_listening(),
            "sigterm": self._signals.is_pending,
            "spared": self._signals.is_spared(),
        }

    def _on_stop_point(self, between_steps: bool, iterator: Any) -> None:
        tracker, progress = self._tracker, self._progress
        if self._is_busy or not tracker.enabled or "torch" not in sys.modules:
            return
        if not (between_steps or self._steps.count):
            self._before_first_step()
        place = "backward"
        with tracker:
            if not between_steps:
                place = "forward" if progress.on_forward() else place
            elif tracker.is_in("validation") and progress.is_validation(iterator):
                place = "validation"
            else:
                self._listen()
                place = "boundary" if progress.on_batch(iterator) else "batch"
        self._at(place)

    def _before_first_step(self) -> None:
        """A restarted job that has not resumed ends here, before it can overwrite a checkpoint."""
        tracker = self._tracker
        with tracker:
            self._first_digest = weights = self._state.digest()
            self._job_loaded_state = self._state.was_loaded or tracker.count_of("load") > 0
            tracker.send_now(first_step={"weights": weights, "loaded": self._job_loaded_state})
        if tracker.orders.get("started_over"):
            self._conclude("memory", {}, has_saved=True)

    def _on_forward(self, *_: object) -> None:
        is_training = sys.modules["torch"].is_grad_enabled() and self._tracker.is_main_thread()
        if is_training and self._progress.on_forward():
            self._at("forward")

    # Jobs that poll

    def poll(self) -> bool:
        tracker = self._tracker
        if tracker.role == "worker":
            return False
        with tracker:
            tracker.set_role_once("trainer")
            self._polls.record(since=self._steps.first_time)
            self._listen()
            self._update_readiness()
            if self._tick_timer.is_due():
                tracker.send_now()
            if self._own_trigger() and not self._job_was_told:
                self._job_was_told = True
                self._update_readiness()
                tracker.send_now()
                sys.addaudithook(self._detect_file_write)
        return self._job_was_told

    def _detect_file_write(self, event: str, args: tuple[Any, ...]) -> None:
        """For a job with no steps, a written file is the only sign of state to resume from."""
        flags = args[2] if event == "open" else 0
        if flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND:  # appending is logging
            self._job_wrote_file = self._job_wrote_file or "__pycache__" not in str(args[0])

    def stop(self) -> None:
        has_saved = self._job_wrote_file or self._tracker.count_of("save") > 0
        trigger = "sigterm" if self._own_trigger() == "sigterm" else "memory"
        self._conclude(trigger, {"by_job": True, "saved": has_saved}, has_saved=True)

    # Signals and errors

    def _on_sigterm(self) -> None:
        self._update_readiness()
        self._tracker.send_now()
        tracker = self._tracker
        has_nothing = not (self._steps.count or self._polls.count) or "rescued" in self._answered
        if has_nothing or tracker.orders.get("ending") or not tracker.enabled:
            self._release_sigterm()

    def _on_wake(self, frame: FrameType | None) -> None:
        while frame is not None and not module_name(frame).startswith((PROBE_PACKAGE, "lowtide.")):
            frame = frame.f_back
        if frame is None and not self._is_busy:  # the probe's own work must not be cut in two
            self._tracker.send_now()
            self._at("anywhere")

    def _release_sigterm(self, **fields: object) -> None:
        self._answered.add("sigterm")
        self._wait = None
        self._signals.stop_listening()
        self._update_readiness()
        self._tracker.send_now(**fields)
        self._signals.deliver()

    def _at_exit(self) -> None:
        error = getattr(sys, "last_value", None)
        if self._signals.is_pending and error is not None:
            self._on_fatal_error(error)
        if self._signals.is_pending and "rescued" not in self._answered:
            self._release_sigterm(rescue={"trigger": "sigterm", "obstacle": "finished"})

    def _on_fatal_error(self, error: BaseException) -> None:
        """After SIGTERM, the cause of an error may be that a worker or another rank has gone."""
        trigger = "sigterm" if self._own_trigger() == "sigterm" else None
        if is_gpu_oom(error):
            trigger = "gpu-oom"
        elif trigger is None and REFUSES_WHEN_FULL and refused_allocation(error):
            trigger = "memory"
        if not (trigger and self._steps.count) or self._answered & {trigger, "rescued"}:
            return
        self._is_busy = True
        try:
            report, has_saved = self._get_attempt().after_error(error)
        finally:
            self._is_busy = False
        self._conclude(trigger, report, has_saved=has_saved, has_failed=True)

    # The rescue

    def _own_trigger(self) -> str | None:
        orders = self._tracker.orders
        if self._signals.is_pending or (orders.get("sigterm") and "sigterm" not in self._answered):
            return "sigterm"
        return "memory" if orders.get("rescue") else None

    def _at(self, place: str) -> None:
        """Saves the job if that is wanted, and `place` is good enough by now."""
        has_ranks = self._ddp.is_connected() and not self._polls.count
        trigger = self._own_trigger()
        if not (trigger or has_ranks) or self._is_busy or self._tracker.is_in("save"):
            return
        if has_ranks and place != "anywhere" and self._tracker.is_main_thread():
            self._ddp.listen(None if trigger in self._answered else trigger)
        if has_ranks and trigger != "sigterm":
            trigger = self._ddp.trigger or trigger
        if trigger is None or self._answered & {trigger, "rescued"}:
            return
        if not self._steps.count:
            if trigger == "sigterm" and self._tracker.is_main_thread() and not self._may_answer():
                self._release_sigterm()
            return
        self._is_busy = True
        try:
            result = self._try_to_save(trigger, place, has_ranks=has_ranks)
        except Exception as error:
            reraise_if_from_job(error)
            result = {"fault": f"{type(error).__name__}: {error}"[:300]}, False
        finally:
            self._is_busy = False
        if result is not None:
            self._conclude(trigger, result[0], has_saved=result[1])

    def _may_answer(self) -> bool:
        """For SIGTERM in a job with no steps, which only the job itself can save."""
        if not self._polls.count:
            return False
        self._wait = wait = self._wait or Wait("sigterm", 0)
        if self._job_was_told or self._signals.is_spared():
            return not wait.must_give_up()
        return not wait.is_overdue(0, self._polls.interval, has_ranks=False)  # its handler waits

    def _try_to_save(
        self, trigger: str, place: str, *, has_ranks: bool
    ) -> tuple[dict[str, object], bool] | None:
        backwards = self._steps.count
        if self._wait is None or self._wait.trigger != trigger:
            self._wait = Wait(trigger, backwards)
        wait = self._wait
        if self._tracker.orders.get("rescue") == "now":
            wait.set_urgent(backwards)
        if self._polls.count and not wait.has_job_missed_its_poll(backwards, self._polls.interval):
            return None
        attempt = self._get_attempt()
        attempt.find_framework(lambda: self._at("event"))
        self._add_hooks(has_ranks=has_ranks)
        if place == "update":
            return None
        is_overdue = wait.is_overdue(backwards, self._updates.interval, has_ranks=has_ranks)
        is_boundary = attempt.is_boundary(place) and (not has_ranks or self._ddp.is_halt_due())
        is_validating = self._tracker.is_in("validation") and place in ("validation", "anywhere")
        if not (is_boundary or is_overdue or (is_validating and wait.allows_validation())):
            return None
        return attempt.at(
            place,
            is_boundary=is_boundary,
            is_validating=is_validating,
            meeting=(RANK_TIMEOUT if is_boundary else _BRIEF_MEETING) if has_ranks else None,
            is_overdue=is_overdue,
            wait=wait,
        )

    def _add_hooks(self, *, has_ranks: bool) -> None:
        """No sooner than a rescue is wanted: the job could see them, and they break a graph."""
        torch = sys.modules["torch"]
        if has_ranks and not self._ddp.all_have_loaders:  # others may wait for this rank's batch
            self._progress.ignore_loaders()
        if (
            not (self._has_update_hook or self._progress.updates())
            and self._module_calls.has_compiled
        ):
            self._has_update_hook = True
            sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(
                torch.compiler.disable(self._on_update)
            )
        if not (
            self._has_forward_hook or self._progress.has_loader() or self._module_calls.has_compiled
        ):
            self._has_forward_hook = True
            torch.nn.modules.module.register_module_forward_pre_hook(self._on_forward)

    def _get_attempt(self) -> Attempt:
        if self._attempt is None:
            from .attempt import Attempt

            parts = self._tracker, self._state, self._progress, self._ddp
            self._attempt = Attempt(*parts, self._folder, self._started, self._stream_saves)
        return self._attempt

    def _conclude(
        self, trigger: str, report: dict[str, object], *, has_saved: bool, has_failed: bool = False
    ) -> None:
        """After an error or SIGTERM, the job ends as it would have without lowtide."""
        tracker = self._tracker
        self._answered.add(trigger)
        report.update(
            trigger=trigger, loaded=self._job_loaded_state, first_weights=self._first_digest
        )
        if trigger != "gpu-oom":  # it needs a little of the GPU's memory
            with tracker:
                report["last_weights"] = self._state.digest()
        if trigger == "sigterm":
            self._release_sigterm(rescue=report)
            return
        if has_saved or has_failed:
            self._answered.add("rescued")
        if trigger == "memory" and has_saved and not has_failed:
            tracker.exit_job(_EXIT_RESCUED, rescue=report)
        else:
            tracker.send_now(rescue=report)
