"""Detects epochs and validations: a loop over a loader is an epoch if it feeds a backward."""

from __future__ import annotations

import _thread
import _weakref
import sys

from ..system import call_in_forked_child
from ..tracker import Phase, Tracker
from ..typedefs import Callable
from .module_calls import ModuleCalls

_MAX_PREFETCH = 2  # batches that frameworks fetch before their first backward
_MAX_READ_AHEAD = 256  # batches that gradient accumulation may fetch before any module runs
_MAX_INTERLEAVED_STEPS = 10  # fed by other loaders, as in a GAN, between two of the epoch's steps


class LoaderLoop:
    """One loop over a loader, from its first batch to its last."""

    def __init__(self, dataset: object) -> None:
        self.dataset_id = id(dataset)
        self.dataset = _weakref.ref(dataset) if type(dataset).__weakrefoffset__ else lambda: None
        self.fetches = 0  # including the one that raised StopIteration
        self.length: int | None = None  # known only if the loader may not signal the loop's end
        self.fetches_since_step = 0
        self.steps = 0
        self.last_step = 0
        self.trains = False  # it has fed a backward
        self.evaluates = False  # on the evidence so far
        self.began_without_grad = False
        self.no_module_ran = False  # since the loop began; False if that is unknown
        self.via_generator = False  # the job reads it through a generator, which may lag a batch
        self.exhausted = False
        self.awaits_step = False  # exhausted, but the job may be about to train on its batches
        self.phase: Phase | None = None

    def is_inference(self) -> bool:
        return self.began_without_grad and not self.trains and not self.no_module_ran

    def is_over(self, grad_enabled: bool) -> bool:
        """Asked when the job turns to something else. A job that counts its batches never exhausts
        the loader and may keep the iterator, so inference is also over once gradients are on."""
        return self.exhausted or (grad_enabled and self.is_inference())


class _ThreadState(_thread._local):
    # The loop whose next batch this thread is fetching. What a dataset does is not a phase.
    fetching: LoaderLoop | None = None
    next_loop_length: int | None = None


class PhaseDetector:
    def __init__(self, tracker: Tracker) -> None:
        self.thread = _ThreadState()
        self.module_calls = ModuleCalls(tracker, self._on_forward)
        self.training_dataset: Callable[[], object] = lambda: None  # a weak reference
        self.describe_inputs: Callable[[], dict[str, object]] = dict  # for a census
        self.on_fetch: Callable[[], None] = lambda: None
        self._tracker = tracker
        self._reset()
        call_in_forked_child(self._reset)
        tracker.on_exit.append(self.close_loops)

    def _reset(self) -> None:
        self._open: set[LoaderLoop] = set()
        self._recent: list[LoaderLoop] = []  # fetched from since the last backward, in order
        self._epoch: LoaderLoop | None = None
        self._training_dataset_id: int | None = None
        self._training_dataset_varies = False
        self._unused_dataset_id: int | None = None  # of a loop that fed no module
        self._steps_pending = 0  # for batches that had been read ahead when the loader ran out
        self._loaderless = _LoaderlessValidation(self._tracker, self.module_calls)

    def is_active(self) -> bool:
        """Whether what the calling thread does now can be a step or a phase of the job."""
        tracker = self._tracker
        return tracker.enabled and tracker.role != "worker" and self.thread.fetching is None

    def before_fetch(self, loop: LoaderLoop, *, grad_enabled: bool) -> None:
        with self._tracker:
            self.on_fetch()
            self._close_earlier_loops(loop, grad_enabled)
            self._steps_pending = 0
            # Inference just before a validation loader, such as a warm-up, is part of that loop.
            is_training = loop.trains or self._looks_like_training(loop, grad_enabled)
            self._loaderless.end(confirmed=is_training)
            loop.fetches += 1
            if loop.fetches == 1 and not self._tracker.is_in("validation", explicit=True):
                self._open_loop(loop, grad_enabled)
            if loop not in self._open:
                return
            loop.fetches_since_step += 1
            if loop not in self._recent:
                self._recent.append(loop)
            if not (loop.trains or loop.evaluates) and loop.fetches > (
                _MAX_READ_AHEAD if self._may_be_read_ahead(loop) else _MAX_PREFETCH
            ):
                loop.evaluates = True
                self._set_phase(loop, "validation")
            if loop.evaluates:
                self._tracker.tick("validation")
            elif loop.fetches_since_step > _MAX_PREFETCH:  # otherwise the next step ticks
                self._tracker.tick()

    def before_backward(self) -> None:
        tracker = self._tracker
        new_epoch = None
        with tracker:
            self._loaderless.end(confirmed=False)  # the inference computed this step's targets
            for loop in [loop for loop in self._recent if self._was_abandoned(loop)]:
                self._close(loop)
            new_epoch = self._find_new_epoch()
        tracker.stop_if_ordered(before_epoch=new_epoch is not None, between_steps=False)
        with tracker:
            for loop in self._recent.copy():
                if loop is new_epoch:
                    self._begin_epoch(loop)
                elif not loop.trains:
                    tracker.end(loop.phase)
                loop.trains, loop.evaluates = True, False
                loop.fetches_since_step, loop.last_step = 0, tracker.steps + 1
                loop.steps += 1
                if loop.awaits_step:
                    loop.awaits_step, self._steps_pending = False, loop.fetches - 1
            self._recent.clear()
            self._loaderless.rearm()
            tracker.count_step()
            if self._steps_pending:
                self._steps_pending -= 1
                if not self._steps_pending:
                    self.module_calls.listen()

    def finish(
        self, loop: LoaderLoop, *, exhausted: bool = False, workers_leaving: bool = False
    ) -> None:
        """Called when the loader runs out of batches, or its iterator is dropped."""
        with self._tracker:
            if loop not in self._open:
                return
            if exhausted and not loop.exhausted:
                self._set_exhausted(loop)
            # An epoch's end is measured while its workers are alive, even if that is a batch early.
            job_lags = self._steps_pending and not workers_leaving if loop.trains else True
            has_buffered_batch = exhausted and loop.via_generator and job_lags
            if not (loop.awaits_step or has_buffered_batch):
                self._close(loop, workers_leaving=workers_leaving)
            elif workers_leaving:
                self._tracker.mark(workers_leaving=True)

    def before_save_or_load(self, name: str) -> None:
        with self._tracker:
            if name == "save":
                self._loaderless.end(confirmed=True)
            torch = sys.modules.get("torch")
            grad_enabled = bool(self._recent and torch and torch.is_grad_enabled())
            for loop in [loop for loop in self._recent if loop.is_over(grad_enabled)]:
                # The job may load its random state between fetching a batch and training on it.
                if name == "save" or not loop.awaits_step:
                    self._close(loop)
            if name == "save":
                self._close_exhausted_epoch()
                self._loaderless.rearm()

    def close_loops(self, *, even_unfinished: bool = False) -> None:
        """Called as the process exits, or a notebook's cell ends."""
        for loop in [x for x in self._open if x.evaluates or x.exhausted or even_unfinished]:
            self._close(loop)
        self._loaderless.end(confirmed=True)

    def _on_forward(self, module: object) -> bool:
        if self.thread.fetching is not None:  # the module is a dataset's transform
            return True
        for loop in self._recent:
            loop.no_module_ran = False
        is_between_steps = self._epoch is not None and not self._recent and not self._steps_pending
        may_be_validation = is_between_steps and self._tracker.is_main_thread()
        return may_be_validation and self._loaderless.on_forward(module)

    def _open_loop(self, loop: LoaderLoop, grad_enabled: bool) -> None:
        """Guesses the phase, so that a memory peak in the first batch is attributed to it."""
        self._tracker.set_role_once("trainer")
        self._open.add(loop)
        loop.evaluates = loop.began_without_grad = not grad_enabled
        loop.no_module_ran = self.module_calls.listen()
        if not self._looks_like_training(loop, grad_enabled):
            self._set_phase(loop, "validation")
        elif not self._tracker.has_explicit_epochs:
            self._set_phase(loop, "epoch")

    def _begin_epoch(self, loop: LoaderLoop) -> None:
        if self._epoch is not None:
            self._tracker.end(self._epoch.phase)
        self._epoch = loop
        self.training_dataset = loop.dataset
        self._training_dataset_varies = self._training_dataset_id not in (None, loop.dataset_id)
        self._training_dataset_id = loop.dataset_id
        self._set_phase(loop, "epoch").counted = True
        self._tracker.count("epoch")
        self._tracker.mark()

    def _set_phase(self, loop: LoaderLoop, name: str) -> Phase:
        if loop.phase is None:
            loop.phase = self._tracker.begin(Phase(name, counted=False))
        elif loop.phase.name != name:
            loop.phase.name = name
            self._tracker.mark()
        return loop.phase

    def _set_exhausted(self, loop: LoaderLoop) -> None:
        loop.exhausted = True
        batches = loop.fetches - 1
        loop.awaits_step = batches > 0 and self._may_be_read_ahead(loop)
        if loop.trains and loop.via_generator:
            self._steps_pending = max(min(loop.fetches_since_step, batches - loop.steps), 0)
        elif batches > 0 and not (loop.trains or loop.awaits_step):
            self._set_phase(loop, "validation")

    def _close(self, loop: LoaderLoop, *, workers_leaving: bool = False) -> None:
        if loop not in self._open:
            return
        self._open.remove(loop)
        if loop in self._recent:
            self._recent.remove(loop)
        batches = loop.fetches - loop.exhausted
        is_preview = batches == 1 and not loop.exhausted and not loop.is_inference()
        if loop.trains:
            self.module_calls.listen()
        elif batches > 0 and not is_preview:  # `next(iter(loader))` is not a validation
            self._tracker.count("validation")
            self._set_phase(loop, "validation").counted = True
            if loop.no_module_ran:
                self._unused_dataset_id = loop.dataset_id
        self._tracker.end(loop.phase, workers_leaving=workers_leaving)

    def _close_earlier_loops(self, current: LoaderLoop, grad_enabled: bool) -> None:
        for loop in [x for x in self._recent if x is not current and x.is_over(grad_enabled)]:
            if loop.exhausted or loop.dataset_id != self._training_dataset_id:
                self._close(loop)
        self._close_exhausted_epoch(current)

    def _close_exhausted_epoch(self, current: LoaderLoop | None = None) -> None:
        if (epoch := self._epoch) is None:
            return
        has_used_all_batches = epoch.fetches == epoch.length and not epoch.fetches_since_step
        if epoch.exhausted or (has_used_all_batches and epoch is not current):
            self._close(epoch)

    def _looks_like_training(self, loop: LoaderLoop, grad_enabled: bool) -> bool:
        is_same_data = self._training_dataset_id in (None, loop.dataset_id)
        return grad_enabled and (is_same_data or self._training_dataset_varies)

    def _may_be_read_ahead(self, loop: LoaderLoop) -> bool:
        """Whether the job may be collecting training batches, as for gradient accumulation."""
        if loop.trains or loop.evaluates or not loop.no_module_ran:
            return False
        if self._training_dataset_id is None:
            return loop.dataset_id != self._unused_dataset_id
        return loop.dataset_id == self._training_dataset_id

    def _was_abandoned(self, loop: LoaderLoop) -> bool:
        """Whether the coming backward is unrelated to `loop`. A validation that the job left early,
        keeping its iterator, has fetched more batches than the loop that trains."""
        if loop.exhausted:
            return not loop.awaits_step
        fetches = loop.fetches_since_step
        return loop.evaluates and any(fetches > x.fetches_since_step + 1 for x in self._recent)

    def _find_new_epoch(self) -> LoaderLoop | None:
        """The loop that begins an epoch by feeding the coming backward, if any."""
        new = [loop for loop in self._recent if not loop.trains]
        if not new or self._tracker.has_explicit_epochs:
            return None
        # Of two loops over one dataset, the earlier was a preview whose iterator the job kept.
        candidate = [loop for loop in new if loop.dataset_id == new[0].dataset_id][-1]
        epoch = self._epoch
        if epoch is None or epoch not in self._open:
            return candidate
        # A second loader that restarts during the first loader's epoch does not begin another.
        max_gap = _MAX_INTERLEAVED_STEPS if epoch.fetches > 1 else 2
        is_other_data = candidate.dataset_id != epoch.dataset_id
        is_interleaved = is_other_data and self._tracker.steps - epoch.last_step < max_gap
        return None if epoch in self._recent or is_interleaved else candidate


class _LoaderlessValidation:
    """Detects a validation that has no loader, such as a diffusion pipeline run between two steps.

    The sign is a layer that runs more than once without gradients, after one step and before the
    next fetch. A frozen encoder or a teacher runs after that fetch, so it does not match.
    """

    def __init__(self, tracker: Tracker, module_calls: ModuleCalls) -> None:
        self._tracker = tracker
        self._module_calls = module_calls
        self._layer_ids: set[int] = set()
        self._phase: Phase | None = None
        self._count_at_rearm = 0

    def on_forward(self, module: object) -> bool:
        """Returns whether it needs to see further calls."""
        if self._phase is not None or self._is_already_counted():
            return False
        has_weights = object.__getattribute__(module, "__dict__").get("_parameters")
        if not has_weights or sys.modules["torch"].is_grad_enabled():
            return True
        if id(module) not in self._layer_ids:
            self._layer_ids.add(id(module))
            return True
        self._phase = self._tracker.begin(Phase("validation", counted=False))
        self._module_calls.expect_validation()
        return False

    def end(self, *, confirmed: bool) -> None:
        self._layer_ids.clear()
        phase, self._phase = self._phase, None
        if phase is None:
            return
        if confirmed and not self._is_already_counted():
            phase.counted = True
            self._tracker.count("validation")
        self._tracker.end(phase)

    def rearm(self) -> None:
        """Called at each step and save. At most one validation is counted between two calls."""
        self._count_at_rearm = self._tracker.count_of("validation")

    def _is_already_counted(self) -> bool:
        was_counted = self._tracker.count_of("validation") > self._count_at_rearm
        return was_counted or self._tracker.is_in("validation", explicit=True)
