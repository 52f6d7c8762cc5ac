"""A loader's place for `--rescue`, which comes to a job that has not used `Checkpoints`."""

import warnings
from typing import Any

from lowtide._state.loaders import adoption
from lowtide._state.loaders.api import adapter_of, is_tracked_state
from lowtide._state.loaders.replay import length_of


def place_of(loader: Any, trained: int, fetched: int, order: list[int] | None) -> Any:
    """The state that goes on after `trained` batches. None if the epoch's order is unknown."""
    adapter = adapter_of(loader)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        state = adapter.state_dict(held_back=fetched - trained)
    if not is_tracked_state(state) or state["position"] is not None or not trained:
        return state
    if trained != length_of(loader):  # an error has made the loop drop its iterator
        position = adoption.position_by_order(loader, trained, order or [])
        return position and {**state, "position": position}
    # The job may not have done what follows its loop yet, so the next loop is an empty one.
    return {**state, "position": {**adoption.blank_position(trained), "order": []}}
