"""Decides which names may be only in the model or only in the file, by what the model declares."""

import inspect
import re
import sys
from collections.abc import Iterable
from typing import Any

from torch import nn

from lowtide._io.loading.load_plan import is_plain_tensor
from lowtide._io.loading.pretrained.libraries import Weights, transformers_base
from lowtide._io.loading.pretrained.renaming import known_parts, paths_of


def optional_among(model: Any, missing: Iterable[str]) -> list[str]:
    """The weights that the model does without, such as a table that its constructor computes."""
    never_saved = getattr(model, "_keys_to_ignore_on_save", None) or ()
    patterns = getattr(model, "_keys_to_ignore_on_load_missing", None) or ()
    return [name for name in missing if name in never_saved or _matches(patterns, name)]


def without_stale(model: Any, extras: dict[str, str]) -> dict[str, str]:
    """Leaves out what the model ignores, and buffers that it now computes."""
    patterns = model._keys_to_ignore_on_load_unexpected or ()
    # By their last two parts, since a table may have moved from each layer to the model.
    computed = {
        (*path.split(".")[-1:], name)
        for path, layer in model.named_modules()
        for name in layer._non_persistent_buffers_set
    }
    return {
        old: new
        for old, new in extras.items()
        if not _matches(patterns, new) and tuple(new.split(".")[-2:]) not in computed
    }


def are_needless(model: Any, live: Weights, saved: Weights, extras: dict[str, str]) -> bool:
    """Whether each is a part for another task, such as a head, or a counter or mask.

    More layers, or more weights in a layer, show that the model was built with other settings.
    """
    paths, parts_of_family = paths_of(live), _parts_of_family(model)

    def is_needless(value: Any, name: str) -> bool:
        if is_plain_tensor(value) and not (value.shape and value.dtype.is_floating_point):
            return True
        known = known_parts(name, paths)
        first_unknown, *rest = name.split(".")[len(known) :]
        return bool(rest) and first_unknown in parts_of_family and not any(map(str.isdigit, known))

    return all(is_needless(saved[old], new) for old, new in extras.items())


def _parts_of_family(model: Any) -> set[str]:
    """The attributes that constructors name, in the source files of the model's classes."""
    files = {type(part).__module__ for part in model.modules() if transformers_base(part)}
    return {
        name
        for file in files & sys.modules.keys()
        for kind in vars(sys.modules[file]).values()
        if isinstance(kind, type) and issubclass(kind, nn.Module) and kind.__module__ == file
        for name in inspect.unwrap(kind.__init__).__code__.co_names
    }


def _matches(patterns: Iterable[str], name: str) -> bool:
    return any(re.search(pattern, name) for pattern in patterns)
