"""Wraps torch's backward, modules and loaders. No wrapper changes an argument or a batch."""

from __future__ import annotations

import sys

from ..frames import PROBE_PACKAGE
from ..patching import ImportHook, wrap
from ..tracker import Tracker
from ..typedefs import Any, Function, Iterator, ModulePatch
from .phase_detector import LoaderLoop, PhaseDetector
from .save_load_hooks import SaveLoadHooks

_HANDLE_ATTRIBUTE = "_lowtide_loop"
_WORKER_ROOTS = ("dataset", "collate_fn", "dataset_iter")  # attributes of a worker's fetcher
_CO_GENERATOR = 0x20


class _LoopHandle:
    """Stored on a loader's iterator. Finishes the loop when the iterator is dropped or reset."""

    def __init__(self, detector: PhaseDetector, loop: LoaderLoop) -> None:
        self._detector = detector
        self.loop = loop

    def __del__(self) -> None:
        self._detector.finish(self.loop)


class TorchHooks:
    def __init__(self, tracker: Tracker, detector: PhaseDetector) -> None:
        self._tracker = tracker
        self._detector = detector
        self._thread = detector.thread
        self._saw_backward = False

    def install(self) -> None:
        patches: dict[str, ModulePatch] = {
            # The watcher learns that the growth which follows is torch's import, and not a leak.
            "torch.version": lambda _: self._tracker.send_now(),
            "torch.autograd": self._hook_backward,
            "torch.nn.modules.module": self._hook_modules,
            "torch._dynamo.eval_frame": self._detector.module_calls.hook_compiler,
            "torch.utils.data.dataloader": self._hook_loaders,
            "torch.utils.data._utils.worker": self._hook_worker_start,
            "torch.utils.data._utils.fetch": self._hook_worker_batches,
            **SaveLoadHooks(self._tracker, self._detector).patches(),
            # Makes torch.compile skip the probe's frames, as it skips the functions they wrap.
            "torch._dynamo.trace_rules": lambda rules: rules.add(PROBE_PACKAGE),
        }
        ImportHook(self._tracker, patches).install()

    def _hook_backward(self, autograd: Any) -> None:
        # Activation checkpointing nests one backward in another. Outside any, the task id is -1.
        task_id = getattr(sys.modules["torch._C"], "_current_graph_task_id", lambda: -1)

        def backward(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if self._detector.is_active() and task_id() == -1 and self._is_step(args, kwargs):
                self._detector.before_backward()
            return original(*args, **kwargs)

        # Prefer the private function: tensor subclasses recognise the public one by its identity.
        has_engine_call = hasattr(autograd, "_engine_run_backward")
        wrap(autograd, "_engine_run_backward" if has_engine_call else "backward", backward)

    def _is_step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """`autograd.grad` also runs the engine. It is a step only until the first `backward`."""
        if kwargs.get("accumulate_grad", True):
            self._saw_backward = True
            return True
        if self._saw_backward or len(args) < 5:
            return False
        create_graph, inputs = args[3:5]
        return not create_graph and any(type(x).__name__ == "Parameter" for x in inputs[:1])

    def _hook_modules(self, module: Any) -> None:
        def load_state_dict(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            # A model built after its checkpoint was read is first seen beside the checkpoint here.
            if self._detector.is_active():
                with self._tracker:
                    self._tracker.tick("load")
                self._detector.module_calls.expect_validation()
            return original(*args, **kwargs)

        wrap(module.Module, "load_state_dict", load_state_dict)
        self._detector.module_calls.hook_modules(module)

    def _hook_loaders(self, dataloader: Any) -> None:
        loader_class = dataloader.DataLoader

        def init_subclass(subclass: Any, /, **kwargs: Any) -> None:
            super(loader_class, subclass).__init_subclass__(**kwargs)
            if "__iter__" in vars(subclass):
                wrap(subclass, "__iter__", self._iter)

        loader_class.__init_subclass__ = classmethod(init_subclass)
        wrap(loader_class, "__iter__", self._iter)
        wrap(dataloader._BaseDataLoaderIter, "__next__", self._next)
        wrap(dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers", self._shutdown_workers)

    def _iter(self, original: Function, loader: Any, /, *args: Any, **kwargs: Any) -> Any:
        iterator = original(loader, *args, **kwargs)
        # A subclass, like Ultralytics', may serve many loops from one torch iterator, through a
        # generator or an islice. Those have no attributes for the job to miss, so wrapping is safe.
        if type(iterator).__module__ in ("builtins", "itertools"):
            return self._wrap_iterator(LoaderLoop(getattr(loader, "dataset", None)), iterator)
        # With persistent workers, the next loop reuses the iterator.
        getattr(iterator, "__dict__", {}).pop(_HANDLE_ATTRIBUTE, None)
        return iterator

    def _wrap_iterator(self, loop: LoaderLoop, batches: Iterator[Any]) -> Iterator[Any]:
        try:
            while True:
                yield self._fetch(loop, next, batches)  # a variable would keep the batch alive
        except StopIteration:
            return
        finally:
            self._detector.finish(loop)
            if hasattr(batches, "close"):
                batches.close()

    def _next(self, original: Function, iterator: Any) -> Any:
        if not self._detector.is_active():
            return original(iterator)
        if _HANDLE_ATTRIBUTE not in vars(iterator):
            loop = LoaderLoop(getattr(iterator, "_dataset", None))
            caller = sys._getframe(1).f_back  # frame 1 is the wrapper
            loop.via_generator = caller is not None and bool(caller.f_code.co_flags & _CO_GENERATOR)
            vars(iterator)[_HANDLE_ATTRIBUTE] = _LoopHandle(self._detector, loop)
        return self._fetch(vars(iterator)[_HANDLE_ATTRIBUTE].loop, original, iterator)

    def _fetch(self, loop: LoaderLoop, get_next: Function, iterator: Any) -> Any:
        if not self._detector.is_active():
            return get_next(iterator)
        self._detector.before_fetch(loop, grad_enabled=sys.modules["torch"].is_grad_enabled())
        if self._tracker.is_main_thread():
            self._tracker.stop_if_ordered()
        try:
            self._thread.fetching = loop
            return get_next(iterator)
        except StopIteration:
            self._detector.finish(loop, exhausted=True)
            raise
        finally:
            self._thread.fetching = None

    def _shutdown_workers(self, original: Function, iterator: Any) -> Any:
        """Finishes the loop first, while the watcher can still measure the workers."""
        if sys.is_finalizing():
            return original(iterator)
        caller = sys._getframe(1).f_back
        exhausted = caller is not None and caller.f_code.co_name == "_next_data"
        handle = vars(iterator).get(_HANDLE_ATTRIBUTE)
        loop = self._thread.fetching if exhausted else handle and handle.loop
        if loop is not None:
            self._detector.finish(loop, exhausted=exhausted, workers_leaving=True)
        return original(iterator)

    def _hook_worker_start(self, worker: Any) -> None:
        def init_worker_info(original: Function, /, *args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            with self._tracker:
                self._tracker.set_role_once("worker")
                self._tracker.tick()

        wrap(worker.WorkerInfo, "__init__", init_worker_info)

    def _hook_worker_batches(self, fetch: Any) -> None:
        def fetch_batch(original: Function, fetcher: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._tracker.role == "worker":
                with self._tracker:
                    state = vars(fetcher)
                    self._tracker.tick("batch", [(name, state.get(name)) for name in _WORKER_ROOTS])
            return original(fetcher, *args, **kwargs)

        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            wrap(fetcher, "fetch", fetch_batch)
