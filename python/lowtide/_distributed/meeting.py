"""Lets ranks wait for each other's disks outside any collective.

NCCL's watchdog ends a job whose collective waits for ten minutes, and a disk may take longer. So
the ranks first meet in the process group's store. A rank that is still at work keeps raising a
counter there, the pulse. If the pulse stops, the others go on to the collective, which reports a
dead rank as it always does.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

PATIENCE_SECONDS = 10.0  # without a pulse
_PULSE_SECONDS = 0.5


@contextlib.contextmanager
def meeting_after(group: dist.ProcessGroup, name: str) -> Iterator[None]:
    """The block ends on each rank once it has ended on all. A collective must follow.

    The ranks have agreed on `name`, which must be new: the store may outlive an attempt of the job.
    """
    c10d: Any = dist.distributed_c10d
    size = dist.get_world_size(group)
    store = c10d.PrefixStore(f"lowtide/meeting/{name}", c10d._get_process_group_store(group))
    is_done = threading.Event()
    pulse = threading.Thread(target=_show_pulse, args=(store, is_done), daemon=True)
    with contextlib.suppress(RuntimeError):  # no thread starts while Python exits
        pulse.start()
    try:
        yield
    finally:
        is_done.set()
        if pulse.is_alive():
            pulse.join()
        with contextlib.suppress(RuntimeError):  # the store's rank has died
            _wait_for_all(store, size)


def _show_pulse(store: Any, is_done: threading.Event) -> None:
    with contextlib.suppress(RuntimeError):
        while not is_done.wait(_PULSE_SECONDS):
            store.add("pulse", 1)


def _wait_for_all(store: Any, size: int) -> None:
    count = store.add("done", 1)
    full_count = -(-count // size) * size  # rounded up, since the count is never reset
    started = last_change = time.monotonic()
    pulse = None
    while count < full_count and time.monotonic() - last_change < PATIENCE_SECONDS:
        waited = time.monotonic() - started
        time.sleep(min(0.0005 + waited / 20, 0.25))
        if waited > _PULSE_SECONDS and pulse != (pulse := store.add("pulse", 0)):
            last_change = time.monotonic()
        count = store.add("done", 0)
