"""What the first steps and the first validation show of the modules: which run, and on what."""

from __future__ import annotations

import weakref
from collections import defaultdict
from itertools import dropwhile
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ...census.introspect import items_of
from ...census.loops import outermost_loop
from ...frames import is_in_probe, line_of
from ...stack import frames_of, is_users

STEPS_RECORDED = 4  # more than two, since some jobs train two models by turns
_MAX_CALLS = 100_000  # in one activity; each costs a few microseconds
_MAX_LINES = 1000


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any

    def is_like(self, usual: Input, *, is_saved: bool) -> bool:
        """A tensor with more rows may be the whole dataset, unless an operation has saved it."""
        if (self.dtype, len(self.shape)) != (usual.dtype, len(usual.shape)):
            return False
        return self.shape[0] == usual.shape[0] or (is_saved and self.shape[1:] == usual.shape[1:])


class _Model(NamedTuple):
    module: weakref.ref[Any]
    member_ids: frozenset[int]
    was_recorded: bool  # calls were being recorded when it was found


class Calls:
    """An activity is "start", "training" or "validation"."""

    def __init__(self, torch: Any) -> None:
        self.lines: dict[int, str] = {}  # by the id of a model: the user's line that called it
        self.latest_line: str | None = None
        self.inputs: dict[str, Input] = {}  # the first of each activity
        self.autocast: Any = None  # the dtype, if a module has run under autocast
        self.is_recording = False
        self.misses_calls = False  # those of compiled code
        self._torch = torch
        self._called: dict[str, set[int]] = defaultdict(set)  # by activity
        self._counts: dict[str, int] = defaultdict(int)
        self._models: dict[int, _Model] = {}  # by id: those that accounts have found
        self._loop: tuple[CodeType, range] | None = None  # of the last call before the first step

    def has_enough_of(self, activity: str) -> bool:
        return self._counts[activity] >= _MAX_CALLS

    def note_loop(self, frame: FrameType) -> None:
        """Call it before the first step. What ran before the job's present loop was its set-up."""
        for caller in dropwhile(lambda outer: not _is_users(outer), frames_of(frame)):
            if loop := outermost_loop(caller):
                if self._loop != (caller.f_code, loop):
                    self._loop = caller.f_code, loop
                    for activity in ("start", "training"):
                        self._called["set-up"] |= self._called.pop(activity, set())
                        self.inputs.pop(activity, None)
                return

    def note(self, module: Any, activity: str) -> None:
        self._called[activity].add(id(module))
        self._counts[activity] += 1
        if self.autocast is None and self._torch.is_autocast_enabled("cuda"):
            self.autocast = self._torch.get_autocast_dtype("cuda")

    def note_outermost(
        self, module: Any, arguments: object, activity: str, frame: FrameType | None
    ) -> None:
        while frame is not None and not _is_users(frame):
            frame = frame.f_back
        if frame is not None and len(self.lines) < _MAX_LINES:
            self.lines[id(module)] = self.latest_line = line_of(frame)
        if activity not in self.inputs and (found := first_input(self._torch, arguments)):
            self.inputs[activity] = found

    def input_in(self, activity: str) -> Input | None:
        return self.inputs.get(activity) or self.inputs.get("start")

    def age_of(self, model: Any, members: list[Any]) -> int:
        """The model's position in the order in which accounts found models. Adds a new model."""
        self._models = {key: m for key, m in self._models.items() if m.module() is not None}
        if id(model) not in self._models:
            ids = frozenset(map(id, members))
            self._models[id(model)] = _Model(weakref.ref(model), ids, self.is_recording)
        return list(self._models).index(id(model))

    def use_of(self, model_id: int, activity: str, steps: int) -> str | None:
        """Whether the model has run "now", "earlier" or "never". None if that was not seen."""
        model = self._models[model_id]
        activities = {name for name, ids in self._called.items() if ids & model.member_ids}
        # With no loader, nothing tells the first step's forward pass from what came before it.
        may_be_first_step = activity == "training" and steps < 2 and "training" not in self._called
        if activity in activities or (may_be_first_step and "start" in activities):
            return "now"
        if self.misses_calls or not (model.was_recorded or self.is_recording):
            return None
        return "earlier" if activities else "never"

    def revise(self, model: dict[str, Any]) -> bool:
        """Updates a model's description by what later steps have shown. True if it has changed."""
        ran = model["id"] in self._models and self.use_of(model["id"], "training", STEPS_RECORDED)
        has_changed = bool(ran) and ran != model["ran"]
        model["ran"] = ran or model["ran"]
        return has_changed


def first_input(torch: Any, value: object, depth: int = 0) -> Input | None:
    """The first tensor among a module's arguments that has a batch dimension and another."""
    if issubclass(type(value), torch.Tensor):
        base = torch.Tensor.__base__
        with torch._C.DisableTorchFunction():
            if base.dim(value) < 2 or base.is_nested.__get__(value):
                return None
            return Input(tuple(base.size(value)), base.dtype.__get__(value))
    items = items_of(value)[:16] if depth < 4 else []
    return next(filter(None, (first_input(torch, item, depth + 1) for item in items)), None)


def _is_users(frame: FrameType) -> bool:
    return not is_in_probe(frame) and is_users(frame)
