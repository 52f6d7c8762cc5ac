"""`--fix`: the remedies that lower the job's memory use and cannot change its results."""

from ..import_hook import ImportHook
from ..tracker import Tracker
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
