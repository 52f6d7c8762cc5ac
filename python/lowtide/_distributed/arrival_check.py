"""Checks that every rank has made a call, before any of them enters a collective.

Many scripts save on rank 0 alone. A collective would then hang, or be paired with the other ranks'
next all-reduce. So the ranks first increment a counter in the process group's store. Unlike a
collective, that can be taken back.
"""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from lowtide._attempt import Attempt, current_attempt
from lowtide._distributed.rank_group import RankGroup
from lowtide._errors import UsageError, join_truncated, warn
from lowtide._runtime import default_store

WAIT_SECONDS = 30.0

_ADVICE = (
    "Give Checkpoints group=False if one rank calls it alone, "
    "or group=torch.distributed.group.WORLD if all do"
)


class ArrivalCheck:
    _has_given_up = False

    def wait_for_all(self, call: str, can_run_alone: Callable[[], bool]) -> bool:
        """False on rank 0 if no other rank arrived in time, and on ranks that arrive later."""
        attempt = current_attempt()
        attempt.announce()
        attempt.refresh()
        while (have_all_come := self._wait(attempt, call, can_run_alone)) is None:
            pass
        attempt.announce()  # for the ranks that have arrived since the first announcement
        return have_all_come

    def _wait(self, attempt: Attempt, call: str, can_run_alone: Callable[[], bool]) -> bool | None:
        """None if the keys have turned out to be those of an earlier attempt."""
        store = attempt.store("arrival")
        is_rank_0, size = dist.get_rank() == 0, dist.get_world_size()
        given_up_key = f"given up/{call}"

        def is_too_late() -> bool:
            if is_rank_0 or not store.check([given_up_key]) or not can_run_alone():
                return False
            store.set("latecomers", "")
            return True

        if is_too_late():
            return None if _proves_stale(attempt) else False
        expects_nobody = self._has_given_up and not store.check(["latecomers"])
        wait_seconds = 0 if expects_nobody else WAIT_SECONDS
        arrival = store.add("arrivals", 1)
        full_count = -(-arrival // size) * size  # rounded up, since the count is never reset
        started, has_warned = time.monotonic(), False
        try:
            while (
                missing := full_count - store.add("arrivals", 0)
            ) > 0 or not attempt.is_confirmed:
                waited = time.monotonic() - started
                who = f"{max(missing, 1)} of {size} ranks"
                if is_too_late():
                    store.add("arrivals", -1)
                    return False
                if waited >= default_store().timeout.total_seconds():
                    raise UsageError(f"{who} did not come to {call}. {_ADVICE}")
                if waited >= wait_seconds and not has_warned:
                    is_only_one = is_rank_0 and missing == size - 1
                    if is_only_one and can_run_alone() and _withdraw(store, arrival):
                        break
                    has_warned = True
                    warn(f"waiting for {who} to {call}. {_ADVICE}")
                time.sleep(min(0.001 + waited / 10, 0.25))
                if attempt.refresh():
                    return None
            else:
                return True
        except BaseException:
            with contextlib.suppress(RuntimeError):  # the store's rank may have exited
                store.add("arrivals", -1)
            raise
        store.set(given_up_key, "")
        if not self._has_given_up:
            self._has_given_up = True
            warn(f"no other rank came to {call}, so rank 0 goes on alone. {_ADVICE}")
        return False


def check_same_call(ranks: RankGroup, call: str) -> None:
    """The counter alone cannot tell one rank's solo call from the other ranks' next call."""
    if len(calls := ranks.union([call])) > 1:
        raise UsageError(
            f"the ranks are in different calls: {join_truncated(calls)}. Give Checkpoints "
            "group=False if one rank calls it alone, or each has its own folder"
        )


def _proves_stale(attempt: Attempt) -> bool:
    """Rank 0 has gone on alone, and announces nothing. Or it did so in an earlier attempt, and the
    present rank 0 is still on its way. That one gets as long to arrive as any other rank."""
    while not attempt.is_confirmed and time.monotonic() < attempt.first_look + WAIT_SECONDS:
        time.sleep(0.1)
        if attempt.refresh():
            return True
    return False


def _withdraw(store: Any, arrival: int) -> bool:
    """Takes back this rank's arrival. Fails if another rank has arrived meanwhile."""
    return int(store.compare_set("arrivals", str(arrival), str(arrival - 1))) == arrival - 1
