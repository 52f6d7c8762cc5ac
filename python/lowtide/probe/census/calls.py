"""Names the function that a frame is calling. A native function has no frame of its own."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType

# These calls also have the names of their keywords on the stack.
_EXTRA_VALUES = {"CALL_FUNCTION_KW": 1, "CALL_KW": 1}
_CALLS = ("PRECALL", "CALL", "CALL_FUNCTION", "CALL_METHOD", *_EXTRA_VALUES)
_NAMED_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_NAME")


@lru_cache(maxsize=256)
def function_called_at(code: CodeType, offset: int) -> str | None:
    """For `torch.cat(parts)`, "cat". None if the instruction is no plain call of a name."""
    earlier = []
    for instruction in dis.get_instructions(code):
        if instruction.offset > offset:
            break
        earlier.append(instruction)
    if not earlier or earlier[-1].opname not in _CALLS:
        return None
    call = earlier.pop()
    if earlier[-1].opname == "PRECALL":
        earlier.pop()
    values = (call.arg or 0) + _EXTRA_VALUES.get(call.opname, 0)
    # Go back over the instructions that computed the arguments.
    while earlier and (values > 0 or earlier[-1].opname in ("PUSH_NULL", "EXTENDED_ARG")):
        instruction = earlier.pop()
        if "JUMP" in instruction.opname:  # both branches of a condition would be counted
            return None
        if values > 0:
            values -= dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
    is_named = earlier and values == 0 and earlier[-1].opname in _NAMED_LOADS
    return str(earlier[-1].argval) if is_named else None
