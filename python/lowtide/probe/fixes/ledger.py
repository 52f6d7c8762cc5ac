"""What the remedies have done in this process. It rides on the probe's messages."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..tracker import Tracker


class Ledger:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._entries: dict[str, dict[str, Any]] = {}

    def clear(self) -> None:
        self._entries.clear()

    def add(self, action: str, seconds: float, given_back: int | None = None) -> None:
        entry = self._entry(action)
        entry["count"] += 1
        entry["seconds"] += seconds
        if given_back is not None:
            entry["bytes"] = entry.get("bytes", 0) + given_back

    def describe(self, action: str, detail: str) -> None:
        self._entry(action)["detail"] = detail

    def _entry(self, action: str) -> dict[str, Any]:
        if action not in self._entries:
            self._entries[action] = {"action": action, "count": 0, "seconds": 0.0}
            self._tracker.extras["fixes"] = list(self._entries.values())
        return self._entries[action]
