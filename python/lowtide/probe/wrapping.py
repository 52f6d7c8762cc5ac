"""Puts the probe around one of torch's functions."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Function = Callable[..., Any]


def wrap(owner: Any, name: str, around: Function) -> Callable[[], None]:
    """Makes `owner.name(...)` call `around(original, ...)`, if this release has such a function.

    Returns what undoes that.
    """
    original = getattr(owner, name, None)
    if original is None:
        return lambda: None

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    def unwrap() -> None:
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)

    import functools
    import inspect

    functools.update_wrapper(wrapper, original)
    vars(wrapper)["__signature__"] = inspect.signature(original)  # getfullargspec does not unwrap
    setattr(owner, name, wrapper)
    return unwrap
