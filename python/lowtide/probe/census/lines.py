"""Finds the lines of the job's code that assign, fill or delete a variable, from its bytecode."""

from __future__ import annotations

import dis
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

from .introspect import nested_codes
from .loops import outermost_loop

_ADDING = frozenset(
    ("[]=", "add", "append", "appendleft", "extend", "insert", "put", "setdefault", "update")
)
_ENDS_STATEMENT = ("STORE_", "DELETE_", "POP_TOP", "POP_JUMP", "JUMP", "RETURN_", "FOR_ITER")
_MAX_FUNCTIONS = 300


class Statement:
    """Its names are those of variables and, with a leading dot, of attributes."""

    def __init__(self, file: str, offset: int) -> None:
        self.file = file
        self.offset = offset
        self.number = 0
        self.reads: list[str] = []
        self.writes: list[str] = []
        self.drops: list[str] = []  # by `del`, or by assigning a constant

    def line(self) -> str:
        return f"{self.file}:{self.number}"

    def adds_to(self, name: str) -> bool:
        calls = {read.lstrip(".") for read in self.reads}
        return name in self.reads and (name in self.writes or not _ADDING.isdisjoint(calls))


class Lines:
    def __init__(self) -> None:
        self._statements: dict[CodeType, list[Statement]] = {}

    def assignment(self, frame: FrameType, name: str) -> Statement | None:
        """The statement that made the variable's value, which `x = x.to(device)` does not."""
        statements = self.statements_in(frame.f_code)
        writes = [s for s in statements if name in s.writes and name not in s.drops]
        fresh = [s for s in writes if name not in s.reads] or writes
        done = [s for s in fresh if s.offset <= frame.f_lasti]
        return (done or fresh)[-1] if fresh else None

    def addition(self, codes: Iterable[CodeType], name: str) -> Statement | None:
        """Such as `losses.append(loss)`, `cache[key] = value` or `total += loss`."""
        return next((s for s in self._naming(codes, name) if s.adds_to(name)), None)

    def attribute_assignment(self, codes: Iterable[CodeType], name: str) -> Statement | None:
        writes = (s for s in self._naming(codes, name) if name in s.writes)
        return next((s for s in writes if name not in s.drops and name not in s.reads), None)

    def was_dropped(self, frame: FrameType, name: str, after: Statement) -> bool:
        return any(
            name in statement.drops and after.offset < statement.offset <= frame.f_lasti
            for statement in self.statements_in(frame.f_code)
        )

    def running(self, frame: FrameType) -> Statement:
        return [s for s in self.statements_in(frame.f_code) if s.offset <= frame.f_lasti][-1]

    def may_read_soon(self, frame: FrameType, name: str) -> bool:
        """Whether the running loop, or else the code to come, or a nested function reads it."""
        code = frame.f_code
        nested = nested_codes(code)
        statements = (*self.coming(frame), *self._naming(nested, name))
        return any(name in statement.reads for statement in statements)

    def coming(self, frame: FrameType) -> list[Statement]:
        """Those of the running loop, or else the running one and all after it."""
        code = frame.f_code
        offsets = outermost_loop(frame) or range(self.running(frame).offset, len(code.co_code))
        return [s for s in self.statements_in(code) if s.offset in offsets]

    def _naming(self, codes: Iterable[CodeType], name: str) -> Iterator[Statement]:
        """The statements of the functions that use the name, nested functions included."""
        queue = list(codes)
        for code in queue:
            names = (*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars)
            if name.lstrip(".") in names:
                yield from self.statements_in(code)
            if len(queue) < _MAX_FUNCTIONS:
                queue += nested_codes(code)

    def statements_in(self, code: CodeType) -> list[Statement]:
        if code not in self._statements:
            self._statements[code] = _split(code)
        return self._statements[code]


def _split(code: CodeType) -> list[Statement]:
    statements: list[Statement] = []
    has_ended, previous = True, ""
    for offset, number, operation, name in _operations(code):
        ends = operation.startswith(_ENDS_STATEMENT)
        if not statements or (has_ended and not operation.startswith("STORE_")):
            statements.append(Statement(code.co_filename, offset))
        statement, has_ended = statements[-1], ends
        statement.number = number  # the instruction that ends a statement is on its first line
        if operation == "STORE_SUBSCR":
            statement.reads.append("[]=")
        elif name and operation.startswith("LOAD_"):
            statement.reads.append(name)
        elif name and ends:
            statement.writes.append(name)
            if operation.startswith("DELETE_") or previous == "LOAD_CONST":
                statement.drops.append(name)
        previous = operation
    return statements


def _operations(code: CodeType) -> Iterator[tuple[int, int, str, str]]:
    """The offset, line, kind and name of each. From Python 3.13, an instruction may hold two."""
    starts, number = dict(dis.findlinestarts(code)), 0
    for instruction in dis.get_instructions(code):
        offset, operation, argument = instruction.offset, instruction.opname, instruction.argval
        number = starts.get(offset) or number
        if operation == "EXTENDED_ARG":
            continue
        if operation.count("_FAST") == 2:
            yield offset, number, operation, argument[0]
            second = "LOAD_FAST" if "_LOAD_" in operation else "STORE_FAST"
            yield offset, number, second, argument[1]
        elif operation == "LOAD_CONST" or type(argument) is not str:
            yield offset, number, operation, ""
        else:
            dot = "." if operation.endswith(("_ATTR", "_METHOD")) else ""
            yield offset, number, operation, dot + argument
