"""Gets and sets the states of random generators, as data that `weights_only` can load."""

import hashlib
import importlib.util
import inspect
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowtide._state import trees

# By backend: the states that its cards will get when it starts.
_waiting: dict[str, list[Tensor]] = {}


class Adapter(NamedTuple):
    """Gives a random generator the `state_dict` interface."""

    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], object]
    seed: Callable[[int], object]


def adapter_of(value: Any) -> Adapter | None:
    if isinstance(value, torch.Generator):
        return Adapter(value.get_state, lambda s: value.set_state(s.cpu()), value.manual_seed)
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return Adapter(value.getstate, value.setstate, value.seed)
    if (numpy_random := sys.modules.get("numpy.random")) is None:
        return None
    if isinstance(value, numpy_random.RandomState):
        return _legacy_numpy_adapter(value)
    if isinstance(value, numpy_random.Generator):
        bits = value.bit_generator
        return Adapter(
            lambda: as_lists(bits.state),
            lambda state: setattr(bits, "state", state),
            lambda seed: setattr(bits, "state", type(bits)(seed).state),
        )
    return None


def _legacy_numpy_adapter(owner: Any) -> Adapter:
    return Adapter(
        lambda: as_lists(owner.get_state(legacy=False)),
        owner.set_state,
        lambda seed: owner.seed(divmod(seed, 2**32)),
    )


def as_lists(state: Any) -> Any:
    return trees.map_leaves(state, lambda array: array.tolist())


def derived_seed(*values: Any) -> int:
    return int.from_bytes(hashlib.sha256(repr(values).encode()).digest()[:8], "little") >> 2


def host_generators() -> dict[str, Adapter]:
    """The global generators of Python, NumPy and torch's CPU."""
    found = {
        "python": Adapter(random.getstate, random.setstate, random.seed),
        "torch": Adapter(
            torch.get_rng_state, torch.set_rng_state, torch.default_generator.manual_seed
        ),
    }
    if numpy_random := sys.modules.get("numpy.random"):  # if not imported, it is unseeded
        found["numpy"] = _legacy_numpy_adapter(numpy_random)
    return found


def global_states() -> dict[str, Any]:
    """The global generator states of Python, NumPy, torch and each accelerator in use."""
    states = {name: generator.state_dict() for name, generator in host_generators().items()}
    devices = states["devices"] = {}
    for kind, backend in _backends().items():
        if backend.is_initialized():
            devices[kind] = [backend.get_rng_state(n) for n in range(backend.device_count())]
        elif kind in _waiting and not _queued_seeds(backend):
            devices[kind] = _waiting[kind]
    return states


def set_global_states(states: dict[str, Any]) -> None:
    """Starts no accelerator. One that has not started gets its states when it does."""
    if "numpy" in states and importlib.util.find_spec("numpy"):
        importlib.import_module("numpy.random")
    for name, generator in host_generators().items():
        if name in states:
            generator.load_state_dict(states[name])
    for kind, backend in _backends().items():
        if not (cards := states["devices"].get(kind)):
            continue
        if not backend.is_initialized() and hasattr(backend, "_lazy_seed_tracker"):
            _set_at_start(kind, backend, cards)
        elif backend.is_available():
            for index, state in enumerate(_states_for_cards(cards, backend.device_count())):
                backend.set_rng_state(state, index)


def _set_at_start(kind: str, backend: Any, cards: list[Tensor]) -> None:
    def restore() -> None:  # `set_rng_state` would wait for the lock that the start holds
        generators = backend.default_generators
        for generator, state in zip(
            generators, _states_for_cards(cards, len(generators)), strict=True
        ):
            generator.set_state(state)

    # torch runs queued seeds after all other queued calls, so they would undo the restore.
    backend._queued_calls.extend(_queued_seeds(backend))
    backend._lazy_seed_tracker.__init__()
    backend._lazy_call(restore)
    _waiting[kind] = cards


def _queued_seeds(backend: Any) -> list[Any]:
    tracker = getattr(backend, "_lazy_seed_tracker", None)
    return [call for call in tracker.get_calls() if call] if tracker else []


def device_seeds() -> list[int | None]:
    """The seed that each accelerator has, or will get when it starts."""
    seeds = []
    for backend in _backends().values():
        if backend.is_initialized() and hasattr(backend, "initial_seed"):
            seeds.append(backend.initial_seed())
        elif queued := _queued_seeds(backend):
            seeds.append(inspect.getclosurevars(queued[-1][0]).nonlocals.get("seed"))
    return seeds


def _offset_of(state: Tensor) -> int:
    """A card's state is 8 bytes of seed, and then 8 that count what has been drawn."""
    return int.from_bytes(bytes(state[8:16].tolist()), "little")


def most_used(cards: list[Tensor]) -> Tensor:
    """The state of the card that the process trained on."""
    return max(cards, key=_offset_of)


def with_seed(state: Tensor, seed: int) -> Tensor:
    return torch.cat([state.new_tensor(list(seed.to_bytes(8, "little"))), state[8:]])


def _states_for_cards(cards: list[Tensor], count: int) -> list[Tensor]:
    """With another number of cards, the job may train on one that it had not used."""
    if len(cards) == count:
        return cards
    used = {index: state for index, state in enumerate(cards) if _offset_of(state)}
    return [used.get(index, most_used(cards)) for index in range(count)]


def _backends() -> dict[str, Any]:
    kinds = "cuda", "xpu", torch._C._get_privateuse1_backend_name()
    backends = {kind: getattr(torch, kind, None) for kind in kinds}
    needed = "is_initialized", "get_rng_state", "set_rng_state"
    return {k: b for k, b in backends.items() if all(hasattr(b, name) for name in needed)}
