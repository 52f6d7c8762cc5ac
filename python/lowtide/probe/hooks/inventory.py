"""Lists what holds the process's memory at this moment, for `lowtide.report()`."""

from __future__ import annotations

from ..cells import assigning_line
from ..memory_stats import MiB
from ..tracker import Tracker
from ..typedefs import Any
from .phase_detector import PhaseDetector

_CENSUS_TIMEOUT = 3.0  # seconds
_MAX_ITEMS = 24
_GLOBAL = "__main__."


def send(tracker: Tracker, detector: PhaseDetector) -> None:
    """Returns once the recording has the inventory, and everything before it."""
    called_ids = detector.module_calls.called_ids
    with tracker:
        tracker.on_phase_change()  # sends the GPU's latest peaks
        items = sorted(_in_ram(tracker, called_ids) + _on_gpus(tracker), key=lambda x: -x["bytes"])
        items = [item for item in items if item["bytes"] >= MiB]
        kept = [item for at, item in enumerate(items) if at < _MAX_ITEMS or item["keeper"]]
        tracker.send_now("mark", inventory={"items": kept})


def _in_ram(tracker: Tracker, called_ids: set[int]) -> list[dict[str, Any]]:
    from ..census.runner import CensusContext, take_census

    context = CensusContext("inventory", tracker.steps, called_ids, [])
    items = []
    for holder in take_census(context, seconds=_CENSUS_TIMEOUT)["holders"]:
        size = holder.get("bytes", 0) + holder.get("shared", 0)
        if holder["path"]:
            name = holder["path"].removeprefix(_GLOBAL)
            line = holder["line"] or assigning_line(name)
            items.append({"holder": name, "keeper": holder["keeper"], "line": line, "bytes": size})
    return items


def _on_gpus(tracker: Tracker) -> list[dict[str, Any]]:
    """A model's weights and gradients are one item."""
    items: dict[tuple[str, str], dict[str, Any]] = {}
    for account in tracker.take_gpu_accounts():
        for owner in account["owners"]:
            if owner.get("holder") and owner["kind"] != "temporary":
                fields = {name: owner.get(name) for name in ("holder", "keeper", "line")}
                item = {**fields, "device": account["device"], "bytes": 0}
                key = account["device"], owner["holder"]
                items.setdefault(key, item)["bytes"] += owner["bytes"]
    return list(items.values())
