"""Recognises a `state_dict()` given in place of its object. Filling it would not reach the object.

A module's state dict holds the module's own tensors, so it is refused only if it also holds copies.
"""

from collections import OrderedDict
from itertools import starmap
from typing import Any

from torch import Tensor

from lowtide._errors import UsageError
from lowtide._state import composites, tensor_info, trees

_HOLD_NO_DICTS = trees.PRIMITIVES.union(tensor_info.PLAIN_CLASSES)
_COPIED_BY_STATE_DICT = {"_extra_state", "_packed_params", "quant_state"}
_KEYS_BY_OWNER = [
    ("optimizer", {"state", "param_groups"}),
    ("scheduler", {"last_epoch", "base_lrs"}),
    ("scheduler", {"last_epoch", "_last_lr"}),
    ("scheduler", {"last_epoch", "num_bad_epochs"}),
    ("scheduler", {"_schedulers"}),
    ("scheduler", {"param_group_field", "base_values"}),
    ("scaler", {"scale", "_growth_tracker"}),
    ("loader", {"_num_yielded", "_sampler_iter_yielded"}),
    ("loader", {"_snapshot", "_steps_since_snapshot"}),
    ("EMA", {"shadow", "calls", "updates"}),
    ("EMA", {"shadow_params", "decay"}),
]


def refuse_state_dicts(state: Any) -> None:
    for key, value in composites.walk(state, "state", skipped=_HOLD_NO_DICTS):
        if isinstance(value, dict) and (owner := _unreachable_owner(value)):
            raise UsageError(
                f"{key} is a state_dict(), and filling it would not load the {owner}. Pass the "
                f"{owner} itself, not its state_dict(). To get the saved dict, put None there"
            )


def _unreachable_owner(state: dict[Any, Any]) -> str | None:
    if type(state) is OrderedDict and hasattr(state, "_metadata"):
        return "module" if any(starmap(_is_a_copy, state.items())) else None
    return next((owner for owner, names in _KEYS_BY_OWNER if names <= state.keys()), None)


def _is_a_copy(name: Any, value: Any) -> bool:
    """True for extra state, and for the tensors that a quantised layer packs at each call."""
    parts = str(name).split(".")
    return not isinstance(value, Tensor) or not _COPIED_BY_STATE_DICT.isdisjoint(parts)
