"""`--fix`: the remedies that lower the job's memory use and cannot change its results."""

from __future__ import annotations

from ..import_hook import ImportHook
from ..tracker import Tracker
from ..typedefs import Any
from .backups import Backups
from .fix_log import FixLog
from .native import Native
from .reclaimer import Reclaimer
from .save_buffers import SaveBuffers
from .shared_weights import SharedWeights
from .streamed_saves import StreamedSaves
from .whole_folders import WholeFolders


def install(tracker: Tracker) -> None:
    log = FixLog(tracker)
    Reclaimer(tracker, log).install()
    native = Native()
    # torch imports this module before its own libraries.
    ImportHook(tracker, {"torch.version": native.load}).install()
    Backups(tracker, log, native).install()
    SharedWeights(tracker, log, native).install()
    SaveBuffers(tracker, log, native).install()
    StreamedSaves(tracker, log).install()
    WholeFolders(tracker, log).install()


class _SilentLog(FixLog):
    def _entry(self, action: str) -> dict[str, Any]:
        return {"count": 0, "seconds": 0.0}


def stream_saves_silently(tracker: Tracker) -> None:
    """For a rescue without `--fix`, whose report lists no fixes."""
    StreamedSaves(tracker, _SilentLog(tracker)).install()
