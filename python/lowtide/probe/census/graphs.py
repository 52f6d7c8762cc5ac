"""Measures how far back an autograd graph reaches."""

from __future__ import annotations

import heapq
from typing import Any

_MOST_NODES = 3000
_NO_SEQUENCE = 2**63  # AccumulateGrad has the highest number there is


def steps_in(root: Any, nodes_per_step: float) -> int:
    """The steps that made some of its nodes. Oldest first, so a running sum costs one node a step.

    Saved tensors are left alone: unpacking one can run a hook, or recompute a checkpointed block.
    """
    waiting = [(root._sequence_nr(), 0, root)]
    seen = {waiting[0][0]}
    for _ in range(_MOST_NODES):
        if not waiting:
            break
        for earlier, _ in heapq.heappop(waiting)[2].next_functions:
            number = _NO_SEQUENCE if earlier is None else earlier._sequence_nr()
            if number < _NO_SEQUENCE and number not in seen:
                seen.add(number)
                heapq.heappush(waiting, (number, len(seen), earlier))
    return len({number // nodes_per_step for number in seen})
