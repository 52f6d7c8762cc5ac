"""Stores that a library fills on the job's behalf, each of which has a remedy of its own."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from . import introspect

HOOK_TABLE = re.compile(r"\._(forward|backward)(_pre)?_hooks$")


class Keeper(NamedTuple):
    name: str  # as report/findings/causes/remedies.cpp knows it
    path: str  # a pattern that the holder's path has
    kind: str = ""  # "package.Class", of the holder or of an object on the way to it
    calls: tuple[str, ...] = ()  # that add to the store; if empty, any call on the object


_REGISTERING = (
    *("register_forward_hook", "register_forward_pre_hook", "register_full_backward_hook"),
    *("register_backward_hook", "register_full_backward_pre_hook", "register_hook"),
)
_PREPARING = ("prepare", "prepare_model", "prepare_optimizer", "prepare_data_loader")
_DRAWING = ("figure", "subplots", "subplot_mosaic", "matshow", "clustermap", "pairplot")

HOOKS = Keeper("hooks", HOOK_TABLE.pattern, calls=_REGISTERING)
CONTEXT = Keeper("ctx", r"\.<ctx>\.")
_KEEPERS = (
    HOOKS,
    CONTEXT,
    Keeper("figures", r"\.Gcf\.figs", calls=_DRAWING),
    Keeper(
        "accelerate",
        r"\._(models|optimizers|schedulers|dataloaders)",
        "accelerate.Accelerator",
        _PREPARING,
    ),
    Keeper(
        "predictions", r"\._predictions|\.predictions", "lightning._PredictionLoop", ("predict",)
    ),
    Keeper("logged", "", "lightning._ResultCollection", ("log", "log_dict")),
    Keeper("metric", "", "torchmetrics.Metric"),
    Keeper("lru_cache", "", "functools._lru_cache_wrapper"),
    Keeper("cycle", "", "itertools.cycle", ("cycle",)),
)


def keeper_of(path: str, objects: list[Any]) -> Keeper | None:
    """`objects` are those from the holder's variable down to the holder."""
    kinds = {"", *(kind_name(kind) for x in objects for kind in introspect.mro_of(type(x)))}
    return next((k for k in _KEEPERS if k.kind in kinds and re.search(k.path, path)), None)


def kind_name(kind: type) -> str:
    """Such as "h5py.Dataset" or "list"."""
    package = introspect.module_of(kind).partition(".")[0].removeprefix("pytorch_").lstrip("_")
    name = introspect.name_of(kind)
    return name if package in ("", "builtins", "main__", "mp_main__") else f"{package}.{name}"
