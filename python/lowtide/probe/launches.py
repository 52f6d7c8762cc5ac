"""Numbers the launches of a job's ranks, since torchrun's store outlives a restart of them.

TORCHELASTIC_RESTART_COUNT cannot serve: only a node whose own rank has failed counts the restart.
So rank 0 raises a counter in the store as it joins the process group.
"""

from __future__ import annotations

from .frames import reraise_if_from_job
from .patching import call_around
from .typedefs import Any

_KEY = "lowtide/launches"  # the package's _folder_writers.py reads it too

_is_counting = False


def count_launches(torch: Any) -> None:
    global _is_counting
    distributed = torch.distributed
    if _is_counting or not distributed.is_available():
        return
    _is_counting = True

    def after_joining(outcome: object) -> None:
        try:
            if outcome is None and distributed.get_rank() == 0:
                distributed.distributed_c10d._get_default_store().add(_KEY, 1)
        except Exception as error:  # MPI's group has no store
            reraise_if_from_job(error)

    call_around(distributed.init_process_group, lambda *_, **__: after_joining)


def store_of_this_launch(distributed: Any) -> Any:
    """The same on all ranks, from the job's first collective on."""
    store = distributed.distributed_c10d._get_default_store()
    return distributed.PrefixStore(f"lowtide/{store.add(_KEY, 0)}", store)
