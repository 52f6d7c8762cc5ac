"""`EMA`."""

import functools
import operator
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from lowtide._errors import Error, MismatchError, UnsupportedError, UsageError, join_truncated
from lowtide._io import transfers
from lowtide._state import dtensors, storage_marks, tensor_info
from lowtide._state.stateful import WeightAverage, optimizer_weights, unwrap
from lowtide._validation import recovery
from lowtide._validation.averager import Averager
from lowtide._validation.shadows import Followed, Shadows, copy_values, identity_of, layout_of

_SHADOW_DTYPES = (torch.float32, torch.bfloat16, torch.float64)
_BUFFER_MODES = ("copy", "average", "live")

_Followed = Followed  # the name in stored pickles


class EMA(WeightAverage):
    """An exponential moving average of a model's trainable weights, in one shadow copy.

    It follows the model when weights are unfrozen, added, renamed, resized or removed.

    Args:
        model: The module to average. Call `update` after each of its optimizer's steps.
        decay: How much of the average each update keeps.
        device: The shadow's device. By default each weight's shadow is on that weight's device.
        dtype: The shadow's dtype. bfloat16 halves its size, and is rounded stochastically so that
            it still follows the true average.
        warmup: Limit the decay to (1 + n) / (10 + n) after n updates, to forget the start sooner.
        every: Only every nth call of `update` has an effect. The decay is not adjusted.
        buffers: "copy" them at each update, "average" the floating ones, or use the "live" ones.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        decay: float = 0.999,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype = torch.float32,
        warmup: bool = False,
        every: int = 1,
        buffers: str = "copy",
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"EMA takes a module, not a {type(model).__name__}")
        if dtype not in _SHADOW_DTYPES:
            raise UsageError(f"the shadow must be float32, bfloat16 or float64, not {dtype}")
        if operator.index(every) < 1:
            raise UsageError(f"every must be at least 1, not {every}")
        if buffers not in _BUFFER_MODES:
            raise UsageError(f"buffers must be one of {_BUFFER_MODES}, not {buffers!r}")
        self.decay = decay
        self._model: nn.Module = unwrap(model)
        self._warmup = warmup
        self._every = every
        self._calls = self._updates = 0
        self._averager = Averager()
        self._is_swapped = False
        target = None if device is None else torch.device(device)
        self._shadows = Shadows(self._model, target, dtype, buffers)
        self._shadows.follow()
        _living_emas().add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_followed" in state:  # pickled by 0.1.0
            state["_shadows"] = Shadows.from_old_pickle(state["_model"], state.pop("_followed"))
        vars(self).update(state, _is_swapped=False)
        _living_emas().add(self)

    def __getstate__(self) -> dict[str, Any]:
        self._readable("copy the EMA")
        return vars(self)

    @property
    def decay(self) -> float:
        """The decay may be changed between updates."""
        return self._decay

    @decay.setter
    def decay(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise UsageError(f"decay must be from 0 to 1, not {value}")
        self._decay = float(value)

    @torch.no_grad()
    def update(self) -> None:
        """Moves the average towards the current weights. Call it after each optimizer step."""
        recovery.bring_back(tensor for pair in self._pairs() for tensor in pair)
        found = self._shadows.follow()
        for followed, live in found:
            shadow, live = dtensors.local_shard(followed.shadow), dtensors.local_shard(live)
            if problem := storage_marks.mark_of(shadow) or tensor_info.why_no_data(live):
                raise UsageError(f"cannot update the EMA: {followed.name} is {problem}")
        if self._updates == 0 and not any(followed.is_averaged for followed, _ in found):
            raise UsageError("the model has no trainable weights to average")
        self._calls += 1
        if self._calls % self._every:
            return
        averaged: list[tuple[Tensor, Tensor]] = []
        copied: list[tuple[Tensor, Tensor]] = []
        for followed, live in found:
            self._shadows.prepare_update(followed, live)
            pair = dtensors.local_shard(followed.shadow), dtensors.local_shard(live)
            (averaged if followed.is_averaged else copied).append(pair)
        transfers.copy(copied)
        limit = (1 + self._updates) / (10 + self._updates) if self._warmup else 1
        self._averager.move(averaged, 1 - min(self._decay, limit), step=self._updates)
        self._updates += 1

    def weights(self) -> dict[str, Any]:
        """The averaged model, keyed like its `state_dict()`. Nothing is copied, so the tensors
        change with the next update."""
        found = self._readable("read the EMA")
        shadows = {identity_of(live): followed.shadow for followed, live in found}
        averaged = {followed.name for followed, _ in found if followed.is_averaged}
        state = self._model.state_dict(keep_vars=True)
        for name, value in state.items():
            if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
                if name in averaged and identity_of(value) not in shadows:
                    raise UnsupportedError(
                        f"state_dict() transforms {name}; its average would not be"
                    )
                state[name] = shadows.get(identity_of(value), value).detach()
        return state

    def state_dict(self) -> dict[str, Any]:
        """What a resume needs. The decay and the other arguments are not part of it."""
        # Detached, so that a validation sees that the state holds this memory, and leaves it alone.
        shadow = {each.name: each.shadow.detach() for each, _ in self._readable("read the EMA")}
        # `torch.distributed.checkpoint.load` reads only the keys that it is given, so the count
        # tells when it has left averages out. Under a key of its own, older files would not load.
        calls = self._calls, self._count_weights(shadow)
        return {"shadow": shadow, "calls": calls, "updates": self._updates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copies in the averages and counts of `state`, which is from `state_dict`."""
        given = state["shadow"]
        targets = self.targets_for(given)
        layouts = {name: layout_of(target) for name, target in targets.items()}
        if differing := [n for n in given if layouts.get(n) != layout_of(given[n])]:
            raise MismatchError(f"the EMA's names or shapes differ: {join_truncated(differing)}")
        calls, weights = _calls_and_weights(state)
        if (left_out := weights - self._count_weights(given)) > 0:
            raise MismatchError(
                f"{left_out} of the {weights} saved averages were not read. If they are of weights "
                "that are frozen now, unfreeze those before the load, and freeze them after it"
            )
        counts = {"calls": calls, "updates": int(state["updates"])}
        for name, target in targets.items():
            if identity_of(given[name]) != identity_of(target):
                copy_values(target, given[name])
        self.adopt({"shadow": targets, **counts})

    def targets_for(self, saved: Mapping[str, Any]) -> dict[str, Tensor]:
        self._readable("load into the EMA")
        return self._shadows.targets_for(saved)

    def adopt(self, state: Mapping[str, Any]) -> None:
        self._calls, self._updates = _calls_and_weights(state)[0], int(state["updates"])
        self._shadows.adopt(state["shadow"])

    def _count_weights(self, shadows: Mapping[str, Any]) -> int:
        names = (name for name, _ in self._model.named_parameters(remove_duplicate=False))
        return sum(name in shadows for name in names)

    def _readable(self, action: str) -> list[tuple[Followed, Tensor]]:
        """Each followed tensor with its live one. Refuses if a validation has the shadows."""
        recovery.restore_values(tensor for pair in self._pairs() for tensor in pair)
        if self._is_swapped:
            raise UsageError(f"cannot {action}: a tensor that it needs is {storage_marks.SWAPPED}")
        found = self._shadows.follow()
        storage_marks.check_unmarked(action, (dtensors.local_shard(f.shadow) for f, _ in found))
        return found

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each shadow with its live tensor, or this rank's shards of both."""
        for followed, live in self._shadows.follow():
            yield dtensors.local_shard(followed.shadow), dtensors.local_shard(live)


def _calls_and_weights(state: Mapping[str, Any]) -> tuple[int, int]:
    """Release 0.1.0 saved only the number of calls."""
    saved = state["calls"]
    calls, weights = saved if isinstance(saved, tuple | list) else (saved, 0)
    return int(calls), int(weights)


@functools.cache
def _living_emas() -> weakref.WeakSet[EMA]:
    """An average should start from a weight's value before its first step, and `update` comes only
    after that step. So the EMAs look at their models whenever an optimizer has a new weight."""
    emas: weakref.WeakSet[EMA] = weakref.WeakSet()
    stepped: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if torch.compiler.is_compiling() or not emas:
            return
        weights = optimizer_weights(optimizer)
        digest = hash(tuple((id(w), w.requires_grad, w.grad is None or w.shape) for w in weights))
        if stepped.get(optimizer) != digest or any(ema._shadows.is_stale for ema in emas):
            stepped[optimizer] = digest
            for ema in list(emas):
                with suppress(Error):  # `update` raises it
                    ema._shadows.follow()

    register_optimizer_step_pre_hook(before_step)
    return emas
