"""The places in torch that the probe wraps. A wrapper passes everything through untouched."""

from __future__ import annotations

import sys

from .file_hooks import FileHooks
from .imports import AfterImport
from .passes import Pass, Passes
from .tracker import Tracker
from .wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .wrapping import Function

_LEASE = "_lowtide_lease"
_OF_A_WORKER = ("dataset", "collate_fn", "dataset_iter")
_CO_GENERATOR = 0x20


class _Lease:
    """Lives on a loader's iterator, and ends its pass when that is dropped or reset."""

    def __init__(self, passes: Passes, current: Pass) -> None:
        self._passes = passes
        self.current = current

    def __del__(self) -> None:
        self._passes.finish(self.current)


class TorchHooks:
    def __init__(self, tracker: Tracker, passes: Passes) -> None:
        self._tracker = tracker
        self._passes = passes
        self._thread = passes.thread
        self._saw_backward = False

    def install(self) -> None:
        def shielded(hook: Callable[[Any], None]) -> Callable[[Any], None]:
            def run(module: Any) -> None:
                with self._tracker:
                    hook(module)

            return run

        hooks: dict[str, Callable[[Any], None]] = {
            # So that the watcher takes what follows for imports, not for a leak.
            "torch.version": lambda _: self._tracker.tell(),
            "torch.autograd": self._hook_backward,
            "torch.nn.modules.module": self._hook_modules,
            "torch._dynamo.eval_frame": self._tracker.module_calls.hook_compiler,
            "torch.utils.data.dataloader": self._hook_loaders,
            "torch.utils.data._utils.worker": self._hook_worker_start,
            "torch.utils.data._utils.fetch": self._hook_worker_batches,
            **FileHooks(self._tracker, self._passes).by_module(),
            # torch.compile then passes over our frames as it does over those that they wrap.
            "torch._dynamo.trace_rules": lambda rules: rules.add(__package__),
        }
        AfterImport({name: shielded(hook) for name, hook in hooks.items()}).install()

    def _hook_backward(self, autograd: Any) -> None:
        # Activation checkpointing calls backward from inside a backward.
        task_id = getattr(sys.modules["torch._C"], "_current_graph_task_id", lambda: -1)

        def backward(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if self._passes.is_watching() and task_id() == -1 and self._is_step(args, kwargs):
                self._passes.step()
            return original(*args, **kwargs)

        # The private name leaves the identity of the public one alone, which tensor subclasses use.
        has_engine_call = hasattr(autograd, "_engine_run_backward")
        wrap(autograd, "_engine_run_backward" if has_engine_call else "backward", backward)

    def _is_step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """autograd.grad comes the same way. It counts in a job that trains by it alone."""
        if kwargs.get("accumulate_grad", True):
            self._saw_backward = True
            return True
        if self._saw_backward or len(args) < 5:
            return False
        create_graph, inputs = args[3:5]
        return not create_graph and any(type(x).__name__ == "Parameter" for x in inputs[:1])

    def _hook_modules(self, module: Any) -> None:
        def load_state_dict(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            # A model that is built after the load stands beside it only now.
            if self._passes.is_watching():
                with self._tracker:
                    self._tracker.tick("load")
                self._tracker.module_calls.expect_validation()
            return original(*args, **kwargs)

        wrap(module.Module, "load_state_dict", load_state_dict)
        self._tracker.module_calls.hook_modules(module)

    def _hook_loaders(self, dataloader: Any) -> None:
        loader_class = dataloader.DataLoader

        def init_subclass(subclass: Any, /, **kwargs: Any) -> None:
            super(loader_class, subclass).__init_subclass__(**kwargs)
            if "__iter__" in vars(subclass):
                wrap(subclass, "__iter__", self._iterate)

        loader_class.__init_subclass__ = classmethod(init_subclass)
        wrap(loader_class, "__iter__", self._iterate)
        wrap(dataloader._BaseDataLoaderIter, "__next__", self._next)
        wrap(dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers", self._shut_down)

    def _iterate(self, original: Function, loader: Any, /, *args: Any, **kwargs: Any) -> Any:
        iterator = original(loader, *args, **kwargs)
        # A subclass, like Ultralytics', may feed many passes from one iterator. A generator or a
        # slice has no attributes that anyone could miss, so it can be wrapped.
        if type(iterator).__module__ in ("builtins", "itertools"):
            return self._follow(Pass(getattr(loader, "dataset", None)), iterator)
        getattr(iterator, "__dict__", {}).pop(_LEASE, None)  # persistent workers reuse it
        return iterator

    def _follow(self, current: Pass, batches: Iterator[Any]) -> Iterator[Any]:
        try:
            while True:
                yield self._fetch(current, next, batches)  # in a variable, it would stay alive
        except StopIteration:
            return
        finally:
            self._passes.finish(current)
            if hasattr(batches, "close"):
                batches.close()

    def _next(self, original: Function, iterator: Any) -> Any:
        if not self._passes.is_watching():
            return original(iterator)
        if _LEASE not in vars(iterator):
            new = Pass(getattr(iterator, "_dataset", None))
            reader = sys._getframe(1).f_back
            new.is_relayed = reader is not None and bool(reader.f_code.co_flags & _CO_GENERATOR)
            vars(iterator)[_LEASE] = _Lease(self._passes, new)
        return self._fetch(vars(iterator)[_LEASE].current, original, iterator)

    def _fetch(self, current: Pass, advance: Function, iterator: Any) -> Any:
        if not self._passes.is_watching():
            return advance(iterator)
        self._passes.advance(current, with_gradients=sys.modules["torch"].is_grad_enabled())
        if self._tracker.is_main_thread():
            self._tracker.stop_if_asked()
        try:
            self._thread.fetching = current
            return advance(iterator)
        except StopIteration:
            self._passes.finish(current, exhausted=True)
            raise
        finally:
            self._thread.fetching = None

    def _shut_down(self, original: Function, iterator: Any) -> Any:
        """Ends the pass while its workers can still be measured."""
        if sys.is_finalizing():
            return original(iterator)
        caller = sys._getframe(1).f_back
        ran_out = caller is not None and caller.f_code.co_name == "_next_data"
        lease = vars(iterator).get(_LEASE)
        ended = self._thread.fetching if ran_out else lease and lease.current
        if ended is not None:
            self._passes.finish(ended, exhausted=ran_out, workers_leaving=True)
        return original(iterator)

    def _hook_worker_start(self, worker: Any) -> None:
        def describe_worker(original: Function, /, *args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            with self._tracker:
                self._tracker.become("worker")
                self._tracker.tick()

        wrap(worker.WorkerInfo, "__init__", describe_worker)

    def _hook_worker_batches(self, fetch: Any) -> None:
        def fetch_batch(original: Function, fetcher: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._tracker.role == "worker":
                with self._tracker:
                    parts = vars(fetcher)
                    self._tracker.tick("batch", [(name, parts.get(name)) for name in _OF_A_WORKER])
            return original(fetcher, *args, **kwargs)

        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            wrap(fetcher, "fetch", fetch_batch)
