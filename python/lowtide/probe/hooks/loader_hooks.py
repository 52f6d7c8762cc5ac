"""Follows the loops over each DataLoader, and the loader's workers.

Only torch's own iterators are hooked. Whatever a subclass of DataLoader builds around them belongs
to the job, and is neither wrapped nor called.
"""

from __future__ import annotations

import _weakref
import sys

from ..frames import is_generator
from ..patching import call_around, call_before
from ..tracker import Tracker
from ..typedefs import TYPE_CHECKING, Any, Callable, FrameType, ModulePatch
from .input_sizes import InputSizes
from .phase_detector import LoaderLoop, PhaseDetector

if TYPE_CHECKING:
    from ..patching import After

_WORKER_ROOTS = ("dataset", "collate_fn", "dataset_iter")  # attributes of a worker's fetcher


class _IteratorState:
    """What the probe knows of one of torch's iterators.

    An iterator serves several loops if its workers are persistent, or if the loader is a subclass
    that keeps one endless iterator and hands out a part for each epoch, as Ultralytics' does.
    """

    def __init__(self, reference: object, *, of_subclass: bool) -> None:
        self.reference = reference  # weak; its callback runs when the iterator is dropped
        self.of_subclass = of_subclass  # the loader has an `__iter__` of its own
        self.loop: LoaderLoop | None = None


class _GeneratorEnd:
    """Calls back when a generator ends or is dropped, since its frame then releases `f_trace`.

    A reference to the frame would keep the generator's batches alive.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def __call__(self, *_: object) -> None:
        """Python calls `f_trace` only while a debugger runs."""

    def __del__(self) -> None:
        self._callback()


class LoaderHooks:
    def __init__(self, tracker: Tracker, detector: PhaseDetector, inputs: InputSizes) -> None:
        self._inputs = inputs
        self._tracker = tracker
        self._detector = detector
        self._thread = detector.thread
        self._states: dict[int, _IteratorState] = {}  # by the iterator's id
        self._plain_iter: object = None
        self._torch: Any = None

    def patches(self) -> dict[str, ModulePatch]:
        return {
            "torch.utils.data.dataloader": self._hook_iterators,
            "torch.utils.data._utils.fetch": self._hook_fetchers,
            "torch.utils.data._utils.worker": self._hook_worker,
            "torchdata.stateful_dataloader.worker": self._hook_worker,
        }

    def _hook_iterators(self, module: Any) -> None:
        self._torch = module.torch
        self._plain_iter = module.DataLoader.__iter__
        iterator = module._BaseDataLoaderIter
        call_before(iterator.__init__, self._on_new_iterator)
        call_before(iterator._reset, self._on_reset)
        call_around(iterator.__next__, self._on_next)
        call_before(module._MultiProcessingDataLoaderIter._shutdown_workers, self._on_shutdown)
        call_around(module.DataLoader.__len__, self._on_length)
        call_around(module.BatchSampler.__len__, self._on_length)

    def _on_new_iterator(self, iterator: Any, loader: Any, /, *_: object, **__: object) -> None:
        key, states = id(iterator), self._states
        with self._tracker:
            reference = _weakref.ref(iterator, lambda _: self._end_loop(states.pop(key, None)))
            of_subclass = getattr(type(loader), "__iter__", None) is not self._plain_iter
            states[key] = _IteratorState(reference, of_subclass=of_subclass)

    def _on_reset(self, iterator: Any, /, *_: object, **__: object) -> None:
        self._end_loop(self._states.get(id(iterator)))

    def _on_length(self, _: object) -> After | None:
        """The only sign of a new loop, if `__iter__` returns `islice(endless, len(self))`."""
        caller = sys._getframe(1).f_back
        if caller is not None and caller.f_code.co_name == "__len__":
            caller = caller.f_back
        if caller is not None and caller.f_code.co_name == "__iter__" and not is_generator(caller):
            return self._after_length
        return None

    def _after_length(self, outcome: object) -> None:
        self._thread.next_loop_length = outcome if type(outcome) is int else None

    def _on_next(self, iterator: Any) -> After | None:
        state = self._states.get(id(iterator))
        if state is None or not self._detector.is_active():
            return None
        loop = state.loop
        if loop is None or state.of_subclass or self._thread.next_loop_length is not None:
            with self._tracker:
                loop = self._loop_of(iterator, state, caller=sys._getframe(1).f_back)
        if loop is None:
            return None
        self._detector.before_fetch(loop, grad_enabled=self._torch.is_grad_enabled())
        if self._tracker.is_main_thread():
            self._tracker.stop_if_ordered(iterator=iterator)
        self._thread.fetching = loop
        return lambda outcome: self._after_next(iterator, outcome)

    def _after_next(self, iterator: Any, outcome: object) -> None:
        loop, self._thread.fetching = self._thread.fetching, None
        if loop is not None and not issubclass(type(outcome), BaseException):
            self._inputs.on_batch(loop, iterator, outcome)
        elif loop is not None and issubclass(type(outcome), StopIteration):
            self._detector.finish(loop, exhausted=True)
            if loop.fetches == 1:  # a slice of a chain goes on with the chain's next iterator
                self._thread.next_loop_length = loop.length

    def _loop_of(
        self, iterator: Any, state: _IteratorState, caller: FrameType | None
    ) -> LoaderLoop:
        length, self._thread.next_loop_length = self._thread.next_loop_length, None
        if state.of_subclass and caller is not None and _is_new_iter_generator(caller):
            loop = self._begin_loop(iterator, state, caller)
            caller.f_trace = _GeneratorEnd(lambda: self._end_loop(state, only=loop))
            return loop
        if state.of_subclass and length is not None:
            self._begin_loop(iterator, state, caller).length = length
        return state.loop or self._begin_loop(iterator, state, caller)

    def _begin_loop(
        self, iterator: Any, state: _IteratorState, caller: FrameType | None
    ) -> LoaderLoop:
        self._end_loop(state)
        loop = state.loop = LoaderLoop(vars(iterator).get("_dataset"))
        loop.via_generator = caller is not None and is_generator(caller)
        return loop

    def _end_loop(self, state: _IteratorState | None, only: LoaderLoop | None = None) -> None:
        if state is not None and state.loop is not None and only in (None, state.loop):
            loop, state.loop = state.loop, None
            if self._tracker.enabled:
                self._detector.finish(loop)

    def _on_shutdown(self, iterator: Any) -> None:
        """Finishes the loop first, while the watcher can still measure the workers."""
        if not self._tracker.enabled:  # as at exit, when this module's globals may be gone
            return
        state = self._states.get(id(iterator))
        if state is not None and state.loop is not None:
            exhausted = self._thread.fetching is state.loop
            self._detector.finish(state.loop, exhausted=exhausted, workers_leaving=True)

    def _hook_worker(self, module: Any) -> None:
        call_before(module._worker_loop, self._on_worker_start)

    def _on_worker_start(self, /, *_: object, **__: object) -> None:
        with self._tracker:
            self._tracker.set_role_once("worker")
            self._tracker.tick()

    def _hook_fetchers(self, module: Any) -> None:
        for fetcher in (module._MapDatasetFetcher, module._IterableDatasetFetcher):
            call_before(fetcher.fetch, self._on_fetch)

    def _on_fetch(self, fetcher: Any, /, *_: object, **__: object) -> None:
        if self._tracker.role == "worker":
            with self._tracker:
                state = vars(fetcher)
                self._tracker.tick("batch", [(name, state.get(name)) for name in _WORKER_ROOTS])


def _is_new_iter_generator(frame: FrameType) -> bool:
    """False under a debugger or a coverage tool, since `f_trace` is then theirs."""
    is_iter = frame.f_code.co_name == "__iter__" and is_generator(frame)
    return is_iter and frame.f_trace is None and sys.gettrace() is None
