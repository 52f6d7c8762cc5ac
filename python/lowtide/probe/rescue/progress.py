"""Follows the optimizers' steps and the batches between them, to know when the state is whole.

An update is one optimizer's step. A boundary is the first batch that is fetched after an update.
"""

from __future__ import annotations

import _weakref
import sys

from ..typedefs import Any
from .generators import Generators
from .samples import WeightSample, values_of
from .training_state import optimizer_weights

_MAX_BACKWARDS_PER_BATCH = 8  # more without a new batch or epoch mean that no loader is in use
_UPDATES_CHECKED_FOR_EDITS = 3

RESUME_KEY = "__lowtide__ranks"  # marks a Lightning checkpoint whose resume lowtide completes


class _Optimizer:
    def __init__(self, optimizer: Any) -> None:
        self.reference = _weakref.ref(optimizer)
        self.updates = 0
        self.sample: WeightSample | None = None


class LoaderPass:
    """One of torch's iterators that has fed a step."""

    def __init__(self, iterator: Any) -> None:
        self.iterator = _weakref.ref(iterator)
        self.sampler_id = id(iterator._index_sampler)
        self.order: list[int] | None = None  # the epoch's, if the sampler holds it in a list
        self.trained = 0  # the batches that had been fetched by the last update

    def fetched(self) -> int:
        iterator = self.iterator()
        return self.trained if iterator is None else int(iterator._num_yielded)


class Progress:
    def __init__(self) -> None:
        self.generators = Generators()
        self.passes: dict[int, LoaderPass] = {}  # by the id of the loader's sampler
        self.has_begun_step = False  # since the last update
        self.has_backward = False  # since then
        self.batches_lost = 0  # batches since then whose gradients a rescue would drop, less one
        # By code object, the line at which each running frame fetches a batch, and calls backward.
        self.fetch_lines: dict[object, int] = {}
        self.backward_lines: dict[object, int] = {}
        self.has_validated = False  # since the last update or batch
        self.edits_weights = False  # after each update, as by clipping them
        self._optimizers: dict[int, _Optimizer] = {}  # by id, in the order of their first updates
        self._last: _Optimizer | None = None
        self._backwards: int | None = None  # since the last batch or epoch began, if one has
        self._ignores_loaders = False

    def updates(self) -> int:
        """How many times all of the optimizers have stepped."""
        return next(reversed(self._optimizers.values())).updates if self._optimizers else 0

    def optimizer_count(self) -> int:
        return len(self._optimizers)

    def has_loader(self) -> bool:
        is_recent = self._backwards is not None and self._backwards <= _MAX_BACKWARDS_PER_BATCH
        return is_recent and not self._ignores_loaders

    def ignore_loaders(self) -> None:
        self._ignores_loaders = True

    def is_round_whole(self) -> bool:
        """False between the steps of two optimizers, as in a GAN."""
        live = [known for known in self._optimizers.values() if known.reference() is not None]
        return not live or self._last is live[-1] or self._last not in live

    def on_update(self, optimizer: Any) -> None:
        known = self._optimizers.get(id(optimizer))
        if known is None or known.reference() is not optimizer:
            self._optimizers = {k: o for k, o in self._optimizers.items() if o.reference()}
            known = self._optimizers[id(optimizer)] = _Optimizer(optimizer)
        known.updates += 1
        self._last = known
        self.has_begun_step = self.has_backward = self.has_validated = False
        self.batches_lost = 0
        for loader_pass in self.passes.values():
            loader_pass.trained = loader_pass.fetched()
        if _is_capturing():
            known.sample = None
            return
        try:
            if known.sample is None or known.updates == 2:  # FSDP and offloading settle in a step
                known.sample = WeightSample(optimizer_weights(optimizer))
            known.sample.take()
        except (RuntimeError, IndexError):  # no memory is left, or a weight has changed its shape
            known.sample = None
        if not self.has_loader():
            self.generators.remember()

    def is_validation(self, iterator: Any) -> bool:
        """For a fetch during a validation phase. False if that iterator also feeds steps."""
        known = None if iterator is None else self.passes.get(id(iterator._index_sampler))
        self.has_validated = not (known and known.iterator() is iterator and known.trained)
        return self.has_validated

    def on_batch(self, iterator: Any) -> bool:
        """Before a training batch is fetched, or an explicit epoch begins. True at a boundary."""
        self.batches_lost += bool(self._backwards and self.has_begun_step)
        self._backwards = 0
        if self._ignores_loaders:
            return False
        is_first = not self.has_begun_step or self._last is None
        if is_first:
            self.generators.remember()
        self.has_begun_step, self.has_validated = True, False
        if iterator is None:
            return is_first
        self._count_fetch(iterator)
        if iterator._num_yielded < 2:
            self.fetch_lines = _running_lines()
        # A new iterator has drawn its seed, which a resumed job would draw again.
        return is_first and iterator._num_yielded > 0

    def on_forward(self) -> bool:
        """Before a forward pass or its backward. True if it begins a step that no loader feeds."""
        is_first = not self.has_begun_step and self._last is not None and self.is_round_whole()
        return is_first and not self.has_loader()

    def on_backward(self) -> None:
        if self._backwards is not None:
            self._backwards += 1
        self.has_validated = False
        is_first = not self.has_backward
        self.has_backward = True
        if self.is_round_whole():
            self.has_begun_step = True
        if self.updates() & (self.updates() - 1) == 0:
            self.backward_lines = _running_lines()
        if is_first and 0 < self.updates() <= _UPDATES_CHECKED_FOR_EDITS and not _is_capturing():
            self.edits_weights = self.edits_weights or bool(self.changed_weights())

    def sampled_weights(self) -> list[tuple[Any, str]]:
        """See `WeightSample.read`. Of optimizers that share weights, the last one counts."""
        last = self._last and self._last.reference()
        of_last = set(map(id, optimizer_weights(last))) if last else set()
        return [
            (weight, values)
            for known in self._optimizers.values()
            if known.reference() and known.sample
            for weight, values in known.sample.read()
            if known is self._last or id(weight) not in of_last
        ]

    def changed_weights(self) -> list[tuple[Any, str]]:
        """The sampled weights that have changed since their optimizer's last step."""
        try:
            return [
                (w, values) for w, values in self.sampled_weights() if values_of(w, w) != values
            ]
        except (RuntimeError, IndexError):  # the job has freed or reshaped a weight
            return []

    def _count_fetch(self, iterator: Any) -> None:
        key, fetched = id(iterator._index_sampler), iterator._num_yielded
        known = self.passes.get(key)
        if known is None or known.iterator() is not iterator or fetched == 0:
            self.passes = {k: p for k, p in self.passes.items() if p.iterator()}
            known = self.passes[key] = LoaderPass(iterator)
        if fetched < 2 and known.order is None:  # prefetching exhausts the sampler early
            known.order = _order_in(iterator._sampler_iter)


def _order_in(indexes: Any) -> list[int] | None:
    """torch's batch sampler is a generator over another, which yields from a list. No copy."""
    frame = indexes.gi_frame if type(indexes).__name__ == "generator" else None
    if frame is not None and frame.f_globals.get("__name__") == "torch.utils.data.sampler":
        return _order_in(indexes.gi_yieldfrom or frame.f_locals.get("sampler_iter"))
    arguments: Any = indexes.__reduce__()[1] if type(indexes) is type(iter([])) else ()
    order: list[int] | None = arguments[0] if arguments else None
    return order or None


def _running_lines() -> dict[object, int]:
    lines: dict[object, int] = {}
    frame: Any = sys._getframe()
    while frame is not None:
        lines.setdefault(frame.f_code, frame.f_lineno)
        frame = frame.f_back
    return lines


def _is_capturing() -> bool:
    cuda = sys.modules["torch"].cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())
