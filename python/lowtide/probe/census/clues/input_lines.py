"""Finds the job's line that decides the size of a batch: where it is padded, made or loaded."""

from __future__ import annotations

import re
from collections.abc import Iterable
from types import FrameType, FunctionType
from typing import Any

from ...frames import line_of
from ...stack import frames_of
from .. import introspect
from ..lines import Statement
from ..roots import Roots
from .user_code import Function, UserCode, scope_of, uses_in

# The names that a statement reads if it sets the size. The strongest sign comes first.
_PADS = (
    re.compile(r"\.?_?(?!.*(id|idx|index|token|value|val|side|mask)$)pad(_\w+)?|\.?\w+_pad"),
    re.compile(r"\.?_?(tok|\w*tokeni[sz]er?|\w*processor|feature_extractor|batch_encode_plus)"),
    re.compile(r"\.(new_)?(zeros|full|ones|empty)"),
)
_JOINS = (re.compile(r"\.(stack|cat|concat|concatenate|from_data_list)"),)
_READS_DATA = (re.compile(r"\.?(open|load|read\w*|imread|decode\w*|encode|interpolate|resize)"),)
_BUILDS_LOADER = (re.compile(r"\.?DataCollator\w*"), re.compile(r"\.?\w*DataLoader"))


def line_of_loader_input(frame: FrameType, iterator: Any) -> str | None:
    """`frame` is fetching from one of torch's iterators."""
    code, state = _user_code(frame), introspect.dict_of(iterator)
    collate, dataset = state.get("_collate_fn"), state.get("_dataset")
    if (function := code.function_of(collate)) is not None:
        return _sizing_line(code, function, (*_PADS, *_JOINS)) or _last_line(code, function)
    is_default = _is_from_torch_data(collate)
    while (inner := introspect.dict_of(dataset).get("dataset")) is not None and _is_from_torch_data(
        dataset
    ):
        dataset = inner  # a Subset
    function = code.method_of(dataset, "__getitems__", "__getitem__", "__iter__")
    if is_default and function is not None:
        return _sizing_line(code, function, (*_PADS, *_READS_DATA)) or _last_line(code, function)
    return _loader_line(code)


def line_of_call_input(frame: FrameType, tensors: list[Any]) -> str | None:
    """`frame` is calling a module with `tensors`, and no loader has made them."""
    code, ids = _user_code(frame), set(map(id, tensors))
    for caller in reversed(code.frames):
        scope, running = scope_of(caller), code.lines.running(caller)
        statements = [running]
        for name, value in [(use.name, use.values[0]) for use in uses_in(running, scope)]:
            if not ids.isdisjoint(map(id, _parts_of(value))):
                statements = _statements_that_make(code, caller, name)
                break
        if not statements:  # a parameter, which the caller has made
            continue
        depth = 1 if statements == [running] else 3  # the running one leads into the model
        reached = [statement for statement, _ in code.reachable(statements, scope, depth)]
        return _first_match(reached, _PADS) or statements[0].line()
    return line_of(code.frames[-1]) if code.frames else None


def _user_code(frame: FrameType) -> UserCode:
    return UserCode(Roots(frames_of(frame)))


def _is_from_torch_data(value: Any) -> bool:
    module = value.__module__ if type(value) is FunctionType else introspect.module_of(type(value))
    return str(module).startswith("torch.utils.data")


def _parts_of(value: Any) -> list[Any]:
    container = introspect.dict_of(value).get("data", value)  # a BatchEncoding is a UserDict
    is_small = (introspect.length_of(container) or 0) <= 16
    return [value, *(introspect.items_of(container) if is_small else ())]


def _statements_that_make(code: UserCode, frame: FrameType, name: str) -> list[Statement]:
    """All on the line, since `for batch in batches():` is two statements to the bytecode."""
    assignment = code.lines.assignment(frame, name)
    if assignment is None:
        return []
    return [s for s in code.statements(frame.f_code) if s.number == assignment.number]


def _sizing_line(
    code: UserCode, function: Function, signs: Iterable[re.Pattern[str]]
) -> str | None:
    reached = code.reachable(code.statements(function.code), function.scope, 3)
    return _first_match([statement for statement, _ in reached], signs)


def _first_match(statements: list[Statement], signs: Iterable[re.Pattern[str]]) -> str | None:
    for sign in signs:
        for statement in statements:
            # `tokenizer.pad_token_id` only reads a setting.
            reads = zip(statement.reads, [*statement.reads[1:], ""])
            if any(sign.fullmatch(name) and "_token" not in after for name, after in reads):
                return statement.line()
    return None


def _last_line(code: UserCode, function: Function) -> str:
    statements = code.statements(function.code)
    return ([s for s in statements if s.reads] or statements)[-1].line()


def _loader_line(code: UserCode) -> str | None:
    """The loop's own line, unless a running function is seen to have built the loader."""
    for frame in reversed(code.frames):
        running = code.lines.running(frame)
        on_line = [s for s in code.statements(frame.f_code) if s.number == running.number]
        named = [code.lines.assignment(frame, name) for s in on_line for name in s.reads]
        earlier = [s for s in code.statements(frame.f_code) if s.number <= running.number]
        candidates = [*on_line, *filter(None, named)]
        found = _first_match(earlier, _BUILDS_LOADER[:1]) or _first_match(
            candidates, _BUILDS_LOADER
        )
        if found:
            return found
    built = [statement for _, statement in code.naming("DataLoader", ".DataLoader")]
    calls = [s for s in built if len(s.reads) > 1]  # an annotation reads the name alone
    if calls:
        return min(calls, key=lambda s: not any("train" in n for n in s.reads + s.writes)).line()
    return line_of(code.frames[-1]) if code.frames else None
