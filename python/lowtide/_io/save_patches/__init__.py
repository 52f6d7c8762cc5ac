"""Atomic, streaming replacements for `torch.save` and safetensors' `save_file`.

Under `lowtide run --fix`, the probe routes the job's calls of both through `save`.
"""

from collections.abc import Callable
from typing import Any

from lowtide._io.save_patches import save_file, torch_save
from lowtide._io.save_patches.declining import CatchFailure

_PREPARERS = {"torch.save": torch_save.prepare, "safetensors.save_file": save_file.prepare}


def save(
    saver: str, original: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> str | None:
    """Returns None if the save was streamed, or else the reason for using the original writer.

    Any exception is one that the original would have raised, or comes from a signal handler.
    """
    with CatchFailure() as preparing:
        write = _PREPARERS[saver](original, args, kwargs)
    if preparing.failure is None:
        return write()
    original(*args, **kwargs)
    return preparing.failure
