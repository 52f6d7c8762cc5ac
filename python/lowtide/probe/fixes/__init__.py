"""`--fix`: the remedies that lower the job's memory use and cannot change its results."""

from ..tracker import Tracker
from .fix_log import FixLog
from .reclaimer import Reclaimer
from .streamed_saves import StreamedSaves


def install(tracker: Tracker) -> None:
    log = FixLog(tracker)
    Reclaimer(tracker, log).install()
    StreamedSaves(tracker, log).install()
