"""Gets and sets the states of random generators, as data that `weights_only` can load."""

import importlib.util
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from lowtide._state import trees


class Adapter(NamedTuple):
    """Gives a random generator the `state_dict` interface."""

    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], object]


def adapter_of(value: Any) -> Adapter | None:
    if isinstance(value, torch.Generator):
        return Adapter(value.get_state, lambda state: value.set_state(state.cpu()))
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return Adapter(value.getstate, value.setstate)
    if (numpy_random := sys.modules.get("numpy.random")) is None:
        return None
    if isinstance(value, numpy_random.RandomState):
        return Adapter(lambda: _as_lists(value.get_state(legacy=False)), value.set_state)
    if isinstance(value, numpy_random.Generator):
        bits = value.bit_generator
        return Adapter(lambda: _as_lists(bits.state), lambda state: setattr(bits, "state", state))
    return None


def _as_lists(state: Any) -> Any:
    return trees.map_leaves(state, lambda array: array.tolist())


def global_states() -> dict[str, Any]:
    """The global generator states of Python, NumPy, torch and each accelerator in use."""
    states: dict[str, Any] = {"python": random.getstate(), "torch": torch.get_rng_state()}
    if numpy_random := sys.modules.get("numpy.random"):  # if not imported, it is unseeded
        states["numpy"] = _as_lists(numpy_random.get_state(legacy=False))
    states["devices"] = {
        kind: [backend.get_rng_state(index) for index in range(backend.device_count())]
        for kind, backend in _backends().items()
        if backend.is_initialized()
    }
    return states


def set_global_states(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    torch.set_rng_state(states["torch"])
    if "numpy" in states and importlib.util.find_spec("numpy"):
        importlib.import_module("numpy.random").set_state(states["numpy"])
    for kind, backend in _backends().items():
        if kind in states["devices"] and backend.is_available():
            for index, state in enumerate(states["devices"][kind][: backend.device_count()]):
                backend.set_rng_state(state, index)


def _backends() -> dict[str, Any]:
    kinds = "cuda", "xpu", torch._C._get_privateuse1_backend_name()
    backends = {kind: getattr(torch, kind, None) for kind in kinds}
    needed = "is_initialized", "get_rng_state", "set_rng_state"
    return {k: b for k, b in backends.items() if all(hasattr(b, name) for name in needed)}
