"""The names that annotations use. `typing` is not loaded at start-up, so most are placeholders."""

# mypy: implicit-reexport
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
    from types import CodeType, FrameType, ModuleType, TracebackType
    from typing import Any

    Function = Callable[..., Any]
    ModulePatch = Callable[[Any], None]
    # Objects that a census must visit though no variable may hold them, such as the state being
    # saved. Each has a name, or "".
    ExtraRoots = Sequence[tuple[str, object]]
else:
    Any = Callable = Iterable = Iterator = MutableMapping = Sequence = object
    CodeType = ExtraRoots = FrameType = Function = ModulePatch = TracebackType = object
    ModuleType = type(sys)
