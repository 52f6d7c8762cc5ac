"""Judges whether the training state is whole at the place where the job stands, or has failed."""

from __future__ import annotations

from contextlib import suppress
from types import FrameType

from ..frames import PROBE_PACKAGE, exception_chain, module_name
from ..stack import frames_of
from .progress import Progress
from .variables import package_of

_CLOSURES = ("closure", "_wrap_closure")


class Moment:
    """The frames, outermost first, and the line that each is on."""

    def __init__(self, places: list[tuple[FrameType, int]], *, is_boundary: bool = False) -> None:
        self.places = [place for place in places if package_of(place[0]) != PROBE_PACKAGE]
        self.frames = [frame for frame, _ in self.places]
        self.is_boundary = is_boundary
        self.is_in_step = False  # a boundary with no loader, which the step has just passed
        self.is_fatal = False  # the job is ending, so a save may disturb it
        self.is_validating = False
        self.is_rewound = False  # a step has begun, and has changed no weight yet
        self.is_before_bookkeeping = False  # after an update, and before the next step begins
        self.obstacle: str | None = None

    @classmethod
    def of_error(cls, error: BaseException) -> Moment:
        """Goes on into the error's causes, since a framework may have raised it anew."""
        places: dict[FrameType, int] = {}
        for cause in exception_chain(error):
            entry = cause.__traceback__
            if entry is not None and not places and entry.tb_frame.f_back is not None:
                places.update((f, f.f_lineno) for f in frames_of(entry.tb_frame.f_back))
            while entry is not None:
                places[entry.tb_frame] = entry.tb_lineno
                entry = entry.tb_next
        moment = cls(list(places.items()))
        moment.is_fatal = True
        return moment

    def judge(self, progress: Progress, *, is_validating: bool, optimizers: int) -> None:
        # With no loader, what looks like a validation may lie between two optimizers' steps.
        self.is_validating = progress.has_validated or (is_validating and progress.is_round_whole())
        if self.is_boundary:
            return
        computes = any(map(_is_forward_or_backward, self.frames))
        is_past = self.is_validating or (progress.has_loader() and progress.has_begun_step)
        if self._is_in_update():
            self.obstacle = "in-update" if progress.updates() else "no-step"
        elif not progress.updates():
            is_safe = computes or self.is_validating or self._is_fetching()
            self.obstacle = None if is_safe else "unknown-update"
        elif not (progress.is_round_whole() or progress.has_begun_step or self.is_validating):
            self.obstacle = "between-updates"
        elif progress.updates() == 1 and progress.optimizer_count() < optimizers and not is_past:
            self.obstacle = "between-updates"  # the order of the optimizers is not known yet
        elif self.is_validating:
            self.is_rewound = progress.has_backward
        else:
            has_begun = progress.has_begun_step or computes or self._is_fetching()
            self.is_before_bookkeeping = not has_begun
            self.is_rewound = progress.has_begun_step or (computes and not progress.has_loader())

    def release_activations(self) -> None:
        """Clears the frames of a forward pass that has failed."""
        first = next(
            (n for n, frame in enumerate(self.frames) if _is_forward_or_backward(frame)), None
        )
        for frame in () if first is None else self.frames[first:]:
            with suppress(RuntimeError):  # it is still running
                frame.clear()

    def is_in_a_save(self) -> bool:
        """The probe sees each file of a save, but not the gaps between them."""
        for frame in reversed(self.frames):
            if _is_forward_or_backward(frame):
                return False
            if frame.f_code.co_name.lstrip("_").startswith(("save", "dump", "find_and_load")):
                return True
        return any(package_of(frame) == "lowtide" for frame in self.frames[-1:])

    def _is_in_update(self) -> bool:
        """An optimizer changes nothing before its closure has returned."""
        for frame in reversed(self.frames):
            if _is_forward_or_backward(frame) or frame.f_code.co_name in _CLOSURES:
                return False
            in_optimizer = module_name(frame).startswith("torch.optim.")
            is_step = frame.f_code.co_name in ("step", "wrapper")
            if in_optimizer and is_step and not _is_scheduler(frame):
                return True
        return False

    def _is_fetching(self) -> bool:
        return any(frame.f_code.co_name in ("__iter__", "__next__") for frame in self.frames)


def _is_scheduler(frame: FrameType) -> bool:
    return module_name(frame).endswith(("lr_scheduler", "swa_utils"))


def _is_forward_or_backward(frame: FrameType) -> bool:
    name, function = module_name(frame), frame.f_code.co_name
    is_call = name == "torch.nn.modules.module" and function.endswith("_call_impl")
    return is_call or (
        name.startswith("torch.autograd") and function.endswith(("backward", "grad"))
    )
