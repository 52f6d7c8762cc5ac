"""lowtide keeps a PyTorch training run inside its memory. Importing it does not import torch."""

import importlib
from typing import TYPE_CHECKING

from lowtide._errors import CorruptError, Error, FormatError, MismatchError, UnsupportedError
from lowtide._phase import phase
from lowtide._stopping import should_stop, stop

# These need torch, so each is imported when it is first used.
_HOMES = {
    "Checkpoints": "_checkpoints",
    "EMA": "_ema",
    "concat": "_values",
    "deferred": "_values",
    "load": "_load",
    "pipeline": "_pipeline",
    "save": "_save",
    "sha256": "_save",
    "validation": "_validation",
    "watch_inputs": "_watch_inputs",
}

if TYPE_CHECKING:
    from lowtide._checkpoints import Checkpoints
    from lowtide._ema import EMA
    from lowtide._load import load
    from lowtide._pipeline import pipeline
    from lowtide._save import save, sha256
    from lowtide._validation import validation
    from lowtide._values import concat, deferred
    from lowtide._watch_inputs import watch_inputs
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lowtide' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"lowtide.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})


__all__ = [
    "EMA",
    "Checkpoints",
    "CorruptError",
    "Error",
    "FormatError",
    "MismatchError",
    "UnsupportedError",
    "concat",
    "deferred",
    "load",
    "phase",
    "pipeline",
    "save",
    "sha256",
    "should_stop",
    "stop",
    "validation",
    "watch_inputs",
]
