"""Recognises the framework from the frames that are running."""

from __future__ import annotations

from types import FrameType

from ..progress import Progress
from .accelerate import Accelerate, find_accelerator
from .base import Framework, running_instance
from .lightning import Lightning, running_trainer
from .transformers import Transformers
from .ultralytics import Ultralytics


def find_framework(
    frames: list[FrameType], progress: Progress, trained: set[int], started: float
) -> Framework | None:
    """`trained` has the ids of the trained weights, and `started` is when the process began."""
    if trainer := running_instance(frames, ("transformers",), "Trainer"):
        return Transformers(trainer, started)
    if trainer := running_trainer(frames):
        return Lightning(trainer)
    if trainer := running_instance(frames, ("ultralytics",), "BaseTrainer"):
        return Ultralytics(trainer)
    if accelerator := find_accelerator(trained):
        return Accelerate(accelerator, progress)
    return None
