"""lowtide keeps a PyTorch training run inside its memory. Importing it does not import torch."""

import importlib
from typing import TYPE_CHECKING

from lowtide import _old_pickles
from lowtide._errors import (
    CorruptError,
    Error,
    FormatError,
    MismatchError,
    UnsupportedError,
    UsageError,
)
from lowtide._metrics import metrics
from lowtide._phase import phase
from lowtide._stopping import should_stop, stop

_old_pickles.register_modules()

# Most of these names need torch, so each is imported from its module on first use.
_LAZY_MODULES = {
    "Checkpoints": "_checkpoints.checkpoints",
    "EMA": "_validation.ema",
    "Report": "_watching.report",
    "concat": "_state.lazy_values",
    "deferred": "_state.lazy_values",
    "load": "_io.loading.api",
    "pipeline": "_validation.pipeline",
    "report": "_watching.report",
    "save": "_io.saving.api",
    "sha256": "_io.saving.api",
    "validation": "_validation.block",
    "watch": "_watching.watch",
    "watch_inputs": "_validation.watch_inputs",
}

if TYPE_CHECKING:
    from lowtide._checkpoints.checkpoints import Checkpoints
    from lowtide._io.loading.api import load
    from lowtide._io.saving.api import save, sha256
    from lowtide._state.lazy_values import concat, deferred
    from lowtide._validation.block import validation
    from lowtide._validation.ema import EMA
    from lowtide._validation.pipeline import pipeline
    from lowtide._validation.watch_inputs import watch_inputs
    from lowtide._watching.report import Report, report
    from lowtide._watching.watch import watch
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'lowtide' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"lowtide.{_LAZY_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_MODULES})


__all__ = [
    "EMA",
    "Checkpoints",
    "CorruptError",
    "Error",
    "FormatError",
    "MismatchError",
    "Report",
    "UnsupportedError",
    "UsageError",
    "concat",
    "deferred",
    "load",
    "metrics",
    "phase",
    "pipeline",
    "report",
    "save",
    "sha256",
    "should_stop",
    "stop",
    "validation",
    "watch",
    "watch_inputs",
]
