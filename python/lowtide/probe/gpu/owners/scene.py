"""What the job is doing at the moment of an account, as its stack shows it."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from ...census.roots import Root, Roots, is_infrastructure, local_roots
from ...frames import line_of, module_name

_MAX_LINES = 8
_LOADING = ("_apply", "load_state_dict", "from_pretrained", "load_file", "_load", "__deepcopy__")
# By the start of a module's name. The first that has a frame on the stack is running the loop.
_FRAMEWORKS = {
    "ultralytics.engine": "ultralytics",
    "lightning.pytorch": "lightning",
    "pytorch_lightning": "lightning",
    "transformers.trainer": "transformers",
}


class Call(NamedTuple):
    module: Any
    arguments: list[Any]


class Scene:
    def __init__(
        self, stack: list[FrameType], others: list[FrameType], stage: str | None, *, grad: bool
    ) -> None:
        """`stack` is outermost first, `others` are other threads' frames, and `grad` tells whether
        autograd is recording."""
        self.stack = stack
        self.roots = Roots([*stack, *others])
        self.calls = list(map(_call_in, self._frames("nn.modules.module", "_call_impl")))
        self.is_compiled = any("._aot_autograd." in module_name(frame) for frame in stack)
        # A Python `autograd.Function`, as compiled code is, runs its forward with gradients off.
        applying = self._frames("autograd.function", "apply")
        self.is_in_function = bool(applying) or any(map(_is_function_forward, stack))
        self.grad_enabled = grad or self.is_in_function
        self.stage = stage or self._find_stage()
        self._other_frames = others
        inner = self._frames("autograd.graph", "_engine_run_backward")
        inner += self._frames("nn.modules.module", "_wrapped_call_impl")
        inner += self._frames("optim.optimizer", "wrapper") if self.stage == "optimizer" else []
        # The locals of the frames from this one on last only as long as a call.
        self._first_inner = min(map(stack.index, inner), default=len(stack))

    def user_variables(self) -> Iterator[Root]:
        yield from self.roots.user_globals()
        yield from self._locals(filter(self.roots.is_user_frame, self._outer_frames()))

    def library_variables(self) -> Iterator[Root]:
        return self._locals(f for f in self._outer_frames() if not self.roots.is_user_frame(f))

    def temporaries(self) -> Iterator[Root]:
        frames = self.stack[self._first_inner :]
        return self._locals(sorted(frames, key=lambda frame: is_infrastructure(frame.f_globals)))

    def being_copied(self) -> list[Any]:
        """What a running `copy.deepcopy` has made so far."""
        frames = [
            f for f in self.stack if (module_name(f), f.f_code.co_name) == ("copy", "deepcopy")
        ]
        memos = [root.value for root in self._locals(frames[:1]) if root.name == "memo"]
        return [made for memo in memos if type(memo) is dict for made in memo.values()]

    def user_lines(self) -> list[str]:
        lines = [line_of(frame) for frame in self.stack if self.roots.is_user_frame(frame)]
        return lines if len(lines) <= _MAX_LINES else lines[:2] + lines[2 - _MAX_LINES :]

    def line(self, *, outside_calls: bool = False) -> str | None:
        """The user's innermost line, or else a library's. `outside_calls` gives a model's call."""
        stack = self.stack[: self._first_inner] if outside_calls else self.stack
        frames = [frame for frame in stack if self.roots.is_user_frame(frame)]
        frames = frames or [frame for frame in stack if not is_infrastructure(frame.f_globals)]
        return line_of(frames[-1]) if frames else None

    def framework(self) -> str | None:
        running = [module_name(frame) for frame in self.stack]
        for prefix, name in _FRAMEWORKS.items():
            if any(module.startswith(prefix) for module in running):
                return name
        state = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
        return "accelerate" if getattr(state, "_shared_state", None) else None

    def _frames(self, torch_module: str, function: str) -> list[FrameType]:
        return [frame for frame in self.stack if _is(frame, torch_module, function)]

    def _outer_frames(self) -> list[FrameType]:
        return [*self.stack[: self._first_inner], *self._other_frames]

    def _locals(self, frames: Iterable[FrameType]) -> Iterator[Root]:
        return (root for frame in frames for root in local_roots(frame))

    def _find_stage(self) -> str:
        if self._frames("autograd.graph", "_engine_run_backward"):
            return "backward"
        for frame in reversed(self.stack):
            if _is(frame, "nn.modules.module", "_call_impl"):
                return "forward" if self.grad_enabled else "inference"
            if frame.f_code.co_name in _LOADING and not self.roots.is_user_frame(frame):
                return "loading"
            if _is(frame, "optim.optimizer", "wrapper") and not self.grad_enabled:  # not a closure
                return "optimizer"
        return "other"


def _is_function_forward(frame: FrameType) -> bool:
    return frame.f_code.co_name == "forward" and frame.f_code.co_varnames[:1] == ("ctx",)


def _call_in(frame: FrameType) -> Call:
    values = {root.name: root.value for root in local_roots(frame)}
    return Call(values.get("self"), [*values.get("args", ()), *values.get("kwargs", {}).values()])


def _is(frame: FrameType, torch_module: str, function: str) -> bool:
    return frame.f_code.co_name == function and module_name(frame) == "torch." + torch_module
