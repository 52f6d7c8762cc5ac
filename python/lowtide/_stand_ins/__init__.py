"""What `lowtide run --fix` puts in the place of `torch.save` and safetensors' `save_file`.

The probe of any release calls `save` and nothing else, so its signature must not change.
"""

from collections.abc import Callable
from typing import Any

from lowtide._stand_ins import save_file, torch_save
from lowtide._stand_ins.declining import Attempt, decline_if

_PREPARERS = {"torch.save": torch_save.prepare, "safetensors.save_file": save_file.prepare}


def save(
    saver: str, original: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> str | None:
    """Saves, one way or another. Returns why the original writer had to, if it had.

    What this raises is what the original would have raised, or comes from a signal handler.
    """
    with Attempt() as preparing:
        decline_if(saver not in _PREPARERS, "a saver that this release does not know")
        finish = _PREPARERS[saver](original, args, kwargs)
    if preparing.failure is None:
        return finish()
    original(*args, **kwargs)
    return preparing.failure
