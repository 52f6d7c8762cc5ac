"""Keeps pickles of lowtide 0.1.0 loadable, although the code that they name has moved.

Pickling a whole EMA, or a whole module with lowtide's hooks on it, stores the names below, with
their modules and attributes. Do not rename those attributes, and add a row when a name moves.
"""

import functools
import importlib
import sys
from types import ModuleType

# For each module in a pickle: the module that replaces it, and the names that may be stored.
_MOVED = {
    "_averaging": ("_validation.ema", ["Averager"]),
    "_ema": ("_validation.ema", ["EMA", "_Followed"]),
    "_guards": ("_validation.guards", ["_BeforeModuleState", "_before_module_load"]),
    "_tensors": ("_state.slicing", ["Staging"]),
    "_watch_inputs": ("_validation.watch_inputs", ["_Range", "_Watch"]),
}


def register_modules() -> None:
    for stored_module in _MOVED:
        module = ModuleType(f"lowtide.{stored_module}")
        vars(module)["__getattr__"] = functools.partial(_find, stored_module)
        sys.modules[module.__name__] = module


def _find(stored_module: str, name: str) -> object:
    module, names = _MOVED[stored_module]
    if name not in names:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"lowtide.{module}"), name)
