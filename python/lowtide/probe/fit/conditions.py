"""Finds the tests that an unknown value decides, and the value with which the job does the most."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..frames import is_library_file
from .flow import Flow
from .syntax import as_list, leaves, loop_around, name_of, operands_of, spans

_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_Comparison = tuple[Callable[[Any, Any], Any], float]  # of the value with a number
_IS_TRUE: _Comparison = (operator.ne, 0)


class Condition(NamedTuple):
    place: tuple[str, int]
    busy_arms: int  # that allocate, or call a model
    busier: bool | None  # the outcome that leads to more work; None if the test is not simple
    comparison: _Comparison
    is_check: bool  # the other outcome raises an error
    leaves: bool  # the other outcome raises, returns, or ends a loop or its turn
    counts: bool  # it skips work if a count is zero, such as an expert's number of tokens
    ends_loop: bool  # it ends a loop that nothing else limits

    def steer(self, value: Any, *, to_more: bool = True) -> Any:
        """A value of the same type that leads to more work, or to less."""
        compare, limit = self.comparison
        candidates = map(type(value), (value, limit, limit + 1, limit / 2, limit - 1))
        wanted = self.busier == to_more
        return next((one for one in candidates if compare(one, limit) == wanted), value)


def find_conditions(flow: Flow, *, is_implicit: bool) -> Iterator[Condition]:
    """`is_implicit` means that a tensor itself is tested, at the flow's line."""
    for node in flow.nodes:
        if not isinstance(node, (ast.If, ast.While, ast.Assert, ast.IfExp)):
            continue
        tests = list(operands_of(node.test))
        comparison = _IS_TRUE
        if is_implicit and spans(node.test, flow.line):
            sense = next((one for test, one in tests if flow.has_tensor(test)), tests[-1][1])
            yield _condition(flow, node, sense, comparison)
        elif flow.depends(node.test):
            test, sense = next(one for one in tests if flow.depends(one[0]))
            found = _comparison_in(flow, test)
            yield _condition(flow, node, sense if found else None, found or comparison)


def _comparison_in(flow: Flow, test: ast.expr) -> _Comparison | None:
    if not isinstance(test, ast.Compare):
        return _IS_TRUE if flow.is_the_value(test) else None
    compare, limit = _COMPARISONS.get(type(test.ops[0])), flow.resolve(test.comparators[0])
    if compare is None or not isinstance(limit, (int, float)) or not math.isfinite(limit):
        return None
    is_simple = len(test.ops) == 1 and not flow.depends(test.comparators[0])
    return (compare, limit) if is_simple and flow.is_the_value(test.left) else None


def _condition(
    flow: Flow,
    node: ast.If | ast.While | ast.Assert | ast.IfExp,
    sense: bool | None,
    comparison: _Comparison,
) -> Condition:
    is_loop, is_assert = isinstance(node, ast.While), isinstance(node, ast.Assert)
    body, other = (
        ([], []) if isinstance(node, ast.Assert) else map(as_list, (node.body, node.orelse))
    )
    # A total mostly decides only whether to save or to test, which is not worth a doubt.
    is_own = not is_library_file(flow.code.co_filename)
    enters_calls = is_own and flow.is_read_for(node.test)
    busy = [not is_loop and flow.is_busy(arm, enters_calls=enters_calls) for arm in (body, other)]
    takes_body = is_assert or is_loop or busy[0] or not (busy[1] or leaves(body))
    ends = {type(arm[-1]) for arm in (body, other) if arm and not is_loop}
    is_optional = ast.Continue in ends or sum(busy) == 1
    may_end_loop = is_loop or ast.Break in ends
    return Condition(
        (flow.code.co_filename, node.lineno),
        busy_arms=sum(busy),
        busier=None if sense is None else sense == takes_body,
        comparison=comparison,
        is_check=is_assert or ast.Raise in ends,
        leaves=is_assert or is_loop or any(leaves(arm) for arm in (body, other) if arm),
        counts=is_optional and any(map(_is_count, ast.walk(node.test))),
        ends_loop=may_end_loop and _is_endless(flow, loop_around(node, flow.nodes)),
    )


def _is_count(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return getattr(node.comparators[0], "value", None) == 0
    return name_of(node) in ("any", "sum")


def _is_endless(flow: Flow, loop: ast.For | ast.While | None) -> bool:
    """Whether nothing in a loop's first line limits its turns, as `step < 100` would."""
    if isinstance(loop, ast.For):
        return isinstance(loop.iter, ast.Call) and name_of(loop.iter.func) in ("count", "cycle")
    return loop is not None and not any(
        isinstance(test, ast.Compare)
        and isinstance(test.ops[0], (ast.Lt, ast.LtE))
        and isinstance(flow.resolve(test.comparators[0]), int)
        and not flow.depends(test)
        for test, _ in operands_of(loop.test)
    )
