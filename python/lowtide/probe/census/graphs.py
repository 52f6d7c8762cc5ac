"""Measures how far back autograd graphs reach."""

from __future__ import annotations

import heapq
from typing import Any

_MOST_NODES = 20_000
_MOST_IN_ONE = 3000
_NO_SEQUENCE = 2**63  # AccumulateGrad has the highest number there is


class Graphs:
    """Saved tensors are left alone: unpacking one can run a hook, or recompute a block."""

    def __init__(self, nodes_per_step: float) -> None:
        self._nodes_per_step = nodes_per_step
        self._seen: set[int] = set()  # shared, so that the parts of one loss cost one walk

    def steps_in(self, root: Any) -> int:
        """The steps that made its nodes. Oldest first, so a running sum costs one node a step."""
        waiting = [(root._sequence_nr(), root)]
        steps = set()
        for _ in range(min(_MOST_IN_ONE, _MOST_NODES - len(self._seen))):
            if not waiting:
                break
            number, node = heapq.heappop(waiting)
            steps.add(number // self._nodes_per_step)
            self._seen.add(number)
            for earlier, _ in node.next_functions:
                number = _NO_SEQUENCE if earlier is None else earlier._sequence_nr()
                if number < _NO_SEQUENCE and number not in self._seen:
                    self._seen.add(number)
                    heapq.heappush(waiting, (number, earlier))
        return len(steps)
