"""Finds out whether every rank has made a call, before any of them enters a collective.

Many scripts save on rank 0 alone. A collective would then hang, or be paired with the others' next
all-reduce. So the ranks first count themselves in the process group's store, which can be left.
"""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from lowtide import _errors
from lowtide._errors import UsageError
from lowtide._ranks.team import Team

PATIENCE_SECONDS = 30.0

_ADVICE = (
    "Give Checkpoints group=False if one rank calls it alone, "
    "or group=torch.distributed.group.WORLD if all do"
)


class RollCall:
    def __init__(self) -> None:
        self._has_given_up = False

    def finds_everyone(self, occasion: str, can_do_alone: Callable[[], bool]) -> bool:
        """False on rank 0 if no other came in time, and on those that then come after all."""
        # A launcher's store may outlive its workers, with a count that one of them left open.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        c10d: Any = dist.distributed_c10d
        shared = c10d._get_default_store()
        store = c10d.PrefixStore(f"lowtide/{attempt}", shared)
        is_first, size = dist.get_rank() == 0, dist.get_world_size()
        given_up = f"given up/{occasion}"

        def is_too_late() -> bool:
            if is_first or not store.check([given_up]) or not can_do_alone():
                return False
            store.set("latecomers", "")
            return True

        if is_too_late():
            return False
        expects_nobody = self._has_given_up and not store.check(["latecomers"])
        patience = 0 if expects_nobody else PATIENCE_SECONDS
        ticket = store.add("arrivals", 1)
        complete = -(-ticket // size) * size
        started, has_warned = time.monotonic(), False
        try:
            while (missing := complete - store.add("arrivals", 0)) > 0:
                waited = time.monotonic() - started
                who = f"{missing} of {size} ranks"
                if is_too_late():
                    store.add("arrivals", -1)
                    return False
                if waited >= shared.timeout.total_seconds():
                    raise UsageError(f"{who} did not come to {occasion}. {_ADVICE}")
                if waited >= patience and not has_warned:
                    is_only_one = is_first and missing == size - 1
                    if is_only_one and can_do_alone() and _withdraw(store, ticket):
                        break
                    has_warned = True
                    _errors.warn(f"waiting for {who} to {occasion}. {_ADVICE}")
                time.sleep(min(0.001 + waited / 10, 0.25))
            else:
                return True
        except BaseException:
            with contextlib.suppress(RuntimeError):  # the store may have gone with its rank
                store.add("arrivals", -1)
            raise
        store.set(given_up, "")
        self._give_up(occasion)
        return False

    def _give_up(self, occasion: str) -> None:
        had_given_up, self._has_given_up = self._has_given_up, True
        if not had_given_up:
            _errors.warn(f"no other rank came to {occasion}, so rank 0 goes on alone. {_ADVICE}")


def check_same_call(team: Team, call: str) -> None:
    """The count cannot tell a call that one rank makes alone from the others' next."""
    if len(calls := team.union([call])) > 1:
        raise UsageError(
            f"the ranks are in different calls: {_errors.some_of(calls)}. Give Checkpoints "
            "group=False if one rank calls it alone, or each has its own folder"
        )


def _withdraw(store: Any, ticket: int) -> bool:
    """Fails if another rank has arrived meanwhile."""
    return int(store.compare_set("arrivals", str(ticket), str(ticket - 1))) == ticket - 1
