"""What `--fix` does inside the job: the remedies that cannot change its results."""

from __future__ import annotations

import os

from .ledger import Ledger
from .saves import Saves
from .upkeep import Upkeep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..tracker import Tracker


def install(tracker: Tracker) -> None:
    ledger = Ledger(tracker)
    os.register_at_fork(after_in_child=ledger.clear)
    Upkeep(tracker, ledger).install()
    Saves(tracker, ledger).install()
