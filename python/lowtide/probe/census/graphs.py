"""Counts the steps that an autograd graph reaches across.

Saved tensors are not read: unpacking one can run a hook, or recompute a checkpointed block.
"""

from __future__ import annotations

import heapq
from collections import Counter
from typing import Any

_MAX_NODES = 20_000  # visited in one census; after that, each tensor gets a small allowance
_MAX_NODES_PER_TENSOR = 3000
_LAST_NODES = 10_000
_LAST_NODES_PER_TENSOR = 100
_NO_SEQUENCE_NUMBER = 2**63  # AccumulateGrad nodes have the highest possible number
_MAX_SHORT_SPAN = 2  # steps are estimated, so the graph of one step can seem to span two


class GraphSpans:
    def __init__(self, nodes_created: int, steps: int) -> None:
        """`nodes_created` is 0 in another thread than the job's. Where there have been no steps, a
        pass through the model counts as one."""
        self._steps = steps
        self._nodes_per_step = max(nodes_created / steps, 1) if steps and nodes_created else 0
        self._visits = 0
        self._in_short_graphs: set[int] = set()  # so the terms of one loss share a traversal
        self._span_from: dict[int, int] = {}  # of the nodes that lead back through a long graph

    def of(self, grad_fn: Any) -> int:
        """A lower bound, or 0 if the graph is of one step."""
        if not self._steps and not self._nodes_per_step:
            self._nodes_per_step = self._nodes_per_pass(grad_fn)
        if not self._nodes_per_step:
            return 0
        number, later = self._find_oldest(grad_fn)
        span, step = self._span_from.get(number, 1), number // self._nodes_per_step
        spans = {number: span}
        while number in later:
            number = later[number]
            span += number // self._nodes_per_step != step
            spans[number], step = span, number // self._nodes_per_step
        if span <= _MAX_SHORT_SPAN:
            self._in_short_graphs.update(later)
            return 0
        self._span_from.update(spans)
        return min(span, self._steps or span)

    def _allowance(self) -> int:
        if self._visits < _MAX_NODES:
            return _MAX_NODES_PER_TENSOR
        return _LAST_NODES_PER_TENSOR if self._visits < _MAX_NODES + _LAST_NODES else 0

    def _find_oldest(self, grad_fn: Any) -> tuple[int, dict[int, int]]:
        """The oldest node's number, and for each node the later one through which it was reached.
        Going oldest first, a running sum of losses costs one node per step."""
        head = oldest = grad_fn._sequence_nr()
        queue = [(head, grad_fn)]
        later: dict[int, int] = {}
        for _ in range(self._allowance()):
            if not queue:
                break
            self._visits += 1
            number, function = heapq.heappop(queue)
            if number in self._span_from:
                return number, later
            if number > oldest + _MAX_SHORT_SPAN * self._nodes_per_step:
                break  # the oldest node is found, and only side branches are left
            oldest = min(oldest, number)
            for earlier, _ in function.next_functions:
                key = _NO_SEQUENCE_NUMBER if earlier is None else earlier._sequence_nr()
                is_new = key not in later and key not in self._in_short_graphs and key != head
                if key < _NO_SEQUENCE_NUMBER and is_new:
                    later[key] = number
                    heapq.heappush(queue, (key, earlier))
        return oldest, later

    def _nodes_per_pass(self, grad_fn: Any) -> float:
        """Going newest first, each pass through a model uses each of its weights once."""
        head = number = grad_fn._sequence_nr()
        queue, seen = [(-head, grad_fn)], {head}
        uses: Counter[Any] = Counter()  # by the AccumulateGrad node of a weight
        for _ in range(3 * self._allowance()):
            if not queue:
                break
            self._visits += 1
            negated, function = heapq.heappop(queue)
            number = -negated
            for earlier in filter(None, (node for node, _ in function.next_functions)):
                if (key := earlier._sequence_nr()) >= _NO_SEQUENCE_NUMBER:
                    uses[earlier] += 1
                elif key not in seen and key not in self._in_short_graphs:
                    seen.add(key)
                    heapq.heappush(queue, (-key, earlier))
        passes = sorted(uses.values())[len(uses) // 2] if uses else 0
        if passes > _MAX_SHORT_SPAN:
            return float(head - number + 1) / passes
        self._in_short_graphs.update(seen)
        return 0
