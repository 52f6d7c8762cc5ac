"""The pruning that must first reread older checkpoints, as after a resume."""

import threading
from pathlib import Path

from lowtide import _core
from lowtide._distributed.rank_group import RankGroup
from lowtide._errors import warn
from lowtide._runtime import has_more_ranks_than

_WAIT_SECONDS = 1.0

_threads: dict[Path, threading.Thread] = {}


def finish_pruning(
    folder: _core.CheckpointFolder, ranks: RankGroup, progress: _core.ProgressMeter
) -> None:
    """Ranks that take no part in the save may be waiting in one of the job's own collectives. Then
    a thread does what takes longer than a moment, and the process awaits it when it exits."""
    with ranks.sharing_errors():
        if ranks.rank > 0 or not folder.has_pruning_left():
            return
        if not (has_more_ranks_than(ranks.size) and _prune_in_a_thread(folder)):
            _prune(folder, progress)


def _prune_in_a_thread(folder: _core.CheckpointFolder) -> bool:
    directory = folder.path_of(0).parent
    if directory in _threads and _threads[directory].is_alive():
        return True  # the running thread also prunes for this save
    thread = threading.Thread(target=_prune, args=(folder, None), name="lowtide pruning")
    try:
        thread.start()
    except RuntimeError:  # Python is exiting
        return False
    _threads[directory] = thread
    thread.join(_WAIT_SECONDS)
    return True


def _prune(folder: _core.CheckpointFolder, progress: _core.ProgressMeter | None) -> None:
    for warning in folder.finish_pruning(progress):
        warn(warning)
