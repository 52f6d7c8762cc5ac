"""Lists the parts of a plain loop's state, and how each is saved and loaded."""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..attributes import attributes_of
from . import averages
from .generators import as_generator, global_generators
from .moment import Moment
from .progress import LoaderPass, Progress
from .training_state import TrainingState
from .variables import find_variables, frames_of_job, values_on_line
from .writing import import_from_package

_COUNTER = re.compile(r"(?i)epoch|step|iter|update|batch_?i|best|seen|^(i|it|idx)$")
_SETTING = re.compile(
    r"(?i)^(args|cfg|conf|opt|hparams)\w*[.\[]|max|num_(ep|st|it)|every|per_|warm"
)
_EMA_CLASS = re.compile(r"^(EMA|Ema)|(EMA|Ema)$")
_MAX_COUNTERS_SHOWN = 8


class ObstacleError(Exception):
    """Its argument is one of the report's obstacles."""


class Part(NamedTuple):
    role: str
    kind: str  # its class
    read: Callable[[], Any]
    form: str = "state-dict"
    variable: str | None = None
    stem: str | None = None  # of its file, if that is not its role


def trained_parts(state: TrainingState) -> list[Part]:
    def part_of(role: str, value: Any) -> Part:
        if role == "parameters":
            return Part(role, "list", lambda: [weight.detach() for weight in value])
        return Part(role, type(value).__name__, value.state_dict)

    return [part_of(role, value) for role, value in state.parts()]


class OtherParts:
    """What the job's variables hold beside the models, optimizers and torch's schedulers."""

    def __init__(self, state: TrainingState, progress: Progress, moment: Moment) -> None:
        self._state = state
        self._progress = progress
        self._moment = moment
        self._variables = find_variables(frames_of_job(moment.frames))

    def common(self, backups: list[averages.Copy]) -> list[Part]:
        """The parts that are the same on all ranks. `backups` only repeat the weights."""
        done = {id(value) for _, value in self._state.parts()} | {id(b.holder) for b in backups}
        owners: list[str] = []
        parts = []
        copies = averages.find_copies(self._variables, *self._state.models_and_weights())
        for copy in copies:
            name, owner = averages.owner_of(copy, self._variables)
            if id(owner) not in done and not averages.is_alias(copy):
                done.add(id(owner))
                owners.append(name)
                parts.append(self._average(name, owner, copy))
        for name, value in self._variables:
            is_inside = any(name.startswith((f"{owner}.", f"{owner}[")) for owner in owners)
            if id(value) in done or is_inside or not _may_have_state(value):
                continue
            if averages.has_state_dict(value):
                owners.append(name)
                parts.append(
                    Part(_role_of(value), type(value).__name__, value.state_dict, variable=name)
                )
            elif _EMA_CLASS.search(type(value).__name__) and not any(
                owner.startswith(f"{name}.") for owner in owners
            ):
                parts.append(Part("ema", "", _refusal("unknown-kind"), variable=name))
        return parts

    def own(self) -> list[Part]:
        """The parts that differ by rank. Generators come last, as a load may draw from them."""
        parts = [part for known in self._progress.passes.values() for part in self._loader(known)]
        counters = self._counters()
        shown = ", ".join(f"{k}={v:.9g}" for k, v in list(counters.items())[:_MAX_COUNTERS_SHOWN])
        if counters:
            parts.append(Part("counters", shown, lambda: counters, "values"))
        found = filter(None, (as_generator(name, value) for name, value in self._variables))
        for one in (*found, *global_generators()):
            state = _without_arrays(one.get())
            stem = None if one.variable else f"random-{one.form}"
            parts.append(
                Part("generator", one.form, _constant(state), one.form, one.variable, stem)
            )
        return parts

    def _average(self, name: str, owner: Any, copy: averages.Copy) -> Part:
        read, form = getattr(owner, "state_dict", None), "state-dict"
        if read is None and isinstance(owner, dict):
            read, form = _constant({key: t.detach() for key, t in owner.items()}), "dict"
        elif read is None:
            read, form = _constant([tensor.detach() for tensor in owner]), "list"
        if self._is_being_updated({id(owner), id(copy.holder), *(id(t) for _, t in copy.pairs)}):
            read = _refusal("in-average")
        return Part("ema", type(owner).__name__, read, form, name)

    def _is_being_updated(self, ids: set[int]) -> bool:
        places = self._moment.places if self._moment.is_before_bookkeeping else ()
        return any(id(value) in ids for place in places for value in values_on_line(*place))

    def _loader(self, known: LoaderPass) -> list[Part]:
        kind = sys.modules["torch.utils.data"].DataLoader

        def is_this_loader(value: Any) -> bool:
            if not issubclass(type(value), kind):
                return False
            own = attributes_of(attributes_of(value).get("base_dataloader", value))
            return known.sampler_id in (id(own.get("batch_sampler")), id(own.get("sampler")))

        named = [(name, value) for name, value in self._variables if is_this_loader(value)]
        named = named or [("loader", value) for value in gc.get_objects() if is_this_loader(value)]
        if not named:
            return []
        name, loader = named[0]

        def read() -> Any:
            place_of = import_from_package("_state.loaders.rescued", "place_of")
            if place_of is None:
                raise ObstacleError("no-package")
            if (state := place_of(loader, known.trained, known.fetched(), known.order)) is None:
                raise ObstacleError("order-unknown")
            return state

        return [Part("loader", type(loader).__name__, read, "in-place", name)]

    def _counters(self) -> dict[str, int | float]:
        return {
            name: value
            for name, value in self._variables
            if type(value) in (int, float)
            and _COUNTER.search(name.rpartition(".")[2])
            and not (_SETTING.search(name) or name.isupper() or name.endswith("epochs"))
        }


def _may_have_state(value: Any) -> bool:
    torch = sys.modules["torch"]
    handled = (type, torch.nn.Module, torch.optim.Optimizer, torch.utils.data.DataLoader)
    is_wrapper = str(type(value).__module__).startswith("accelerate.")
    return not (issubclass(type(value), handled) or is_wrapper)


def _role_of(value: Any) -> str:
    kind = type(value).__name__.lower()
    if "scaler" in kind:
        return "scaler"
    return "scheduler" if "sched" in kind or "optimizer" in attributes_of(value) else "state"


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


def _refusal(obstacle: str) -> Callable[[], Any]:
    def read() -> Any:
        raise ObstacleError(obstacle)

    return read


def _without_arrays(state: Any) -> Any:
    """`torch.load` refuses NumPy's arrays, and NumPy takes lists in their place."""
    if type(state) is dict:
        return {key: _without_arrays(value) for key, value in state.items()}
    if type(state) is tuple:
        return tuple(map(_without_arrays, state))
    return state.tolist() if type(state).__module__ == "numpy" else state
